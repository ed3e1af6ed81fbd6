"""Sparse linear solves: by factorisation, or by conjugate gradients with multigrid."""
