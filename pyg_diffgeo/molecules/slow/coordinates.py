"""``slow_coordinates``: a molecule's slowest collective variables, as a differentiable module.

They come from time-lagged independent component analysis (TICA), regularised by the pretrained Γ.
"""

import warnings
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from pyg_diffgeo._inputs import Array, as_float
from pyg_diffgeo._options import as_count
from pyg_diffgeo.errors import DiffGeoWarning, InputError
from pyg_diffgeo.io.trajectories import Trajectory
from pyg_diffgeo.kinetics.tica import fitted_pairs, reduce
from pyg_diffgeo.learn.limits import unknown_kinds
from pyg_diffgeo.molecules.projection import Projection, unfitted_projection
from pyg_diffgeo.molecules.slow import axes
from pyg_diffgeo.molecules.slow.gamma import feature_gamma
from pyg_diffgeo.series import clock
from pyg_diffgeo.series.frames import Frames
from pyg_diffgeo.series.runs import Runs, canonical_order
from pyg_diffgeo.series.spacing import spaced
from pyg_diffgeo.structure.descriptors import ligand_contacts
from pyg_diffgeo.structure.ligands import Parts
from pyg_diffgeo.structure.molecule import Molecule, alpha_carbons, heavy_atoms

_SURVEYED_FRAMES = 1000  # from which the descriptors are chosen
_SAME_FRAMES = 1e-6  # features that vary by under this share of their size count as constant
_MOST_SITES = 300  # atoms whose positions are features; the rest move with their neighbours
_LEAST_TRACE = 12  # residues; a shorter peptide has the positions of all its heavy atoms


class SlowCoordinates(nn.Module):
    """Maps conformations ``[M, atoms, 3]`` in Å, or a table's rows, to coordinates ``[M, count]``.

    It is differentiable, and no rigid motion changes it. The slowest coordinate comes first, and
    each has mean 0 and variance 1 on the frames that it was fitted to.

    Attributes:
        evidence: what found the coordinates: ``"Γ and time"``, ``"Γ"`` or ``"time"``.
        gamma_weight: the weight of Γ beside the frames' own covariance; 0 for plain TICA, and
            infinite with no time order.
    """

    mean: Tensor
    axes: Tensor

    def __init__(self, projection: Projection, shape: tuple[int, ...], weight: float) -> None:
        super().__init__()
        self._projection = projection
        self._shape = shape
        self.gamma_weight = weight
        self.evidence = axes.evidence(weight)
        self.register_buffer("mean", torch.tensor(projection.mean))
        self.register_buffer("axes", torch.tensor(projection.axes))

    def forward(self, frames: Array) -> Tensor:
        x = as_float(frames, "frames")
        if x.shape[1:] != self._shape:
            raise InputError(
                f"frames must have shape [M, {', '.join(map(str, self._shape))}], but has shape "
                f"{list(x.shape)}. Read them with the selection of the fit."
            )
        return ((self._projection.describe(x.to(self.axes)) - self.mean) @ self.axes).to(x)

    def extra_repr(self) -> str:
        return f"count={self.axes.shape[1]}, evidence={self.evidence!r}"


def slow_coordinates(
    trajectory: Trajectory, count: int = 4, lag: int | str | None = 10
) -> SlowCoordinates:
    """A molecule's slowest coordinates, from few frames or from frames with no order.

    They combine positions, backbone torsions, distances, contacts and ligand contacts. The
    pretrained Γ says how fast each combination would move, and one that spreads far for its Γ is
    slow. With a ``lag``, the time correlations join in, with a weight that is chosen on held-out
    blocks of the frames. Nucleic acids, beads and tables get plain TICA, with a warning.

    Args:
        trajectory: from ``read``.
        count: the number of coordinates.
        lag: in frames, or text such as ``"10ps"``. None uses no time order.

    Examples:
        >>> import pyg_diffgeo as pdg
        >>> trajectory = pdg.molecules.read(*pdg.datasets.alanine_dipeptide(), stop=200)
        >>> slow = slow_coordinates(trajectory, count=2, lag=2)
        >>> slow(trajectory.runs[0]).shape
        torch.Size([200, 2])
    """
    if not isinstance(trajectory, Trajectory):
        raise InputError("trajectory must come from pdg.molecules.read, which also takes arrays.")
    count = as_count(count, "count")
    lag_frames = None if lag is None else clock.lag_frames(lag, trajectory.dt)
    runs = Runs.of([len(run) for run in trajectory.runs], canonical_order(trajectory.runs))
    frames = Frames([trajectory.runs[number] for number in runs.order])
    molecule = trajectory.molecule
    unknown = "a table" if molecule is None else unknown_kinds(molecule)
    if unknown and lag_frames is None:
        raise InputError(
            f"With no lag the coordinates rest on the pretrained Γ alone, and it does not know "
            f"{unknown}. Give frames in time order and a lag."
        )
    first = np.arange(len(frames)) if lag_frames is None else runs.pairs(lag_frames)
    if len(first) <= count:
        kind = "frames" if lag_frames is None else f"pairs of frames {lag_frames} apart"
        raise InputError(
            f"{count} coordinates need more than {count} {kind}, but there are {len(first)}. Give "
            f"more frames{'' if lag_frames is None else ', a shorter lag'} or a smaller count."
        )

    surveyed = frames.take(spaced(len(frames), _SURVEYED_FRAMES))
    projection, parts = unfitted_projection(molecule, surveyed)
    if molecule is not None and parts is not None:
        projection = _with_positions(projection, molecule, parts, surveyed)
    first = first[fitted_pairs(len(first), projection.describe(surveyed[:1]).shape[1])]
    starts = frames.map(projection.describe, first)
    if np.ptp(starts, axis=0).max() <= _SAME_FRAMES * np.abs(starts).max():
        raise InputError("All frames are the same, so they have no slow coordinate.")
    ends = starts if lag_frames is None else frames.map(projection.describe, first + lag_frames)

    if unknown or molecule is None or parts is None:
        message = f"The pretrained Γ does not know {unknown}, so these coordinates are plain TICA."
        warnings.warn(message, DiffGeoWarning, stacklevel=2)
        slow = _tica_axes(starts, ends, count, one_unit=molecule is not None)
    else:
        gamma = feature_gamma(projection, molecule, parts.bound_atoms, frames, starts)
        if lag_frames is None:
            slow = axes.without_order(starts, gamma, count)
        else:
            slow = axes.with_order(starts, ends, gamma, count, lag_frames)
    if slow.axes.shape[1] < count:
        raise InputError(
            f"These frames vary in only {slow.axes.shape[1]} directions, so they cannot give "
            f"{count} coordinates. Choose a smaller count."
        )
    projection = replace(projection, mean=slow.mean, axes=slow.axes)
    return SlowCoordinates(projection, frames.shape, slow.weight)


def _with_positions(
    projection: Projection, molecule: Molecule, parts: Parts, x: Tensor
) -> Projection:
    """Add the positions of some atoms of the polymer, and their contacts with ligands."""
    sites = np.intersect1d(alpha_carbons(molecule), parts.polymer)
    if len(sites) < _LEAST_TRACE:
        sites = np.intersect1d(heavy_atoms(molecule), parts.polymer)
    sites = sites[spaced(len(sites), _MOST_SITES)]
    contacts = np.r_[projection.contacts, ligand_contacts(parts, sites, x)]
    return replace(projection, atoms=sites, contacts=contacts)


def _tica_axes(
    starts: np.ndarray, ends: np.ndarray, count: int, *, one_unit: bool
) -> axes.SlowAxes:
    """Axes by TICA alone, from the features at both ends of lagged pairs."""
    reduction = reduce(starts, ends, count, one_unit=one_unit, least_axes=count)
    spread = np.sqrt(((starts @ reduction.slow) ** 2 + (ends @ reduction.slow) ** 2).mean(0) / 2)
    return axes.SlowAxes(reduction.mean, reduction.slow / spread, weight=0.0)
