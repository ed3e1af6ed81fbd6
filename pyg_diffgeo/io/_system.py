"""From a topology to the atoms that are read."""

import itertools
from contextlib import ExitStack
from typing import Any

import numpy as np

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io import _sources, _topology
from pyg_diffgeo.io._periodic import Unwrapper, usable_box
from pyg_diffgeo.structure.bonds import check_conformation
from pyg_diffgeo.structure.molecule import Molecule, from_coordinates

_CLASH_SHARE = 0.005  # of bonds read from a rough structure, this many may be mere clashes


class System:
    """What the topology says: the atoms to keep, how to make them whole, and how to check them."""

    def __init__(self, first: Any, top: Any, select: str | None, stack: ExitStack) -> None:
        self.unwrapper: Unwrapper | None = None
        if top is None and hasattr(first, "shape"):
            if select is not None:
                raise InputError("A bare array has no atom names to select by. Give top as well.")
            source = _sources.open_source(first, 0, None, stack)
            sample = [frame.positions for frame in itertools.islice(source.frames, 100)]
            self.molecule = from_coordinates(np.nan_to_num(np.array(sample)))
            self.atoms, self.selection = source.atoms, f"Kept all {source.atoms} atoms."
            self.chosen = np.arange(self.atoms)
            return
        group = _sources.open_topology(first if top is None else top, stack)
        universe, self.atoms = group.universe, len(group.universe.atoms)
        _topology.complete_elements(universe)
        if not hasattr(universe, "trajectory") or not universe.atoms.positions.any():
            source = _sources.open_source(first, 0, self.atoms, stack)
            if source.atoms == self.atoms:
                frame = next(source.frames)
                universe.load_new(frame.positions[None].copy(), dimensions=frame.box)
            else:  # refused by the caller, with both counts
                universe.load_new(np.arange(3.0 * self.atoms).reshape(1, -1, 3))
        positions, box = universe.atoms.positions, usable_box(universe.dimensions)
        spare = _topology.spare_locations(universe.atoms)
        bonds = _topology.find_bonds(universe, positions, box)
        bonds = bonds[~spare[bonds].any(1)]
        chosen = _topology.select_atoms(group[~spare[group.indices]], select, bonds)
        self.positions, self.box, self.chosen = positions, box, chosen.indices
        self._group, self._spare, self._all_bonds = chosen, spare, bonds
        self.molecule = _topology.describe(chosen, bonds, positions, box)
        if not np.isfinite(positions[self.chosen]).all():
            check_conformation(self.molecule, positions[self.chosen], "The structure")
        positions = np.nan_to_num(positions)
        self.unwrapper = Unwrapper(chosen.indices, bonds, positions, box)
        bonds = bonds[np.isin(bonds[:, 0], self.unwrapper.atoms)]
        self.bonds = np.searchsorted(self.unwrapper.atoms, bonds)
        self.longest = _topology.longest_bonds(universe, bonds)
        self.labels = universe.atoms.names[self.unwrapper.atoms]
        dropped = (universe.residues - chosen.residues).atoms
        self.selection = (
            f"Kept {len(chosen)} of {self.atoms} atoms "
            f"({select or 'the solute, without hydrogens'})"
            f" in {_topology.residue_census(chosen)}."
        ) + (f" Dropped {_topology.residue_census(dropped)}." if len(dropped) else "")
        if spare.any():
            self.selection += f" Left out {spare.sum()} atoms of less occupied alternate locations."

    def heavy_atoms(self) -> tuple[Molecule, np.ndarray]:
        """All those of the selected residues, and their numbers in the file."""
        atoms = self._group.residues.atoms
        atoms = atoms[~self._spare[atoms.indices] & (atoms.elements != "H")]
        return _topology.describe(atoms, self._all_bonds, self.positions, self.box), atoms.indices

    def check_bonds(self, frames: np.ndarray, source: _sources.Source) -> None:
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
