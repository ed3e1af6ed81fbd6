"""Finds the hinges of a mode: where a chain passes between two bodies that each move rigidly."""

import numpy as np
import torch
from scipy import sparse

from pyg_diffgeo.structure.rigid import rigid_motions
from pyg_diffgeo.structure.trace import are_linked

_LEAST_BODY = 10  # residues; fewer are a loop or a tail that waves
_RIGID_SHARE = 0.7  # of a mode, which two rigid bodies must explain
_SMOOTHING_ROUNDS = 4  # of averaging along the chain, so that a body has no single residues
_ASSIGNMENT_ROUNDS = 20


def hinges(x: np.ndarray, mode: np.ndarray) -> np.ndarray:
    """The indices of the hinges in the C-alpha trace ``x`` ``[R, 3]``, for a ``mode`` ``[R, 3]``.

    The two bodies are found as by k-means, starting from the neighbourhood of the residue that
    moves most. The result is empty if the mode is no hinge motion.
    """
    no_hinges = np.zeros(0, int)
    if len(x) < 2 * _LEAST_BODY:
        return no_hinges
    links = are_linked(x)
    neighbours = sparse.diags([links, np.ones(len(x)), links], [-1, 0, 1], dtype=float)
    averaging = sparse.diags(1 / (neighbours @ np.ones(len(x)))) @ neighbours
    rigid = rigid_motions(torch.from_numpy(x).double()[None])[0].T.view(-1, 3, 6).numpy()

    def smoothed(values: np.ndarray) -> np.ndarray:
        for _ in range(_SMOOTHING_ROUNDS):
            values = averaging @ values
        return values

    def misfit(body: np.ndarray) -> np.ndarray:
        """Each residue's squared error under the rigid motion that best fits the mask ``body``."""
        motion = np.linalg.lstsq(rigid[body].reshape(-1, 6), mode[body].ravel())[0]
        return np.square(mode - rigid @ motion).sum(1)

    most_mobile = smoothed(np.square(mode).sum(1)).argmax()
    distances = np.linalg.norm(x - x[most_mobile], axis=1)
    moving = distances <= np.sort(distances)[_LEAST_BODY]
    for _ in range(_ASSIGNMENT_ROUNDS):
        moving = smoothed(misfit(moving)) < smoothed(misfit(~moving))
        if min(moving.sum(), (~moving).sum()) < _LEAST_BODY:
            return no_hinges
    two_body_error = np.where(moving, misfit(moving), misfit(~moving)).sum()
    one_body_error = misfit(np.ones(len(x), bool)).sum()
    if two_body_error > (1 - _RIGID_SHARE) * one_body_error:
        return no_hinges
    return np.flatnonzero(links & (moving[1:] != moving[:-1]))
