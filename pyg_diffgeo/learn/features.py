"""What Γ says at each frame. Under ``torchrun`` the ranks share the frames."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, distributed

from pyg_diffgeo._progress import progress_bar
from pyg_diffgeo._ranks import rank_and_world
from pyg_diffgeo._threads import each
from pyg_diffgeo.learn._head import Axes, Head
from pyg_diffgeo.learn.model import LearnedCometric, is_untuned
from pyg_diffgeo.metric import Cometric
from pyg_diffgeo.metric.dimension import effective_dimension
from pyg_diffgeo.series.frames import Frames
from pyg_diffgeo.structure.rigid import rigid_motions

_KNOWN_ATOMS = 100_000  # in all the frames that a head is fitted to
_LEAST_KNOWN, _MOST_KNOWN = 300, 1500
_WORTHWHILE = 3  # times as many frames and atoms as those
_ROUGH_EFFORT = 0.075
_LEAST_ROUGH = 12
_PIECE = 20_000  # frames that a head takes at once


@dataclass(frozen=True)
class Fitted:
    """Γ was factored at so many ``frames``, and a head gave the rest.

    ``error`` is the head's root mean square relative error of an atom's mobility at frames that it
    did not see, and ``spread`` that of a constant for each atom.
    """

    frames: int
    error: float
    spread: float


@dataclass(frozen=True)
class FrameFeatures:
    """Arrays with one row per frame; ``docs/file-formats.md`` describes each."""

    mobility: np.ndarray
    atom_mobility: np.ndarray
    effective_dimension: np.ndarray
    fitted: Fitted | None = None

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: x for name, x in vars(self).items() if name != "fitted"}


def effort(model: LearnedCometric) -> float:
    """A factor on the number of frames at which Γ is factored. A rough Γ repays fewer."""
    return _ROUGH_EFFORT if is_untuned(model) else 1.0


def _known(model: LearnedCometric, frames: Frames) -> int:
    least = _LEAST_ROUGH if is_untuned(model) else _LEAST_KNOWN
    return int(np.clip(effort(model) * _KNOWN_ATOMS // frames.shape[0], least, _MOST_KNOWN))


def is_fitted(model: LearnedCometric, frames: Frames, exact: bool | None) -> bool:
    """Whether a molecule gets a head: unless told, only if factoring every frame takes long."""
    slow = len(frames) * frames.shape[0] > _WORTHWHILE * _KNOWN_ATOMS * effort(model)
    enough = len(frames) > _WORTHWHILE * _known(model, frames)
    return enough and (slow if exact is None else not exact)


def frame_features(
    model: LearnedCometric,
    frames: Frames,
    progress: bool,
    anchor: np.ndarray | None = None,
    exact: bool | None = None,
) -> FrameFeatures:
    """Mobility is that of the steps once they are fitted on the atoms ``anchor``, if given.

    Unless it must be ``exact``, a long molecular trajectory gets a head that is fitted to a sample.
    """
    atoms, loose, fitted = frames.shape[0], model._loose(), None
    if model.molecule is None or not is_fitted(model, frames, exact):
        table = _factored(model, frames, np.arange(len(frames)), progress, anchor)
    else:
        axes = Axes.of(frames)
        rows, even = axes.chosen(frames, _known(model, frames))
        values = torch.from_numpy(_factored(model, frames, rows, progress, anchor))
        head = Head.fitted(axes(frames, rows), values)
        table = np.empty((len(frames), atoms + 1), np.float32)
        with progress_bar("Mobility", len(frames), progress and not rank_and_world()[0]) as advance:
            for part in np.array_split(np.arange(len(frames)), 1 + len(frames) // _PIECE):
                table[part] = head(axes(frames, part))
                advance(len(part))
        table[rows] = values
        spread = values[:even, 1:].clamp(min=1e-30).log().var(0).mean().sqrt()
        fitted = Fitted(
            len(rows), float(head.misses[:even, 1:].square().mean().sqrt()), float(spread)
        )
    traces = table[:, 1:]
    held = traces if loose is None else traces[:, loose.held(atoms)]
    return FrameFeatures(held.mean(1), traces, table[:, 0], fitted)


def _factored(
    model: LearnedCometric,
    frames: Frames,
    index: np.ndarray,
    progress: bool,
    anchor: np.ndarray | None,
) -> np.ndarray:
    """At each of these frames the effective dimension, and then the trace at each atom."""
    loose, inner = model._loose(), model._held()
    held = np.arange(frames.shape[0]) if loose is None else loose.held(frames.shape[0])
    fixed = None if anchor is None or np.isin(held, anchor).all() else np.isin(held, anchor)
    rank, world = rank_and_world()
    size = int(np.prod(frames.shape))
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
    return table


def _fitting_terms(gamma: Cometric, x: Tensor, fixed: Tensor) -> Tensor:
    """What each atom's trace gains as Γ becomes QΓQᵀ: Q = I − RB takes out the anchor's motion."""
    rigid = rigid_motions(x)
    seen = rigid * fixed.repeat_interleave(3)
    fit = torch.linalg.pinv(seen @ rigid.mT, hermitian=True) @ seen
    image = gamma.apply(fit.mT).mT
    return (rigid * (fit @ image.mT @ rigid - 2 * image)).sum(1).unflatten(1, (-1, 3)).sum(2)
