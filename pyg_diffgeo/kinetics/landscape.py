"""What is kept of a survey: slow coordinates and states, as functions of reduced coordinates."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from pyg_diffgeo.kinetics.cells import Cells, Linear
from pyg_diffgeo.kinetics.dynamics import Diffusion
from pyg_diffgeo.kinetics.states import memberships


@dataclass(frozen=True)
class Placement:
    """Where frames lie; ``docs/file-formats.md`` describes each array."""

    reduced: np.ndarray
    map: np.ndarray
    slow: np.ndarray
    membership: np.ndarray
    state: np.ndarray


@dataclass(frozen=True)
class Landscape:
    """``modes`` ``[L, r]`` give slow coordinates; ``mixing`` ``[k, k]`` turns them into states.

    The modes combine the cells, or if they are ``linear`` the reduced coordinates. The frames
    numbered ``sample_index`` are spread evenly over the cells. Predicted kinetics have a
    ``diffusion``.
    """

    cells: Cells
    modes: np.ndarray
    mixing: np.ndarray
    sample_index: np.ndarray
    linear: bool = field(default=False, kw_only=True)
    diffusion: Diffusion | None = field(default=None, kw_only=True)

    @property
    def functions(self) -> Cells | Linear:
        return Linear() if self.linear else self.cells

    def place(self, reduced: np.ndarray, basis: sparse.csr_matrix | None = None) -> Placement:
        slow = (self.functions.weights(reduced) if basis is None else basis) @ self.modes
        shares = memberships(slow, self.mixing).clip(min=0)
        shares /= shares.sum(1, keepdims=True)
        plane = np.pad(reduced, ((0, 0), (0, 1)))[:, :2]
        a, b, c = (part.astype(np.float32) for part in (plane, slow, shares))
        return Placement(reduced, a, b, c, shares.argmax(1))
