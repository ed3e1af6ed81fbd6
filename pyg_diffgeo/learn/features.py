"""Per-frame features of a trajectory under a learned Γ: mobility and effective dimension.

The mobility of an atom is the trace of its 3×3 block of Γ. On a long trajectory Γ is factored at a
sample of the frames, and a surrogate predicts the rest. Under ``torchrun`` the processes share the
frames.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, distributed

from pyg_diffgeo._progress import progress_bar
from pyg_diffgeo._ranks import rank_and_world
from pyg_diffgeo._threads import parallel_map
from pyg_diffgeo.learn._surrogate import TINY, DistancePCA, LogKernelRidge, training_frames
from pyg_diffgeo.learn.model import LearnedCometric, is_untuned
from pyg_diffgeo.metric import Cometric
from pyg_diffgeo.metric.dimension import effective_dimension
from pyg_diffgeo.series.frames import Frames
from pyg_diffgeo.structure.rigid import rigid_motions

# The frames that a surrogate is fitted to:
_TRAINING_ATOMS = 100_000  # in all of them together
_LEAST_TRAINING_FRAMES = 300
_MOST_TRAINING_FRAMES = 1500
# A surrogate is worthwhile for a trajectory with this many times as many frames and atoms.
_WORTHWHILE_RATIO = 3
# The untuned pretrained model gives only a rough Γ, which repays fewer factorisations.
_UNTUNED_EFFORT = 0.075
_UNTUNED_LEAST_FRAMES = 12
_CHUNK_FRAMES = 20_000  # that a surrogate predicts at once


@dataclass(frozen=True)
class SurrogateFit:
    """How well a surrogate predicts the mobilities at the frames where Γ was not factored.

    Attributes:
        frames: the number of frames at which Γ was factored.
        error: the root mean square relative error of an atom's mobility, at unseen frames.
        spread: the same error for a constant mobility of each atom.
    """

    frames: int
    error: float
    spread: float


@dataclass(frozen=True)
class FrameFeatures:
    """The features of T frames; ``docs/file-formats.md`` describes the saved arrays.

    Attributes:
        mobility: the mean of ``atom_mobility`` over the atoms, less any free ligands, ``[T]``.
        atom_mobility: the trace of Γ at each atom or column, ``[T, atoms]``, in Γ's units.
        effective_dimension: (tr Γ)² / tr Γ², ``[T]``.
        fitted: the quality of the surrogate, or None if Γ was factored at every frame.
    """

    mobility: np.ndarray
    atom_mobility: np.ndarray
    effective_dimension: np.ndarray
    fitted: SurrogateFit | None = None

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: x for name, x in vars(self).items() if name != "fitted"}


def sampling_factor(model: LearnedCometric) -> float:
    """Return a factor on the number of frames at which Γ is factored; less for a rough Γ."""
    return _UNTUNED_EFFORT if is_untuned(model) else 1.0


def _num_training_frames(model: LearnedCometric, frames: Frames) -> int:
    least = _UNTUNED_LEAST_FRAMES if is_untuned(model) else _LEAST_TRAINING_FRAMES
    affordable = sampling_factor(model) * _TRAINING_ATOMS // frames.shape[0]
    return int(np.clip(affordable, least, _MOST_TRAINING_FRAMES))


def uses_surrogate(model: LearnedCometric, frames: Frames, exact: bool | None) -> bool:
    """Tell whether a molecule's features come from a surrogate.

    Unless ``exact`` decides, they do only if factoring Γ at every frame would take long.
    """
    if len(frames) <= _WORTHWHILE_RATIO * _num_training_frames(model, frames):
        return False
    if exact is not None:
        return not exact
    total_atoms = len(frames) * frames.shape[0]
    return total_atoms > _WORTHWHILE_RATIO * _TRAINING_ATOMS * sampling_factor(model)


def frame_features(
    model: LearnedCometric,
    frames: Frames,
    progress: bool,
    anchor: np.ndarray | None = None,
    exact: bool | None = None,
) -> FrameFeatures:
    """Compute the mobilities and the effective dimension at every frame.

    Args:
        model: the learned Γ.
        frames: the trajectory.
        progress: show progress on standard error.
        anchor: indices of atoms. Mobility is then that of the steps superposed on these atoms.
        exact: whether to factor Γ at every frame. By default a long molecular trajectory gets a
            surrogate that is fitted to a sample.
    """
    if model.molecule is not None and uses_surrogate(model, frames, exact):
        table, fit = _surrogate_table(model, frames, progress, anchor)
    else:
        table = _exact_table(model, frames, np.arange(len(frames)), progress, anchor)
        fit = None
    traces = table[:, 1:]
    ligands = model._free_ligands()
    averaged = traces if ligands is None else traces[:, ligands.other_atoms(frames.shape[0])]
    return FrameFeatures(
        mobility=averaged.mean(1), atom_mobility=traces, effective_dimension=table[:, 0], fitted=fit
    )


def _surrogate_table(
    model: LearnedCometric, frames: Frames, progress: bool, anchor: np.ndarray | None
) -> tuple[np.ndarray, SurrogateFit]:
    """Compute ``_exact_table`` at a sample of the frames, and predict it at the others."""
    pca = DistancePCA.fit(frames)
    rows, num_even = training_frames(frames, pca, _num_training_frames(model, frames))
    values = torch.from_numpy(_exact_table(model, frames, rows, progress, anchor))
    regression = LogKernelRidge.fit(pca.transform(frames, rows), values)

    table = np.empty((len(frames), frames.shape[0] + 1), np.float32)
    rank, _ = rank_and_world()
    with progress_bar("Mobility", len(frames), progress and rank == 0) as advance:
        for chunk in np.array_split(np.arange(len(frames)), 1 + len(frames) // _CHUNK_FRAMES):
            table[chunk] = regression.predict(pca.transform(frames, chunk))
            advance(len(chunk))
    table[rows] = values

    # Only the evenly spaced frames are typical of the trajectory.
    error = regression.leave_one_out_errors[:num_even, 1:].square().mean().sqrt()
    spread = values[:num_even, 1:].clamp(min=TINY).log().var(0).mean().sqrt()
    return table, SurrogateFit(frames=len(rows), error=float(error), spread=float(spread))


def _exact_table(
    model: LearnedCometric,
    frames: Frames,
    index: np.ndarray,
    progress: bool,
    anchor: np.ndarray | None,
) -> np.ndarray:
    """Factor Γ at the frames ``index``.

    Each row of the result has the effective dimension, and then the trace of Γ at each atom.
    """
    ligands = model._free_ligands()
    core_model = model._without_free_ligands()
    atoms = frames.shape[0]
    core = np.arange(atoms) if ligands is None else ligands.other_atoms(atoms)
    is_anchor = None
    if anchor is not None and not np.isin(core, anchor).all():
        is_anchor = np.isin(core, anchor)

    rank, world = rank_and_world()
    local_index = np.array_split(index, world)[rank]
    block_size = 3 if model.molecule else 1  # coordinates in each trace
    table = np.empty((len(local_index), int(np.prod(frames.shape)) // block_size + 1), np.float32)
    chunk_frames = model._chunk_rows()
    with progress_bar("Features", len(local_index), progress and rank == 0) as advance:

        def fill_chunk(start: int) -> None:
            rows = slice(start, start + chunk_frames)
            x = frames.take(local_index[rows])
            x = (x.float() if model.molecule else x).to(model.rate.device)
            gamma = core_model.cometric(x[:, core])
            traces = gamma.diagonal().unflatten(1, (-1, block_size)).sum(2)
            dimension = effective_dimension(traces.sum(1), gamma.squared_norm())
            if is_anchor is not None:
                anchor_mask = torch.from_numpy(is_anchor).to(x)
                traces = traces + _superposition_terms(gamma, x[:, core], anchor_mask)
            if ligands is not None:
                ligand_traces = (3 * ligands.variance(x) * model.rate).to(traces)
                traces = ligand_traces.index_copy(1, torch.from_numpy(core).to(x.device), traces)
            table[rows] = torch.cat([dimension[:, None], traces], 1).cpu().numpy()
            advance(len(x))

        starts = range(0, len(local_index), chunk_frames)
        if model.rate.is_cpu:
            parallel_map(fill_chunk, starts)
        else:  # threads would only multiply the memory that a GPU needs
            for start in starts:
                fill_chunk(start)
    return table if world == 1 else _gathered(table, world)


def _gathered(table: np.ndarray, world: int) -> np.ndarray:
    """Concatenate the tables of all processes, in the order of their ranks."""
    if not distributed.is_initialized():
        distributed.init_process_group("gloo")
    tables = [table] * world
    distributed.all_gather_object(tables, table)
    return np.concatenate(tables)


def _superposition_terms(gamma: Cometric, x: Tensor, anchor_mask: Tensor) -> Tensor:
    """Return what each atom's trace gains when the steps are superposed on the anchor atoms.

    Γ becomes QΓQᵀ, with Q = I − RB. R spans the rigid motions, and B fits one of them to the
    anchor's part of a step.
    """
    rigid = rigid_motions(x)
    on_anchor = rigid * anchor_mask.repeat_interleave(3)
    fit = torch.linalg.pinv(on_anchor @ rigid.mT, hermitian=True) @ on_anchor
    image = gamma.apply(fit.mT).mT
    return (rigid * (fit @ image.mT @ rigid - 2 * image)).sum(1).unflatten(1, (-1, 3)).sum(2)
