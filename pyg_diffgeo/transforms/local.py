"""``AddLocalGeometry``, which adds each point's cometric, tangents, dimension and curvature."""

from collections.abc import Sequence
from contextlib import suppress

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.data.datapipes import functional_transform

from pyg_diffgeo._options import as_count, check_choice
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.kernel import MarkovKernel
from pyg_diffgeo.transforms._base import Features, GeometryTransform
from pyg_diffgeo.transforms._padding import padded
from pyg_diffgeo.transforms._samples import geometry_of

_DEFAULT_NAMES = ("cometric", "spectrum", "tangents", "dimension", "curvature")
_SURFACE_NAMES = ("normals", "mean_curvature", "principal_curvatures")
_KERNEL_NAMES = ("cometric", "spectrum")  # these need only the kernel, and no Geometry
_INVARIANT_NAMES = ("spectrum", "dimension", "curvature", "mean_curvature", "principal_curvatures")


@functional_transform("add_local_geometry")
class AddLocalGeometry(GeometryTransform):
    """Adds node attributes; the functional name is ``add_local_geometry``.

    - ``cometric`` ``[N, D, D]`` and ``spectrum`` ``[N, D]``: the kernel's Γ and its eigenvalues.
    - ``tangents`` ``[N, D, dim]``: orthonormal columns, and zeros past a point's dimension.
    - ``dimension`` ``[N]``.
    - ``curvature`` ``[N]``: the scalar curvature. It is 0 and ``curvature_mask`` is False in a
      cloud with too few points for it.
    - On request, for a surface: ``normals``, ``mean_curvature`` and ``principal_curvatures``.

    Args:
        names: which of these to add.
        dim: the dimension of the data; by default it is estimated, and ``tangents`` has D columns.
        k: the kernel's neighbours per point.
        cat: also append the spectrum, dimension and curvatures to ``x``.
        keep_edges: take the neighbours from the edges that are there.
    """

    _needs_pos = True

    def __init__(
        self,
        names: Sequence[str] = _DEFAULT_NAMES,
        dim: int | None = None,
        k: int = 32,
        cat: bool = False,
        keep_edges: bool = False,
    ) -> None:
        self.names = (names,) if isinstance(names, str) else tuple(names)
        for name in self.names:
            check_choice(name, "names", (*_DEFAULT_NAMES, *_SURFACE_NAMES))
        self._set_geometry_options(dim, as_count(k, "k"), keep_edges)
        self.cat = cat

    def _sample_features(self, sample: Data, pos: Tensor) -> Features:
        wanted = set(self.names)
        nodes = {}
        if wanted.intersection(_KERNEL_NAMES):
            gamma = self._kernel(sample).cometric()
            if "cometric" in wanted:
                nodes["cometric"] = gamma.dense()
            if "spectrum" in wanted:
                nodes["spectrum"] = gamma.spectrum()
        if wanted.difference(_KERNEL_NAMES):
            for name, value in self._geometry_features(sample, pos, wanted).items():
                if name.removesuffix("_mask") in wanted:
                    nodes[name] = value
        return Features(nodes, invariants=tuple(x for x in _INVARIANT_NAMES if x in wanted))

    def _kernel(self, sample: Data) -> MarkovKernel:
        """The kernel of the sample's faces, of its own edges, or of its k nearest neighbours."""
        if "face" in sample:
            geo = geometry_of(sample, self.dim, k=None)
            if geo is not None:
                return geo.kernel
        if self.keep_edges:
            return MarkovKernel.from_data(sample)
        return MarkovKernel.from_points(sample.pos, self.k)

    def _geometry_features(self, sample: Data, pos: Tensor, wanted: set[str]) -> dict[str, Tensor]:
        """The attributes that need a ``Geometry``, with curvatures and normals only if wanted."""
        n, ambient = pos.shape
        dim = self.dim if self.dim is not None and n > self.dim else None
        geo = geometry_of(sample, dim, k=None)
        tangents = pos.new_zeros(n, ambient, 0) if geo is None else geo.tangents()
        nodes = {
            "tangents": padded(tangents, self.dim or ambient),
            "dimension": pos.new_zeros(n).long() if geo is None else geo.local_dimension(),
            "curvature": pos.new_zeros(n),
        }
        has_curvature = False
        if geo is not None and "curvature" in wanted:
            with suppress(InputError):  # too few points, which the mask reports
                nodes["curvature"] = geo.scalar_curvature()
                has_curvature = True
        for name in filter(wanted.__contains__, _SURFACE_NAMES):
            if geo is None:
                raise InputError(f"A single point has no {name}.")
            nodes[name] = getattr(geo, name)()
        nodes["curvature_mask"] = torch.full((n,), has_curvature, device=pos.device)
        return nodes
