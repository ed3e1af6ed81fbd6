"""The calculus of a batch of shapes, in torch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_diffgeo._inputs import full_precision
from pyg_diffgeo._options import as_count
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.nn._graph import at_least_float
from pyg_diffgeo.nn.spectral._modes import Modes
from pyg_diffgeo.nn.spectral._stored import Stored

Response: TypeAlias = Callable[[Tensor], Tensor]
_Function = TypeVar("_Function", bound=Callable[..., Any])


def eager(function: _Function) -> _Function:
    """Keep a function from autocast and from ``torch.compile``, which has no sparse products."""
    return torch.compiler.disable(full_precision(function))


class Operators:
    """Derivatives, filters and solves on what ``AddOperators`` stored, on any device.

    The layers take one of these, or the ``Data`` or ``Batch`` itself. Making it once for all layers
    of a forward pass saves assembling the matrices again. Functions are ``[N, C]``, vector fields
    ``[N, C, D]``, 2-forms antisymmetric ``[N, C, D, D]``, and cochains ``[simplices, C]``.

    If ``data.pos`` was rotated, mirrored, moved or scaled uniformly since, the operators follow it.
    Any other change of the points is refused.

    Example:
        >>> import pyg_diffgeo as pdg
        >>> data = pdg.transforms.AddOperators(16)(Data(pos=pdg.datasets.sphere(500).pos))
        >>> Operators(data).grad(data.pos).shape
        torch.Size([500, 3, 3])
    """

    def __init__(self, data: Data) -> None:
        if torch.compiler.is_exporting():
            raise InputError(
                "Layers on operators cannot be exported: the sizes of their sparse matrices are "
                "values in the data, which a static graph cannot read. Use torch.compile, or save "
                "the state_dict."
            )
        self._stored = Stored(data)

    @classmethod
    @eager
    def of(cls, shapes: Shapes | None) -> Operators:
        """``shapes`` itself if it is one already."""
        return shapes if isinstance(shapes, Operators) else cls(shapes)

    @property
    def batch(self) -> Tensor:
        """The shape of each node, ``[N]``."""
        return self._stored.nodes.owner

    @property
    @eager
    def time_unit(self) -> Tensor:
        """``[shapes]``: the area, or volume^(2/dimension). Heat has evened out well before it."""
        return self._stored["time_unit"]

    @property
    def _modes(self) -> Modes:
        return self._stored.kept("modes", lambda: Modes(self._stored))

    def _checked(self, x: Tensor, degree: int = 0, rows: int | None = None) -> Tensor:
        tail = [self._stored["projector"].shape[1] for _ in range(degree)]
        rows = len(self.batch) if rows is None else rows
        if x.dim() != 2 + degree or [len(x), *x.shape[2:]] != [rows, *tail]:
            expected = ", ".join(map(str, [rows, "channels", *tail]))
            raise InputError(f"The features must have shape [{expected}], not {list(x.shape)}.")
        return at_least_float(x)

    def _simplices(self, c: Tensor, degree: int) -> Tensor:
        return self._checked(c, 0, len(self._stored.rows(f"mass{degree}").owner))

    def _tangential(self, v: Tensor) -> Tensor:
        """``[N, C, D]`` as ``[D, sites, C]``."""
        v = self._checked(v, 1)
        return self._stored.at_sites((v @ self._stored["projector"].to(v)).movedim(2, 0))

    def _vectors(self, parts: Tensor) -> Tensor:
        return self._stored.at_nodes(parts).movedim(0, 2)

    # Derivatives at the nodes

    @eager
    def mean(self, x: Tensor) -> Tensor:
        """Over the volume of each shape, ``[shapes, C]``."""
        nodes, x = self._stored.nodes, self._checked(x)
        volume = nodes.padded(self._stored["volume"][:, None].to(x))
        return (volume.mT @ nodes.padded(x))[:, 0] / volume.sum(1)

    @eager
    def grad(self, x: Tensor) -> Tensor:
        """As ``Geometry.grad``."""
        stored = self._stored
        return self._vectors(stored.matrix("gradient").each(stored.at_sites(self._checked(x))))

    @eager
    def div(self, v: Tensor) -> Tensor:
        """As ``Geometry.div``."""
        return self._stored.at_nodes(self._stored.matrix("gradient").summed(self._tangential(v)))

    @eager
    def curl(self, v: Tensor) -> Tensor:
        """The 2-form ∇_a v_b − ∇_b v_a, which needs no orientation."""
        parts = self._tangential(v).movedim(0, 2)
        slopes = self._vectors(self._stored.matrix("gradient").each(parts.flatten(1)))
        projector = self._stored["projector"].to(slopes)[:, None]
        jacobian = projector @ slopes.unflatten(1, parts.shape[1:])
        return jacobian.mT - jacobian

    @eager
    def laplacian(self, x: Tensor) -> Tensor:
        """As ``Geometry.laplacian(weak=True)``."""
        stored, x = self._stored, self._checked(x)
        flux = stored.stiffness.times(stored.at_sites(x).double())
        return stored.at_nodes(flux / stored.mass).to(x.dtype)

    # Functions of the Laplacian

    @eager
    def resolvent(self, x: Tensor, time: Tensor, relative: bool = False) -> Tensor:
        """(1 + time·Δ)⁻¹x by an iterative solve, for times ``[shapes, C]`` above 0.

        ``relative`` is as in ``filter``.
        """
        stored, x = self._stored, self._checked(x)
        weight = stored.mass.double() / time[stored.sites.owner]
        if relative:
            weight = weight * (self.time_unit[stored.sites.owner] / stored.site_time_unit)[:, None]
        solved = stored.stiffness.solve(weight * stored.at_sites(x), weight, stored.sites.owner)
        return stored.at_nodes(solved).to(x.dtype)

    @eager
    def filter(
        self, x: Tensor, response: Response, degree: int = 0, relative: bool = False
    ) -> Tensor:
        """f(Δ)x, where ``response`` takes eigenvalues ``[shapes, modes, 1]`` to ``[..., C]``.

        What lies beyond the basis is treated as its last eigenvalue is. So the result is the same
        for any choice of basis, even one that ends among repeated values. For functions, each
        connected component has its own basis. With ``relative``, its eigenvalues are those that it
        would have at the whole shape's ``time_unit``. For a ``degree`` above 0, Δ is the Hodge
        Laplacian, and ``x`` holds cochains or the forms' values at the nodes.
        """
        if as_count(degree, "degree", 0, 2) == 0:
            return self._modes.filter(self._checked(x), response, relative)
        stored, is_pointwise = self._stored, x.dim() > 2
        values, rows = stored[f"eigenvalues{degree}"][..., None], stored.rows(f"mass{degree}")
        x = self._checked(x, degree) if is_pointwise else self._simplices(x, degree)
        load = self._load(x, degree) if is_pointwise else stored.matrix(f"mass{degree}").times(x)
        name = f"eigenforms{degree}"
        basis = stored.kept(("padded", name), lambda: rows.padded(stored[name])).to(x)
        gain, rest = (response(each.to(x)).to(x) for each in (values, values.amax(1, keepdim=True)))
        change = rows.packed(basis @ ((gain - rest) * (basis.mT @ rows.padded(load))))
        rest = rest[:, 0].index_select(0, self.batch if is_pointwise else rows.owner)
        if is_pointwise:
            change, rest = self.values(change, degree), rest[(..., *[None] * degree)]
        return torch.addcmul(change, rest, x)

    @eager
    def heat_signature(self, times: Tensor) -> Tensor:
        """``[N, T]``: the heat left at a node times the volume, at times in ``time_unit``.

        Each connected component counts as a shape of its own.
        """
        return self._modes.signature(times)

    @eager
    def hodge_decomposition(self, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The exact, coexact and harmonic parts, as in ``Geometry.hodge_decomposition``."""
        stored = self._stored
        flux, loops, field = stored.matrix("flux"), stored.matrix("harmonic"), self._tangential(v)
        total = flux.values.new_zeros(flux.shape[0], len(field)).index_add(0, flux.row, flux.values)
        load = flux.summed(field) + (total.T[..., None] * field).sum(0)
        anchor = stored["site_anchor"] + stored.sites.start
        own = torch.arange(len(anchor), device=anchor.device)
        stiffness = stored.stiffness
        pinned = (stiffness.values[stiffness.row == stiffness.column] + 1e-300) * (anchor == own)[
            :, None
        ]
        potential = stiffness.solve(load.double(), pinned, stored.sites.owner).to(field.dtype)
        exact = stored.matrix("gradient").each(potential)
        harmonic = loops.each(loops.summed(stored.mass.to(field) * (field - exact), True))
        return (
            self._vectors(exact),
            self._vectors(field - exact - harmonic),
            self._vectors(harmonic),
        )

    # Cochains

    def _load(self, x: Tensor, degree: int) -> Tensor:
        matrix = self._stored.matrix(f"load{degree}")
        if degree == 2:
            a, b = torch.triu_indices(x.shape[2], x.shape[2], 1, device=x.device)
            x = (x[..., a, b] - x[..., b, a]) / 2
        return matrix.summed(self._stored.at_sites(x.movedim(2, 0) if degree else x[None]), True)

    def _unweighted(self, load: Tensor, degree: int) -> Tensor:
        owner = self._stored.rows(f"mass{degree}").owner
        return self._stored.matrix(f"mass{degree}").solve(load, load.new_zeros(1, 1), owner)

    @eager
    def cochains(self, x: Tensor) -> Tensor:
        """Of functions, vector fields or 2-forms at the nodes, as ``Form.coefficients``."""
        degree = as_count(x.dim() - 2, "The forms' degree", 0, 2)
        return self._unweighted(self._load(self._checked(x, degree), degree), degree)

    @eager
    def values(self, c: Tensor, degree: int) -> Tensor:
        """The values of cochains at the nodes, as ``Form.dense``."""
        parts = self._vectors(
            self._stored.matrix(f"whitney{degree}").each(self._simplices(c, degree))
        )
        if degree < 2:
            return parts if degree else parts[..., 0]
        ambient = self._stored["projector"].shape[1]
        a, b = torch.triu_indices(ambient, ambient, 1, device=c.device)
        upper = parts.new_zeros(*parts.shape[:2], ambient**2).index_copy(2, a * ambient + b, parts)
        return (upper := upper.unflatten(2, (ambient, ambient))) - upper.mT

    @eager
    def d(self, c: Tensor, degree: int) -> Tensor:
        """The exterior derivative of cochains of this degree."""
        return self._stored.matrix(f"coboundary{degree}").times(self._simplices(c, degree))

    @eager
    def codifferential(self, c: Tensor, degree: int) -> Tensor:
        """δ = M⁻¹dᵀM, the adjoint of ``d``, from this degree to the one below."""
        below = as_count(degree, "degree", 1, 3) - 1
        weighted = self._stored.matrix(f"mass{degree}").times(self._simplices(c, degree))
        return self._unweighted(
            self._stored.matrix(f"coboundary{below}").times(weighted, True), below
        )


Shapes: TypeAlias = Data | Operators
