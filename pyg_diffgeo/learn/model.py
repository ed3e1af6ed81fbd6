"""A trained Γ with its preprocessing and units, and its folder on disk."""

from __future__ import annotations

import copy
import hashlib
import math
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pyg_diffgeo import nn as networks
from pyg_diffgeo._inputs import Array, as_float, as_points, full_precision
from pyg_diffgeo._options import as_positive
from pyg_diffgeo._threads import each
from pyg_diffgeo.errors import DiffGeoWarning, FormatError, InputError
from pyg_diffgeo.io.folders import PathLike, recover, staged
from pyg_diffgeo.io.formats import BACKBONE_KEYS, MODEL, MOLECULE_KEYS
from pyg_diffgeo.learn._cloud import Cloud
from pyg_diffgeo.learn.limits import beyond_range, known_lag
from pyg_diffgeo.learn.loose import Loose, part_of
from pyg_diffgeo.metric.cometric import Cometric, concatenate
from pyg_diffgeo.metric.sparse.cometric import SparseCometric, chunk_points
from pyg_diffgeo.series.clock import duration_ps
from pyg_diffgeo.series.pairs import LaggedPairs
from pyg_diffgeo.structure.molecule import Molecule
from pyg_diffgeo.structure.rigid import centered

_WEIGHTS, _MANIFEST = MODEL.entries
_CHUNK_QUERIES = 1024
_CHUNK_COORDINATES = 2**13  # per forward pass: keeps a GNN's activations in the cache


class LearnedCometric(nn.Module):
    """Γ_θ: a back-bone network, with the scaling that puts its output in the data's units.

    :func:`fit_igm`, :func:`fit_rmm` and :func:`load` make these. It is a ``CometricField``.

    Attributes:
        backbone: the network, which works in units where points and steps have size 1.
        shape: the shape of one point, such as ``(atoms, 3)``.
        molecule: the molecule whose conformations it takes, or None.
        lag_ps: the lag that a ``StiffnessGNN`` is told, or None for another network.
        info: how it was trained: objective, lag, time step, units and validation history.
    """

    center: Tensor
    spread: Tensor
    _cloud: Cloud | None = None
    rate: Tensor  # turns the back-bone's output into Γ

    def __init__(
        self, backbone: nn.Module, shape: Sequence[int], molecule: Molecule | None = None
    ) -> None:
        super().__init__()
        self.backbone, self.shape, self.molecule = backbone, tuple(shape), molecule
        self.info: dict[str, Any] = {}
        self.lag_ps: float | None = None
        self.register_buffer(
            "center", torch.zeros(() if molecule else self.shape, dtype=torch.float64)
        )
        self.register_buffer("spread", torch.ones((), dtype=torch.float64))
        self.register_buffer("rate", torch.ones((), dtype=torch.float64))

    def _unscaled(
        self, x: Tensor, t: Tensor | None, molecule: Molecule | None, lag_ps: float | None
    ) -> tuple[Cometric, Tensor | None]:
        """Γ / ``rate``, and for RMM at the times ``t`` the shift ``[M, D]`` to the local mean."""
        dtype = next(self.backbone.parameters()).dtype
        rest = [given for given in (molecule, lag_ps) if given is not None]
        x = centered(x) if molecule else (x - self.center) / self.spread
        if t is None or self.info.get("objective") != "rmm":
            return _as_cometric(self.backbone(x.to(dtype), *rest)), None
        level = (t / self.info["t"]).log().to(dtype) / 2
        sigma = (2 * t[:, None]).sqrt() / self.spread
        # The scalings of Karras et al. keep inputs and targets of size 1 at every noise level.
        shrink = torch.ones_like(sigma) if molecule else (1 + sigma**2).rsqrt()
        denoising = getattr(self.backbone, "denoising", self.backbone)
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
        return self._at(x, t)[0].to(x.dtype) * self.rate

    def _at(self, x: Tensor, t: float | None) -> tuple[Cometric, Tensor | None]:
        if self.info.get("clouds"):
            return self._in_cloud(x, t)
        if (loose := self._loose()) is None:
            return self._unscaled(x, self._times(x, t), self.molecule, self.lag_ps)
        held = torch.from_numpy(loose.held(x.shape[1])).to(x.device)
        gamma = self._held()._at(x[:, held], t)[0]
        assert isinstance(gamma, SparseCometric)
        return gamma.among(x - x[:, held].mean(1, keepdim=True), held, loose.variance(x)), None

    def _in_cloud(self, x: Tensor, t: float | None) -> tuple[Cometric, Tensor]:
        if self._cloud is None:
            raise InputError("This model reads a cloud. Use model.for_cloud(pos).cometric(x).")
        sigma = (2 * self._times(x, t)[:, None]).sqrt()  # type: ignore[index]
        steps = self._cloud.steps(x, self.backbone.options["k"])[0]  # type: ignore[index, arg-type]
        gamma, shift = self.backbone((steps / sigma[:, None]).to(next(self.parameters())))
        return gamma, sigma * shift

    def for_cloud(self, pos: Array) -> LearnedCometric:
        """The field of one cloud ``[N, D]``, by a model that ``fit_rmm`` trained on many.

        Unless that call fixed ``t``, the times in ``info`` follow this cloud's own spacing.
        """
        if not self.info.get("clouds"):
            raise InputError(
                "This model knows one space only. Give fit_rmm a list of Data to train on many."
            )
        other = copy.copy(self)
        other._cloud = Cloud.of(as_points(pos, "pos", self.shape[0]).to(self.rate.device), "pos")
        if self.info["clouds"] == "own times":
            t, scale = other._cloud.t, other._cloud.t / self.info["t"]
            other.info = self.info | {"t": t, "t_range": [scale * x for x in self.info["t_range"]]}
        return other

    def _loose(self) -> Loose | None:
        return Loose(**self.info["loose"]) if self.info.get("loose") else None

    def _held(self) -> LearnedCometric:
        """The model of the atoms that the network sees."""
        if (loose := self._loose()) is None or self.molecule is None:
            return self
        return self._taking(part_of(self.molecule, tuple(loose.held(len(self.molecule)).tolist())))

    def _taking(self, molecule: Molecule) -> LearnedCometric:
        other = copy.copy(self)
        other.molecule, other.shape = molecule, (len(molecule), 3)
        if self.molecule and (molecule.elements, molecule.bonds) != (
            self.molecule.elements,
            self.molecule.bonds,
        ):
            other.info = {key: value for key, value in self.info.items() if key != "loose"}
        return other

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
        shifts = [self._at(part, t)[1] for part in self._chunks(points)]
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
        if isinstance(self.backbone, networks.StiffnessGNN):
            return chunk_points(math.prod(self.shape))
        if self.info.get("clouds"):
            return _CHUNK_QUERIES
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

    def for_molecule(self, molecule: Molecule, lag: float | str | None = None) -> LearnedCometric:
        """The same weights, for a molecule of any size or atom order.

        ``lag`` is the step that Γ describes, in ps or as text such as ``"2ns"``: 2·lag·Γ is the
        covariance of that step. By default it stays the model's own.
        """
        if self.molecule is None:
            raise InputError("This model was trained on plain points, so it takes no molecule.")
        other = self._taking(molecule)
        time = None if lag is None else duration_ps(lag, "lag")
        if time is not None:
            if self.lag_ps is None or not self.info.get("dt"):
                raise InputError(
                    "This model knows only the step that it was trained on, so leave lag out. The "
                    "pretrained model, and those tuned on frames with a time step, take any lag."
                )
            other.lag_ps, other._buffers = known_lag(time), dict(self._buffers)
            before = max(self.info["lag"] * self.info["dt"], self.lag_ps)
            other.rate = self.rate * before / max(time, other.lag_ps)
            other.info = other.info | {"lag": 1, "dt": time}
        unseen = self.info.get("pretrained") and molecule != self.molecule
        for note in beyond_range(molecule if unseen else None, time):
            warnings.warn(note, DiffGeoWarning, stacklevel=2)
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
            "lag_ps": self.lag_ps,
            "molecule": self.molecule and _pick(vars(self.molecule), MOLECULE_KEYS),
        }
        with staged(folder, MODEL.entries, overwrite) as scratch:
            (scratch / _WEIGHTS).write_bytes(weights)
            MODEL.write(scratch, description)


def is_untuned(model: LearnedCometric) -> bool:
    """Whether it is the pretrained model as it ships, and so only a rough Γ for any molecule."""
    return model.info.get("pretrained") == "untuned"


def with_loose(
    model: LearnedCometric, molecule: Molecule, ligands: list[Any], pairs: LaggedPairs
) -> LearnedCometric:
    """A model of the held atoms, extended to the whole ``molecule`` by the steps of its ligands."""
    whole = model._taking(molecule)
    if model.lag_ps is not None:  # only a network with a sparse metric can be extended
        whole.info = whole.info | {"loose": vars(Loose.measured(ligands, pairs, float(model.rate)))}
    return whole


def load(folder: PathLike, backbone: nn.Module | None = None) -> LearnedCometric:
    """Open a saved model, on the CPU. An analysis folder gives the model inside it.

    No code is saved, so a model with a network of your own needs a fresh ``backbone`` to fill.
    """
    from safetensors.torch import load as load_weights

    recover(path := Path(folder))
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
        model.info, model.lag_ps = description["info"], description["lag_ps"]
    except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise FormatError(
            f"The model in {path} is damaged ({error!r}). Restore it from a copy, or train again."
        ) from error
    return model.eval()


def pretrained() -> LearnedCometric:
    """The molecular Γ_θ that ships with the package, in Å²/ps. Call ``for_molecule`` on it.

    ``docs/pretrained.md`` says what it was trained on, and what it can and cannot do.

    Example:
        >>> chain = Molecule(["C"] * 4, [(0, 1), (1, 2), (2, 3)])
        >>> x = torch.tensor([[[0, 1.4, 0], [0, 0, 0], [1.4, -0.5, 0], [1.6, -1.5, 1.1]]])
        >>> pretrained().for_molecule(chain, lag=10).cometric(x).shape
        (1, 12)
    """
    return load(Path(__file__).parent / "pretrained")


def _pick(values: Any, keys: str) -> dict[str, Any]:
    return {key: values[key] for key in keys.split()}


def _as_cometric(output: Cometric | Tensor) -> Cometric:
    return output if isinstance(output, Cometric) else Cometric(output.flatten(2))
