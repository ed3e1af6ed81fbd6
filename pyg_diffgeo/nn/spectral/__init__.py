"""Layers on the operators of a whole shape."""
