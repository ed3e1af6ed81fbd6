"""What Γ says at each frame. Under ``torchrun`` the ranks share the frames."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, distributed

from pyg_diffgeo._progress import progress_bar
from pyg_diffgeo._ranks import rank_and_world
from pyg_diffgeo._threads import each
from pyg_diffgeo.learn.model import LearnedCometric
from pyg_diffgeo.metric import Cometric
from pyg_diffgeo.metric.dimension import effective_dimension
from pyg_diffgeo.series.frames import Frames
from pyg_diffgeo.structure.rigid import rigid_motions


@dataclass(frozen=True)
class FrameFeatures:
    """Arrays with one row per frame; ``docs/file-formats.md`` describes each."""

    mobility: np.ndarray
    atom_mobility: np.ndarray
    effective_dimension: np.ndarray


def frame_features(
    model: LearnedCometric, frames: Frames, progress: bool, anchor: np.ndarray | None = None
) -> FrameFeatures:
    """Mobility is that of the steps once they are fitted on the atoms ``anchor``, if given."""
    loose, inner = model._loose(), model._held()
    held = np.arange(frames.shape[0]) if loose is None else loose.held(frames.shape[0])
    fixed = None if anchor is None or np.isin(held, anchor).all() else np.isin(held, anchor)
    rank, world = rank_and_world()
    index, size = np.arange(len(frames)), int(np.prod(frames.shape))
    mine, width = np.array_split(index, world)[rank], 3 if model.molecule else 1
    table = np.empty((len(mine), size // width + 1), np.float32)
    step = model._chunk_rows()
    with progress_bar("Features", len(mine), progress and rank == 0) as advance:

        def describe(start: int) -> None:
            x = frames.take(mine[start : start + step])
            x = (x.float() if model.molecule else x).to(model.rate.device)
            gamma = inner.cometric(x[:, held])
            traces = gamma.diagonal().unflatten(1, (-1, width)).sum(2)
            dimension = effective_dimension(traces.sum(1), gamma.squared_norm())
            if fixed is not None:
                traces = traces + _fitting_terms(gamma, x[:, held], torch.from_numpy(fixed).to(x))
            if loose is not None:
                alone = (3 * loose.variance(x) * model.rate).to(traces)
                traces = alone.index_copy(1, torch.from_numpy(held).to(x.device), traces)
            table[start : start + step] = torch.cat([dimension[:, None], traces], 1).cpu().numpy()
            advance(len(x))

        starts = range(0, len(mine), step)
        if model.rate.is_cpu:
            each(describe, starts)
        else:  # threads would only multiply the memory that a GPU needs
            for start in starts:
                describe(start)
    if world > 1:
        if not distributed.is_initialized():
            distributed.init_process_group("gloo")
        tables = [table] * world
        distributed.all_gather_object(tables, table)
        table = np.concatenate(tables)
    traces = table[:, 1:]
    return FrameFeatures(
        (traces if loose is None else traces[:, held]).mean(1), traces, table[:, 0]
    )


def _fitting_terms(gamma: Cometric, x: Tensor, fixed: Tensor) -> Tensor:
    """What each atom's trace gains as Γ becomes QΓQᵀ: Q = I − RB takes out the anchor's motion."""
    rigid = rigid_motions(x)
    seen = rigid * fixed.repeat_interleave(3)
    fit = torch.linalg.pinv(seen @ rigid.mT, hermitian=True) @ seen
    image = gamma.apply(fit.mT).mT
    return (rigid * (fit @ image.mT @ rigid - 2 * image)).sum(1).unflatten(1, (-1, 3)).sum(2)
