"""Describes a learned Γ as thermal ellipsoids, soft modes and couplings between residues."""

from collections.abc import Sequence
from functools import partial

import torch

from pyg_diffgeo._inputs import Array, as_float
from pyg_diffgeo._options import as_count
from pyg_diffgeo._threads import parallel_map
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.learn import LearnedCometric
from pyg_diffgeo.structure.motion import Motion, describe
from pyg_diffgeo.structure.rigid import superpose


@torch.no_grad()
def motion(model: LearnedCometric, frames: Array, count: int = 5) -> Motion:
    """Describe Γ_θ at one conformation, or averaged over several.

    Args:
        model: a molecular Γ_θ.
        frames: ``[atoms, 3]`` or ``[frames, atoms, 3]`` in Å. All are superposed on the first.
        count: the number of soft modes, which are those at the first conformation.
    """
    molecule = model.molecule
    x = as_float(frames, "frames").cpu()
    if molecule is None or x.shape[-2:] != model.shape:
        raise InputError("motion needs a molecular model, and conformations of its molecule.")
    x = x.reshape(-1, *model.shape)
    count = min(as_count(count, "count"), 3 * len(molecule))
    return describe(model.cometric(superpose(x, x[0])), molecule, x, count)


def motions(model: LearnedCometric, groups: Sequence[Array]) -> list[Motion]:
    """The ``motion`` of each group of frames. On the CPU each group gets a thread."""
    if model.rate.is_cpu:
        return parallel_map(partial(motion, model), groups)
    return [motion(model, frames) for frames in groups]
