"""All that an analysis keeps beside its features and its summary."""

from dataclasses import dataclass, field

import numpy as np

from pyg_diffgeo.kinetics.landscape import Landscape
from pyg_diffgeo.kinetics.rates import Network
from pyg_diffgeo.molecules._projection import Projection
from pyg_diffgeo.structure.molecule import Molecule
from pyg_diffgeo.structure.motion import Motion


@dataclass(frozen=True, eq=False, repr=False)
class TransitionPath:
    """Steps from one conformation to another, spaced by their distance and their committor.

    Attributes:
        frames: ``[count, atoms, 3]`` in Å, or ``[count, D]`` for a table.
        free_energy: at each, in kT above the path's lowest.
        committor: the chance of reaching the end before the start; None if there are no dynamics.
        map: the steps on the analysis's map, ``[count, 2]``.
        share: that of its channel in the reactive flux; None if too few frames show a channel.
        lower_bound: whether so few frames lie at its highest point that it may be higher still.
    """

    frames: np.ndarray
    free_energy: np.ndarray
    committor: np.ndarray | None
    map: np.ndarray
    share: float | None = None
    lower_bound: bool = False


@dataclass(frozen=True)
class Atlas:
    """The landscape, the way there, and its ``sample`` of frames, aligned.

    ``rmsf`` is by atom. ``indices`` number the atoms in the topology, and end with the number of
    atoms there. ``other_paths`` take the channels after the main one.
    """

    landscape: Landscape
    projection: Projection
    sample: np.ndarray
    molecule: Molecule | None
    rmsf: np.ndarray | None = None
    indices: np.ndarray | None = None
    network: Network | None = None
    other_paths: tuple[TransitionPath, ...] = ()
    motions: dict[int, Motion] = field(default_factory=dict)
