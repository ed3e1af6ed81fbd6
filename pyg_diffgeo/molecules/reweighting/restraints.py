"""The harmonic restraints of umbrella windows: recovered from a bias column, or from a list."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.series.spacing import spaced

Coordinates = Mapping[str, np.ndarray]
Periods = Mapping[str, float]

EXACT = 0.01  # in kT: the root mean square by which a fitted restraint may miss its bias
_FITTED_ROWS = 2000
_ROWS_PER_PARAMETER = 3  # with fewer, any bias fits
_MOST_DECIMALS = 8
_FURTHEST_CENTER = 10  # standard deviations from a window's frames; no profile is steeper
_TURNS = (360.0, 2 * np.pi)
_NEARLY_A_TURN = 0.9


@dataclass(frozen=True)
class Restraint:
    """The bias ½ k (x − c)² in kT. For an angle, x − c is taken the short way round its period."""

    coordinate: str
    center: float
    force_constant: float
    period: float | None

    def offsets(self, coordinates: Coordinates) -> np.ndarray:
        return wrapped(coordinates[self.coordinate] - self.center, self.period)

    def energy(self, coordinates: Coordinates) -> np.ndarray:
        return self.force_constant / 2 * self.offsets(coordinates) ** 2


def wrapped(offset: np.ndarray, period: float | None) -> np.ndarray:
    return offset if period is None else offset - period * np.round(offset / period)


def total_energy(
    restraints: Sequence[Restraint], coordinates: Coordinates, rows: int
) -> np.ndarray:
    return sum((restraint.energy(coordinates) for restraint in restraints), np.zeros(rows))


def undeclared_period(runs: Sequence[np.ndarray]) -> float | None:
    """360 or 2π, if a coordinate spans no more than that and jumps from one end to the other."""
    span = np.ptp(np.concatenate(runs))
    jump = max(np.abs(np.diff(run)).max(initial=0) for run in runs)
    return next((turn for turn in _TURNS if _NEARLY_A_TURN * turn < jump <= span <= turn), None)


def recovered(
    bias: np.ndarray, coordinates: Coordinates, periods: Periods
) -> list[Restraint] | None:
    """The restraints whose sum is a bias in kT, up to a constant; None if there are no such."""
    if bias.std() == 0:
        return []
    rows = spaced(len(bias), _FITTED_ROWS)
    sample = {name: values[rows] for name, values in coordinates.items()}
    for names in [*([name] for name in coordinates), [*coordinates]]:
        restraints = _fitted(bias[rows], {name: sample[name] for name in names}, periods)
        if restraints and matches(bias, restraints, coordinates):
            return restraints
    return None


def matches(bias: np.ndarray, restraints: Sequence[Restraint], coordinates: Coordinates) -> bool:
    """Whether they give the bias as exactly as the printed digits of the coordinates allow."""
    error = (bias - total_energy(restraints, coordinates, len(bias))).std()
    rounding = 0.0
    for restraint in restraints:
        force = np.sqrt(2 * restraint.force_constant * restraint.energy(coordinates).mean())
        rounding += force * _last_digit(coordinates[restraint.coordinate]) / 2
    return bool(error <= EXACT + rounding)


def _last_digit(values: np.ndarray) -> float:
    """The unit of the last decimal that was printed, such as 0.001."""
    for decimals in range(_MOST_DECIMALS):
        if np.allclose(values, values.round(decimals), rtol=1e-12, atol=0):
            return 10.0**-decimals
    return 0.0


def _fitted(bias: np.ndarray, coordinates: Coordinates, periods: Periods) -> list[Restraint]:
    """By least squares. Coordinates on which the bias does not depend are left out."""
    if len(bias) < _ROWS_PER_PARAMETER * (2 * len(coordinates) + 1):
        return []
    centers = {name: float(values[bias.argmin()]) for name, values in coordinates.items()}
    restraints: list[Restraint] = []
    for _ in range(3):  # an angle's offsets depend on its centre, and fewer coordinates fit better
        offsets = [wrapped(coordinates[name] - c, periods.get(name)) for name, c in centers.items()]
        if not offsets:
            break
        scales = np.std(offsets, 1).clip(min=1e-300)
        scaled = np.stack(offsets, 1) / scales
        design = np.c_[scaled, scaled**2 / 2, np.ones(len(bias))]
        slopes, curvatures = np.split(np.linalg.lstsq(design, bias)[0][:-1], 2)
        restraints = [
            Restraint(name, center - scale * slope / bend, bend / scale**2, periods.get(name))
            for (name, center), scale, slope, bend in zip(
                centers.items(), scales, slopes, curvatures, strict=True
            )
            if bend > EXACT
        ]
        centers = {restraint.coordinate: restraint.center for restraint in restraints}
    return restraints


def listed_restraints(
    lines: np.ndarray,
    windows: Sequence[Coordinates],
    periods: Periods,
    kt: float,
    temperature: float,
    list_name: str,
) -> list[list[Restraint]]:
    """From the numbers ``[windows, n]`` of a WHAM list: centres, force constants and extras.

    A list names no coordinate. The restrained ones are those whose frames lie about the centres.
    """
    for count in range(lines.shape[1] // 2, 0, -1):
        names = _followed(lines[:, :count], windows, periods)
        extras = lines[:, 2 * count :]  # a correlation time, and then a temperature
        if names is None or extras.shape[1] > 2:
            continue
        if extras.shape[1] == 2 and not np.allclose(extras[:, 1], temperature, atol=0.5):
            raise InputError(
                f"{list_name} gives temperatures other than {temperature:g} K. Windows can be "
                "joined only at one temperature."
            )
        constants = lines[:, count : 2 * count] / kt
        if not (np.isfinite(constants) & (constants >= 0)).all():
            raise InputError(f"{list_name} has a force constant below 0, or NaN. Mend that line.")
        return [
            [
                Restraint(name, center, constant, periods.get(name))
                for name, center, constant in zip(names, centers, force_constants, strict=True)
            ]
            for centers, force_constants in zip(
                lines[:, :count].tolist(), constants.tolist(), strict=True
            )
        ]
    raise InputError(
        f"No coordinate of the windows ({', '.join(windows[0]) or 'they have none'}) lies about "
        f"the centres in {list_name}. Print the restrained coordinate, and give each line a file, "
        "a centre and a force constant, in that order and in the coordinate's own unit."
    )


def _followed(
    centers: np.ndarray, windows: Sequence[Coordinates], periods: Periods
) -> tuple[str, ...] | None:
    """The coordinates that follow each column of ``centers`` best; None if some follow none."""

    def distance(name: str, column: np.ndarray) -> float:
        """From a window's frames to its centre, in their standard deviations; the median."""
        offsets = [
            wrapped(window[name] - center, periods.get(name))
            for window, center in zip(windows, column, strict=True)
        ]
        return float(np.median([abs(x.mean()) / max(x.std(), 1e-300) for x in offsets]))

    distances = {name: [distance(name, column) for column in centers.T] for name in windows[0]}

    def worst(names: tuple[str, ...]) -> float:
        return max(distances[name][column] for column, name in enumerate(names))

    best = min(itertools.permutations(distances, centers.shape[1]), key=worst, default=None)
    return best if best and worst(best) < _FURTHEST_CENTER else None
