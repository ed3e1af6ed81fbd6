"""The committor of the Müller–Brown diffusion, by finite volumes on a grid."""

import numpy as np
from scipy import sparse
from scipy.interpolate import RegularGridInterpolator
from scipy.sparse.linalg import spsolve

from pyg_diffgeo.datasets.processes import muller_brown_potential

START, END = np.array([-0.558, 1.442]), np.array([0.623, 0.028])
PASSES = {
    "first saddle": [-0.822, 0.624],
    "middle well": [-0.050, 0.467],
    "second saddle": [0.212, 0.293],
}


def near(hidden, well):
    return np.linalg.norm(hidden - well, axis=-1) < 0.15


def committor(hidden, size=150):
    axes = np.linspace(-1.9, 1.3, size), np.linspace(-0.7, 2.5, size)
    grid = np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, 2)
    line, same = sparse.eye(size - 1, size, 1) - sparse.eye(size - 1, size), sparse.eye(size)
    d = sparse.vstack([sparse.kron(line, same), sparse.kron(same, line)]).tocsr()
    stiffness = (
        d.T @ sparse.diags(np.exp(-abs(d) @ muller_brown_potential(grid)[0].clip(max=15) / 2)) @ d
    ).tocsr()
    q, free = near(grid, END).astype(float), ~near(grid, START) & ~near(grid, END)
    q[free] = spsolve(stiffness[free][:, free].tocsc(), -(stiffness @ q)[free])
    return RegularGridInterpolator(
        axes, q.reshape(size, size), bounds_error=False, fill_value=None
    )(hidden)


def errors(process, analysis):
    """The committor's mean absolute error, and how close the path comes to each pass."""
    hidden, seen = process.hidden.flatten(0, 1).numpy(), process.runs.flatten(0, 1).numpy()
    found, exact = analysis.committor(near(hidden, START), near(hidden, END)), committor(hidden)
    path = analysis.path(process.observe(START), process.observe(END), 100).frames
    visited = hidden[[np.square(seen - point).sum(1).argmin() for point in path]]
    gaps = {
        name: float(np.linalg.norm(visited - place, axis=1).min()) for name, place in PASSES.items()
    }
    error = abs(found - exact)
    return {
        "committor": float(error.mean()),
        "committor from 0.1 to 0.9": float(error[abs(exact - 0.5) < 0.4].mean()),
        **gaps,
    }
