"""The methods of ``pyg_diffgeo.Geometry`` for heat, waves and flows along vector fields."""

import functools
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo._inputs import Array, as_float, as_tensor
from pyg_diffgeo._options import as_positive
from pyg_diffgeo.calculus.operators import Operators
from pyg_diffgeo.calculus.pde import stepping
from pyg_diffgeo.calculus.pde.flows import Flow
from pyg_diffgeo.calculus.pde.times import as_time, as_times
from pyg_diffgeo.calculus.solvers.linear import multiply
from pyg_diffgeo.cloud.rows import by_row
from pyg_diffgeo.errors import InputError

Source: TypeAlias = Array | float | Callable[[float], Array | float] | None


class Evolution:
    """Checks the user's arguments, calls the solvers in ``pde/``, and converts the results back.

    States are ``[N, ...]``. Their further axes are solved together, and independently.
    """

    def __init__(self, ops: Operators) -> None:
        self.ops = ops
        self.space = ops.space

    def _like_state(self, value: Array | float, name: str, u: Tensor) -> Tensor:
        """Broadcast a number, one function or a whole state to the shape of the state ``u``."""
        tensor = as_tensor(value, name)  # type: ignore[arg-type]
        per_point = tensor if tensor.dim() else tensor.expand(len(self.space.pos))
        values, _ = self.space.function(per_point, name)
        if values.dim() == 1:
            return by_row(values, u).expand_as(u)
        if values.shape != u.shape:
            raise InputError(
                f"{name} must be a number, one function, or have the state's shape "
                f"{[len(tensor), *u.shape[1:]]}, but has shape {list(tensor.shape)}."
            )
        return values

    def _problem(self, u: Tensor, source: Source, dirichlet: Array | None) -> stepping.Problem:
        if dirichlet is None:
            free = np.ones(len(u), bool)
        else:
            free = ~self.space.mask(dirichlet, "dirichlet")
        if source is None:
            return stepping.Problem(self.ops.laplacian, free)
        convert = functools.partial(self._like_state, name="source", u=u)
        if callable(source):
            return stepping.Problem(self.ops.laplacian, free, lambda time: convert(source(time)))
        return stepping.Problem(self.ops.laplacian, free, convert(source))

    def heat(
        self,
        u0: Array,
        times: Array,
        *,
        source: Source = None,
        dirichlet: Array | None = None,
        dt: float | None = None,
    ) -> Tensor:
        """Solve the heat equation u' = −Δu + source. Gives ``[T, N, ...]``.

        Args:
            u0: the state at time 0; it may be as rough as a spike.
            times: when the solution is wanted.
            source: a number, values at the points, or a function from the time to either.
            dirichlet: points that keep their values in ``u0``, as a mask or as numbers, such as
                ``boundary``. Elsewhere no heat crosses a boundary.
            dt: how often a changing source is read; by default 100 times in all.
        """
        u, like = self.space.function(u0, "u0")
        step = None if dt is None else as_positive(dt, "dt")
        states = stepping.heat(self._problem(u, source, dirichlet), u, as_times(times), step)
        return self.space.to_rows(states, like, axis=1)

    def heat_step(
        self,
        u: Array,
        dt: float | Tensor,
        *,
        source: Array | float | None = None,
        dirichlet: Array | None = None,
    ) -> Tensor:
        """The state ``dt`` later, as in ``heat``.

        Any ``dt`` is stable, and a repeated one is fast.
        """
        state, like = self.space.function(u, "u")
        problem = self._problem(state, source, dirichlet)
        return self.space.to_rows(stepping.heat_step(problem, state, as_time(dt, "dt")), like)

    def wave(
        self,
        u0: Array,
        times: Array,
        velocity: Array | None = None,
        *,
        damping: float | Tensor = 0.0,
        source: Source = None,
        dirichlet: Array | None = None,
        dt: float | None = None,
    ) -> Tensor:
        """Solve the wave equation u'' = −Δu − damping·u' + source. Gives ``[T, N, ...]``.

        The wave starts at rest unless it has a ``velocity``. ``dt`` is the step, by default a
        fraction of the spacing of the points. The other arguments are those of ``heat``.
        """
        u, like = self.space.function(u0, "u0")
        v = self._like_state(0.0 if velocity is None else velocity, "velocity", u)
        step = None if dt is None else as_positive(dt, "dt")
        damping = as_time(damping, "damping", allow_zero=True)
        problem = self._problem(u, source, dirichlet)
        states = stepping.wave(problem, u, v, as_times(times), step, damping)
        return self.space.to_rows(states, like, axis=1)

    def wave_step(
        self,
        u: Array,
        velocity: Array,
        dt: float | Tensor,
        *,
        damping: float | Tensor = 0.0,
        source: Array | float | None = None,
        dirichlet: Array | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The state and its velocity ``dt`` later, as in ``wave``. Any ``dt`` is stable."""
        state, like = self.space.function(u, "u")
        problem = self._problem(state, source, dirichlet)
        v = self._like_state(velocity, "velocity", state)
        damping = as_time(damping, "damping", allow_zero=True)
        state, v = stepping.wave_step(problem, state, v, as_time(dt, "dt"), damping)
        return self.space.to_rows(state, like), self.space.to_rows(v, like)

    def energy(self, u: Array, velocity: Array | None = None) -> Tensor:
        """The energy ½∫(|∇u|² + velocity²), which a free wave keeps: ``[N, ...]`` to ``[...]``."""
        state, like = self.space.function(u, "u")
        v = self._like_state(0.0 if velocity is None else velocity, "velocity", state)
        laplacian = self.ops.laplacian
        density = state * multiply(laplacian.stiffness, state) + by_row(laplacian.mass, v) * v**2
        return self.space.cast(density.sum(0) / 2, like)

    def _flow(self, x: Array) -> tuple[Flow, Tensor]:
        field, like = self.space.field(x, "x")
        if field.dim() != 2:
            raise InputError(f"x must be one vector field, shape [N, D], not {list(like.shape)}.")
        return Flow(self.ops.derivatives, field), like

    def transport(self, f: Array, x: Array, times: Array) -> Tensor:
        """Carry ``f`` ``[N, ...]`` along the field ``x``, by u' = −X(u). Gives ``[T, N, ...]``."""
        values, like = self.space.function(f, "f")
        flow, _ = self._flow(x)
        states = flow.transport(values, as_times(times, allow_negative=True))
        return self.space.to_rows(states, like, axis=1)

    def integral_curves(self, x: Array, start: Array, times: Array) -> Tensor:
        """Where the field ``x`` takes the points ``start`` ``[M, D]``. Gives ``[T, M, D]``.

        The curves stay on the data, and cannot pass its edge. Times may be negative.
        """
        space = self.space
        points = torch.atleast_2d(as_float(start, "start"))
        if points.shape[1:] != space.pos.shape[1:]:
            raise InputError(
                f"start must have shape [M, {space.pos.shape[1]}], not {list(points.shape)}."
            )
        flow, like = self._flow(x)
        reduced_points = space.to_reduced(points.cpu().double() - space.center)
        curves = flow.curves(reduced_points, as_times(times, allow_negative=True))
        return space.cast(space.to_ambient(curves) + space.center, like)
