"""The Müller–Brown diffusion by finite volumes on a grid: committor, timescales, passage times."""

import functools

import numpy as np
from scipy import sparse
from scipy.interpolate import RegularGridInterpolator
from scipy.sparse.linalg import eigsh, spsolve

from pyg_diffgeo.datasets.processes import muller_brown_potential

START = np.array([-0.558, 1.442])
END = np.array([0.623, 0.028])
PASSES = {
    "first saddle": [-0.822, 0.624],
    "middle well": [-0.050, 0.467],
    "second saddle": [0.212, 0.293],
}


def near(hidden, well):
    return np.linalg.norm(hidden - well, axis=-1) < 0.15


AXES = np.linspace(-1.9, 1.3, 150), np.linspace(-0.7, 2.5, 150)
GRID = np.stack(np.meshgrid(*AXES, indexing="ij"), -1).reshape(-1, 2)


def uneven(hidden):
    """A diffusion coefficient that rises tenfold from the deep well to the other."""
    return 10 ** (0.5 * np.tanh(2 * (hidden[..., 0] - hidden[..., 1] + 1)))


@functools.cache
def generator(diffusion=None):
    """The equilibrium of the grid's cells, and its Dirichlet form."""
    size = len(AXES[0])
    energy = muller_brown_potential(GRID)[0].clip(max=15)
    line = sparse.eye(size - 1, size, 1) - sparse.eye(size - 1, size)
    same = sparse.eye(size)
    d = sparse.vstack([sparse.kron(line, same), sparse.kron(same, line)]).tocsr()
    flux = np.exp(-abs(d) @ energy / 2) / np.exp(-energy).sum() / np.diff(AXES[0])[0] ** 2
    flux *= 1 if diffusion is None else diffusion(abs(d) @ GRID / 2)
    return np.exp(-energy) / np.exp(-energy).sum(), (d.T @ sparse.diags(flux) @ d).tocsr()


def timescales(diffusion=None):
    mass, stiffness = generator(diffusion)
    return 1 / np.sort(eigsh(stiffness, 4, sparse.diags(mass), sigma=-1e-3)[0])[1:]


def on_grid(fixed, values, source=0):
    stiffness = generator()[1]
    values = values.astype(float)
    pull = (source - stiffness @ values)[~fixed]
    values[~fixed] = spsolve(stiffness[~fixed][:, ~fixed].tocsc(), pull)
    return values


def committor(hidden):
    q = on_grid(near(GRID, START) | near(GRID, END), near(GRID, END)).reshape(len(AXES[0]), -1)
    return RegularGridInterpolator(AXES, q, bounds_error=False, fill_value=None)(hidden)


def passage_time(start, end):
    """From the bottom of one well to that of another."""
    mass = generator()[0]
    rows = near(GRID, start)
    return np.average(on_grid(near(GRID, end), 0 * mass, mass)[rows], weights=mass[rows])


def errors(process, analysis):
    """The committor's mean absolute error, and how close the path comes to each pass."""
    hidden, seen = process.hidden.flatten(0, 1).numpy(), process.runs.flatten(0, 1).numpy()
    estimate = analysis.committor(near(hidden, START), near(hidden, END))
    exact = committor(hidden)
    path = analysis.path(process.observe(START), process.observe(END), 100).frames
    visited = hidden[[np.square(seen - point).sum(1).argmin() for point in path]]
    gaps = {
        name: float(np.linalg.norm(visited - place, axis=1).min()) for name, place in PASSES.items()
    }
    error = abs(estimate - exact)
    return {
        "committor": float(error.mean()),
        "committor from 0.1 to 0.9": float(error[abs(exact - 0.5) < 0.4].mean()),
        **gaps,
    }
