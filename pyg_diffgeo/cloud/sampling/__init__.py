"""Finds the faults of a sampling that ``survey`` mends: outliers, near copies and uneven density.

In these modules, ``near`` holds each point's k nearest neighbours, itself first, and ``distances``
``[n, k − 1]`` the rising distances to the others.
"""
