"""Features of a cloud's loops and voids. Their number varies, so they are padded and masked."""

import warnings

import torch
from torch import Tensor
from torch_geometric.data.datapipes import functional_transform

from pyg_diffgeo._inputs import as_count
from pyg_diffgeo.errors import DiffGeoWarning
from pyg_diffgeo.transforms._base import CloudTransform, Features, geometry_of, mask, padded


def _fixed_width(name: str, values: Tensor, count: int) -> Features:
    if values.shape[1] > count:
        message = f"A cloud has {values.shape[1]} classes, and {name} keeps {count}. Raise count."
        warnings.warn(message, DiffGeoWarning, stacklevel=2)
    return Features(
        {name: padded(values, count, 1)}, {f"{name}_mask": mask(values.shape[1], count, values)}
    )


@functional_transform("add_betti_numbers")
class AddBettiNumbers(CloudTransform):
    """Adds ``betti`` ``[1, 3]``, and ``betti_stable`` ``[1]``, which says if scales agree on it.

    The functional name is ``add_betti_numbers``.

    Args:
        dim: the dimension of the data; by default it is estimated.
    """

    def __init__(self, dim: int | None = None) -> None:
        self.dim = None if dim is None else as_count(dim, "dim")

    def features(self, pos: Tensor) -> Features:
        geo = geometry_of(pos, self.dim)
        found = ((1, 0, 0), True) if geo is None else (geo.topology().betti, geo.topology().stable)
        betti, stable = (torch.tensor(value, device=pos.device) for value in found)
        return Features(graph={"betti": betti, "betti_stable": stable})


@functional_transform("add_harmonic_forms")
class AddHarmonicForms(CloudTransform):
    """Adds ``one_forms`` ``[N, count, D]`` or ``two_forms`` ``[N, count, D, D]``, orthonormal.

    ``one_forms_mask`` or ``two_forms_mask`` ``[1, count]`` marks those that exist. The functional
    name is ``add_harmonic_forms``.

    Args:
        degree: 1 for loops, 2 for voids.
        count: the most forms that a cloud may have.
        dim: the dimension of the data; by default it is estimated.
    """

    def __init__(self, degree: int = 1, count: int = 4, dim: int | None = None) -> None:
        self.degree, self.count = as_count(degree, "degree", most=2), as_count(count, "count")
        self.dim = None if dim is None else as_count(dim, "dim")

    def features(self, pos: Tensor) -> Features:
        geo = geometry_of(pos, self.dim)
        forms = [] if geo is None else [form.dense() for form in geo.harmonic_forms(self.degree)]
        empty = pos.new_zeros(len(pos), 0, *[pos.shape[1]] * self.degree)
        values = torch.stack(forms, 1) if forms else empty
        return _fixed_width("one_forms" if self.degree == 1 else "two_forms", values, self.count)


@functional_transform("add_circular_coordinates")
class AddCircularCoordinates(CloudTransform):
    """Adds ``angles`` ``[N, count]``, one from 0 to 2π for each loop, and ``angles_mask``.

    The functional name is ``add_circular_coordinates``.

    Args:
        count: the most loops that a cloud may have.
        dim: the dimension of the data; by default it is estimated.
    """

    def __init__(self, count: int = 4, dim: int | None = None) -> None:
        self.count = as_count(count, "count")
        self.dim = None if dim is None else as_count(dim, "dim")

    def features(self, pos: Tensor) -> Features:
        geo = geometry_of(pos, self.dim)
        return _fixed_width(
            "angles", pos[:, :0] if geo is None else geo.circular_coordinates(), self.count
        )
