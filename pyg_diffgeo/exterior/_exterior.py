"""The topological calls of :class:`pyg_diffgeo.Geometry`, and those on forms."""

from __future__ import annotations

import functools
import warnings
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo._inputs import Array, as_count, check_choice
from pyg_diffgeo.calculus._evolution import Evolution
from pyg_diffgeo.calculus._linear import multiply
from pyg_diffgeo.calculus._space import as_times
from pyg_diffgeo.errors import DiffGeoWarning, InputError
from pyg_diffgeo.exterior import _algebra, _topology
from pyg_diffgeo.exterior._complex import Complex
from pyg_diffgeo.exterior._cover import Covers
from pyg_diffgeo.exterior._decomposition import potential
from pyg_diffgeo.exterior._harmonic import Harmonics, orthonormal
from pyg_diffgeo.exterior._nerve import MAX_LANDMARKS, TOP
from pyg_diffgeo.exterior._topology import Betti, Topology
from pyg_diffgeo.exterior.form import Form
from pyg_diffgeo.metric._eigen import fix_signs


@dataclass(frozen=True)
class HodgeDecomposition:
    """A vector field as ``exact + coexact + harmonic``, each ``[N, D]``; exact is ∇potential."""

    exact: Tensor
    coexact: Tensor
    harmonic: Tensor
    potential: Tensor


class Exterior(Evolution):
    """Where a call takes ``landmarks``, that number of patches overrides the chosen resolution."""

    @functools.cached_property
    def _host(self) -> Exterior:
        """The geometry that forms live on: this one, or a sample of it."""
        return self

    @functools.cached_property
    def _covers(self) -> Covers:
        return Covers(self._charts, self._laplacian)

    @functools.cached_property
    def _surveys(self) -> dict[int | None, tuple[Topology, Harmonics]]:
        return {}

    def _survey(self, landmarks: int | None, warn: bool = True) -> tuple[Topology, Harmonics]:
        host = self._host
        if landmarks not in host._surveys:
            covers = host._covers
            if landmarks is None:
                counts = _topology.ladder(covers, host._charts, host._laplacian)
            else:
                most = min(len(covers.members), MAX_LANDMARKS)
                counts = [as_count(landmarks, "landmarks", covers.components, most)]
            topology, agreeing = _topology.survey(covers, counts)
            host._surveys[landmarks] = topology, Harmonics(covers, agreeing, host._derivatives)
        topology = host._surveys[landmarks][0]
        if warn and landmarks is None and not topology.stable:
            warnings.warn(
                f"No Betti numbers are stable over scales; {topology.betti} is the most frequent "
                f"answer. By number of landmarks: {topology.scales}. Give more points, or choose "
                "landmarks yourself.",
                DiffGeoWarning,
                stacklevel=3,
            )
        elif warn and (thick := int((host._charts.dimension > host.dimension()).sum())):
            warnings.warn(
                f"{thick} points have a higher dimension than the rest. If they are on sheets that "
                "lie closer than the points do, thin handles there are missed. Give more points.",
                DiffGeoWarning,
                stacklevel=3,
            )
        return host._surveys[landmarks]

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
        """One form for each component, loop or void, orthonormal in :meth:`inner`."""
        degree, host = as_count(degree, "degree", 0, TOP - 1), self._host
        harmonics = self._survey(landmarks)[1]
        if degree == 0:
            labels = host._laplacian.components
            values = torch.nn.functional.one_hot(torch.from_numpy(labels)).double()[:, None]
        else:
            values = harmonics.one_forms() if degree == 1 else harmonics.two_forms
        fields = orthonormal(values, host._laplacian.mass).unbind(2)
        return [Form(degree, host, field, _harmonic_in=harmonics) for field in fields]

    def circular_coordinates(self, landmarks: int | None = None) -> Tensor:
        """An angle from 0 to 2π for each loop, ``[N, b₁]``: the smoothest that winds once."""
        return self._host._space.result(2 * np.pi * self._survey(landmarks)[1].turns)

    def cup_product(self, a: Form, b: Form) -> Tensor:
        """√volume · ⟨a ∧ b, β⟩ for each harmonic 2-form β, ``[b₂]``.

        For the two harmonic 1-forms of a torus it is ±1; for loops that bound no surface, 0.
        """
        product, volume = self.wedge(a, b), self._host._laplacian.mass.sum()
        if product.degree != 2:
            raise InputError("The cup product takes two 1-forms.")
        pairings = [volume**0.5 * self.inner(product, void) for void in self.harmonic_forms(2)]
        return torch.stack(pairings) if pairings else self._space.pos.new_zeros(0)

    def hodge_decomposition(self, x: Array) -> HodgeDecomposition:
        """Split a vector field ``[N, D]`` into a gradient, a curl, and flow round the loops."""
        host, field = self._host, self.flat(x)
        like = host._space.field(x, "x")[1]
        function = potential(host._derivatives, host._laplacian, field._values)
        exact = Form(1, host, host._derivatives.first(function))
        harmonic, mass = 0.0 * exact, torch.from_numpy(host._laplacian.mass)
        for form in self.harmonic_forms(1):
            harmonic = harmonic + form * (mass @ ((field - exact)._values * form._values).sum(1))
        parts = (exact, field - exact - harmonic, harmonic)
        a, b, c = (
            host._space.vector_result(host._charts.vectors(part._values), like) for part in parts
        )
        return HodgeDecomposition(a, b, c, host._space.result(function, like))

    # Algebra at each point

    def form(self, values: Array) -> Form:
        """The form with these values: ``[N]``, ``[N, D]`` or antisymmetric ``[N, D, D]``."""
        host = self._host
        tensor, like = host._space.function(values, "values")
        if like.dim() > TOP or any(size != self._space.pos.shape[1] for size in like.shape[1:]):
            raise InputError(
                f"values must have shape [N], [N, D] or [N, D, D], not {list(like.shape)}."
            )
        frames = host._space.lifted(host._charts.frames.mT)
        return Form(like.dim() - 1, host, _algebra.from_dense(tensor, frames))

    def _form(self, value: Form | Array) -> Form:
        if isinstance(value, Form) and value._host is not self._host:
            raise InputError(
                "This form belongs to another geometry. Convert it with form(a.dense())."
            )
        return value if isinstance(value, Form) else self.form(value)

    def flat(self, x: Array) -> Form:
        """The 1-form of a vector field ``[N, D]``; :meth:`Form.sharp` is the reverse."""
        field, like = self._host._space.field(x, "x")
        if like.dim() != 2:
            raise InputError(f"x must be one vector field, shape [N, D], not {list(like.shape)}.")
        return Form(1, self._host, self._host._charts.components(field))

    def wedge(self, a: Form | Array, b: Form | Array) -> Form:
        """a ∧ b."""
        a, b = self._form(a), self._form(b)
        degree = as_count(a.degree + b.degree, "The product's degree", 0, TOP)
        return Form(
            degree,
            self._host,
            _algebra.wedge(a._values, b._values, self._host._charts.top, a.degree, b.degree),
        )

    def interior(self, x: Array, a: Form) -> Form:
        """The interior product a(X, ·) with a vector field ``[N, D]``."""
        a, top = self._form(a), self._host._charts.top
        degree = as_count(a.degree, "The form's degree")
        return Form(
            degree - 1, self._host, _algebra.interior(self.flat(x)._values, a._values, top, degree)
        )

    def _products(self, a: Form | Array, b: Form | Array) -> Tensor:
        a, b = self._form(a), self._form(b)
        if a.degree != b.degree:
            raise InputError(f"A {a.degree}-form has no inner product with a {b.degree}-form.")
        return (a._values * b._values).sum(1)

    def dot(self, x: Form | Array, y: Form | Array) -> Tensor:
        """The pointwise inner product of two forms, or of vector fields ``[N, ..., D]``."""
        if isinstance(x, Form) or isinstance(y, Form):
            return self._host._space.result(self._products(x, y))
        return super().dot(x, y)

    def inner(self, f: Form | Array, h: Form | Array) -> Tensor:
        """The L² inner product of two forms, or ``[F, H]`` of ``[N, F]`` and ``[N, H]``."""
        if isinstance(f, Form) or isinstance(h, Form):
            return self._space.cast(
                torch.from_numpy(self._host._laplacian.mass) @ self._products(f, h)
            )
        return super().inner(f, h)

    # Derivatives, on the complex

    def _from_cochain(self, complex_: Complex, cochain: Tensor, degree: int) -> Form:
        return Form(degree, self._host, complex_._values(cochain, degree), (complex_, cochain))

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
        """δa, the adjoint of :meth:`d`; on 1-forms, minus the divergence."""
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
        return self._space.cast(values), [self._from_cochain(complex_, c, degree) for c in columns]

    def form_heat(self, a: Form, times: Array) -> list[Form]:
        """The heat flow of a form at each of the times. It ends at the form's harmonic part."""
        complex_, cochain, degree = self._cochain(a)
        return [
            self._from_cochain(complex_, c, degree)
            for c in complex_._heat(cochain, degree, as_times(times))
        ]
