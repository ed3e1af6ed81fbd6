"""Meshes in the plane, with exact distances."""

import numpy as np


def grid(across, along):
    """A unit square of regular triangles, whose diagonals all go one way."""
    x, y = np.meshgrid(np.linspace(0, 1, across), np.linspace(0, 1, along), indexing="ij")
    corner = np.arange(x.size).reshape(x.shape)[:-1, :-1].reshape(-1, 1)
    faces = np.r_[corner + np.array([0, along, 1]), corner + np.array([1, along, along + 1])]
    return np.c_[x.ravel(), y.ravel(), np.zeros(x.size)], faces


def notched(side):
    """The square without its upper right quarter."""
    points, faces = grid(side, side)
    faces = faces[(points[faces].mean(1)[:, :2] < 0.5).any(1)]
    used, faces = np.unique(faces, return_inverse=True)
    return points[used], faces.reshape(-1, 3)


def around_a_corner(points, source):
    """Distances in that shape: straight, or by way of the notch's corner."""
    x = points[:, :2] - 0.5
    angle = (np.arctan2(x[:, 1], x[:, 0]) - np.pi / 4) % (2 * np.pi)
    radius = np.linalg.norm(x, axis=1)
    is_hidden = abs(angle - angle[source]) > np.pi
    return np.where(is_hidden, radius + radius[source], np.linalg.norm(x - x[source], axis=1))
