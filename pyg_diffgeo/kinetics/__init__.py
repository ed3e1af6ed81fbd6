"""Slow coordinates, states, committors and paths, on arrays. Nothing here knows a molecule."""
