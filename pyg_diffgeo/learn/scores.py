"""Held-out scores of a learned Γ, beside a constant matrix and a nearest-frames kernel."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo._progress import progress_bar
from pyg_diffgeo._threads import each
from pyg_diffgeo.learn.mismatch import DAMPING, frobenius
from pyg_diffgeo.learn.model import LearnedCometric
from pyg_diffgeo.metric import Cometric
from pyg_diffgeo.series.pairs import LaggedPairs
from pyg_diffgeo.series.spacing import spaced
from pyg_diffgeo.structure.rigid import best_rotation, centered, mean_structure, rigid_motions

_KERNEL_SIZES = (32, 64, 128, 256, 512, 1024)
_MOST_SCORED = 4000  # pairs; the scores' sampling error is then about 0.003 and 0.06 nats
_LEAST_SCORED = 32
_WORK = 4e10  # multiplications allowed for the largest kernel, which bounds the pairs scored
_STORED_ENTRIES = 2**24  # numbers in the training steps that the baselines average over
_CHUNK_ENTRIES, _MEAN_FRAMES, _QUERIES = 2**21, 2000, 128
_QUICK_STEPS = 1000
_QUICK_COORDINATES = 8000  # in all the pairs that are scored
_QUICK_SCORED = (4, 500)
_SMALL_DIM = 200  # up to this, dense kernels are the faster
_DENSE_DIM = 1024  # above this the constant matrix is a mean over this many steps


@dataclass(frozen=True)
class Score:
    explained: float
    nll: float


@dataclass(frozen=True)
class KernelScore(Score):
    k_explained: int
    k_nll: int


@dataclass(frozen=True)
class Scores:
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
    """``quick`` scores few pairs against few steps, which takes about a second."""
    if quick:
        scored = int(np.clip(_QUICK_COORDINATES // math.prod(held.frames.shape), *_QUICK_SCORED))
        training, held = training.spaced(_QUICK_STEPS), held.spaced(scored)
    return scores_of([model], training, held, progress)[0]


def scores_of(
    models: Sequence[LearnedCometric], training: LaggedPairs, held: LaggedPairs, progress: bool
) -> list[Scores]:
    """Explained share and NLL of each predictor C of zzᵀ, z being the scaled internal step.

    Explained is 1 − Σ‖C − zzᵀ‖² / Σ‖zzᵀ‖². NLL is ½ log det(C + εI) + ½ zᵀ(C + εI)⁻¹z in the
    internal directions. The kernel gets its best number of neighbours for each score.
    """
    dim = math.prod(training.frames.shape)
    stored = _STORED_ENTRIES // (dim if dim <= _SMALL_DIM else 3 * dim)
    known = training.steps(spaced(len(training), max(stored, _DENSE_DIM)))
    sizes = sorted({min(k, len(known.at)) for k in _KERNEL_SIZES})
    count = int(_WORK / (sizes[-1] * dim * min(sizes[-1], dim)))
    test = held.steps(spaced(len(held), min(max(count, _LEAST_SCORED), _MOST_SCORED)))
    rate = known.delta.square().mean()
    (frames, steps), (x, z) = ((part.at, part.delta / rate.sqrt()) for part in (known, test))
    del known
    null = z.new_zeros(len(z), 1, dim)
    if training.rigid:
        reference = mean_structure(frames[spaced(len(frames), _MEAN_FRAMES)])
        frames, steps = _in_common_frame(frames, steps, reference)
        x, z = _in_common_frame(x, z, reference)
        null = rigid_motions(x)

    middle = 0 if training.rigid else frames.mean(0)  # far from it, distances lose their digits
    table = _nearest((frames - middle).flatten(1), (x - middle).flatten(1), sizes[-1])
    shared = steps if dim <= _DENSE_DIM else steps[spaced(len(steps), _DENSE_DIM)]
    constant = _mean_square(shared[None])

    def terms(rows: Tensor) -> dict[str | int, Tensor]:
        near = steps[table[rows]]
        gammas: dict[str | int, Cometric] = {
            f"model {i}": m.cometric(x[rows]) * (1 / rate) for i, m in enumerate(models)
        }
        gammas["constant"] = replace(constant[torch.zeros_like(rows)], null=null[rows])
        if dim > _SMALL_DIM:
            gammas |= {k: _mean_square(near[:, :k], null[rows]) for k in sizes}
        found = {name: _terms(gamma, z[rows]) for name, gamma in gammas.items()}
        return found | (_growing(near, sizes, null[rows], z[rows]) if dim <= _SMALL_DIM else {})

    scores = _score(
        terms, z, max(1, min(_CHUNK_ENTRIES // (sizes[-1] * dim), len(z) // 2)), progress
    )
    a, b = max(sizes, key=lambda k: scores[k].explained), min(sizes, key=lambda k: scores[k].nll)
    kernel = KernelScore(scores[a].explained, scores[b].nll, a, b)
    learned = (scores[f"model {i}"] for i in range(len(models)))
    return [Scores(len(z), score, scores["constant"], kernel) for score in learned]


def _nearest(places: Tensor, queries: Tensor, k: int) -> Tensor:
    norms = places.square().sum(1)

    def of(part: Tensor) -> Tensor:
        return torch.addmm(norms, part, places.T, alpha=-2).topk(k, largest=False).indices

    return torch.cat(each(of, queries.split(min(_QUERIES, 1 + 4 * _CHUNK_ENTRIES // len(places)))))


def _in_common_frame(x: Tensor, step: Tensor, reference: Tensor) -> tuple[Tensor, Tensor]:
    rotation = best_rotation(x, reference)
    return centered(x) @ rotation, (step.view_as(x) @ rotation).flatten(1)


def _mean_square(steps: Tensor, null: Tensor | None = None) -> Cometric:
    """The mean of zzᵀ over ``[M, k, D]``, in whichever form is smaller."""
    _, k, dim = steps.shape
    if k < dim:
        return Cometric(steps / k**0.5, null=null)
    return Cometric(steps[:, :0], blocks=(steps.mT @ steps / k)[:, None], null=null)


def _terms(gamma: Cometric, z: Tensor) -> Tensor:
    return torch.stack([frobenius(gamma, z), gamma.gaussian_nll(z, DAMPING)])


def _growing(near: Tensor, sizes: list[int], null: Tensor, z: Tensor) -> dict[str | int, Tensor]:
    """The kernel's terms for each number of neighbours, from one running dense sum."""
    near, total = torch.baddbmm(near, near @ null.mT, null, alpha=-1), z.new_zeros(())
    rest = DAMPING * torch.eye(z.shape[1]).to(z) + (1 - DAMPING) * null.mT @ null
    found: dict[str | int, Tensor] = {}
    for low, k in itertools.pairwise([0, *sizes]):
        total = torch.baddbmm(total, near[:, low:k].mT, near[:, low:k])
        distance = torch.baddbmm(total, z[..., None], z[:, None], beta=1 / k, alpha=-1)
        lower = torch.linalg.cholesky(rest.add(total, alpha=1 / k))
        white = torch.linalg.solve_triangular(lower, z[..., None], upper=False)
        nll = lower.diagonal(dim1=1, dim2=2).log().sum(1) + white.square().sum((1, 2)) / 2
        found[k] = torch.stack([distance.flatten(1).norm(dim=1) ** 2, nll])
    return found


def _score(
    terms: Callable[[Tensor], dict[str | int, Tensor]], z: Tensor, chunk: int, progress: bool
) -> dict[str | int, Score]:
    with progress_bar("Scoring", len(z), progress) as advance:

        def of(rows: Tensor) -> dict[str | int, Tensor]:
            found = terms(rows)
            advance(len(rows))
            return found

        parts = each(of, torch.arange(len(z)).split(chunk))
    sums = {name: torch.cat([part[name] for part in parts], 1).sum(1) for name in parts[0]}
    total = float(z.square().sum(1).square().sum())
    return {name: Score(1 - float(a) / total, float(b) / len(z)) for name, (a, b) in sums.items()}
