"""From a topology to the atoms that are read."""

import functools
import itertools
from contextlib import ExitStack
from typing import Any

import numpy as np
from scipy.spatial import cKDTree

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io.trajectories import _atoms, elements, sources, topology
from pyg_diffgeo.io.trajectories._periodic import Unwrapper, usable_box
from pyg_diffgeo.structure.bonds import check_conformation
from pyg_diffgeo.structure.molecule import Molecule, from_coordinates

_CLASH_SHARE = 0.005  # of bonds read from a rough structure, this many may be mere clashes
_OCTAHEDRON = 109.471
_LEAST_SPACING = 0.7  # Å. In nm even a C-alpha trace is closer, and in Å no atoms are


class System:
    """What the topology says: the atoms to keep, how to make them whole, and how to check them."""

    def __init__(self, first: Any, top: Any, select: str | None, stack: ExitStack) -> None:
        self.unwrapper: Unwrapper | None = None
        self.volumes: list[np.ndarray] = []  # of the box in the frames that were read, in Å³
        if top is None and hasattr(first, "shape"):
            if select is not None:
                raise InputError("A bare array has no atom names to select by. Give top as well.")
            source = sources.open_source(first, 0, None, stack)
            sample = [frame.positions for frame in itertools.islice(source.frames, 100)]
            _check_units(np.nan_to_num(sample[0]))
            self.molecule = from_coordinates(np.nan_to_num(np.array(sample)))
            self.atoms, self.selection = source.atoms, f"Kept all {source.atoms} atoms."
            self.chosen = np.arange(self.atoms)
            return
        group = topology.open_topology(first if top is None else top)
        self._top = first if top is None else top
        universe, self.atoms = group.universe, len(group.universe.atoms)
        if not hasattr(universe, "trajectory") or not universe.atoms.positions.any():
            source = sources.open_source(first, 0, self.atoms, stack)
            if source.atoms == self.atoms:
                frame = next(source.frames)
                universe.load_new(
                    frame.positions[None].copy(), dimensions=self.box_of(source, frame)
                )
            else:  # refused by the caller, with both counts
                universe.load_new(np.arange(3.0 * self.atoms).reshape(1, -1, 3))
        positions, box = universe.atoms.positions, usable_box(universe.dimensions)
        elements.settle(universe, positions, box)
        alternate, virtual = (
            _atoms.spare_locations(universe.atoms),
            elements.virtual_sites(universe.atoms),
        )
        spare = alternate | virtual
        bonds = _atoms.find_bonds(universe, positions, box)
        bonds = bonds[~spare[bonds].any(1)]
        chosen = _atoms.select_atoms(group[~spare[group.indices]], select, bonds)
        self.positions, self.box, self.chosen = positions, box, chosen.indices
        self.universe = universe
        self._group, self._spare, self._all_bonds = chosen, spare, bonds
        self.molecule = _atoms.describe(chosen, bonds, positions, box)
        if not np.isfinite(positions[self.chosen]).all():
            check_conformation(self.molecule, positions[self.chosen], "The structure")
        positions = np.nan_to_num(positions)
        self.unwrapper = Unwrapper(chosen.indices, bonds, positions, box)
        bonds = bonds[np.isin(bonds[:, 0], self.unwrapper.atoms)]
        self.bonds = np.searchsorted(self.unwrapper.atoms, bonds)
        self.longest = _atoms.longest_bonds(universe, bonds)
        self.labels = universe.atoms.names[self.unwrapper.atoms]
        dropped = (universe.residues - chosen.residues).atoms
        self.selection = (
            f"Kept {len(chosen)} of {self.atoms} atoms "
            f"({select or 'the solute, without hydrogens'})"
            f" in {_atoms.residue_census(chosen)}."
        ) + (f" Dropped {_atoms.residue_census(dropped)}." if len(dropped) else "")
        if alternate.any():
            self.selection += (
                f" Left out {alternate.sum()} atoms of less occupied alternate locations."
            )
        if sites := (virtual & np.isin(universe.atoms.resindices, chosen.resindices)).sum():
            self.selection += f" Left out {sites} virtual sites."

    @property
    def mean_volume(self) -> float | None:
        """None unless every frame had a box."""
        volumes = np.concatenate(self.volumes or [np.zeros(1)]).astype(float)
        return float(volumes.mean()) if volumes.all() else None

    @functools.cached_property
    def _angle(self) -> float | None:
        return topology.amber_angle(self._top)

    def box_of(self, source: sources.Source, frame: sources.Frame) -> np.ndarray | None:
        """A copy. Three equal lengths with no angles may be a cube or an octahedron."""
        if frame.box is None or not source.angleless:
            return None if frame.box is None else frame.box.copy()
        lengths, angle = frame.box[:3], self._angle
        if angle is None and np.ptp(lengths) < 1e-3 * lengths[0]:
            return None
        octahedron = angle is not None and abs(angle - _OCTAHEDRON) < 0.1
        return np.r_[lengths, [angle] * 3 if octahedron else [90, angle or 90, 90]]

    def check_whole(self, frames: np.ndarray, source: sources.Source) -> None:
        steps = frames[:, self.bonds[:, 0]] - frames[:, self.bonds[:, 1]]
        if (np.linalg.norm(steps, axis=2) > 2 * self.longest + 3).any():
            raise InputError(
                f"{source.name} has molecules that are split across its box, and does not say the "
                "box's angles. Give its PRMTOP with --top, or image it first."
            )

    def heavy_atoms(self) -> tuple[Molecule, np.ndarray]:
        """All those of the selected residues, and their numbers in the file."""
        atoms = self._group.residues.atoms
        atoms = atoms[~self._spare[atoms.indices] & (atoms.elements != "H")]
        return _atoms.describe(atoms, self._all_bonds, self.positions, self.box), atoms.indices

    def check_bonds(self, frames: np.ndarray, source: sources.Source) -> None:
        """Refuse frames in which the topology's bonds cannot be bonds."""
        steps = frames[:, self.bonds[:, 0]] - frames[:, self.bonds[:, 1]]
        length = np.median(np.linalg.norm(steps, axis=2), 0)
        wrong = (length > self.longest) | (length < 0.5)
        if not wrong.any():
            return
        worst = int(np.argmax(np.where(wrong, np.abs(length - self.longest), -1)))
        ends = " and ".join(f"{self.labels[atom]} (atom {atom + 1})" for atom in self.bonds[worst])
        fault = (
            f"{wrong.sum()} of the topology's {len(wrong)} bonds have impossible lengths in "
            f"{source.name}, such as {length[worst]:.2f} Å between {ends}."
        )
        if wrong.mean() > _CLASH_SHARE:
            raise InputError(
                f"{fault} The atoms are in another order, the units are not Å, or the molecule is "
                "split and the file has no box. Give the topology that was written with it."
            )
        source.notes.append(f"{fault} Check that the topology belongs to it.")


def _check_units(frame: np.ndarray) -> None:
    spacing = np.median(cKDTree(frame).query(frame, [2])[0])
    if 0 < spacing < _LEAST_SPACING:
        raise InputError(
            f"The array's atoms are {spacing:.2g} from their nearest, so it is not in Å. Multiply "
            "coordinates in nm by 10."
        )
