"""Saves and loads the state of an unfinished training.

The folder may also hold the user's own files, which are never overwritten or removed.
"""

import io
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io.folders import remove_if_empty

_DEFAULT_NAME = "last.ckpt"
_FALLBACK_NAME = "last.pyg_diffgeo.ckpt"
_PARTIAL_NAME = ".pyg_diffgeo-partial.ckpt"  # a checkpoint while it is being written


def _read_checkpoint(path: Path) -> dict[str, Any] | None:
    """Return the saved state, or None unless the file is a whole checkpoint of this package."""
    try:
        state = torch.load(path, "cpu", weights_only=True)
        return state if "identity" in state["task"] else None
    except Exception:  # the reader raises many kinds
        return None


@dataclass(frozen=True)
class Checkpoints:
    """The checkpoint of one training, in ``folder``."""

    folder: Path

    def path(self) -> Path:
        """Return the checkpoint's path. It has another name if a foreign file has the default."""
        default = self.folder / _DEFAULT_NAME
        fallback = self.folder / _FALLBACK_NAME
        if fallback.exists() or (default.exists() and not _read_checkpoint(default)):
            return fallback
        return default

    def load(self, identity: str) -> dict[str, Any] | None:
        """Return the saved state, if any. Refuse that of a training with another ``identity``."""
        path = self.path()
        state = _read_checkpoint(path)
        if state and state["task"]["identity"] != identity:
            raise InputError(
                f"{self.folder} holds an unfinished training with other data or options. Repeat "
                f"that command to finish it, or delete {path.name} there to start again."
            )
        return state

    def save(self, state: dict[str, Any], path: Path) -> None:
        """Write the state atomically, so that a kill leaves the previous checkpoint whole."""
        buffer = io.BytesIO()
        torch.save(state, buffer)
        self.folder.mkdir(parents=True, exist_ok=True)
        partial = self.folder / _PARTIAL_NAME
        try:
            with open(partial, "wb") as file:
                file.write(buffer.getbuffer())
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def discard(self) -> None:
        """Remove the checkpoint, and the folder too if nothing else is in it."""
        path = self.path()
        if path.exists():
            path.unlink()
            (self.folder / _PARTIAL_NAME).unlink(missing_ok=True)
            remove_if_empty(self.folder)
