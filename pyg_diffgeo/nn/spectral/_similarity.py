"""Makes stored operators follow a similarity transform of the points.

Data augmentation may rotate, mirror, translate or scale ``data.pos`` after ``AddOperators``. This
module recovers that transform, and applies it to each stored tensor.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_diffgeo.errors import DiffGeoWarning, InputError
from pyg_diffgeo.nn.spectral._layout import BatchLayout

# The misfit that still counts as rigid, as a share of a shape's radius. Many float32 rotations in
# a row stay well within it.
_RIGID_TOLERANCE = 1e-4
# The rounding errors of the largest coordinate that a few moves far from the origin may add.
_ROUNDING_ERRORS = 8
# A shape whose smallest variance is below this share of its largest is flat, and so is its own
# mirror image.
_FLAT_VARIANCE = 1e-9
_REFINEMENTS = 10  # each halves the error of a rotation that is found from gradients
# The share of the coordinates' gradient that may stay unexplained. Noise in a cloud leaves less.
_MOST_MISFIT = 0.5
_REMEDY = (
    "Operators follow rotations, mirrors, translations and uniform scales alone. Apply "
    "RandomJitter, RandomShear, SamplePoints and the like before AddOperators."
)


class _ScalingLaw(NamedTuple):
    """How a stored tensor transforms. Its unit is length^(per_dimension · dimension + offset)."""

    per_dimension: float = 0
    offset: float = 0
    form_degree: int = 0  # of the forms that its columns are components of


_LAWS = {
    "volume": _ScalingLaw(per_dimension=1),
    "time_unit": _ScalingLaw(offset=2),
    "eigenvalues": _ScalingLaw(offset=-2),
    "eigenvectors": _ScalingLaw(per_dimension=-0.5),
    "conductance_values": _ScalingLaw(per_dimension=1, offset=-2),
    "gradient_values": _ScalingLaw(offset=-1, form_degree=1),
    "flux_values": _ScalingLaw(per_dimension=1, offset=-1, form_degree=1),
    "harmonic_values": _ScalingLaw(per_dimension=-0.5, form_degree=1),
    "operator_normal": _ScalingLaw(form_degree=1),
    **{f"eigenvalues{p}": _ScalingLaw(offset=-2) for p in (1, 2)},
    **{f"eigenforms{p}": _ScalingLaw(per_dimension=-0.5, offset=p) for p in (1, 2)},
    **{f"mass{p}_values": _ScalingLaw(per_dimension=1, offset=-2 * p) for p in range(4)},
    **{f"whitney{p}_values": _ScalingLaw(offset=-p, form_degree=p) for p in range(3)},
    **{f"load{p}_values": _ScalingLaw(per_dimension=1, offset=-p, form_degree=p) for p in range(3)},
}


@dataclass(frozen=True)
class Similarity:
    """For each shape, new points = ``scale`` · old points @ ``rotation`` + a translation."""

    rotation: Tensor  # [shapes, D, D], orthogonal; it may include a reflection
    scale: Tensor  # [shapes]
    dim: Tensor  # [shapes], the intrinsic dimension

    def apply(self, name: str, value: Tensor, counts: Callable[[], Tensor]) -> Tensor:
        """Transform the stored tensor ``name``. ``counts`` returns each shape's number of rows."""
        law = _LAWS.get(name.removeprefix("component_"))
        if law is None and name != "projector":
            return value
        parts = value.split(counts().tolist())
        rotations = self.rotation.to(value)
        if law is None:  # the tangent projectors
            return torch.cat([q.T @ x @ q for x, q in zip(parts, rotations, strict=True)])
        factors = (self.scale ** (law.per_dimension * self.dim + law.offset)).to(value)
        if law.form_degree == 0:
            return torch.cat([x * factor for x, factor in zip(parts, factors, strict=True)])
        if law.form_degree == 2:
            rotations = _on_two_forms(rotations)
        maps = rotations * factors[:, None, None]
        return torch.cat([x @ linear for x, linear in zip(parts, maps, strict=True)])


def _on_two_forms(rotation: Tensor) -> Tensor:
    """Return the induced maps on 2-forms, whose components go by ascending pairs of axes."""
    a, b = torch.triu_indices(rotation.shape[1], rotation.shape[1], 1, device=rotation.device)
    rows_a = rotation[:, a]
    rows_b = rotation[:, b]
    return rows_a[..., a] * rows_b[..., b] - rows_a[..., b] * rows_b[..., a]


def from_points(old: Tensor, new: Tensor, nodes: BatchLayout, dim: Tensor) -> Similarity | None:
    """Find each shape's transform by a Procrustes fit. Return None if no point has moved.

    Raises:
        InputError: if no similarity transform maps the old points to the new ones.
    """
    if old.shape != new.shape:
        raise InputError(f"data.pos changed its shape after AddOperators. {_REMEDY}")
    if torch.equal(old, new):
        return None
    counts = nodes.batch.bincount()[:, None]

    def centred(x: Tensor) -> Tensor:
        return nodes.padded(x.double() - (nodes.padded(x.double()).sum(1) / counts)[nodes.batch])

    def rounding(x: Tensor) -> Tensor:
        return torch.finfo(x.dtype).eps * nodes.padded(x).abs().amax((1, 2))

    before = centred(old)
    after = centred(new.nan_to_num())
    rotation, singular_sum = _nearest_orthogonal(before.mT @ after)
    scale = singular_sum / before.square().sum((1, 2))
    error = (after - scale[:, None, None] * before @ rotation).norm(dim=2).amax(1)
    allowed = _RIGID_TOLERANCE * after.norm(dim=2).amax(1)
    allowed += _ROUNDING_ERRORS * (rounding(new) + scale * rounding(old))
    is_deformed = ~((error <= allowed) & (scale > 0))
    if bool(is_deformed.any()):
        where = f" in shape {int(is_deformed.nonzero()[0])}" if len(is_deformed) > 1 else ""
        raise InputError(f"data.pos was deformed after AddOperators{where}. {_REMEDY}")
    return Similarity(rotation, scale, dim)


def from_gradients(slopes: Tensor, projector: Tensor, nodes: BatchLayout) -> Similarity | None:
    """Find each shape's transform for a dataset that holds no copy of its old points.

    ``slopes`` ``[N, D, D]`` is the stored gradient operator applied to the new coordinates. Rotated
    back and restricted to the tangent planes, it is the ``projector`` times the scale. Return None
    if no transform stands out from the noise.
    """
    slopes = nodes.padded(slopes.double())
    projector = nodes.padded(projector.double())
    rank = projector.diagonal(dim1=2, dim2=3).sum(2)

    def misfit(tangential: Tensor) -> Tensor:
        return ((tangential - projector).square().sum((1, 2, 3)) / rank.sum(1)).sqrt()

    identity_misfit = misfit(slopes @ projector)
    if bool((identity_misfit < _RIGID_TOLERANCE).all()):
        return None

    rotation = _nearest_orthogonal(slopes.sum(1))[0]
    for _ in range(_REFINEMENTS):
        tangential = slopes @ rotation.mT[:, None] @ projector
        rotation = _nearest_orthogonal(tangential.sum(1) @ rotation)[0]
    tangential = slopes @ rotation.mT[:, None] @ projector
    scale = tangential.diagonal(dim1=2, dim2=3).sum((1, 2)) / rank.sum(1)
    best_misfit = misfit(tangential / scale[:, None, None, None])
    if not bool((best_misfit < _MOST_MISFIT).all()):
        message = f"data.pos does not fit the stored gradient, and may be deformed. {_REMEDY}"
        warnings.warn(message, DiffGeoWarning, stacklevel=2)

    has_moved = identity_misfit > 2 * best_misfit + _RIGID_TOLERANCE
    if not bool(has_moved.any()):
        return None
    identity = torch.eye(rotation.shape[1]).to(rotation)
    return Similarity(
        rotation=rotation.where(has_moved[:, None, None], identity),
        scale=scale.where(has_moved, 1),
        dim=rank.amax(1).round(),
    )


def _nearest_orthogonal(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Return the nearest orthogonal matrices, and the sums of the singular values.

    Where a rotation fits as well as a reflection, as on a flat shape, the rotation is chosen.
    """
    left, singular, right = torch.linalg.svd(matrices)
    is_flat = singular[:, -1] < _FLAT_VARIANCE * singular[:, 0]
    is_reflection = torch.linalg.det(left @ right) < 0
    left[is_flat & is_reflection, :, -1] *= -1
    return left @ right, singular.sum(1)
