"""Derivatives, spectrum, curvature, distances and PDEs, behind ``pyg_diffgeo.Geometry``.

Everything here works in float64 on the CPU, and trusts its arguments.
"""
