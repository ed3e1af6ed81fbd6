"""The topological calls of ``pyg_diffgeo.Geometry``, and those on forms."""

from __future__ import annotations

import functools
import warnings
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo._inputs import Array
from pyg_diffgeo._options import as_count, check_choice
from pyg_diffgeo.calculus.operators import Operators
from pyg_diffgeo.calculus.pde.times import as_times
from pyg_diffgeo.calculus.solvers.linear import multiply
from pyg_diffgeo.errors import DiffGeoWarning, InputError, LimitError
from pyg_diffgeo.exterior import _algebra
from pyg_diffgeo.exterior._complex import Complex
from pyg_diffgeo.exterior._cover import Covers
from pyg_diffgeo.exterior._decomposition import potential
from pyg_diffgeo.exterior._harmonic import Harmonics, orthonormal
from pyg_diffgeo.exterior._nerve import MAX_LANDMARKS, TOP
from pyg_diffgeo.exterior._simplicial import Exact, Simplicial
from pyg_diffgeo.exterior.form import Form
from pyg_diffgeo.exterior.topology import Betti, Topology, hangs_on_detail, ladder, survey
from pyg_diffgeo.metric.eigen import fix_signs

_MOST_DIM, _FEW = 6, 2000  # in more dimensions, only so many points get a full survey


@dataclass(frozen=True)
class HodgeDecomposition:
    """A vector field as ``exact + coexact + harmonic``, each ``[N, D]``; exact is ∇potential."""

    exact: Tensor
    coexact: Tensor
    harmonic: Tensor
    potential: Tensor


class Exterior:
    """Forms and topology, on the operators of a mesh, a graph, a cloud or a sample of it."""

    def __init__(self, ops: Operators) -> None:
        self.ops, self.space = ops, ops.space
        self._surveys: dict[int | None, tuple[Topology, Harmonics, str | None]] = {}

    def __reduce__(self) -> tuple[type, tuple[Operators]]:
        return Exterior, (self.ops,)

    @functools.cached_property
    def _covers(self) -> Covers:
        return Covers(self.ops.charts, self.ops.laplacian)

    @functools.cached_property
    def _exact(self) -> Exact:
        return Exact(self.ops)

    def _doubt(self, found: Topology) -> str | None:
        """Why even an answer that the scales agree on may be wrong."""
        charts = self.ops.charts
        if charts.coarse:
            return "The points are too few to show the surface's handles. Give more, or the faces."
        if charts.crowded:
            return (
                f"{charts.crowded} points are on sheets that lie closer than the points do, so "
                "thin handles there may be missed. Give more points, or the faces."
            )
        if found.stable and hangs_on_detail(self._covers, charts, found):
            return (
                "Some loops or voids are small, and may only be places where sheets nearly touch. "
                "Give more points, or the faces."
            )
        return None

    def _survey(
        self, landmarks: int | None, warn: bool = True
    ) -> tuple[Topology, Harmonics | Exact]:
        if landmarks is None and self.ops.is_complex:
            return self._exact.topology, self._exact
        charts = self.ops.charts
        if (
            landmarks is None
            and len(charts.points) > _FEW
            and charts.dimension.median() > _MOST_DIM
        ):
            raise LimitError(
                f"The points fill {int(charts.dimension.median())} dimensions, and above "
                f"{_MOST_DIM} their complex grows too large. Project them on fewer coordinates, or "
                "give landmarks=100 for a coarse answer."
            )
        covers = self._covers
        if landmarks not in self._surveys:
            if landmarks is None:
                counts = ladder(covers, self.ops.charts, self.ops.laplacian)
            else:
                most = min(len(covers.members), MAX_LANDMARKS)
                counts = [as_count(landmarks, "landmarks", covers.components, most)]
            topology, agreeing = survey(covers, counts)
            doubt = self._doubt(topology)
            topology = replace(topology, stable=topology.stable and not doubt)
            harmonics = Harmonics(covers, agreeing, self.ops.derivatives)
            self._surveys[landmarks] = topology, harmonics, doubt
        topology, harmonics, doubt = self._surveys[landmarks]
        if warn and doubt:
            warnings.warn(
                f"The Betti numbers {topology.betti} are not certain. {doubt}",
                DiffGeoWarning,
                stacklevel=4,
            )
        elif warn and landmarks is None and not topology.stable:
            warnings.warn(
                f"No Betti numbers are stable over scales; {topology.betti} is the most frequent "
                f"answer. By number of landmarks: {topology.scales}. Give more points, or choose "
                "landmarks yourself.",
                DiffGeoWarning,
                stacklevel=4,
            )
        return topology, harmonics

    # Topology

    def betti(self, landmarks: int | None = None) -> Betti:
        """The numbers of components, loops and voids. Warns if no answer is stable."""
        return self._survey(landmarks)[0].betti

    def topology(self, landmarks: int | None = None) -> Topology:
        """The Betti numbers with their evidence, which ``pdg.plot.topology`` draws."""
        return self._survey(landmarks, warn=False)[0]

    def complex(self, landmarks: int | None = None) -> Complex:
        """The sparse operators: d, mass matrices, the codifferential and the Hodge Laplacians."""
        return self._survey(landmarks, warn=False)[1].complex

    def harmonic_forms(self, degree: int, landmarks: int | None = None) -> list[Form]:
        """One form for each component, loop or void, orthonormal in ``inner``."""
        degree = as_count(degree, "degree", 0, TOP - 1)
        harmonics = self._survey(landmarks)[1]
        if isinstance(harmonics, Exact):
            return [
                self._from_cochain(harmonics.complex, c, degree)
                for c in harmonics.cochains(degree).T
            ]
        if degree == 0:
            labels = self.ops.laplacian.components
            values = torch.nn.functional.one_hot(torch.from_numpy(labels)).double()[:, None]
        else:
            values = harmonics.one_forms() if degree == 1 else harmonics.two_forms
        fields = orthonormal(values, self.ops.laplacian.mass).unbind(2)
        return [Form(degree, self, field, _harmonic_in=harmonics) for field in fields]

    def circular_coordinates(self, landmarks: int | None = None) -> Tensor:
        """An angle from 0 to 2π for each loop, ``[N, b₁]``: the smoothest that winds once."""
        return self.space.result(2 * np.pi * self._survey(landmarks)[1].turns)

    def cup_product(self, a: Form, b: Form) -> Tensor:
        """√volume · ⟨a ∧ b, β⟩ for each harmonic 2-form β, ``[b₂]``.

        For the two harmonic 1-forms of a torus it is ±1; for loops that bound no surface, 0.
        """
        product, volume = self.wedge(a, b), self.ops.laplacian.mass.sum()
        if product.degree != 2:
            raise InputError("The cup product takes two 1-forms.")
        pairings = [volume**0.5 * self.inner(product, void) for void in self.harmonic_forms(2)]
        return torch.stack(pairings) if pairings else self.space.pos.new_zeros(0)

    def hodge_decomposition(self, x: Array) -> HodgeDecomposition:
        """Split a vector field ``[N, D]`` into a gradient, a curl, and flow round the loops."""
        field = self.flat(x)
        like = self.space.field(x, "x")[1]
        function = potential(self.ops.derivatives, self.ops.laplacian, field._values)
        exact = Form(1, self, self.ops.derivatives.first(function))
        harmonic, mass = 0.0 * exact, torch.from_numpy(self.ops.laplacian.mass)
        if forms := [form._values for form in self.harmonic_forms(1)]:
            basis = orthonormal(torch.stack(forms, 2), self.ops.laplacian.mass)
            shares = torch.einsum("n,nc,ncb->b", mass, (field - exact)._values, basis)
            harmonic = Form(1, self, basis @ shares)
        parts = (exact, field - exact - harmonic, harmonic)
        a, b, c = (
            self.space.vector_result(self.ops.charts.vectors(part._values), like) for part in parts
        )
        return HodgeDecomposition(a, b, c, self.space.result(function, like))

    # Algebra at each point

    def form(self, values: Array) -> Form:
        """The form with these values: ``[N]``, ``[N, D]`` or antisymmetric ``[N, D, D]``."""
        tensor, like = self.space.function(values, "values")
        if like.dim() > TOP or any(size != self.space.pos.shape[1] for size in like.shape[1:]):
            raise InputError(
                f"values must have shape [N], [N, D] or [N, D, D], not {list(like.shape)}."
            )
        if like.dim() == 1:
            return Form(0, self, tensor[:, None])
        frames = self.space.lifted(self.ops.charts.frames.mT)
        return Form(like.dim() - 1, self, _algebra.from_dense(tensor, frames))

    def _form(self, value: Form | Array) -> Form:
        if isinstance(value, Form) and value._host is not self:
            raise InputError(
                "This form belongs to another geometry. Convert it with form(a.dense())."
            )
        return value if isinstance(value, Form) else self.form(value)

    def flat(self, x: Array) -> Form:
        """The 1-form of a vector field ``[N, D]``; ``Form.sharp`` is the reverse."""
        field, like = self.space.field(x, "x")
        if like.dim() != 2:
            raise InputError(f"x must be one vector field, shape [N, D], not {list(like.shape)}.")
        return Form(1, self, self.ops.charts.components(field))

    def wedge(self, a: Form | Array, b: Form | Array) -> Form:
        """a ∧ b."""
        a, b = self._form(a), self._form(b)
        degree = as_count(a.degree + b.degree, "The product's degree", 0, TOP)
        values = _algebra.wedge(a._values, b._values, self.ops.charts.top, a.degree, b.degree)
        return Form(degree, self, values)

    def interior(self, x: Array, a: Form) -> Form:
        """The interior product a(X, ·) with a vector field ``[N, D]``."""
        a, top = self._form(a), self.ops.charts.top
        degree = as_count(a.degree, "The form's degree")
        return Form(
            degree - 1, self, _algebra.interior(self.flat(x)._values, a._values, top, degree)
        )

    def dot(self, a: Form | Array, b: Form | Array) -> Tensor:
        return self.space.result(self._products(a, b))

    def inner(self, a: Form | Array, b: Form | Array) -> Tensor:
        a, b = self._form(a), self._form(b)
        ours = (x._cochain is not None and isinstance(x._cochain[0], Simplicial) for x in (a, b))
        if a.degree == b.degree and all(ours):  # a face's own values, and not the vertices' means
            mass = self._exact.complex.mass(a.degree)
            return self.space.cast(a.coefficients() @ multiply(mass, b.coefficients()))
        return self.space.cast(torch.from_numpy(self.ops.laplacian.mass) @ self._products(a, b))

    def _products(self, a: Form | Array, b: Form | Array) -> Tensor:
        a, b = self._form(a), self._form(b)
        if a.degree != b.degree:
            raise InputError(f"A {a.degree}-form has no inner product with a {b.degree}-form.")
        return (a._pointwise * b._pointwise).sum(1)

    # Derivatives, on the complex

    def _from_cochain(self, complex_: Complex, cochain: Tensor, degree: int) -> Form:
        return Form(degree, self, complex_._values(cochain, degree), (complex_, cochain))

    def _cochain(self, a: Form | Array, least: int = 0) -> tuple[Complex, Tensor, int]:
        form = self._form(a)
        return *form._on_complex(), as_count(
            form.degree, "The form's degree", least, TOP - 1 + least
        )

    def d(self, a: Form | Array) -> Form:
        """The exterior derivative of a form or a function, at the resolution of the complex."""
        complex_, cochain, degree = self._cochain(a)
        return self._from_cochain(complex_, multiply(complex_.d(degree), cochain), degree + 1)

    def codifferential(self, a: Form) -> Form:
        """δa, the adjoint of ``d``; on 1-forms, minus the divergence."""
        complex_, cochain, degree = self._cochain(a, least=1)
        return self._from_cochain(complex_, complex_._delta(cochain, degree), degree - 1)

    def hodge_laplacian(self, a: Form, part: str = "both") -> Form:
        """(δd + dδ)a, or its ``"up"`` part δda or its ``"down"`` part dδa."""
        check_choice(part, "part", ("both", "up", "down"))
        complex_, cochain, degree = self._cochain(a)
        return self._from_cochain(complex_, complex_._laplace(cochain, degree, part), degree)

    def hodge_spectrum(
        self, degree: int, count: int, part: str = "both", landmarks: int | None = None
    ) -> tuple[Tensor, list[Form]]:
        """The lowest eigenvalues ``[count]`` of the Hodge Laplacian, and their forms.

        For the ``"up"`` or the ``"down"`` part, the zeros are left out.
        """
        degree, complex_ = as_count(degree, "degree", 0, TOP - 1), self.complex(landmarks)
        values, cochains = complex_._spectrum(degree, count, part)
        columns = fix_signs(torch.from_numpy(cochains)).T
        return self.space.cast(values), [self._from_cochain(complex_, c, degree) for c in columns]

    def form_heat(self, a: Form, times: Array) -> list[Form]:
        """The heat flow of a form at each of the times. It ends at the form's harmonic part."""
        complex_, cochain, degree = self._cochain(a)
        states = complex_._heat(cochain, degree, as_times(times))
        return [self._from_cochain(complex_, c, degree) for c in states]
