"""Integral curves of a vector field that stay on the data, and transport along them."""

import math
from collections.abc import Iterator

import torch
from scipy.spatial import cKDTree
from torch import Tensor

from pyg_diffgeo.calculus.derivatives import Derivatives
from pyg_diffgeo.calculus.pde.stepping import check_steps
from pyg_diffgeo.calculus.pde.times import Time, detached

_REACH = 0.6  # of a chart's radius: beyond it a curve would leave the data, so it is held there
_LONGEST_STEP = 0.7  # of a chart's radius, for the fastest point


class _Interpolant:
    """Values ``[n, F]`` anywhere near the data, by the nearest point's quadratic Taylor series."""

    def __init__(self, derivatives: Derivatives, values: Tensor) -> None:
        self.values = values
        self.gradient = derivatives.first(values)
        self.hessian = derivatives.second(values)

    def __call__(self, nearest: Tensor, offset: Tensor) -> Tensor:
        """The values ``[m, F]`` at offsets ``[m, d]`` in the charts of the points ``nearest``."""
        slope = self.gradient[nearest] + (self.hessian[nearest] * offset[:, None, None]).sum(3) / 2
        return self.values[nearest] + (slope * offset[:, None]).sum(2)


class Flow:
    """The flow φ_t of a vector field ``[n, r]``."""

    def __init__(self, derivatives: Derivatives, field: Tensor) -> None:
        self.derivatives = derivatives
        self.charts = derivatives.charts
        self.tree = cKDTree(self.charts.points.numpy())
        self.surface = _Interpolant(derivatives, self.charts.points)
        self.velocity = _Interpolant(derivatives, derivatives.tangential(field))
        speed = self.charts.components(field.detach()).norm(dim=1)
        radii_per_time = (speed / self.charts.radius).nan_to_num(nan=0, posinf=0)
        self.steps_per_time = float(radii_per_time.max()) / _LONGEST_STEP

    def curves(self, start: Tensor, times: list[Time]) -> Tensor:
        """The positions ``[T, m, r]`` at the times, of curves from the points ``[m, r]``."""
        positions = dict(self._integrate(start, times))
        return torch.stack([positions[number] for number in range(len(times))])

    def transport(self, f: Tensor, times: list[Time]) -> Tensor:
        """f(φ₋ₜ(x)), ``[T, n, ...]``. It is interpolated once, so it does not blur with time."""
        columns = f.reshape(len(f), -1)
        interpolant = _Interpolant(self.derivatives, columns)
        # Values stay within the range of their neighbours, so that a jump in f does not ring.
        at_neighbors = columns[self.charts.patches.neighbors]
        low, high = at_neighbors.amin(1), at_neighbors.amax(1)
        states = {}
        for number, origin in self._integrate(self.charts.points, [-time for time in times]):
            nearest, offset = self._locate(origin)
            values = interpolant(nearest, offset).clamp(low[nearest], high[nearest])
            states[number] = values.view_as(f)
        return torch.stack([states[number] for number in range(len(times))])

    def _locate(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """The nearest data point to each of ``y`` ``[m, r]``, and the offset in its chart."""
        nearest = torch.from_numpy(self.tree.query(y.detach().numpy())[1]).long()
        step = y - self.charts.points[nearest]
        offset = torch.einsum("mr,mrd->md", step, self.charts.coframes[nearest])
        reach = _REACH * self.charts.radius[nearest, None]
        length = (offset.square().sum(1, keepdim=True) + 1e-200).sqrt()
        return nearest, offset * (reach / length).clamp(max=1)

    def _velocity_at(self, y: Tensor) -> Tensor:
        return self.velocity(*self._locate(y))

    def _onto_surface(self, y: Tensor) -> Tensor:
        return self.surface(*self._locate(y))

    def _step(self, y: Tensor, dt: float) -> Tensor:
        """One classical Runge–Kutta step, and a projection back onto the surface."""
        k1 = self._velocity_at(y)
        k2 = self._velocity_at(y + 0.5 * dt * k1)
        k3 = self._velocity_at(y + 0.5 * dt * k2)
        k4 = self._velocity_at(y + dt * k3)
        return self._onto_surface(y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4))

    def _integrate(self, start: Tensor, times: list[Time]) -> Iterator[tuple[int, Tensor]]:
        """Yield each time's place in the list and the positions then: forwards, then backwards."""
        ends = [detached(time) for time in times]
        longest = max(map(abs, ends))
        check_steps(longest * self.steps_per_time, "Give earlier times or a slower field")
        for direction in (1, -1):
            y = self._onto_surface(start)
            now = 0.0
            ahead = [number for number, end in enumerate(ends) if direction * end >= 0]
            for number in sorted(ahead, key=lambda number: abs(ends[number])):
                steps = math.ceil(abs(ends[number] - now) * self.steps_per_time)
                for _ in range(steps):
                    y = self._step(y, (ends[number] - now) / steps)
                now = ends[number]
                if isinstance(times[number], Tensor):
                    # This adds 0, but it carries the time's gradient.
                    yield number, y + (times[number] - now) * self._velocity_at(y)
                else:
                    yield number, y
