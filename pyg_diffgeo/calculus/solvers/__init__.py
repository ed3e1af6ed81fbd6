"""Sparse linear solves and eigenpairs."""
