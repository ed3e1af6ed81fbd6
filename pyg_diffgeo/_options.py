"""Checks for scalar arguments: counts, positive numbers and choices.

They are kept apart from ``_inputs.py`` so that the file readers can use them without importing
torch. ``name`` is what an error message calls the argument.
"""

import math
import numbers
from collections.abc import Sequence
from typing import Any

from pyg_diffgeo.errors import InputError


def as_count(value: object, name: str, least: int = 1, most: int | None = None) -> int:
    """Convert to an integer from ``least`` to ``most``, inclusive. Floats and bools are refused."""
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        count = int(value)
        if count >= least and (most is None or count <= most):
            return count
    bounds = f"of at least {least}" if most is None else f"from {least} to {most}"
    raise InputError(f"{name} must be a whole number {bounds}, but is {value!r}.")


def as_positive(value: Any, name: str, zero: bool = False) -> float:
    """Convert to a finite float above 0. With ``zero``, 0 is allowed as well."""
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
