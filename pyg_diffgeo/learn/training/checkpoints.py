"""The state of an unfinished training, in a folder that may also hold the user's own files."""

import io
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io.folders import remove_if_empty

_USUAL, _ASIDE, _PARTIAL = "last.ckpt", "last.pyg_diffgeo.ckpt", ".pyg_diffgeo-partial.ckpt"


def _state(path: Path) -> dict[str, Any] | None:
    """None unless it is a whole checkpoint of ours."""
    try:
        state = torch.load(path, "cpu", weights_only=True)
        return state if "identity" in state["task"] else None
    except Exception:  # the reader raises many kinds
        return None


@dataclass(frozen=True)
class Checkpoints:
    folder: Path

    def path(self) -> Path:
        """Ours steps aside if another's file has the usual name."""
        usual, aside = self.folder / _USUAL, self.folder / _ASIDE
        return aside if aside.exists() or (usual.exists() and not _state(usual)) else usual

    def load(self, identity: str) -> dict[str, Any] | None:
        state = _state(path := self.path())
        if state and state["task"]["identity"] != identity:
            raise InputError(
                f"{self.folder} holds an unfinished training with other data or options. Repeat "
                f"that command to finish it, or delete {path.name} there to start again."
            )
        return state

    def save(self, state: dict[str, Any], path: Path) -> None:
        """Whole, or not at all."""
        torch.save(state, buffer := io.BytesIO())
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            with open(self.folder / _PARTIAL, "wb") as file:
                file.write(buffer.getbuffer())
                file.flush()
                os.fsync(file.fileno())
            (self.folder / _PARTIAL).replace(path)
        finally:
            (self.folder / _PARTIAL).unlink(missing_ok=True)

    def discard(self) -> None:
        if (path := self.path()).exists():
            path.unlink()
            (self.folder / _PARTIAL).unlink(missing_ok=True)
            remove_if_empty(self.folder)
