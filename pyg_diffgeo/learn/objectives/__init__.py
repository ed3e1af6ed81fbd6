"""Training objectives, which turn data into batches and batches into losses.

``source.py`` has the objective for points of one space, and ``clouds.py`` that for many clouds.
"""

from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from pyg_diffgeo.learn.model import LearnedCometric


class Objective(Protocol):
    """What the training loop needs of its data."""

    @property
    def sizes(self) -> tuple[int, int]:
        """The numbers of training and of validation samples."""

    @property
    def identity(self) -> str:
        """A fingerprint, which tells whether a checkpoint was made on this data."""

    def batch(self, step: int, rng: np.random.Generator, ranks: int) -> Any:
        """Draw one process's share of a training step, when there are ``ranks`` processes."""

    def held_out(self) -> Iterable[Any]:
        """Yield the validation batches, which are the same at every call."""

    def loss(self, model: LearnedCometric, batch: Any, /) -> Tensor:
        """Compute one loss for each sample of the batch."""
