"""The methods of ``pyg_diffgeo.Geometry`` for topology, differential forms and Hodge theory."""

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
from pyg_diffgeo.exterior._decomposition import scalar_potential
from pyg_diffgeo.exterior._harmonic import CloudCohomology, orthonormalized
from pyg_diffgeo.exterior.complexes.cochains import LAPLACIAN_PARTS, Complex
from pyg_diffgeo.exterior.complexes.simplicial import SimplicialCohomology, SimplicialComplex
from pyg_diffgeo.exterior.covers.nerve import MAX_DEGREE, MAX_LANDMARKS
from pyg_diffgeo.exterior.covers.partition import Covers
from pyg_diffgeo.exterior.covers.resolution import Betti
from pyg_diffgeo.exterior.form import Form
from pyg_diffgeo.exterior.topology import (
    Topology,
    choose_topology,
    landmark_counts,
    may_have_false_classes,
)
from pyg_diffgeo.metric.eigen import fix_signs

# Above this dimension, the resolution is chosen automatically only for so many points.
_MOST_DIM = 6
_MOST_HIGH_DIM_POINTS = 2000


@dataclass(frozen=True)
class HodgeDecomposition:
    """A vector field as ``exact + coexact + harmonic``, each ``[N, D]``; exact is ∇potential."""

    exact: Tensor
    coexact: Tensor
    harmonic: Tensor
    potential: Tensor


@dataclass(frozen=True)
class _CloudTopology:
    """A cloud's Betti numbers, its classes, and any reason why the numbers may be wrong."""

    topology: Topology
    cohomology: CloudCohomology
    doubt: str | None


class Exterior:
    """Forms and topology, on the operators of a mesh, a graph, a cloud or a sample of it."""

    def __init__(self, ops: Operators) -> None:
        self.ops = ops
        self.space = ops.space
        self._by_landmarks: dict[int | None, _CloudTopology] = {}

    def __reduce__(self) -> tuple[type, tuple[Operators]]:
        """Pickle without the cached results."""
        return Exterior, (self.ops,)

    @functools.cached_property
    def _covers(self) -> Covers:
        return Covers(self.ops.charts, self.ops.laplacian)

    @functools.cached_property
    def _simplicial(self) -> SimplicialCohomology:
        return SimplicialCohomology(self.ops)

    def _cohomology(
        self, landmarks: int | None, *, warn: bool = True
    ) -> tuple[Topology, CloudCohomology | SimplicialCohomology]:
        """The Betti numbers and their classes: exact for a mesh or a graph, else from covers."""
        if landmarks is None and self.ops.is_complex:
            return self._simplicial.topology, self._simplicial
        if landmarks not in self._by_landmarks:
            self._by_landmarks[landmarks] = self._cloud_topology(landmarks)
        cloud = self._by_landmarks[landmarks]
        topology = cloud.topology
        if warn and cloud.doubt:
            warnings.warn(
                f"The Betti numbers {topology.betti} are not certain. {cloud.doubt}",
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
        return topology, cloud.cohomology

    def _cloud_topology(self, landmarks: int | None) -> _CloudTopology:
        if landmarks is None:
            self._refuse_high_dimension()
            counts = landmark_counts(self._covers, self.ops.charts, self.ops.laplacian)
        else:
            most = min(len(self._covers.members), MAX_LANDMARKS)
            counts = [as_count(landmarks, "landmarks", self._covers.component_count, most)]
        topology, agreeing = choose_topology(self._covers, counts)
        doubt = self._doubt(topology)
        if doubt:
            topology = replace(topology, stable=False)
        cohomology = CloudCohomology(self._covers, agreeing, self.ops.derivatives)
        return _CloudTopology(topology, cohomology, doubt)

    def _refuse_high_dimension(self) -> None:
        charts = self.ops.charts
        if len(charts.points) > _MOST_HIGH_DIM_POINTS and charts.dimension.median() > _MOST_DIM:
            raise LimitError(
                f"The points fill {int(charts.dimension.median())} dimensions, and above "
                f"{_MOST_DIM} their complex grows too large. Project them on fewer coordinates, or "
                "give landmarks=100 for a coarse answer."
            )

    def _doubt(self, topology: Topology) -> str | None:
        """A reason why even an answer that the resolutions agree on may be wrong."""
        charts = self.ops.charts
        if charts.coarse:
            return "The points are too few to show the surface's handles. Give more, or the faces."
        if charts.crowded:
            return (
                f"{charts.crowded} points are on sheets that lie closer than the points do, so "
                "thin handles there may be missed. Give more points, or the faces."
            )
        if topology.stable and may_have_false_classes(self._covers, charts, topology):
            return (
                "Some loops or voids are small, and may only be places where sheets nearly touch. "
                "Give more points, or the faces."
            )
        return None

    # Topology

    def betti(self, landmarks: int | None = None) -> Betti:
        """The numbers of components, loops and voids. Warns if no answer is stable."""
        topology, _ = self._cohomology(landmarks)
        return topology.betti

    def topology(self, landmarks: int | None = None) -> Topology:
        """The Betti numbers with their evidence, which ``pdg.plot.topology`` draws."""
        topology, _ = self._cohomology(landmarks, warn=False)
        return topology

    def complex(self, landmarks: int | None = None) -> Complex:
        """The sparse operators: d, mass matrices, the codifferential and the Hodge Laplacians."""
        _, cohomology = self._cohomology(landmarks, warn=False)
        return cohomology.complex

    def harmonic_forms(self, degree: int, landmarks: int | None = None) -> list[Form]:
        """One harmonic form for each component, loop or void, orthonormal in ``inner``."""
        degree = as_count(degree, "degree", 0, MAX_DEGREE - 1)
        _, cohomology = self._cohomology(landmarks)
        if isinstance(cohomology, SimplicialCohomology):
            cochains = cohomology.harmonic_cochains(degree).T
            return [self._from_cochain(cohomology.complex, cochain, degree) for cochain in cochains]
        if degree == 0:
            labels = torch.from_numpy(self.ops.laplacian.components)
            forms = torch.nn.functional.one_hot(labels).double()[:, None]
        elif degree == 1:
            forms = cohomology.one_forms()
        else:
            forms = cohomology.two_forms
        basis = orthonormalized(forms, self.ops.laplacian.mass).unbind(2)
        return [Form(degree, self, values, _harmonic_in=cohomology) for values in basis]

    def circular_coordinates(self, landmarks: int | None = None) -> Tensor:
        """An angle from 0 to 2π for each loop, ``[N, b₁]``: the smoothest that winds once."""
        _, cohomology = self._cohomology(landmarks)
        return self.space.to_rows(2 * np.pi * cohomology.circular_coordinates)

    def cup_product(self, a: Form, b: Form) -> Tensor:
        """The cup product of two 1-forms: √volume · ⟨a ∧ b, β⟩ by harmonic 2-form β, ``[b₂]``.

        For the two harmonic 1-forms of a torus it is ±1; for loops that bound no surface, 0.
        """
        product = self.wedge(a, b)
        if product.degree != 2:
            raise InputError("The cup product takes two 1-forms.")
        volume = self.ops.laplacian.mass.sum()
        pairings = [volume**0.5 * self.inner(product, void) for void in self.harmonic_forms(2)]
        return torch.stack(pairings) if pairings else self.space.pos.new_zeros(0)

    def hodge_decomposition(self, x: Array) -> HodgeDecomposition:
        """Split a vector field ``[N, D]`` into a gradient, a curl, and flow round the loops."""
        field = self.flat(x)
        _, like = self.space.field(x, "x")
        potential = scalar_potential(self.ops.charts, self.ops.laplacian, field._values)
        exact = Form(1, self, self.ops.derivatives.first(potential))
        harmonic = 0.0 * exact
        harmonic_forms = self.harmonic_forms(1)
        if harmonic_forms:
            basis = self.pointwise_basis(harmonic_forms)
            mass = torch.from_numpy(self.ops.laplacian.mass)
            coefficients = torch.einsum("n,nc,ncb->b", mass, (field - exact)._values, basis)
            harmonic = Form(1, self, basis @ coefficients)
        coexact = field - exact - harmonic

        def as_vectors(form: Form) -> Tensor:
            return self.space.vectors_to_rows(self.ops.charts.vectors(form._values), like)

        return HodgeDecomposition(
            exact=as_vectors(exact),
            coexact=as_vectors(coexact),
            harmonic=as_vectors(harmonic),
            potential=self.space.to_rows(potential, like),
        )

    def pointwise_basis(self, forms: list[Form]) -> Tensor:
        """A basis ``[n, C, b]`` of the forms' span that is orthonormal in the points' measure."""
        values = torch.stack([form._values for form in forms], 2)
        return orthonormalized(values, self.ops.laplacian.mass)

    # Algebra at each point

    def form(self, values: Array) -> Form:
        """The form with these values: ``[N]``, ``[N, D]`` or antisymmetric ``[N, D, D]``."""
        tensor, like = self.space.function(values, "values")
        degree = like.dim() - 1
        if degree > 2 or any(size != self.space.pos.shape[1] for size in like.shape[1:]):
            raise InputError(
                f"values must have shape [N], [N, D] or [N, D, D], not {list(like.shape)}."
            )
        if degree == 0:
            return Form(0, self, tensor[:, None])
        frames = self.space.to_ambient(self.ops.charts.frames.mT)
        return Form(degree, self, _algebra.from_dense(tensor, frames))

    def _as_form(self, value: Form | Array) -> Form:
        if not isinstance(value, Form):
            return self.form(value)
        if value._host is not self:
            raise InputError(
                "This form belongs to another geometry. Convert it with form(a.dense())."
            )
        return value

    def flat(self, x: Array) -> Form:
        """The 1-form of a vector field ``[N, D]``; ``Form.sharp`` is the reverse."""
        field, like = self.space.field(x, "x")
        if like.dim() != 2:
            raise InputError(f"x must be one vector field, shape [N, D], not {list(like.shape)}.")
        return Form(1, self, self.ops.charts.components(field))

    def wedge(self, a: Form | Array, b: Form | Array) -> Form:
        """The wedge product a ∧ b, of degree up to 3."""
        a, b = self._as_form(a), self._as_form(b)
        degree = as_count(a.degree + b.degree, "The product's degree", 0, MAX_DEGREE)
        values = _algebra.wedge(a._values, b._values, self.ops.charts.max_dim, a.degree, b.degree)
        return Form(degree, self, values)

    def interior(self, x: Array, a: Form) -> Form:
        """The interior product a(X, ·) with a vector field ``[N, D]``."""
        a = self._as_form(a)
        dim = self.ops.charts.max_dim
        degree = as_count(a.degree, "The form's degree")
        values = _algebra.interior(self.flat(x)._values, a._values, dim, degree)
        return Form(degree - 1, self, values)

    def dot(self, a: Form | Array, b: Form | Array) -> Tensor:
        """The pointwise inner product of two forms, ``[N]``."""
        return self.space.to_rows(self._pointwise_products(a, b))

    def inner(self, a: Form | Array, b: Form | Array) -> Tensor:
        """The L² inner product of two forms."""
        a, b = self._as_form(a), self._as_form(b)
        if a.degree == b.degree and _is_simplicial_cochain(a) and _is_simplicial_cochain(b):
            # The mass matrix uses each face's own values, and not their means at the vertices.
            mass = self._simplicial.complex.mass(a.degree)
            return self.space.cast(a.coefficients() @ multiply(mass, b.coefficients()))
        point_mass = torch.from_numpy(self.ops.laplacian.mass)
        return self.space.cast(point_mass @ self._pointwise_products(a, b))

    def _pointwise_products(self, a: Form | Array, b: Form | Array) -> Tensor:
        a, b = self._as_form(a), self._as_form(b)
        if a.degree != b.degree:
            raise InputError(f"A {a.degree}-form has no inner product with a {b.degree}-form.")
        return (a._pointwise * b._pointwise).sum(1)

    # Derivatives, on the complex

    def _from_cochain(self, complex_: Complex, cochain: Tensor, degree: int) -> Form:
        return Form(degree, self, complex_._interpolate(cochain, degree), (complex_, cochain))

    def _to_cochain(
        self, a: Form | Array, least_degree: int = 0, most_degree: int = MAX_DEGREE - 1
    ) -> tuple[Complex, Tensor, int]:
        """A form's complex, its coefficients, and its degree, which must lie in the range."""
        form = self._as_form(a)
        complex_, cochain = form._on_complex()
        degree = as_count(form.degree, "The form's degree", least_degree, most_degree)
        return complex_, cochain, degree

    def d(self, a: Form | Array) -> Form:
        """The exterior derivative of a form or a function, at the resolution of the complex."""
        complex_, cochain, degree = self._to_cochain(a)
        return self._from_cochain(complex_, multiply(complex_.d(degree), cochain), degree + 1)

    def codifferential(self, a: Form) -> Form:
        """δa, the adjoint of ``d``; on 1-forms, minus the divergence."""
        complex_, cochain, degree = self._to_cochain(a, least_degree=1, most_degree=MAX_DEGREE)
        return self._from_cochain(complex_, complex_._codifferentiate(cochain, degree), degree - 1)

    def hodge_laplacian(self, a: Form, part: str = "both") -> Form:
        """(δd + dδ)a, or its ``"up"`` part δda or its ``"down"`` part dδa."""
        check_choice(part, "part", LAPLACIAN_PARTS)
        complex_, cochain, degree = self._to_cochain(a)
        image = complex_._apply_laplacian(cochain, degree, part)
        return self._from_cochain(complex_, image, degree)

    def hodge_spectrum(
        self, degree: int, count: int, part: str = "both", landmarks: int | None = None
    ) -> tuple[Tensor, list[Form]]:
        """The lowest eigenvalues ``[count]`` of the Hodge Laplacian, and their forms.

        For the ``"up"`` or the ``"down"`` part, the zeros are left out.
        """
        degree = as_count(degree, "degree", 0, MAX_DEGREE - 1)
        complex_ = self.complex(landmarks)
        values, vectors = complex_._eigenpairs(degree, count, part)
        cochains = fix_signs(torch.from_numpy(vectors)).T
        forms = [self._from_cochain(complex_, cochain, degree) for cochain in cochains]
        return self.space.cast(values), forms

    def form_heat(self, a: Form, times: Array) -> list[Form]:
        """The heat flow of a form at each of the times. It ends at the form's harmonic part."""
        complex_, cochain, degree = self._to_cochain(a)
        states = complex_._heat_flow(cochain, degree, as_times(times))
        return [self._from_cochain(complex_, state, degree) for state in states]


def _is_simplicial_cochain(form: Form) -> bool:
    """Whether the form came from the complex of a mesh or a graph."""
    return form._cochain is not None and isinstance(form._cochain[0], SimplicialComplex)
