"""The system that a topology describes: which atoms are kept, and how their frames are checked."""

import functools
import itertools
from contextlib import ExitStack
from typing import Any

import numpy as np
from scipy.spatial import cKDTree

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io.trajectories import _atoms, _bonds, elements, topology
from pyg_diffgeo.io.trajectories._periodic import Unwrapper, usable_box
from pyg_diffgeo.io.trajectories.sources import Frame, Source, open_source
from pyg_diffgeo.structure.bonds import check_conformation
from pyg_diffgeo.structure.molecule import Molecule, from_coordinates

_BOND_FRAMES = 100  # the first frames of a bare array, from which its bonds are guessed
_LEAST_SPACING = 0.7  # Å. In nm even a C-alpha trace is closer, and in Å no atoms are
_SHORTEST_BOND = 0.5  # Å
_CLASH_SHARE = 0.005  # of the bonds read from a rough structure, this share may be mere clashes
_SPLIT_MARGIN = 3  # Å beyond twice a bond's longest length; its ends are then across the box
_OCTAHEDRON_ANGLE = 109.471  # degrees between the box vectors of a truncated octahedron
_ANGLE_TOLERANCE = 0.1  # degrees
_LENGTH_TOLERANCE = 1e-3  # the relative difference within which a box's sides are equal


class System:
    """The atoms to keep, how to make them whole, and how to check their frames.

    Args:
        first_run: anything that ``read`` takes as a run.
        top: the topology, or None if the first run names its atoms or is a bare array.
        select: the atoms to keep, in MDAnalysis syntax; by default the solute's heavy atoms.
        stack: closes the files that are opened.

    Attributes:
        atoms: how many atoms the topology has.
        chosen: the numbers of those that are kept.
        molecule: the kept atoms and their bonds.
        selection: what was kept and what was dropped, in words.
        volumes: the volume of the box in Å³, in each chunk of frames that was read.
        unwrapper: makes frames whole. It is None for a bare array, which also lacks the rest.
        universe, positions, box: all atoms in MDAnalysis, their reference structure, and its box.
        bonds: the bonds ``[B, 2]`` among the unwrapper's atoms, by their places in those.
        longest: the greatest length in Å that each of those bonds may have.
    """

    def __init__(self, first_run: Any, top: Any, select: str | None, stack: ExitStack) -> None:
        self.unwrapper: Unwrapper | None = None
        self.volumes: list[np.ndarray] = []
        if top is None and hasattr(first_run, "shape"):
            self._set_up_from_array(first_run, select, stack)
            return
        self._top = first_run if top is None else top
        group = topology.open_topology(self._top)
        self.universe = group.universe
        self.atoms = len(self.universe.atoms)
        if not hasattr(self.universe, "trajectory") or not self.universe.atoms.positions.any():
            self._load_first_frame(first_run, stack)
        self.positions = self.universe.atoms.positions
        self.box = usable_box(self.universe.dimensions)
        self._choose_atoms(group, select)
        self._set_up_unwrapping()

    def _set_up_from_array(self, array: Any, select: str | None, stack: ExitStack) -> None:
        if select is not None:
            raise InputError("A bare array has no atom names to select by. Give top as well.")
        source = open_source(array, 0, None, stack)
        sample = [frame.positions for frame in itertools.islice(source.frames, _BOND_FRAMES)]
        _check_units(np.nan_to_num(sample[0]))
        self.molecule = from_coordinates(np.nan_to_num(np.array(sample)))
        self.atoms = source.atoms
        self.chosen = np.arange(source.atoms)
        self.selection = f"Kept all {source.atoms} atoms."

    def _load_first_frame(self, run: Any, stack: ExitStack) -> None:
        """Give a topology that has no coordinates those of a run's first frame."""
        source = open_source(run, 0, self.atoms, stack)
        if source.atoms != self.atoms:  # any will do: the caller refuses the run, with both counts
            self.universe.load_new(np.arange(3.0 * self.atoms).reshape(1, -1, 3))
            return
        frame = next(source.frames)
        self.universe.load_new(frame.positions[None].copy(), dimensions=self.box_of(source, frame))

    def _choose_atoms(self, group: Any, select: str | None) -> None:
        """Select within ``group``. Virtual sites and minor alternate locations are never kept."""
        elements.assign_elements(self.universe, self.positions, self.box)
        is_minor = _atoms.minor_locations(self.universe.atoms)
        is_virtual = elements.virtual_sites(self.universe.atoms)
        self._ignored = is_minor | is_virtual
        bonds = _bonds.find_bonds(self.universe, self.positions, self.box)
        self._all_bonds = bonds[~self._ignored[bonds].any(1)]
        candidates = group[~self._ignored[group.indices]]
        self._kept = _atoms.select_atoms(candidates, select, self._all_bonds)
        self.chosen = self._kept.indices
        self.molecule = _atoms.as_molecule(self._kept, self._all_bonds, self.positions, self.box)
        if not np.isfinite(self.positions[self.chosen]).all():
            check_conformation(self.molecule, self.positions[self.chosen], "The structure")
        self.selection = _describe_selection(self._kept, select, is_minor, is_virtual)

    def _set_up_unwrapping(self) -> None:
        reference = np.nan_to_num(self.positions)
        self.unwrapper = Unwrapper(self.chosen, self._all_bonds, reference, self.box)
        bonds = self._all_bonds[np.isin(self._all_bonds[:, 0], self.unwrapper.atoms)]
        self.bonds = np.searchsorted(self.unwrapper.atoms, bonds)
        self.longest = _bonds.longest_bonds(self.universe, bonds)
        self._atom_names = self.universe.atoms.names[self.unwrapper.atoms]

    @property
    def mean_volume(self) -> float | None:
        """The mean volume of the box in Å³; None unless every frame had a box."""
        if not self.volumes:
            return None
        volumes = np.concatenate(self.volumes).astype(float)
        return float(volumes.mean()) if volumes.all() else None

    @functools.cached_property
    def _box_angle(self) -> float | None:
        return topology.amber_box_angle(self._top)

    def box_of(self, source: Source, frame: Frame) -> np.ndarray | None:
        """A copy of a frame's box, with its angles from the topology if the source has none."""
        if frame.box is None:
            return None
        if not source.lacks_box_angles:
            return frame.box.copy()
        lengths = frame.box[:3]
        angle = self._box_angle
        if angle is None and np.ptp(lengths) < _LENGTH_TOLERANCE * lengths[0]:
            return None  # three equal lengths may be those of a cube or of an octahedron
        if angle is not None and abs(angle - _OCTAHEDRON_ANGLE) < _ANGLE_TOLERANCE:
            return np.r_[lengths, [angle, angle, angle]]
        return np.r_[lengths, [90, angle or 90, 90]]

    def heavy_atoms(self) -> tuple[Molecule, np.ndarray]:
        """All heavy atoms of the selected residues, and their numbers in the file."""
        atoms = self._kept.residues.atoms
        atoms = atoms[~self._ignored[atoms.indices] & (atoms.elements != "H")]
        return _atoms.as_molecule(atoms, self._all_bonds, self.positions, self.box), atoms.indices

    def bond_lengths(self, frames: np.ndarray) -> np.ndarray:
        """The lengths ``[..., B]`` in frames ``[..., atoms, 3]`` of the unwrapper's atoms."""
        vectors = frames[..., self.bonds[:, 0], :] - frames[..., self.bonds[:, 1], :]
        return np.linalg.norm(vectors, axis=-1)

    def check_whole(self, frames: np.ndarray, source: Source) -> None:
        """Refuse frames that are still split, because the angles of their box are not known."""
        if (self.bond_lengths(frames) > 2 * self.longest + _SPLIT_MARGIN).any():
            raise InputError(
                f"{source.name} has molecules that are split across its box, and does not say the "
                "box's angles. Give its PRMTOP with --top, or image it first."
            )

    def check_bonds(self, frames: np.ndarray, source: Source) -> None:
        """Refuse frames in which the topology's bonds have impossible lengths; note a few such."""
        length = np.median(self.bond_lengths(frames), 0)
        wrong = (length > self.longest) | (length < _SHORTEST_BOND)
        if not wrong.any():
            return
        worst = int(np.argmax(np.where(wrong, np.abs(length - self.longest), -1)))
        ends = [f"{self._atom_names[atom]} (atom {atom + 1})" for atom in self.bonds[worst]]
        fault = (
            f"{wrong.sum()} of the topology's {len(wrong)} bonds have impossible lengths in "
            f"{source.name}, such as {length[worst]:.2f} Å between {' and '.join(ends)}."
        )
        if wrong.mean() > _CLASH_SHARE:
            raise InputError(
                f"{fault} The atoms are in another order, the units are not Å, or the molecule is "
                "split and the file has no box. Give the topology that was written with it."
            )
        source.notes.append(f"{fault} Check that the topology belongs to it.")


def _describe_selection(
    kept: Any, select: str | None, is_minor: np.ndarray, is_virtual: np.ndarray
) -> str:
    """What was kept and what was dropped, in words. The masks are over all atoms."""
    universe = kept.universe
    rule = select or "the solute, without hydrogens"
    counts = _atoms.residue_counts(kept)
    sentences = [f"Kept {len(kept)} of {len(universe.atoms)} atoms ({rule}) in {counts}."]
    dropped = (universe.residues - kept.residues).atoms
    if len(dropped):
        sentences.append(f"Dropped {_atoms.residue_counts(dropped)}.")
    if is_minor.any():
        sentences.append(f"Left out {is_minor.sum()} atoms of less occupied alternate locations.")
    virtual_sites = (is_virtual & np.isin(universe.atoms.resindices, kept.resindices)).sum()
    if virtual_sites:
        sentences.append(f"Left out {virtual_sites} virtual sites.")
    return " ".join(sentences)


def _check_units(frame: np.ndarray) -> None:
    """Refuse a frame whose atoms are too close to their nearest neighbours to be in Å."""
    spacing = np.median(cKDTree(frame).query(frame, k=[2])[0])
    if 0 < spacing < _LEAST_SPACING:
        raise InputError(
            f"The array's atoms are {spacing:.2g} from their nearest, so it is not in Å. Multiply "
            "coordinates in nm by 10."
        )
