"""What the training loop draws from: an objective turns data into batches and their losses."""

from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from pyg_diffgeo.learn.model import LearnedCometric


class Objective(Protocol):
    @property
    def sizes(self) -> tuple[int, int]:
        """The numbers of training and of validation samples."""

    @property
    def identity(self) -> str:
        """Enough to tell whether a checkpoint was made on this data."""

    def batch(self, step: int, rng: np.random.Generator, ranks: int) -> Any:
        """One process's share of a training step."""

    def held_out(self) -> Iterable[Any]:
        """The validation batches, which are the same at every call."""

    def loss(self, model: LearnedCometric, batch: Any, /) -> Tensor:
        """One number for each sample of the batch."""
