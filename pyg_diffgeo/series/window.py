"""The start, stop and stride with which the frames of each trajectory file are read."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pyg_diffgeo.errors import InputError


@dataclass(frozen=True)
class Window:
    """Every ``stride``-th frame from ``start`` up to ``stop``, of files with ``counts`` frames."""

    start: int = 0
    stop: int | None = None
    stride: int = 1
    counts: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if self.stop is not None and self.stop <= self.start:
            raise InputError(
                f"stop is frame {self.stop} and start is frame {self.start}, so no frame lies "
                "between them. Give a stop after the start."
            )

    @property
    def frames(self) -> slice:
        """The frames to read from each file."""
        return slice(self.start, self.stop, self.stride)

    def check(self, name: str, count: int) -> None:
        """Refuse a file of ``count`` frames if it ends before the start."""
        if count <= self.start:
            raise InputError(
                f"{name} has {count} frames, so start must be from 0 to {count - 1}, not "
                f"{self.start}."
            )

    def rows(self) -> np.ndarray:
        """The frames that were read, numbered through all the files."""
        file_bounds = itertools.pairwise(np.cumsum([0, *self.counts]))
        return np.concatenate([np.arange(first, end)[self.frames] for first, end in file_bounds])

    def numbers(self, lengths: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """The run of each frame that was read, and its number as its file counts.

        ``lengths`` holds the number of frames that were read from each run.
        """
        run = np.repeat(np.arange(len(lengths)), lengths)
        position_in_run = np.concatenate([np.arange(length) for length in lengths])
        return run, self.start + self.stride * position_in_run
