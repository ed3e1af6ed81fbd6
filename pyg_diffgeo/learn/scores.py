"""Scores a learned Γ on held-out steps, beside two baselines.

The baselines are a constant matrix (the mean outer product of the training steps) and a kernel
estimate (that mean over the k nearest training frames). With z a step that is freed of rigid motion
and scaled to a mean square of 1 per coordinate, each predictor C of zzᵀ gets two scores:

- the explained share, 1 − Σ‖C − zzᵀ‖² / Σ‖zzᵀ‖²;
- the negative log-likelihood (NLL) ½ log det(C + εI) + ½ zᵀ(C + εI)⁻¹z, in the internal directions.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo._progress import progress_bar
from pyg_diffgeo._threads import parallel_map
from pyg_diffgeo.learn.mismatch import DAMPING, frobenius
from pyg_diffgeo.learn.model import LearnedCometric
from pyg_diffgeo.metric import Cometric
from pyg_diffgeo.series.pairs import LaggedPairs
from pyg_diffgeo.series.spacing import spaced
from pyg_diffgeo.structure.rigid import best_rotation, centered, mean_structure, rigid_motions

_KERNEL_SIZES = (32, 64, 128, 256, 512, 1024)  # the numbers of neighbours to try
_MOST_SCORED = 4000  # pairs; the scores' sampling error is then about 0.003 and 0.06 nats
_LEAST_SCORED = 32
_MOST_MULTIPLICATIONS = 4e10  # for the largest kernel, which bounds the pairs scored
_STORED_ENTRIES = 2**24  # numbers in the training steps that the baselines average over
_REFERENCE_FRAMES = 2000  # whose mean structure all frames are superposed on
_CHUNK_ENTRIES = 2**21
_CHUNK_QUERIES = 128  # in the search for nearest frames
_DENSE_KERNEL_DIM = 200  # up to this dimension, dense kernel estimates are the faster
_DENSE_CONSTANT_DIM = 1024  # above this, the constant matrix is a mean over this many steps

# Quick scores:
_QUICK_TRAINING_STEPS = 1000
_QUICK_COORDINATES = 8000  # in all the pairs that are scored
_QUICK_SCORED = (4, 500)  # the least and the most pairs

# For each predictor, the Frobenius distances and the NLLs of some steps, ``[2, steps]``. A kernel
# estimate's key is its number of neighbours.
_Losses = dict[str | int, Tensor]


@dataclass(frozen=True)
class Score:
    """The explained share, which is at most 1, and the mean NLL in nats."""

    explained: float
    nll: float


@dataclass(frozen=True)
class KernelScore(Score):
    """The kernel estimate's best scores, and the numbers of neighbours that give them."""

    k_explained: int
    k_nll: int


@dataclass(frozen=True)
class Scores:
    """The scores of a model and of the two baselines, on so many held-out ``pairs``."""

    pairs: int
    learned: Score
    constant: Score
    kernel: KernelScore


def held_out_scores(
    model: LearnedCometric,
    training: LaggedPairs,
    held: LaggedPairs,
    progress: bool = False,
    *,
    quick: bool = False,
) -> Scores:
    """Score one model on the pairs ``held``, with baselines from the pairs ``training``.

    ``quick`` scores few pairs against few training steps, which takes about a second.
    """
    if quick:
        scored = int(np.clip(_QUICK_COORDINATES // math.prod(held.frames.shape), *_QUICK_SCORED))
        training = training.spaced(_QUICK_TRAINING_STEPS)
        held = held.spaced(scored)
    return scores_of([model], training, held, progress)[0]


def scores_of(
    models: Sequence[LearnedCometric], training: LaggedPairs, held: LaggedPairs, progress: bool
) -> list[Scores]:
    """Score several models on the same held-out steps.

    The kernel estimate gets its best number of neighbours for each of the two scores.
    """
    data = _sample_steps(training, held)
    steps = data.training_steps
    z = data.z
    dim = z.shape[1]
    sizes = data.kernel_sizes
    # Far from the origin, distances lose their digits. Conformations are centred already.
    origin = 0 if training.rigid else data.training_frames.mean(0)
    neighbors = _nearest(
        (data.training_frames - origin).flatten(1), (data.x - origin).flatten(1), sizes[-1]
    )
    averaged = steps
    if dim > _DENSE_CONSTANT_DIM:
        averaged = steps[spaced(len(steps), _DENSE_CONSTANT_DIM)]
    constant = _mean_outer_product(averaged[None])

    def losses_at(rows: Tensor) -> _Losses:
        null = data.null[rows]
        gammas: dict[str | int, Cometric] = {
            f"model {number}": model.cometric(data.x[rows]) * (1 / data.rate)
            for number, model in enumerate(models)
        }
        gammas["constant"] = replace(constant[torch.zeros_like(rows)], null=null)
        losses = {name: _losses(gamma, z[rows]) for name, gamma in gammas.items()}
        return losses | _kernel_losses(steps[neighbors[rows]], sizes, null, z[rows])

    chunk_rows = max(1, min(_CHUNK_ENTRIES // (sizes[-1] * dim), len(z) // 2))
    scores = _summed_scores(losses_at, z, chunk_rows, progress)
    k_explained = max(sizes, key=lambda k: scores[k].explained)
    k_nll = min(sizes, key=lambda k: scores[k].nll)
    kernel = KernelScore(scores[k_explained].explained, scores[k_nll].nll, k_explained, k_nll)
    return [
        Scores(len(z), scores[f"model {number}"], scores["constant"], kernel)
        for number in range(len(models))
    ]


@dataclass(frozen=True)
class _ScoringData:
    """Samples of the training and held-out steps, in one scale and, for molecules, one pose."""

    training_frames: Tensor  # [n, ...]
    training_steps: Tensor  # [n, D]
    x: Tensor  # [M, ...], the held-out frames
    z: Tensor  # [M, D], their steps
    null: Tensor  # [M, directions, D], the rigid motions there; zero unless it is a molecule
    rate: Tensor  # the mean square of a coordinate's step, before scaling
    kernel_sizes: list[int]  # ascending


def _sample_steps(training: LaggedPairs, held: LaggedPairs) -> _ScoringData:
    """Take as many steps as the budgets of memory and of work allow."""
    dim = math.prod(training.frames.shape)
    num_stored = _STORED_ENTRIES // (dim if dim <= _DENSE_KERNEL_DIM else 3 * dim)
    sample = training.steps(spaced(len(training), max(num_stored, _DENSE_CONSTANT_DIM)))
    sizes = sorted({min(k, len(sample.at)) for k in _KERNEL_SIZES})
    affordable = int(_MOST_MULTIPLICATIONS / (sizes[-1] * dim * min(sizes[-1], dim)))
    test = held.steps(spaced(len(held), min(max(affordable, _LEAST_SCORED), _MOST_SCORED)))

    rate = sample.delta.square().mean()
    frames = sample.at
    steps = sample.delta / rate.sqrt()
    del sample  # frees the unscaled steps
    x = test.at
    z = test.delta / rate.sqrt()
    null = z.new_zeros(len(z), 1, dim)
    if training.rigid:
        reference = mean_structure(frames[spaced(len(frames), _REFERENCE_FRAMES)])
        frames, steps = _superposed(frames, steps, reference)
        x, z = _superposed(x, z, reference)
        null = rigid_motions(x)
    return _ScoringData(frames, steps, x, z, null, rate, sizes)


def _nearest(points: Tensor, queries: Tensor, k: int) -> Tensor:
    """Return the indices ``[queries, k]`` of the nearest points, nearest first."""
    norms = points.square().sum(1)

    def search(chunk: Tensor) -> Tensor:
        return torch.addmm(norms, chunk, points.T, alpha=-2).topk(k, largest=False).indices

    chunk_rows = min(_CHUNK_QUERIES, 1 + 4 * _CHUNK_ENTRIES // len(points))
    return torch.cat(parallel_map(search, queries.split(chunk_rows)))


def _superposed(x: Tensor, step: Tensor, reference: Tensor) -> tuple[Tensor, Tensor]:
    """Superpose conformations on the reference, and rotate their steps with them."""
    rotation = best_rotation(x, reference)
    return centered(x) @ rotation, (step.view_as(x) @ rotation).flatten(1)


def _mean_outer_product(steps: Tensor, null: Tensor | None = None) -> Cometric:
    """Average zzᵀ over the k steps of ``[M, k, D]``, as a factor or densely if that is smaller."""
    _, k, dim = steps.shape
    if k < dim:
        return Cometric(steps / k**0.5, null=null)
    return Cometric(steps[:, :0], blocks=(steps.mT @ steps / k)[:, None], null=null)


def _losses(gamma: Cometric, z: Tensor) -> Tensor:
    return torch.stack([frobenius(gamma, z), gamma.gaussian_nll(z, DAMPING)])


def _kernel_losses(neighbor_steps: Tensor, sizes: list[int], null: Tensor, z: Tensor) -> _Losses:
    """Compute the kernel estimate's losses for each number of neighbours in ``sizes``.

    ``neighbor_steps`` ``[M, k, D]`` are the steps of the nearest training frames, nearest first.
    """
    if z.shape[1] > _DENSE_KERNEL_DIM:
        return {k: _losses(_mean_outer_product(neighbor_steps[:, :k], null), z) for k in sizes}

    # In few dimensions, one running dense sum serves all sizes.
    steps = torch.baddbmm(neighbor_steps, neighbor_steps @ null.mT, null, alpha=-1)
    # It is 1 along the rigid motions, which then add nothing to the log determinant.
    damping = DAMPING * torch.eye(z.shape[1]).to(z) + (1 - DAMPING) * null.mT @ null
    total = z.new_zeros(())
    losses: _Losses = {}
    for previous, k in itertools.pairwise([0, *sizes]):
        total = torch.baddbmm(total, steps[:, previous:k].mT, steps[:, previous:k])
        difference = torch.baddbmm(total, z[..., None], z[:, None], beta=1 / k, alpha=-1)
        lower = torch.linalg.cholesky(damping.add(total, alpha=1 / k))
        whitened = torch.linalg.solve_triangular(lower, z[..., None], upper=False)
        nll = lower.diagonal(dim1=1, dim2=2).log().sum(1) + whitened.square().sum((1, 2)) / 2
        losses[k] = torch.stack([difference.flatten(1).norm(dim=1) ** 2, nll])
    return losses


def _summed_scores(
    losses_at: Callable[[Tensor], _Losses], z: Tensor, chunk_rows: int, progress: bool
) -> dict[str | int, Score]:
    """Evaluate ``losses_at`` on chunks of the steps ``z``, and sum to each predictor's score."""
    with progress_bar("Scoring", len(z), progress) as advance:

        def evaluate(rows: Tensor) -> _Losses:
            losses = losses_at(rows)
            advance(len(rows))
            return losses

        chunks = parallel_map(evaluate, torch.arange(len(z)).split(chunk_rows))
    total_norm2 = float(z.square().sum(1).square().sum())  # Σ‖zzᵀ‖²
    scores = {}
    for name in chunks[0]:
        distance, nll = torch.cat([losses[name] for losses in chunks], 1).sum(1)
        scores[name] = Score(explained=1 - float(distance) / total_norm2, nll=float(nll) / len(z))
    return scores
