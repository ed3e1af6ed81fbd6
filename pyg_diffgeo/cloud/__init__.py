"""Prepares a point cloud for calculus: cleans its sampling, and fits a local chart at each point.

``survey.survey`` merges duplicates, sets outliers aside, and estimates the dimension, the noise and
the size of a neighbourhood, once for each cloud. ``charts`` then fits tangent planes and surfaces
to *patches*, the nearest neighbours of each point. Everything here works in float64 on the CPU,
and trusts its arguments.

In shapes, N and D count the user's rows and coordinates, and n and r the cleaned points and their
coordinates. m counts patches, k the points in a patch, and d the intrinsic dimension.
"""
