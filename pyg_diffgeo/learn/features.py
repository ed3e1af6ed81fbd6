"""What Γ says at each frame. Under ``torchrun`` the ranks share the frames."""

import os
from dataclasses import dataclass

import numpy as np
import torch
from torch import distributed

from pyg_diffgeo._progress import progress_bar
from pyg_diffgeo._threads import each
from pyg_diffgeo.learn.model import LearnedCometric
from pyg_diffgeo.metric.dimension import effective_dimension
from pyg_diffgeo.series.frames import Frames


@dataclass(frozen=True)
class FrameFeatures:
    """Arrays with one row per frame; ``docs/file-formats.md`` describes each."""

    run: np.ndarray
    frame: np.ndarray
    mobility: np.ndarray
    atom_mobility: np.ndarray
    effective_dimension: np.ndarray


def frame_features(model: LearnedCometric, frames: Frames, progress: bool) -> FrameFeatures:
    rank, world = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    index, size = np.arange(len(frames)), int(np.prod(frames.shape))
    mine, width = np.array_split(index, world)[rank], 3 if model.molecule else 1
    table = np.empty((len(mine), size // width + 1), np.float32)
    step = model._chunk_rows()
    with progress_bar("Features", len(mine), progress and rank == 0) as advance:

        def describe(start: int) -> None:
            x = frames.take(mine[start : start + step])
            gamma = model.cometric((x.float() if model.molecule else x).to(model.rate.device))
            traces = gamma.diagonal().unflatten(1, (-1, width)).sum(2)
            dimension = effective_dimension(traces.sum(1), gamma.squared_norm())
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
    run, traces = frames.run_of(index), table[:, 1:]
    return FrameFeatures(run, index - frames.starts[run], traces.mean(1), traces, table[:, 0])
