"""A differential form on a geometry, and its arithmetic."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Protocol

from torch import Tensor

from pyg_diffgeo._inputs import Array, as_float, check_size
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.exterior import _algebra

if TYPE_CHECKING:
    from pyg_diffgeo.calculus.operators import Operators
    from pyg_diffgeo.cloud.space import Space
    from pyg_diffgeo.exterior._harmonic import CloudCohomology
    from pyg_diffgeo.exterior.complexes.cochains import Complex


class _Host(Protocol):
    """What a form needs of the geometry that made it."""

    ops: Operators
    space: Space

    def complex(self) -> Complex: ...


@dataclass(frozen=True, eq=False)
class Form:
    """A form of some ``degree``, held in the tangent spaces so that its size does not depend on D.

    A ``pyg_diffgeo.Geometry`` makes these. They add, subtract, and multiply by numbers and
    by functions.
    """

    degree: int
    _host: _Host = field(repr=False)
    # The components at the points, [n, C].
    _values: Tensor = field(repr=False)
    # If the form came from a complex: that complex, and the form's coefficients on it.
    _cochain: tuple[Complex, Tensor] | None = field(default=None, repr=False)
    # If the form is a harmonic one of a cloud: the classes that it is a combination of.
    _harmonic_in: CloudCohomology | None = field(default=None, repr=False)

    __array_ufunc__ = None  # so that array * form comes to __rmul__

    @property
    def _pointwise(self) -> Tensor:
        """The components, or an error if this is a graph on which the form has none."""
        if self.degree > 0:
            self._host.ops.need_coordinates("The values of a form at nodes")
        return self._values

    def dense(self) -> Tensor:
        """Values at the points: ``[N]``, ``[N, D]``, or antisymmetric ``[N, D, D]``."""
        space = self._host.space
        shape = (len(space.pos), *[space.pos.shape[1]] * self.degree)
        check_size(shape, "The form", "Use norm() or interior()")
        if self.degree == 0:
            return space.to_rows(self._values[:, 0])
        coframes = space.to_ambient(self._host.ops.charts.coframes.mT)
        return space.to_rows(_algebra.to_dense(self._values, coframes, self.degree))

    def norm(self) -> Tensor:
        """The size at each point, ``[N]``."""
        return self._host.space.to_rows(self._pointwise.norm(dim=1))

    def sharp(self) -> Tensor:
        """The vector field of a 1-form, ``[N, D]``."""
        if self.degree != 1:
            raise InputError(
                f"Only a 1-form has a vector field; for a {self.degree}-form use dense()."
            )
        return self._host.space.vectors_to_rows(self._host.ops.charts.vectors(self._values))

    def coefficients(self) -> Tensor:
        """One float64 number per simplex; the best fit, if the form is not from the complex."""
        return self._on_complex()[1]

    def _on_complex(self) -> tuple[Complex, Tensor]:
        """A complex and the form's coefficients on it. A harmonic form stays harmonic there."""
        if self._cochain is not None:
            return self._cochain
        if self._harmonic_in is not None:
            complex_ = self._harmonic_in.complex
            return complex_, complex_._project_harmonic(self._values, self.degree)
        complex_ = self._host.complex()
        return complex_, complex_._project(self._values, self.degree)

    def __add__(self, other: Form) -> Form:
        if (
            not isinstance(other, Form)
            or other.degree != self.degree
            or other._host is not self._host
        ):
            raise InputError(
                f"A {self.degree}-form adds only to a {self.degree}-form of its geometry."
            )
        cochain = None
        if self._cochain is not None and other._cochain is not None:
            complex_, coefficients = self._cochain
            other_complex, other_coefficients = other._cochain
            if complex_ is other_complex:
                cochain = complex_, coefficients + other_coefficients
        harmonic_in = self._harmonic_in if self._harmonic_in is other._harmonic_in else None
        return Form(self.degree, self._host, self._values + other._values, cochain, harmonic_in)

    def __mul__(self, factor: float | Array) -> Form:
        scale = as_float(factor, "factor").cpu().double()  # type: ignore[arg-type]
        if scale.dim() == 0:
            cochain = None
            if self._cochain is not None:
                complex_, coefficients = self._cochain
                cochain = complex_, scale * coefficients
            return replace(self, _values=scale * self._values, _cochain=cochain)
        if scale.dim() > 1:
            raise InputError("A form is multiplied by a number or by one function, shape [N].")
        function, _ = self._host.space.function(scale, "factor")
        return Form(self.degree, self._host, function[:, None] * self._pointwise)

    __rmul__ = __mul__

    def __neg__(self) -> Form:
        return self * -1.0

    def __sub__(self, other: Form) -> Form:
        return self + -other
