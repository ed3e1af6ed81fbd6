"""Partial differential equations in time: heat, waves, and transport along a vector field."""
