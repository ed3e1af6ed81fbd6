"""Differential forms and topology, behind ``pyg_diffgeo.Geometry``.

``covers/`` covers a cloud with overlapping patches, and finds the persistent cohomology of their
nerve. ``topology`` compares several such covers to choose the Betti numbers. ``complexes/`` does
discrete exterior calculus on a nerve, a mesh or a graph, and ``hodge`` joins these for the user.

In shapes, N counts the user's points and D their coordinates, n counts the distinct points, d is
the highest local dimension, and C is the number of components of a form in d dimensions.
"""

from pyg_diffgeo.exterior.form import Form

__all__ = ["Form"]
