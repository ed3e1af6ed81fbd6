"""A trained Γ with its preprocessing and units, and its folder on disk."""

from __future__ import annotations

import copy
import hashlib
import math
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pyg_diffgeo._folders import PathLike, read_manifest, staged, write_manifest
from pyg_diffgeo._inputs import Array, as_float, full_precision
from pyg_diffgeo.datasets._molecule import Molecule
from pyg_diffgeo.errors import FormatError, InputError
from pyg_diffgeo.metric._rigid import centered
from pyg_diffgeo.metric.cometric import Cometric, concatenate
from pyg_diffgeo.nn import MolecularGNN, ResidualMLP

FORMAT_VERSION = 1
_WEIGHTS, _MANIFEST = "weights.safetensors", "model.json"
_BACKBONES: dict[str, type[nn.Module]] = {"MolecularGNN": MolecularGNN, "ResidualMLP": ResidualMLP}
_CHUNK_COORDINATES = 2**13  # per forward pass: keeps a GNN's activations in the cache


class LearnedCometric(nn.Module):
    """Γ_θ: a back-bone network, with the scaling that puts its output in the data's units.

    :func:`fit_igm` and :func:`load` make these. It is a ``CometricField``.

    Attributes:
        backbone: the network, which works in units where points and steps have size 1.
        shape: the shape of one point, such as ``(atoms, 3)``.
        molecule: the molecule whose conformations it takes, or None.
        info: how it was trained: objective, lag, time step, units and validation history.
    """

    center: Tensor
    spread: Tensor
    rate: Tensor

    def __init__(
        self, backbone: nn.Module, shape: Sequence[int], molecule: Molecule | None = None
    ) -> None:
        super().__init__()
        self.backbone, self.shape, self.molecule = backbone, tuple(shape), molecule
        self.info: dict[str, Any] = {}
        self.register_buffer(
            "center", torch.zeros(() if molecule else self.shape, dtype=torch.float64)
        )
        self.register_buffer("spread", torch.ones((), dtype=torch.float64))
        self.register_buffer(
            "rate", torch.ones((), dtype=torch.float64)
        )  # the mean of Γ's diagonal

    def unscaled(self, x: Tensor) -> Cometric:
        """Γ / ``rate``, as the back-bone gives it."""
        dtype = next(self.backbone.parameters()).dtype
        if self.molecule is not None:
            return self.backbone(centered(x).to(dtype), self.molecule)
        return self.backbone(((x - self.center) / self.spread).to(dtype))

    def forward(self, x: Tensor) -> Cometric:
        """Γ at a batch of points, with gradients to the weights."""
        return self.unscaled(x).to(x.dtype) * self.rate

    @full_precision
    def cometric(self, x: Array) -> Cometric:
        """Γ at any number of points ``[M, *shape]``; differentiable if ``x`` requires it."""
        points = as_float(x, "x")
        if points.dim() == 2 and points.shape[1] == math.prod(self.shape):
            points = points.unflatten(1, self.shape)
        if tuple(points.shape[1:]) != self.shape or len(points) == 0:
            other = " For another molecule use model.for_molecule." if self.molecule else ""
            raise InputError(
                f"x must have shape [M, {', '.join(map(str, self.shape))}] with M ≥ 1, but has "
                f"shape {list(points.shape)}.{other}"
            )
        rows = max(1, _CHUNK_COORDINATES // math.prod(self.shape)) if self.molecule else 4096
        with torch.set_grad_enabled(points.requires_grad and torch.is_grad_enabled()):
            pieces = [
                self(part.to(self.rate.device)).to(points.device) for part in points.split(rows)
            ]
            return concatenate(pieces)

    def for_molecule(self, molecule: Molecule) -> LearnedCometric:
        """The same weights, for a molecule of any size or atom order."""
        if self.molecule is None:
            raise InputError("This model was trained on plain points, so it takes no molecule.")
        other = copy.copy(self)
        other.molecule, other.shape = molecule, (len(molecule), 3)
        return other

    def save(self, folder: PathLike, overwrite: bool = False) -> None:
        """Write the model as safetensors and JSON, for :func:`load`."""
        from safetensors.torch import save

        weights = save({name: x.cpu().contiguous() for name, x in self.state_dict().items()})
        description = {
            "backbone": type(self.backbone).__name__,
            "options": self.backbone.options,
            "shape": self.shape,
            "weights_sha256": hashlib.sha256(weights).hexdigest(),
            "info": self.info,
            "molecule": asdict(self.molecule) if self.molecule else None,
        }
        with staged(folder, (_WEIGHTS, _MANIFEST), overwrite) as scratch:
            (scratch / _WEIGHTS).write_bytes(weights)
            write_manifest(scratch / _MANIFEST, "model", FORMAT_VERSION, description)


def load(folder: PathLike) -> LearnedCometric:
    """Open a saved model, on the CPU. An analysis folder gives the model inside it."""
    from safetensors.torch import load as load_weights

    path = Path(folder)
    if not (path / _MANIFEST).exists() and (path / "model").is_dir():
        path = path / "model"
    description = read_manifest(path / _MANIFEST, "model", FORMAT_VERSION)
    try:
        weights = (path / _WEIGHTS).read_bytes()
        if hashlib.sha256(weights).hexdigest() != description["weights_sha256"]:
            raise ValueError(f"{_WEIGHTS} does not match its checksum")
        with torch.random.fork_rng(devices=[]):
            backbone = _BACKBONES[description["backbone"]](**description["options"])
        molecule = description["molecule"] and Molecule(**description["molecule"])
        model = LearnedCometric(backbone, description["shape"], molecule)
        model.load_state_dict(load_weights(weights), assign=True)
        model.info = description["info"]
    except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise FormatError(
            f"The model in {path} is damaged ({error!r}). Restore it from a copy, or train again."
        ) from error
    return model.eval()
