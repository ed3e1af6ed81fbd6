"""Molecules as atoms and bonds: superposition, rigid motions, torsions and how they move."""
