"""A trained Γ with its preprocessing and units, and its folder on disk."""

from __future__ import annotations

import copy
import hashlib
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pyg_diffgeo import nn as networks
from pyg_diffgeo._inputs import Array, as_float, as_positive, full_precision
from pyg_diffgeo._threads import each
from pyg_diffgeo.errors import FormatError, InputError
from pyg_diffgeo.io.folders import PathLike, staged
from pyg_diffgeo.io.formats import BACKBONE_KEYS, MODEL, MOLECULE_KEYS
from pyg_diffgeo.metric.cometric import Cometric, concatenate
from pyg_diffgeo.structure.molecule import Molecule
from pyg_diffgeo.structure.rigid import centered

_WEIGHTS, _MANIFEST = MODEL.entries
_CHUNK_COORDINATES = 2**13  # per forward pass: keeps a GNN's activations in the cache


class LearnedCometric(nn.Module):
    """Γ_θ: a back-bone network, with the scaling that puts its output in the data's units.

    :func:`fit_igm`, :func:`fit_rmm` and :func:`load` make these. It is a ``CometricField``.

    Attributes:
        backbone: the network, which works in units where points and steps have size 1.
        shape: the shape of one point, such as ``(atoms, 3)``.
        molecule: the molecule whose conformations it takes, or None.
        info: how it was trained: objective, lag, time step, units and validation history.
    """

    center: Tensor
    spread: Tensor
    rate: Tensor  # the mean of Γ's diagonal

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
        self.register_buffer("rate", torch.ones((), dtype=torch.float64))

    def _unscaled(
        self, x: Tensor, t: Tensor | None = None, molecule: Molecule | None = None
    ) -> tuple[Cometric, Tensor | None]:
        """Γ / ``rate``, and for RMM at the times ``t`` the shift ``[M, D]`` to the local mean."""
        dtype, molecule = next(self.backbone.parameters()).dtype, molecule or self.molecule
        rest = () if molecule is None else (molecule,)
        x = centered(x) if molecule else (x - self.center) / self.spread
        if t is None or self.info.get("objective") != "rmm":
            return _as_cometric(self.backbone(x.to(dtype), *rest)), None
        level = (t / self.info["t"]).log().to(dtype) / 2
        sigma = (2 * t[:, None]).sqrt() / self.spread
        # The scalings of Karras et al. keep inputs and targets of size 1 at every noise level.
        shrink = torch.ones_like(sigma) if molecule else (1 + sigma**2).rsqrt()
        denoising = getattr(self.backbone, "_denoising", self.backbone)
        output = denoising((x.flatten(1) * shrink).view_as(x).to(dtype), level, *rest)
        if not isinstance(output, tuple):
            if self.info["center"] == "mean":
                raise InputError(
                    "For RMM the backbone must return (Γ, shift), or use center='point'."
                )
            return _as_cometric(output), None
        shift = sigma * shrink * output[1].flatten(1) + (shrink**2 - 1) * x.flatten(1)
        return _as_cometric(output[0]), shift * self.spread

    def forward(self, x: Tensor, t: float | None = None) -> Cometric:
        """Γ at a batch of points, with gradients to the weights."""
        return self._unscaled(x, self._times(x, t))[0].to(x.dtype) * self.rate

    @full_precision
    def cometric(self, x: Array, t: float | None = None) -> Cometric:
        """Γ at any number of points ``[M, *shape]``; differentiable if ``x`` requires it.

        An RMM model takes any ``t`` in ``info["t_range"]``, and uses ``info["t"]`` by default.
        """
        points = self._points(x)
        tracked = points.requires_grad and torch.is_grad_enabled()

        def at(part: Tensor) -> Cometric:
            return self(part, t).to(points.device)

        if not tracked and self.rate.is_cpu and isinstance(self.backbone, networks.MolecularGNN):
            return concatenate(each(at, self._chunks(points)))
        with torch.set_grad_enabled(tracked):
            return concatenate([*map(at, self._chunks(points))])

    @full_precision
    @torch.no_grad()
    def denoise(self, x: Array, t: float | None = None) -> Tensor:
        """The mean of the data about each point, by an RMM model: a step onto the data."""
        points = self._points(x)
        shifts = [self._unscaled(part, self._times(part, t))[1] for part in self._chunks(points)]
        if shifts[0] is None:
            raise InputError("This model has learned no mean. Train one with fit_rmm.")
        return points + torch.cat(shifts).to(points).view_as(points)  # type: ignore[arg-type]

    def _points(self, x: Array) -> Tensor:
        points = as_float(x, "x")
        if points.dim() == 2 and points.shape[1] == math.prod(self.shape):
            points = points.unflatten(1, self.shape)
        if tuple(points.shape[1:]) != self.shape or len(points) == 0:
            other = " For another molecule use model.for_molecule." if self.molecule else ""
            raise InputError(
                f"x must have shape [M, {', '.join(map(str, self.shape))}] with M ≥ 1, but has "
                f"shape {list(points.shape)}.{other}"
            )
        return points

    def _chunk_rows(self) -> int:
        cached = self.molecule is not None and self.rate.is_cpu
        return max(1, _CHUNK_COORDINATES * (1 if cached else 8) // math.prod(self.shape))

    def _chunks(self, points: Tensor) -> Iterator[Tensor]:
        return (part.to(self.rate.device) for part in points.split(self._chunk_rows()))

    def _times(self, x: Tensor, t: float | None) -> Tensor | None:
        if self.info.get("objective") != "rmm":
            if t is not None:
                raise InputError("Only an RMM model takes t; this one's time is its training lag.")
            return None
        low, high = self.info["t_range"]
        time = self.info["t"] if t is None else as_positive(t, "t")
        if not low * (1 - 1e-6) <= time <= high * (1 + 1e-6):
            raise InputError(
                f"t must be in the trained range, {low:.4g} to {high:.4g}, but is {t}."
            )
        return x.new_full((len(x),), time)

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

        state, layout = self.state_dict(), torch.contiguous_format
        weights = save({name: x.cpu().clone(memory_format=layout) for name, x in state.items()})
        name = type(self.backbone).__name__
        ours = name in BACKBONE_KEYS and type(self.backbone) is getattr(networks, name)
        description = {
            "backbone": name,
            "options": _pick(self.backbone.options, BACKBONE_KEYS[name]) if ours else None,
            "shape": self.shape,
            "weights_sha256": hashlib.sha256(weights).hexdigest(),
            "info": self.info,
            "molecule": self.molecule and _pick(vars(self.molecule), MOLECULE_KEYS),
        }
        with staged(folder, MODEL.entries, overwrite) as scratch:
            (scratch / _WEIGHTS).write_bytes(weights)
            MODEL.write(scratch, description)


def load(folder: PathLike, backbone: nn.Module | None = None) -> LearnedCometric:
    """Open a saved model, on the CPU. An analysis folder gives the model inside it.

    No code is saved, so a model with a network of your own needs a fresh ``backbone`` to fill.
    """
    from safetensors.torch import load as load_weights

    path = Path(folder)
    if not (path / _MANIFEST).exists() and (path / "model").is_dir():
        path = path / "model"
    description = MODEL.read(path)
    if backbone is None and description["options"] is None:
        raise InputError(
            f"{path} holds the weights of a {description['backbone']}. Pass one as backbone."
        )
    try:
        weights = (path / _WEIGHTS).read_bytes()
        if hashlib.sha256(weights).hexdigest() != description["weights_sha256"]:
            raise ValueError(f"{_WEIGHTS} does not match its checksum")
        if backbone is None:
            options = _pick(description["options"], BACKBONE_KEYS[description["backbone"]])
            with torch.random.fork_rng(devices=[]):
                backbone = getattr(networks, description["backbone"])(*options.values())
        stored = description["molecule"]
        molecule = stored and Molecule(*_pick(stored, MOLECULE_KEYS).values())
        model = LearnedCometric(backbone, description["shape"], molecule)
        model.load_state_dict(load_weights(weights), assign=True)
        model.info = description["info"]
    except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise FormatError(
            f"The model in {path} is damaged ({error!r}). Restore it from a copy, or train again."
        ) from error
    return model.eval()


def _pick(values: Any, keys: str) -> dict[str, Any]:
    return {key: values[key] for key in keys.split()}


def _as_cometric(output: Cometric | Tensor) -> Cometric:
    return output if isinstance(output, Cometric) else Cometric(output.flatten(2))
