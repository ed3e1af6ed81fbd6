"""Checks for single numbers and choices. They need no torch, so that files are read without it."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

from pyg_diffgeo.errors import InputError


def as_count(value: object, name: str, least: int = 1, most: int | None = None) -> int:
    """An integer within bounds."""
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    count = int(value) if whole else least - 1  # type: ignore[call-overload]
    if count < least or (most is not None and count > most):
        bounds = f"of at least {least}" if most is None else f"from {least} to {most}"
        raise InputError(f"{name} must be a whole number {bounds}, but is {value!r}.")
    return count


def as_positive(value: Any, name: str, zero: bool = False) -> float:
    """A finite number above zero, or from zero on if ``zero`` is set."""
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number) or number < 0 or (number == 0 and not zero):
        bound = "of at least 0" if zero else "above 0"
        raise InputError(f"{name} must be a finite number {bound}, but is {value!r}.")
    return number


def check_choice(value: object, name: str, choices: Sequence[str]) -> None:
    """Refuse an option that is not one of ``choices``."""
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
