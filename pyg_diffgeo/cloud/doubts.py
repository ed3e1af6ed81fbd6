"""The texts of the warnings that tell the user what had to be guessed about a cloud."""

import torch
from torch import Tensor

_MAX_LISTED_ROWS = 5  # in one message


class Doubt(str):
    """A message that names a guess, and says how the user can settle it."""

    @classmethod
    def strays(cls, rows: Tensor) -> "Doubt":
        listed = ", ".join(map(str, rows.sort().values[:_MAX_LISTED_ROWS].tolist()))
        more = ", …" if len(rows) > _MAX_LISTED_ROWS else ""
        return cls(
            f"{len(rows)} stray point(s) lie far from all others: row(s) {listed}{more}. They have "
            "no volume, and get the results of the nearest point. Remove them, or check their "
            "values."
        )

    @classmethod
    def precision(cls, dtype: torch.dtype, step: float) -> "Doubt":
        return cls(
            f"The precision of pos is gone: this far from the origin, {dtype} rounds to steps of "
            f"{step:g}, as wide as the gaps between the points. Subtract the centre before "
            "rounding, or read the data in float64."
        )

    @classmethod
    def scan_lines(cls) -> "Doubt":
        return cls(
            "The points lie on lines that together fill a sheet, and are taken as that sheet. "
            "Give dim=1 if they are a curve, or dim=2 to say that they are not."
        )

    @classmethod
    def surface_or_solid(cls, *, noisy: bool) -> "Doubt":
        return cls(
            f"The points are too {'noisy' if noisy else 'few'} to tell a surface from a solid, and "
            "are taken as a surface. Give dim=2 or dim=3 to decide, or give the faces."
        )
