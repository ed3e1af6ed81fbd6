"""The numbers of a table, with what its file says about them."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

# Names, in lower case, of columns that count the rows, identify them, or give their time.
COUNTERS = ("", "index", "id", "unnamed: 0", "#", "no", "row")
IDENTIFIER = re.compile(
    r"(.*[ _.])?(id|idx|index)|unnamed: \d+|level_\d+|row[ ._]?names?|#|no\.?|row"
)
CLOCK = re.compile(  # its group is the unit, as in "time (ns)"
    r"(?:time|t|timestamp|zeit|frame|step)(?:[\s_/]*[(\[]?\s*(fs|ps|ns|[uµμm]?s)\s*[)\]]?)?"
)


def canonical_name(name: str) -> str:
    """One spelling for names that differ only as m² and m2 do."""
    return unicodedata.normalize("NFKC", name).strip()


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """The numbers in a file.

    Attributes:
        values: ``[rows, columns]``, without the time.
        names: a name for each column.
        time: the time of each row, or None.
        ps_per_unit: the time's unit, or None if the file does not give it.
        periods: the period of each column that is an angle.
        notes: what was left out, and why.
        time_name: the name of the column that gave the time, or None.
        program: ``"PLUMED"`` or ``"Colvars"`` if the header shows that one of them wrote the file.
    """

    values: np.ndarray
    names: Sequence[str]
    time: np.ndarray | None = None
    ps_per_unit: float | None = None
    periods: dict[str, float] = field(default_factory=dict)
    notes: Sequence[str] = ()
    time_name: str | None = None
    program: str | None = None

    @property
    def time_unit(self) -> str | None:
        """``"ps"`` if the time's unit is known. Else ``"step"``, ``"frame"`` or ``"time"``."""
        if self.time_name is None:
            return None
        if self.ps_per_unit:
            return "ps"
        label = self.time_name.lower().strip()
        return next((unit for unit in ("step", "frame") if label.startswith(unit)), "time")

    @property
    def points(self) -> np.ndarray:
        """The values, with each angle as a point of a circle whose length is its period."""
        parts: list[np.ndarray] = []
        for name, column in zip(self.names, self.values.T, strict=True):
            radius = self.periods.get(name, 0) / (2 * np.pi)
            if radius:
                parts += [radius * np.cos(column / radius), radius * np.sin(column / radius)]
            else:
                parts.append(column)
        return np.stack(parts, 1)

    @property
    def point_names(self) -> list[str]:
        """A name for each column of ``points``."""
        names = []
        for name in self.names:
            names += [f"cos {name}", f"sin {name}"] if name in self.periods else [name]
        return names
