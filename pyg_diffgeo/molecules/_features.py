"""What Γ says at each frame. Under ``torchrun`` the ranks share the frames."""

import os

import numpy as np
import torch
from torch import distributed

from pyg_diffgeo._progress import progress_bar
from pyg_diffgeo._threads import each
from pyg_diffgeo.learn import LearnedCometric
from pyg_diffgeo.learn._objectives import Frames


def frame_features(model: LearnedCometric, frames: Frames, progress: bool) -> dict[str, np.ndarray]:
    """Arrays with one row per frame; ``docs/file-formats.md`` describes each."""
    rank, world = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    index, size = np.arange(len(frames)), int(np.prod(frames.shape))
    mine, width = np.array_split(index, world)[rank], 3 if model.molecule else 1
    table = np.empty((len(mine), size // width + 1), np.float32)
    step = model._chunk_rows()
    with progress_bar("Features", len(mine), progress and rank == 0) as advance:

        def describe(start: int) -> None:
            x = frames.take(mine[start : start + step])
            gamma = model.cometric((x.float() if model.molecule else x).to(model.rate.device))
            traces = gamma.diagonal_blocks(width).diagonal(dim1=2, dim2=3).sum(2)
            dimension = traces.sum(1).square() / gamma.squared_norm()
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
    run = frames.run_of(index)
    return {
        "run": run,
        "frame": index - frames.starts[run],
        "mobility": table[:, 1:].mean(1),
        "atom_mobility": table[:, 1:],
        "effective_dimension": table[:, 0],
    }
