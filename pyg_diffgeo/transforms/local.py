"""The shape of the data about each point."""

from collections.abc import Sequence
from contextlib import suppress

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.data.datapipes import functional_transform

from pyg_diffgeo._options import as_count, check_choice
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.kernel import MarkovKernel
from pyg_diffgeo.transforms._base import Features, GeometryTransform, geometry_of, padded

_NAMES = ("cometric", "spectrum", "tangents", "dimension", "curvature")
_ON_SURFACES = ("normals", "mean_curvature", "principal_curvatures")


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

    _takes_graphs = False

    def __init__(
        self,
        names: Sequence[str] = _NAMES,
        dim: int | None = None,
        k: int = 32,
        cat: bool = False,
        keep_edges: bool = False,
    ) -> None:
        self.names = (names,) if isinstance(names, str) else tuple(names)
        for name in self.names:
            check_choice(name, "names", (*_NAMES, *_ON_SURFACES))
        self._choose(dim, as_count(k, "k"), keep_edges)
        self.cat = cat

    def _kernel(self, sample: Data) -> MarkovKernel:
        if "face" in sample and (geo := geometry_of(sample, self.dim, None)):
            return geo.kernel
        return (
            MarkovKernel.from_data(sample)
            if self.keep_edges
            else MarkovKernel.from_points(sample.pos, self.k)
        )

    def _of(self, sample: Data, pos: Tensor) -> Features:
        n, ambient = pos.shape
        found, wanted = {}, set(self.names)
        if wanted & {"cometric", "spectrum"}:
            gamma = self._kernel(sample).cometric()
            found = {"cometric": gamma.dense()} if "cometric" in wanted else {}
            found |= {"spectrum": gamma.spectrum()} if "spectrum" in wanted else {}
        if wanted - set(found):
            geo = geometry_of(sample, self.dim if len(pos) > (self.dim or 0) else None, None)
            tangents = pos.new_zeros(n, ambient, 0) if geo is None else geo.tangents()
            found["tangents"] = padded(tangents, self.dim or ambient)
            found["dimension"] = pos.new_zeros(n).long() if geo is None else geo.local_dimension()
            found["curvature"], known = pos.new_zeros(n), False
            if geo is not None and "curvature" in wanted:
                with suppress(InputError):  # too few points, which the mask reports
                    found["curvature"], known = geo.scalar_curvature(), True
            for name in wanted.intersection(_ON_SURFACES):
                if geo is None:
                    raise InputError(f"A single point has no {name}.")
                found[name] = getattr(geo, name)()
            found["curvature_mask"] = torch.full((n,), known, device=pos.device)
        nodes = {
            name: value for name, value in found.items() if name.removesuffix("_mask") in wanted
        }
        invariants = (
            name
            for name in ("spectrum", "dimension", "curvature", *_ON_SURFACES[1:])
            if name in wanted
        )
        return Features(nodes, invariants=tuple(invariants))
