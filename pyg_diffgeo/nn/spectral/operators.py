"""Differentiable calculus on a batch of shapes: derivatives, spectral filters and Hodge theory."""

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
from pyg_diffgeo.nn.spectral._stored import StoredOperators

Response: TypeAlias = Callable[[Tensor], Tensor]
_Function = TypeVar("_Function", bound=Callable[..., Any])

_LEAST_PIN = 1e-300  # keeps the diagonal positive at a site with no edges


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

    Args:
        data: a ``Data`` or ``Batch`` that has been through ``AddOperators``.

    Examples:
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
        self._stored = StoredOperators(data)

    @classmethod
    @eager
    def of(cls, shapes: Shapes | None) -> Operators:
        """Make the operators of a ``Data`` or ``Batch``, or pass an ``Operators`` through."""
        return shapes if isinstance(shapes, Operators) else cls(shapes)

    @property
    def batch(self) -> Tensor:
        """The batch vector ``[N]``: the shape that each node belongs to."""
        return self._stored.nodes.batch

    @property
    @eager
    def time_unit(self) -> Tensor:
        """The natural unit of diffusion time of each shape, ``[shapes]``.

        It is the area, or in general volume^(2/dimension). Heat has evened out well before it.
        """
        return self._stored["time_unit"]

    @property
    def _modes(self) -> Modes:
        return self._stored.cached("modes", lambda: Modes(self._stored))

    def _checked(self, x: Tensor, degree: int = 0, rows: int | None = None) -> Tensor:
        """Check that ``x`` holds forms of this degree, one row a node by default; cast to float."""
        tail = [self._stored["projector"].shape[1] for _ in range(degree)]
        rows = len(self.batch) if rows is None else rows
        if x.dim() != 2 + degree or [len(x), *x.shape[2:]] != [rows, *tail]:
            expected = ", ".join(map(str, [rows, "channels", *tail]))
            raise InputError(f"The features must have shape [{expected}], not {list(x.shape)}.")
        return at_least_float(x)

    def _checked_cochains(self, c: Tensor, degree: int) -> Tensor:
        return self._checked(c, rows=len(self._stored.row_layout(f"mass{degree}").batch))

    def _tangential(self, v: Tensor) -> Tensor:
        """Project vectors ``[N, C, D]`` on the tangent spaces, and arrange as ``[D, sites, C]``."""
        v = self._checked(v, 1)
        return self._stored.at_sites((v @ self._stored["projector"].to(v)).movedim(2, 0))

    def _as_node_vectors(self, parts: Tensor) -> Tensor:
        """Map ``[D, sites, C]`` to ``[N, C, D]``."""
        return self._stored.at_nodes(parts).movedim(0, 2)

    # Derivatives at the nodes

    @eager
    def mean(self, x: Tensor) -> Tensor:
        """Average functions ``[N, C]`` over the volume of each shape, giving ``[shapes, C]``."""
        nodes = self._stored.nodes
        x = self._checked(x)
        volume = nodes.padded(self._stored["volume"][:, None].to(x))
        return (volume.mT @ nodes.padded(x))[:, 0] / volume.sum(1)

    @eager
    def grad(self, x: Tensor) -> Tensor:
        """Compute the gradients ``[N, C, D]`` of functions ``[N, C]``, as ``Geometry.grad``."""
        gradient = self._stored.matrix("gradient")
        return self._as_node_vectors(gradient.times_each(self._stored.at_sites(self._checked(x))))

    @eager
    def div(self, v: Tensor) -> Tensor:
        """Compute the divergences ``[N, C]`` of vectors ``[N, C, D]``, as ``Geometry.div``."""
        gradient = self._stored.matrix("gradient")
        return self._stored.at_nodes(gradient.times_summed(self._tangential(v)))

    @eager
    def curl(self, v: Tensor) -> Tensor:
        """Compute the curls ``[N, C, D, D]`` of vector fields ``[N, C, D]``.

        The curl is the 2-form ∇_a v_b − ∇_b v_a, which needs no orientation.
        """
        parts = self._tangential(v).movedim(0, 2)
        slopes = self._as_node_vectors(self._stored.matrix("gradient").times_each(parts.flatten(1)))
        projector = self._stored["projector"].to(slopes)[:, None]
        jacobian = projector @ slopes.unflatten(1, parts.shape[1:])
        return jacobian.mT - jacobian

    @eager
    def laplacian(self, x: Tensor) -> Tensor:
        """Apply the Laplacian to functions ``[N, C]``, as ``Geometry.laplacian(weak=True)``."""
        stored = self._stored
        x = self._checked(x)
        flux = stored.stiffness.times(stored.at_sites(x).double())
        return stored.at_nodes(flux / stored.mass).to(x.dtype)

    # Functions of the Laplacian

    @eager
    def resolvent(self, x: Tensor, time: Tensor, relative: bool = False) -> Tensor:
        """Compute (1 + time·Δ)⁻¹x by an iterative solve.

        Args:
            x: functions ``[N, C]``.
            time: ``[shapes, C]``, above 0.
            relative: as in ``filter``.
        """
        stored = self._stored
        x = self._checked(x)
        weight = stored.mass.double() / time[stored.sites.batch]
        if relative:
            weight = weight * (self.time_unit[stored.sites.batch] / stored.site_time_unit)[:, None]
        solved = stored.stiffness.solve(weight * stored.at_sites(x), weight, stored.sites.batch)
        return stored.at_nodes(solved).to(x.dtype)

    @eager
    def filter(
        self, x: Tensor, response: Response, degree: int = 0, relative: bool = False
    ) -> Tensor:
        """Apply a function f of the Laplacian Δ to ``x``, in the stored eigenbasis.

        What lies beyond the basis is treated as its last eigenvalue is. So the result is the same
        for any choice of basis, even one that ends among repeated values. For functions, each
        connected component has its own basis.

        Args:
            x: functions ``[N, C]``; for a ``degree`` above 0, cochains or the forms' values at the
                nodes. The result has the same shape.
            response: f, which takes eigenvalues ``[shapes, modes, 1]`` to ``[shapes, modes, C]``.
            degree: that of the forms. Above 0, Δ is the Hodge Laplacian.
            relative: for functions, give each component the eigenvalues that it would have at the
                whole shape's ``time_unit``.
        """
        if as_count(degree, "degree", least=0, most=2) == 0:
            return self._modes.filter(self._checked(x), response, relative)
        return self._filter_forms(x, response, degree)

    def _filter_forms(self, x: Tensor, response: Response, degree: int) -> Tensor:
        stored = self._stored
        values = stored[f"eigenvalues{degree}"][..., None]
        simplices = stored.row_layout(f"mass{degree}")
        is_pointwise = x.dim() > 2
        if is_pointwise:
            x = self._checked(x, degree)
            load = self._load(x, degree)
        else:
            x = self._checked_cochains(x, degree)
            load = stored.matrix(f"mass{degree}").times(x)
        name = f"eigenforms{degree}"
        basis = stored.cached(("padded", name), lambda: simplices.padded(stored[name])).to(x)

        # All of x gets the gain of the largest eigenvalue, and the basis adds the difference.
        gain = response(values.to(x)).to(x)
        last_gain = response(values.amax(1, keepdim=True).to(x)).to(x)
        coefficients = (gain - last_gain) * (basis.mT @ simplices.padded(load))
        difference = simplices.packed(basis @ coefficients)
        last_gain = last_gain[:, 0].index_select(0, self.batch if is_pointwise else simplices.batch)
        if is_pointwise:
            difference = self.values(difference, degree)
            last_gain = last_gain[..., None] if degree == 1 else last_gain[..., None, None]
        return torch.addcmul(difference, last_gain, x)

    @eager
    def heat_signature(self, times: Tensor) -> Tensor:
        """Compute the heat kernel signature ``[N, T]`` at ``times`` ``[T]``, in ``time_unit``.

        It is the heat left at a node, times the shape's volume. Each connected component counts as
        a shape of its own.
        """
        return self._modes.signature(times)

    @eager
    def hodge_decomposition(self, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Split vector fields ``[N, C, D]`` into their exact, coexact and harmonic parts.

        The parts are those of ``Geometry.hodge_decomposition``, and each is ``[N, C, D]``.
        """
        stored = self._stored
        flux = stored.matrix("flux")
        harmonic_basis = stored.matrix("harmonic")
        field = self._tangential(v)

        # The exact part is the gradient of a potential, which solves a Poisson equation.
        row_sums = flux.values.new_zeros(flux.shape[0], len(field))
        row_sums = row_sums.index_add(0, flux.row, flux.values)
        load = flux.times_summed(field) + (row_sums.T[..., None] * field).sum(0)
        exact = stored.matrix("gradient").times_each(self._solve_poisson(load).to(field.dtype))

        weighted_rest = stored.mass.to(field) * (field - exact)
        coefficients = harmonic_basis.times_summed(weighted_rest, transposed=True)
        harmonic = harmonic_basis.times_each(coefficients)
        return (
            self._as_node_vectors(exact),
            self._as_node_vectors(field - exact - harmonic),
            self._as_node_vectors(harmonic),
        )

    def _solve_poisson(self, load: Tensor) -> Tensor:
        """Solve with the stiffness matrix, made definite by pinning one site of each component."""
        stored = self._stored
        anchor = stored["site_anchor"] + stored.sites.start
        is_anchor = anchor == torch.arange(len(anchor), device=anchor.device)
        stiffness = stored.stiffness
        diagonal = stiffness.values[stiffness.row == stiffness.column]
        pins = (diagonal + _LEAST_PIN) * is_anchor[:, None]
        return stiffness.solve(load.double(), pins, stored.sites.batch)

    # Cochains

    def _load(self, x: Tensor, degree: int) -> Tensor:
        """Return the load vector ``[simplices, C]``: the inner products with the Whitney forms."""
        matrix = self._stored.matrix(f"load{degree}")
        if degree == 2:
            a, b = torch.triu_indices(x.shape[2], x.shape[2], 1, device=x.device)
            x = (x[..., a, b] - x[..., b, a]) / 2
        components = x[None] if degree == 0 else x.movedim(2, 0)
        return matrix.times_summed(self._stored.at_sites(components), transposed=True)

    def _solve_mass(self, load: Tensor, degree: int) -> Tensor:
        batch = self._stored.row_layout(f"mass{degree}").batch
        return self._stored.matrix(f"mass{degree}").solve(load, load.new_zeros(1, 1), batch)

    @eager
    def cochains(self, x: Tensor) -> Tensor:
        """Project functions, vector fields or 2-forms at the nodes to cochains ``[simplices, C]``.

        The result is that of ``Form.coefficients``.
        """
        degree = as_count(x.dim() - 2, "The forms' degree", least=0, most=2)
        return self._solve_mass(self._load(self._checked(x, degree), degree), degree)

    @eager
    def values(self, c: Tensor, degree: int) -> Tensor:
        """Evaluate cochains ``[simplices, C]`` of this degree at the nodes, as ``Form.dense``."""
        whitney = self._stored.matrix(f"whitney{degree}")
        components = self._as_node_vectors(whitney.times_each(self._checked_cochains(c, degree)))
        if degree == 0:
            return components[..., 0]
        if degree == 1:
            return components
        ambient = self._stored["projector"].shape[1]
        a, b = torch.triu_indices(ambient, ambient, 1, device=c.device)
        upper = components.new_zeros(*components.shape[:2], ambient**2)
        upper = upper.index_copy(2, a * ambient + b, components).unflatten(2, (ambient, ambient))
        return upper - upper.mT

    @eager
    def d(self, c: Tensor, degree: int) -> Tensor:
        """Apply the exterior derivative to cochains ``[simplices, C]`` of this degree."""
        return self._stored.matrix(f"coboundary{degree}").times(self._checked_cochains(c, degree))

    @eager
    def codifferential(self, c: Tensor, degree: int) -> Tensor:
        """Apply δ = M⁻¹dᵀM to cochains of this degree, where M is the mass matrix.

        δ is the adjoint of ``d``, and lowers the degree by one.
        """
        below = as_count(degree, "degree", least=1, most=3) - 1
        weighted = self._stored.matrix(f"mass{degree}").times(self._checked_cochains(c, degree))
        load = self._stored.matrix(f"coboundary{below}").times(weighted, transposed=True)
        return self._solve_mass(load, below)


Shapes: TypeAlias = Data | Operators
