"""How the points have moved since ``AddOperators``, and what that does to each stored tensor."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from pyg_diffgeo.errors import DiffGeoWarning, InputError
from pyg_diffgeo.nn.spectral._rows import Rows

_RIGID = 1e-4  # of a shape's radius: many float32 rotations in a row stay well within it
_ROUNDINGS = 8  # of the largest coordinate, which a few moves far from the origin may add
_FLAT = 1e-9  # of the largest variance: a shape with no more across it is its own mirror image
_REFINEMENTS = 10  # each halves the error of a rotation that is found from gradients
_UNRELATED = 0.5  # of the coordinates' gradient: noise in a cloud leaves less unexplained
_REMEDY = (
    "Operators follow rotations, mirrors, translations and uniform scales alone. Apply "
    "RandomJitter, RandomShear, SamplePoints and the like before AddOperators."
)

# For each tensor: how its unit goes with length, as (times the dimension, plus), and the degree of
# the forms that its columns are components of.
_LAWS = {
    "volume": (1, 0, 0),
    "time_unit": (0, 2, 0),
    "eigenvalues": (0, -2, 0),
    "eigenvectors": (-0.5, 0, 0),
    "conductance_values": (1, -2, 0),
    "gradient_values": (0, -1, 1),
    "flux_values": (1, -1, 1),
    "harmonic_values": (-0.5, 0, 1),
    "operator_normal": (0, 0, 1),
    **{f"eigenvalues{p}": (0, -2, 0) for p in (1, 2)},
    **{f"eigenforms{p}": (-0.5, p, 0) for p in (1, 2)},
    **{f"mass{p}_values": (1, -2 * p, 0) for p in range(4)},
    **{f"whitney{p}_values": (0, -p, p) for p in range(3)},
    **{f"load{p}_values": (1, -p, p) for p in range(3)},
}


@dataclass(frozen=True)
class Motion:
    """For each shape, new points = ``scale`` · old points @ ``turn`` + a translation."""

    turn: Tensor  # [shapes, D, D], orthogonal
    scale: Tensor  # [shapes]
    dim: Tensor  # [shapes]

    def moved(self, name: str, value: Tensor, counts: Callable[[], Tensor]) -> Tensor:
        """The stored ``value`` for the new points. ``counts`` gives each shape's rows of it."""
        law = _LAWS.get(name.removeprefix("component_"))
        if law is None and name != "projector":
            return value
        parts, turns = value.split(counts().tolist()), self.turn.to(value)
        if law is None:
            return torch.cat([turn.T @ x @ turn for x, turn in zip(parts, turns, strict=True)])
        per_dimension, plus, degree = law
        factors = (self.scale ** (per_dimension * self.dim + plus)).to(value)
        if degree == 0:
            return torch.cat([x * factor for x, factor in zip(parts, factors, strict=True)])
        maps = (turns if degree == 1 else _on_planes(turns)) * factors[:, None, None]
        return torch.cat([x @ linear for x, linear in zip(parts, maps, strict=True)])


def _on_planes(turn: Tensor) -> Tensor:
    """The same maps on 2-forms, whose components go by ascending pairs of axes."""
    a, b = torch.triu_indices(turn.shape[1], turn.shape[1], 1, device=turn.device)
    return turn[:, a][..., a] * turn[:, b][..., b] - turn[:, a][..., b] * turn[:, b][..., a]


def from_points(old: Tensor, new: Tensor, nodes: Rows, dim: Tensor) -> Motion | None:
    """By a Procrustes fit for each shape. None if no point has moved."""
    if old.shape != new.shape:
        raise InputError(f"data.pos changed its shape after AddOperators. {_REMEDY}")
    if torch.equal(old, new):
        return None
    counts = nodes.owner.bincount()[:, None]

    def centred(x: Tensor) -> Tensor:
        return nodes.padded(x.double() - (nodes.padded(x.double()).sum(1) / counts)[nodes.owner])

    def rounding(x: Tensor) -> Tensor:
        return torch.finfo(x.dtype).eps * nodes.padded(x).abs().amax((1, 2))

    before, after = centred(old), centred(new.nan_to_num())
    turn, spread = _nearest_turn(before.mT @ after)
    scale = spread / before.square().sum((1, 2))
    error = (after - scale[:, None, None] * before @ turn).norm(dim=2).amax(1)
    allowed = _RIGID * after.norm(dim=2).amax(1)
    allowed += _ROUNDINGS * (rounding(new) + scale * rounding(old))
    is_deformed = ~((error <= allowed) & (scale > 0))
    if bool(is_deformed.any()):
        where = f" in shape {int(is_deformed.nonzero()[0])}" if len(is_deformed) > 1 else ""
        raise InputError(f"data.pos was deformed after AddOperators{where}. {_REMEDY}")
    return Motion(turn, scale, dim)


def from_gradients(slopes: Tensor, projector: Tensor, nodes: Rows) -> Motion | None:
    """For datasets that hold no copy of their points. None if no motion stands out from noise.

    ``slopes`` ``[N, D, D]`` is the stored gradient of the new coordinates. Turned back, and on the
    tangent planes, it is the ``projector`` times the scale.
    """
    slopes, projector = nodes.padded(slopes.double()), nodes.padded(projector.double())
    rank = projector.diagonal(dim1=2, dim2=3).sum(2)

    def misfit(tangential: Tensor) -> Tensor:
        return ((tangential - projector).square().sum((1, 2, 3)) / rank.sum(1)).sqrt()

    unmoved = misfit(slopes @ projector)
    if bool((unmoved < _RIGID).all()):
        return None
    turn = _nearest_turn(slopes.sum(1))[0]
    for _ in range(_REFINEMENTS):
        turn = _nearest_turn((slopes @ turn.mT[:, None] @ projector).sum(1) @ turn)[0]
    tangential = slopes @ turn.mT[:, None] @ projector
    scale = tangential.diagonal(dim1=2, dim2=3).sum((1, 2)) / rank.sum(1)
    remaining = misfit(tangential / scale[:, None, None, None])
    has_moved = unmoved > 2 * remaining + _RIGID
    if not bool((remaining < _UNRELATED).all()):
        message = f"data.pos does not fit the stored gradient, and may be deformed. {_REMEDY}"
        warnings.warn(message, DiffGeoWarning, stacklevel=2)
    still = torch.eye(turn.shape[1]).to(turn)
    turn, scale = turn.where(has_moved[:, None, None], still), scale.where(has_moved, 1)
    return Motion(turn, scale, rank.amax(1).round()) if bool(has_moved.any()) else None


def _nearest_turn(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """The nearest orthogonal ones, which are no mirrors if they need not be; the sums of gains."""
    left, gains, right = torch.linalg.svd(matrices)
    is_needless = (gains[:, -1] < _FLAT * gains[:, 0]) & (torch.linalg.det(left @ right) < 0)
    left[is_needless, :, -1] *= -1
    return left @ right, gains.sum(1)
