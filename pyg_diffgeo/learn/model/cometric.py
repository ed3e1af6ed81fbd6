"""``LearnedCometric``: a network, with the scaling that makes its output Γ in the data's units."""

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
from pyg_diffgeo._threads import parallel_map
from pyg_diffgeo.errors import DiffGeoWarning, InputError
from pyg_diffgeo.io.folders import PathLike
from pyg_diffgeo.learn.limits import known_lag, training_range_warnings
from pyg_diffgeo.learn.model import _folder
from pyg_diffgeo.learn.model.free_ligands import FreeLigands, part_of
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
_LARGE_CHUNK_FACTOR = 8  # for all but a molecule on a CPU
_TIME_TOLERANCE = 1e-6  # the relative amount by which t may leave the trained range


class LearnedCometric(nn.Module):
    """A learned cometric Γ_θ: a backbone network, scaled so that Γ is in the data's units.

    ``fit_igm``, ``fit_rmm`` and ``load`` make these. It is a ``CometricField``.

    Attributes:
        backbone: the network, which works in units where points and steps have size 1.
        shape: the shape of one point, such as ``(atoms, 3)``.
        molecule: the molecule whose conformations it takes, or None.
        lag_ps: the lag that a ``StiffnessGNN`` is told, or None for another network.
        info: how it was trained: objective, lag, time step, units and validation history.
    """

    center: Tensor  # subtracted from the points, unless they are conformations
    spread: Tensor  # divides them after that
    rate: Tensor  # turns the backbone's output into Γ

    def __init__(
        self, backbone: nn.Module, shape: Sequence[int], molecule: Molecule | None = None
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.shape = tuple(shape)
        self.molecule = molecule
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
        """Run the backbone on normalised points.

        Returns:
            Γ / ``rate``, and the shift ``[M, D]`` to the local mean of the data. The shift is None
            unless the model was trained by Riemannian metric matching (RMM) and has times ``t``.
        """
        dtype = next(self.backbone.parameters()).dtype
        arguments = [value for value in (molecule, lag_ps) if value is not None]
        x = centered(x) if molecule else (x - self.center) / self.spread
        if t is None or self.info.get("objective") != "rmm":
            return _as_cometric(self.backbone(x.to(dtype), *arguments)), None

        level = (t / self.info["t"]).log().to(dtype) / 2  # the log of the relative noise level
        sigma = (2 * t[:, None]).sqrt() / self.spread
        # The scalings of Karras et al. keep inputs and targets of size 1 at every noise level.
        shrink = torch.ones_like(sigma) if molecule else (1 + sigma**2).rsqrt()
        denoising = getattr(self.backbone, "denoising", self.backbone)
        output = denoising((x.flatten(1) * shrink).view_as(x).to(dtype), level, *arguments)
        if not isinstance(output, tuple):
            if self.info["center"] == "mean":
                raise InputError(
                    "For RMM the backbone must return (Γ, shift), or use center='point'."
                )
            return _as_cometric(output), None
        shift = sigma * shrink * output[1].flatten(1) + (shrink**2 - 1) * x.flatten(1)
        return _as_cometric(output[0]), shift * self.spread

    def forward(self, x: Tensor, t: float | None = None) -> Cometric:
        """Compute Γ at points ``[M, *shape]``, with gradients to the weights, as a loss needs."""
        return self._evaluate(x, t)[0].to(x.dtype) * self.rate

    def _evaluate(self, x: Tensor, t: float | None) -> tuple[Cometric, Tensor | None]:
        """Return what ``_unscaled`` does, for this model's molecule and with its free ligands."""
        ligands = self._free_ligands()
        if ligands is None:
            return self._unscaled(x, self._times(x, t), self.molecule, self.lag_ps)
        core = torch.from_numpy(ligands.other_atoms(x.shape[1])).to(x.device)
        gamma, _ = self._without_free_ligands()._evaluate(x[:, core], t)
        assert isinstance(gamma, SparseCometric)
        return gamma.among(x - x[:, core].mean(1, keepdim=True), core, ligands.variance(x)), None

    def for_cloud(self, pos: Array) -> LearnedCometric:
        """Return the model for one cloud ``[N, D]``, if ``fit_rmm`` trained it on many clouds.

        Unless that call fixed ``t``, the times in ``info`` follow this cloud's own spacing.
        """
        raise InputError(
            "This model knows one space only. Give fit_rmm a list of Data to train on many."
        )

    def _free_ligands(self) -> FreeLigands | None:
        return FreeLigands(**self.info["loose"]) if self.info.get("loose") else None

    def _without_free_ligands(self) -> LearnedCometric:
        """Return the model of the atoms that the network sees."""
        ligands = self._free_ligands()
        if ligands is None or self.molecule is None:
            return self
        core = tuple(ligands.other_atoms(len(self.molecule)).tolist())
        return self._with_molecule(part_of(self.molecule, core))

    def _with_molecule(self, molecule: Molecule) -> LearnedCometric:
        """Return a copy for this molecule that shares the weights.

        The free ligands are kept only if the elements and bonds are the same.
        """
        model = copy.copy(self)
        model.molecule = molecule
        model.shape = (len(molecule), 3)
        old = self.molecule
        if old and (molecule.elements, molecule.bonds) != (old.elements, old.bonds):
            model.info = {key: value for key, value in self.info.items() if key != "loose"}
        return model

    @full_precision
    def cometric(self, x: Array, t: float | None = None) -> Cometric:
        """Compute Γ at any number of points ``[M, *shape]``, in chunks, for analysis.

        It keeps no gradient, unless ``x`` requires one. To train the weights, call ``model(x)``.

        A model from ``fit_rmm`` takes any ``t`` in ``info["t_range"]``, by default ``info["t"]``.
        """
        points = self._checked_points(x)
        needs_grad = points.requires_grad and torch.is_grad_enabled()

        def evaluate(chunk: Tensor) -> Cometric:
            return self(chunk, t).to(points.device)

        if not needs_grad and runs_in_threads(self):
            return concatenate(parallel_map(evaluate, self._chunks(points)))
        with torch.set_grad_enabled(needs_grad):
            return concatenate([evaluate(chunk) for chunk in self._chunks(points)])

    @full_precision
    @torch.no_grad()
    def denoise(self, x: Array, t: float | None = None) -> Tensor:
        """Move each point ``[M, *shape]`` onto the data, to the learned mean of the data about it.

        It needs a model from ``fit_rmm``. ``t`` is as in ``cometric``.
        """
        points = self._checked_points(x)
        shifts = [self._evaluate(part, t)[1] for part in self._chunks(points)]
        if shifts[0] is None:
            raise InputError("This model has learned no mean. Train one with fit_rmm.")
        return points + torch.cat(shifts).to(points).view_as(points)  # type: ignore[arg-type]

    def _checked_points(self, x: Array) -> Tensor:
        points = as_float(x, "x")
        if points.dim() == 2 and points.shape[1] == math.prod(self.shape):
            points = points.unflatten(1, self.shape)
        if tuple(points.shape[1:]) != self.shape or len(points) == 0:
            remedy = " For another molecule use model.for_molecule." if self.molecule else ""
            raise InputError(
                f"x must have shape [M, {', '.join(map(str, self.shape))}] with M ≥ 1, but has "
                f"shape {list(points.shape)}.{remedy}"
            )
        return points

    def _chunk_rows(self) -> int:
        """Return how many points to take in one forward pass."""
        if hasattr(self.backbone, "frames_at_once"):
            return self.backbone.frames_at_once(self.shape[0])  # type: ignore[operator]
        coordinates = _CHUNK_COORDINATES
        if self.molecule is None or not self.rate.is_cpu:
            coordinates *= _LARGE_CHUNK_FACTOR
        return max(1, coordinates // math.prod(self.shape))

    def _chunks(self, points: Tensor) -> Iterator[Tensor]:
        return (part.to(self.rate.device) for part in points.split(self._chunk_rows()))

    def _times(self, x: Tensor, t: float | None) -> Tensor | None:
        """Check ``t``, and repeat it for each point. Return None unless the objective was RMM."""
        if self.info.get("objective") != "rmm":
            if t is not None:
                raise InputError("Only an RMM model takes t; this one's time is its training lag.")
            return None
        low, high = self.info["t_range"]
        time = self.info["t"] if t is None else as_positive(t, "t")
        if not low * (1 - _TIME_TOLERANCE) <= time <= high * (1 + _TIME_TOLERANCE):
            raise InputError(
                f"t must be in the trained range, {low:.4g} to {high:.4g}, but is {t}."
            )
        return x.new_full((len(x),), time)

    def for_molecule(
        self, molecule: Molecule | Data, lag: float | str | None = None
    ) -> LearnedCometric:
        """Return a model with the same weights, for a molecule of any size or atom order.

        A PyG ``Data`` gives its molecule by ``z``, ``pos`` and, if it has them, ``edge_index``
        and ``residue_type``.

        ``lag`` is the step that Γ describes, in ps or as text such as ``"2ns"``: 2·lag·Γ is the
        covariance of that step. By default it stays the model's own.
        """
        if self.molecule is None:
            raise InputError("This model was trained on plain points, so it takes no molecule.")
        if not isinstance(molecule, Molecule):
            molecule = molecule_of_data(molecule)
        model = self._with_molecule(molecule)
        time = None if lag is None else duration_ps(lag, "lag")
        if time is not None:
            model._set_lag(time)
        is_new_to_pretrained = self.info.get("pretrained") and molecule != self.molecule
        for note in training_range_warnings(molecule if is_new_to_pretrained else None, time):
            warnings.warn(note, DiffGeoWarning, stacklevel=2)
        return model

    def _set_lag(self, time: float) -> None:
        """Make this shallow copy describe a step of ``time`` ps, leaving its original as it is."""
        if self.lag_ps is None or not self.info.get("dt"):
            raise InputError(
                "This model knows only the step that it was trained on, so leave lag out. The "
                "pretrained model, and those tuned on frames with a time step, take any lag."
            )
        # The network gives the covariance of a step, and the rate divides that by twice its time.
        old_time = max(self.info["lag"] * self.info["dt"], self.lag_ps)
        self.lag_ps = known_lag(time)
        self._buffers = dict(self._buffers)
        self.rate = self.rate * old_time / max(time, self.lag_ps)
        self.info = self.info | {"lag": 1, "dt": time}

    def save(self, folder: PathLike, overwrite: bool = False) -> None:
        """Write the model as safetensors and JSON, for ``load``."""
        description = _folder.describe_parts(self.backbone, self.molecule)
        description |= {"shape": self.shape, "info": self.info, "lag_ps": self.lag_ps}
        _folder.write(folder, self.state_dict(), description, overwrite)


def runs_in_threads(model: LearnedCometric) -> bool:
    """Tell whether each thread should take its own frames, which suits many small operations."""
    return model.rate.is_cpu and getattr(model.backbone, "small_operations", False)


def is_untuned(model: LearnedCometric) -> bool:
    """Tell whether this is the pretrained model as it ships, whose Γ is only rough."""
    return model.info.get("pretrained") == "untuned"


def with_free_ligands(
    model: LearnedCometric, molecule: Molecule, ligands: list[Any], pairs: LaggedPairs
) -> LearnedCometric:
    """Extend a model to the whole ``molecule``, which also has ``ligands`` that unbind.

    ``ligands`` has the atom indices of each. Their Γ is measured from the steps of ``pairs``.
    """
    extended = model._with_molecule(molecule)
    if model.lag_ps is not None:  # only a network with a sparse metric can be extended
        measured = FreeLigands.measured(ligands, pairs, unit=float(model.rate))
        extended.info = extended.info | {"loose": vars(measured)}
    return extended


def _as_cometric(output: Cometric | Tensor) -> Cometric:
    return output if isinstance(output, Cometric) else Cometric(output.flatten(2))
