"""The hinges of a mode: where a chain passes between two bodies that each move rigidly."""

import numpy as np
import torch
from scipy import sparse

from pyg_diffgeo.structure.rigid import rigid_motions
from pyg_diffgeo.structure.trace import are_linked

_LEAST_BODY = 10  # residues; fewer are a loop or a tail that waves
_RIGID = 0.7  # the share of a mode that two rigid bodies must explain
_SMOOTHING = 4  # rounds of averaging along the chain, so that a body has no single residues
_ROUNDS = 20


def hinges(x: np.ndarray, mode: np.ndarray) -> np.ndarray:
    """Places in the trace ``x`` ``[R, 3]``; none if the mode ``[R, 3]`` is no hinge motion.

    The bodies are found as by k-means, from the neighbourhood of the residue that moves most.
    """
    none = np.zeros(0, int)
    if len(x) < 2 * _LEAST_BODY:
        return none
    links = are_linked(x)
    along = sparse.diags([links, np.ones(len(x)), links], [-1, 0, 1], dtype=float)
    along = sparse.diags(1 / (along @ np.ones(len(x)))) @ along
    rigid = rigid_motions(torch.from_numpy(x).double()[None])[0].T.view(-1, 3, 6).numpy()

    def smoothed(values: np.ndarray) -> np.ndarray:
        for _ in range(_SMOOTHING):
            values = along @ values
        return values

    def misfit(body: np.ndarray) -> np.ndarray:
        motion = np.linalg.lstsq(rigid[body].reshape(-1, 6), mode[body].ravel())[0]
        return np.square(mode - rigid @ motion).sum(1)

    distances = np.linalg.norm(x - x[smoothed(np.square(mode).sum(1)).argmax()], axis=1)
    moving = distances <= np.sort(distances)[_LEAST_BODY]
    for _ in range(_ROUNDS):
        moving = smoothed(misfit(moving)) < smoothed(misfit(~moving))
        if min(moving.sum(), (~moving).sum()) < _LEAST_BODY:
            return none
    left = np.where(moving, misfit(moving), misfit(~moving)).sum()
    if left > (1 - _RIGID) * misfit(np.ones(len(x), bool)).sum():
        return none
    return np.flatnonzero(links & (moving[1:] != moving[:-1]))
