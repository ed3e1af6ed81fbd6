"""Integral curves of a vector field that stay on the data."""

import math
from collections.abc import Iterator

import torch
from scipy.spatial import cKDTree
from torch import Tensor

from pyg_diffgeo.calculus.derivatives import Derivatives
from pyg_diffgeo.calculus.pde.stepping import check_steps
from pyg_diffgeo.calculus.pde.times import Time, plain

_REACH = 0.6  # of a chart's radius: beyond it a curve would leave the data, so it is held there
_STEP = 0.7  # of a chart's radius, for the fastest point


class Interpolant:
    """Values ``[n, F]`` anywhere near the data, from the nearest point's Taylor polynomial."""

    def __init__(self, derivatives: Derivatives, values: Tensor) -> None:
        self.values = values
        self.first, self.second = derivatives.first(values), derivatives.second(values)

    def __call__(self, nearest: Tensor, offset: Tensor) -> Tensor:
        slope = self.first[nearest] + (self.second[nearest] * offset[:, None, None]).sum(3) / 2
        return self.values[nearest] + (slope * offset[:, None]).sum(2)


class Flow:
    """The flow of a field ``[n, r]``."""

    def __init__(self, derivatives: Derivatives, field: Tensor) -> None:
        self.derivatives, self.charts = derivatives, derivatives.charts
        self.tree = cKDTree(self.charts.points.numpy())
        self.surface = Interpolant(derivatives, self.charts.points)
        self.velocity = Interpolant(derivatives, derivatives.tangential(field))
        speed = self.charts.components(field.detach()).norm(dim=1)
        self.rate = float((speed / self.charts.radius).nan_to_num(0, 0).max()) / _STEP

    def locate(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """The nearest data point, and coordinates in its chart."""
        nearest = torch.from_numpy(self.tree.query(y.detach().numpy())[1]).long()
        step = y - self.charts.points[nearest]
        offset = torch.einsum("mr,mrd->md", step, self.charts.coframes[nearest])
        reach = _REACH * self.charts.radius[nearest, None]
        length = (offset.square().sum(1, keepdim=True) + 1e-200).sqrt()
        return nearest, offset * (reach / length).clamp(max=1)

    def _step(self, y: Tensor, dt: float) -> Tensor:
        """Classical Runge–Kutta, and back onto the surface."""
        slopes = [self.velocity(*self.locate(y))]
        for share in (0.5, 0.5, 1.0):
            slopes.append(self.velocity(*self.locate(y + share * dt * slopes[-1])))
        y = y + dt / 6 * (slopes[0] + 2 * slopes[1] + 2 * slopes[2] + slopes[3])
        return self.surface(*self.locate(y))

    def _visit(self, start: Tensor, times: list[Time]) -> Iterator[tuple[int, Tensor]]:
        """The number of each time, and the places then."""
        ends = [*map(plain, times)]
        check_steps(max(map(abs, ends)) * self.rate, "Give earlier times or a slower field")
        for sign in (1, -1):
            y, now = self.surface(*self.locate(start)), 0.0
            for _, number in sorted((abs(t), n) for n, t in enumerate(ends) if sign * t >= 0):
                count = math.ceil(abs(ends[number] - now) * self.rate)
                for _ in range(count):
                    y = self._step(y, (ends[number] - now) / count)
                now = ends[number]
                nudge = times[number] - now  # 0, with the time's gradient
                tracked = isinstance(nudge, Tensor)
                yield number, y + nudge * self.velocity(*self.locate(y)) if tracked else y

    def curves(self, start: Tensor, times: list[Time]) -> Tensor:
        """``[T, m, r]``."""
        places = dict(self._visit(start, times))
        return torch.stack([places[number] for number in range(len(times))])

    def transport(self, f: Tensor, times: list[Time]) -> Tensor:
        """f(φ₋ₜ(x)), ``[T, n, ...]``. It is interpolated once, so it does not blur with time."""
        flat = f.reshape(len(f), -1)
        values, around = Interpolant(self.derivatives, flat), flat[self.charts.near.neighbors]
        low, high = around.amin(1), around.amax(1)  # a jump in f must not ring
        states = {}
        for number, y in self._visit(self.charts.points, [-time for time in times]):
            nearest, offset = self.locate(y)
            states[number] = values(nearest, offset).clamp(low[nearest], high[nearest]).view_as(f)
        return torch.stack([states[number] for number in range(len(times))])
