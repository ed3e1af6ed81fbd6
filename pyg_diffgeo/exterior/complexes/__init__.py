"""Discrete exterior calculus on the nerve of a cover, a mesh's triangles or a graph's cliques."""
