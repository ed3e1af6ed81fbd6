"""A trained Γ in a chemist's terms."""

from collections.abc import Sequence
from functools import partial

import torch

from pyg_diffgeo._inputs import Array, as_float
from pyg_diffgeo._options import as_count
from pyg_diffgeo._threads import each
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.learn import LearnedCometric
from pyg_diffgeo.structure.motion import Motion, describe
from pyg_diffgeo.structure.rigid import superpose


@torch.no_grad()
def motion(model: LearnedCometric, frames: Array, count: int = 5) -> Motion:
    """Describe Γ_θ at one conformation, or averaged over several that are fitted on the first."""
    molecule, x = model.molecule, as_float(frames, "frames").cpu()
    if molecule is None or x.shape[-2:] != model.shape:
        raise InputError("motion needs a molecular model, and conformations of its molecule.")
    x, count = x.reshape(-1, *model.shape), min(as_count(count, "count"), 3 * len(molecule))
    return describe(model.cometric(superpose(x, x[0])), molecule, x, count)


def motions(model: LearnedCometric, groups: Sequence[Array]) -> list[Motion]:
    """The ``motion`` of each group of frames. On the CPU each group gets a thread."""
    describe_group = partial(motion, model)
    return each(describe_group, groups) if model.rate.is_cpu else [*map(describe_group, groups)]
