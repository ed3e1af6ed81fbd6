"""Covers of a cloud by overlapping patches, their nerves, and persistent cohomology.

A cover is a partition of unity λ: a sparse matrix ``[points, patches]`` whose rows sum to about 1.
"""
