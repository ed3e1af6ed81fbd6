"""Molecular structure: topology, superposition, internal coordinates and modes of motion.

Lengths are in Å and angles in radians. A conformation is an array ``[atoms, 3]``.
"""
