"""Numbers for each frame: what Γ says there, and where the frame lies on a map."""

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo._progress import progress_bar
from pyg_diffgeo.learn import LearnedCometric
from pyg_diffgeo.learn._objectives import Frames, spaced
from pyg_diffgeo.metric._eigen import fix_signs
from pyg_diffgeo.metric._rigid import mean_structure, superpose

_MAP_SAMPLE = 4000  # frames that set the map's axes
_CHUNK_ATOMS = 2**14


def map_axes(frames: Frames) -> tuple[Tensor, Tensor]:
    """The mean structure, and its two principal displacements ``[3 * atoms, 2]``."""
    sample = frames.take(spaced(len(frames), _MAP_SAMPLE))
    reference = mean_structure(sample)
    offsets = (superpose(sample, reference) - reference).flatten(1)
    return reference, fix_signs(torch.linalg.svd(offsets, full_matrices=False).Vh[:2].T)


def frame_features(
    model: LearnedCometric, frames: Frames, reference: Tensor, axes: Tensor, progress: bool
) -> dict[str, np.ndarray]:
    """Arrays with one row per frame; ``docs/file-formats.md`` describes each."""
    atoms, index = len(reference), np.arange(len(frames))
    pieces: dict[str, list[Tensor]] = {"atom_mobility": [], "effective_dimension": [], "map": []}
    step = max(1, _CHUNK_ATOMS // atoms)
    with progress_bar("Features", len(frames), progress) as advance:
        for start in range(0, len(frames), step):
            x = superpose(frames.take(index[start : start + step]), reference)
            gamma = model.cometric(x.float())
            traces = gamma.diagonal_blocks().view(len(x), atoms, 3).sum(2)
            pieces["atom_mobility"].append(traces)
            pieces["effective_dimension"].append(traces.sum(1).square() / gamma.squared_norm())
            pieces["map"].append(((x - reference).flatten(1) @ axes / atoms**0.5).float())
            advance(len(x))
    features = {name: torch.cat(parts).numpy() for name, parts in pieces.items()}
    run = frames.run_of(index)
    mobility = features["atom_mobility"].mean(1)
    return {"run": run, "frame": index - frames.starts[run], "mobility": mobility, **features}
