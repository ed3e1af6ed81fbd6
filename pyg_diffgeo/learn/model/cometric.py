"""A network with the scaling that makes its output Γ in the data's units."""

from __future__ import annotations

import copy
import math
import warnings
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from pyg_diffgeo._inputs import Array, as_float, full_precision
from pyg_diffgeo._options import as_positive
from pyg_diffgeo._threads import each
from pyg_diffgeo.errors import DiffGeoWarning, InputError
from pyg_diffgeo.io.folders import PathLike
from pyg_diffgeo.learn.limits import beyond_range, known_lag
from pyg_diffgeo.learn.model import _folder
from pyg_diffgeo.learn.model.loose import Loose, part_of
from pyg_diffgeo.metric.cometric import Cometric, concatenate
from pyg_diffgeo.metric.sparse.cometric import SparseCometric
from pyg_diffgeo.series.clock import duration_ps
from pyg_diffgeo.series.pairs import LaggedPairs
from pyg_diffgeo.structure.graphs import molecule_of_data
from pyg_diffgeo.structure.molecule import Molecule
from pyg_diffgeo.structure.rigid import centered

if TYPE_CHECKING:
    from torch_geometric.data import Data

_CHUNK_COORDINATES = 2**13  # per forward pass: keeps a GNN's activations in the cache


class LearnedCometric(nn.Module):
    """Γ_θ: a back-bone network, with the scaling that puts its output in the data's units.

    ``fit_igm``, ``fit_rmm`` and ``load`` make these. It is a ``CometricField``.

    Attributes:
        backbone: the network, which works in units where points and steps have size 1.
        shape: the shape of one point, such as ``(atoms, 3)``.
        molecule: the molecule whose conformations it takes, or None.
        lag_ps: the lag that a ``StiffnessGNN`` is told, or None for another network.
        info: how it was trained: objective, lag, time step, units and validation history.
    """

    center: Tensor
    spread: Tensor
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
        """Γ at a batch of points, with gradients to the weights: the call to use in a loss."""
        return self._at(x, t)[0].to(x.dtype) * self.rate

    def _at(self, x: Tensor, t: float | None) -> tuple[Cometric, Tensor | None]:
        if (loose := self._loose()) is None:
            return self._unscaled(x, self._times(x, t), self.molecule, self.lag_ps)
        held = torch.from_numpy(loose.held(x.shape[1])).to(x.device)
        gamma = self._held()._at(x[:, held], t)[0]
        assert isinstance(gamma, SparseCometric)
        return gamma.among(x - x[:, held].mean(1, keepdim=True), held, loose.variance(x)), None

    def for_cloud(self, pos: Array) -> LearnedCometric:
        """The field of one cloud ``[N, D]``, by a model that ``fit_rmm`` trained on many.

        Unless that call fixed ``t``, the times in ``info`` follow this cloud's own spacing.
        """
        raise InputError(
            "This model knows one space only. Give fit_rmm a list of Data to train on many."
        )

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
        """Γ at any number of points ``[M, *shape]``, for analysis.

        It keeps no gradient, unless ``x`` requires one. To train the weights, call ``model(x)``.

        An RMM model takes any ``t`` in ``info["t_range"]``, and uses ``info["t"]`` by default.
        """
        points = self._points(x)
        tracked = points.requires_grad and torch.is_grad_enabled()

        def at(part: Tensor) -> Cometric:
            return self(part, t).to(points.device)

        if not tracked and runs_in_threads(self):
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
        if hasattr(self.backbone, "frames_at_once"):
            return self.backbone.frames_at_once(self.shape[0])  # type: ignore[operator]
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

    def for_molecule(
        self, molecule: Molecule | Data, lag: float | str | None = None
    ) -> LearnedCometric:
        """The same weights, for a molecule of any size or atom order.

        A PyG ``Data`` gives its molecule by ``z``, ``pos`` and, if it has them, ``edge_index``
        and ``residue_type``.

        ``lag`` is the step that Γ describes, in ps or as text such as ``"2ns"``: 2·lag·Γ is the
        covariance of that step. By default it stays the model's own.
        """
        if self.molecule is None:
            raise InputError("This model was trained on plain points, so it takes no molecule.")
        if not isinstance(molecule, Molecule):
            molecule = molecule_of_data(molecule)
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
        """Write the model as safetensors and JSON, for ``load``."""
        description = _folder.describe_parts(self.backbone, self.molecule)
        description |= {"shape": self.shape, "info": self.info, "lag_ps": self.lag_ps}
        _folder.write(folder, self.state_dict(), description, overwrite)


def runs_in_threads(model: LearnedCometric) -> bool:
    """Whether each thread should take its own frames, as a back-bone of small operations asks."""
    return model.rate.is_cpu and getattr(model.backbone, "small_operations", False)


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


def _as_cometric(output: Cometric | Tensor) -> Cometric:
    return output if isinstance(output, Cometric) else Cometric(output.flatten(2))
