"""Layers on the Laplacian, gradient and eigenbasis that ``AddOperators`` precomputes."""
