"""Layers that pass messages on a diffusion graph."""
