"""Coordinates that a user names, and free energies on them."""

import difflib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.molecules.report.changes import table_angles
from pyg_diffgeo.structure.coordinates import dihedrals, distances
from pyg_diffgeo.structure.molecule import Molecule, residue_titles
from pyg_diffgeo.structure.rigid import centered, superpose
from pyg_diffgeo.structure.torsions import torsions

Coordinate = Callable[[Tensor], Tensor]
STORED = "coordinate "  # starts their names in features.npz
_GREEK = {"φ": "phi", "ϕ": "phi", "ψ": "psi", "ω": "omega", "χ": "chi"}


@dataclass(frozen=True, eq=False, repr=False)
class Surface:
    """A free-energy surface, from the weight of the frames in each bin.

    Attributes:
        names: those of the one or two coordinates.
        centers: the bins' centres along each.
        free_energy: in kT above the lowest, ``[bins]`` or ``[bins, bins]``; NaN in an empty bin.
    """

    names: list[str]
    centers: list[np.ndarray]
    free_energy: np.ndarray


def surface(names: list[str], values: list[np.ndarray], weight: np.ndarray, bins: int) -> Surface:
    spans: Any = [(-180, 180) if name.endswith("(°)") else None for name in names]
    mass, edges = np.histogramdd(np.stack(values, 1), bins, spans, weights=weight)
    energy = np.log(mass.max() / np.where(mass > 0, mass, np.nan))
    return Surface(names, [(edge[1:] + edge[:-1]) / 2 for edge in edges], energy)


def key(name: str) -> str:
    """What is left of a name however it is typed, and without its unit."""
    plain = re.sub(r" \((°|Å)\)$", "", name).lower().translate(str.maketrans(_GREEK))
    return re.sub(r"[\s:_@–-]", "", plain)


def slow_number(name: str) -> int | None:
    match = re.fullmatch(r"slow([1-9]\d*)", key(name))
    return int(match[1]) - 1 if match else None


def named(
    surfaces: Sequence[str], molecule: Molecule | None, columns: list[str], first: Tensor
) -> tuple[list[list[str]], dict[str, Coordinate]]:
    """The titles of each surface's axes, and the functions behind all but the slow ones."""
    if not surfaces:
        return [], {}
    offered = _of_table(columns) if molecule is None else _of_molecule(molecule, first)
    titles, used = [], {}
    for text in [surfaces] if isinstance(surfaces, str) else surfaces:
        names = [name.strip() for name in text.split(",")]
        if len(names) > 2:
            raise InputError(
                f"A surface takes one or two coordinates, but {text!r} has {len(names)}."
            )
        for place, name in enumerate(names):
            if (number := slow_number(name)) is not None:
                names[place] = f"slow {number + 1}"
            else:
                names[place], function = _find(name, offered, molecule)
                used[names[place]] = function
        titles.append(names)
    return titles, used


def _find(
    name: str, offered: dict[str, Coordinate], molecule: Molecule | None
) -> tuple[str, Coordinate]:
    titles = {key(title): title for title in offered}
    if key(name) in titles:
        title = name if name in offered else titles[key(name)]
        return title, offered[title]
    hint = ""
    if molecule is not None:
        labels = [*map(" ".join, zip(residue_titles(molecule), molecule.names, strict=True))]
        atoms = {key(label): atom for atom, label in enumerate(labels)}
        for cut in (match.start() for match in re.finditer("[-–]", name)):
            if None not in (pair := [atoms.get(key(part)) for part in (name[:cut], name[cut:])]):
                title = "–".join(labels[atom or 0] for atom in pair)
                return f"{title} (Å)", partial(_distance, pair)
        hint = f" A distance is written as '{labels[0]}-{labels[-1]}'."
    near = [titles[each] for each in difflib.get_close_matches(key(name), titles, 6, 0)]
    raise InputError(
        f"There is no coordinate {name!r}. There are 'slow1' and such as: {', '.join(near)}.{hint}"
    )


def _distance(pair: list[Any], x: Tensor) -> Tensor:
    return distances(x, pair)[:, 0]


def _of_table(columns: list[str]) -> dict[str, Coordinate]:
    def angle(name: str, x: Tensor) -> Tensor:
        return torch.from_numpy(table_angles(columns, x.numpy())[name]).rad2deg()

    angles = table_angles(columns, np.zeros((1, len(columns))))
    plain = {name: partial(torch.select, dim=1, index=i) for i, name in enumerate(columns)}
    return {**plain, **{f"{name} (°)": partial(angle, name) for name in angles}}


def _of_molecule(molecule: Molecule, first: Tensor) -> dict[str, Coordinate]:
    def angle(atoms: np.ndarray, x: Tensor) -> Tensor:
        return dihedrals(x, atoms)[:, 0].rad2deg()

    def size(x: Tensor) -> Tensor:
        return x.square().sum(2).mean(1).sqrt()

    found = torsions(molecule, first.numpy())
    angles = zip(found.names, found.atoms, strict=True)
    return {
        **{f"{name} (°)": partial(angle, atoms) for name, atoms in reversed(list(angles))},
        "RMSD (Å)": lambda x: size(superpose(x, first) - centered(first)),
        "Rg (Å)": lambda x: size(centered(x)),
    }
