"""Derivatives, spectrum, curvature, distances and differential equations, behind ``Geometry``.

``operators`` builds the sparse operators of a cloud, mesh or graph. ``differential`` and
``evolution`` hold the user's calls, and check and convert their arguments. Everything else works in
float64 on the CPU, and trusts its arguments.

In shapes, N counts the user's points and D their coordinates. Inside, there are n distinct points
in r coordinates, each with k neighbours, and d is the highest local dimension.
"""
