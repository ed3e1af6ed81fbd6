"""Free energy surfaces, and the named coordinates (torsions, distances, ...) that they are on."""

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
FEATURE_PREFIX = "coordinate "  # of the named coordinates in features.npz
_SUGGESTIONS = 6  # names that are offered in place of an unknown one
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
    """−log of the weighted histogram of ``values``. An angle's bins cover the whole circle."""
    spans: Any = [(-180, 180) if name.endswith("(°)") else None for name in names]
    mass, edges = np.histogramdd(np.stack(values, 1), bins, spans, weights=weight)
    energy = np.log(mass.max() / np.where(mass > 0, mass, np.nan))
    return Surface(names, [(edge[1:] + edge[:-1]) / 2 for edge in edges], energy)


def normalized(name: str) -> str:
    """A coordinate's name without its unit, case, Greek letters and separators, for matching."""
    text = re.sub(r" \((°|Å)\)$", "", name).lower().translate(str.maketrans(_GREEK))
    return re.sub(r"[\s:_@–-]", "", text)


def slow_number(name: str) -> int | None:
    """The index from 0 of a name such as ``"slow1"``; None for any other name."""
    match = re.fullmatch(r"slow([1-9]\d*)", normalized(name))
    return int(match[1]) - 1 if match else None


def parse_surfaces(
    surfaces: Sequence[str], molecule: Molecule | None, columns: list[str], first_frame: Tensor
) -> tuple[list[list[str]], dict[str, Coordinate]]:
    """Resolve the ``surfaces`` of ``analyze``, such as ``["Ala2 phi, Ala2 psi"]``.

    Returns the titles of each surface's axes, and by title the function that computes each. Slow
    coordinates have no function, since the analysis itself finds them.
    """
    if not surfaces:
        return [], {}
    if molecule is None:
        available = _table_coordinates(columns)
    else:
        available = _molecule_coordinates(molecule, first_frame)
    titles = []
    functions = {}
    for text in [surfaces] if isinstance(surfaces, str) else surfaces:
        names = [name.strip() for name in text.split(",")]
        if len(names) > 2:
            raise InputError(
                f"A surface takes one or two coordinates, but {text!r} has {len(names)}."
            )
        axis_titles = []
        for name in names:
            number = slow_number(name)
            if number is None:
                title, function = _find(name, available, molecule)
                functions[title] = function
            else:
                title = f"slow {number + 1}"
            axis_titles.append(title)
        titles.append(axis_titles)
    return titles, functions


def _find(
    name: str, available: dict[str, Coordinate], molecule: Molecule | None
) -> tuple[str, Coordinate]:
    """The title and the function of an available coordinate, or of a distance between atoms."""
    titles = {normalized(title): title for title in available}
    if normalized(name) in titles:
        title = name if name in available else titles[normalized(name)]
        return title, available[title]
    hint = ""
    if molecule is not None:
        labels = [*map(" ".join, zip(residue_titles(molecule), molecule.names, strict=True))]
        if pair := _atom_pair(name, labels):
            title = "–".join(labels[atom] for atom in pair)
            return f"{title} (Å)", partial(_distance, pair)
        hint = f" A distance is written as '{labels[0]}-{labels[-1]}'."
    matches = difflib.get_close_matches(normalized(name), titles, n=_SUGGESTIONS, cutoff=0)
    similar = ", ".join(titles[match] for match in matches)
    raise InputError(
        f"There is no coordinate {name!r}. There are 'slow1' and such as: {similar}.{hint}"
    )


def _atom_pair(name: str, labels: list[str]) -> list[int] | None:
    """The two atoms of a name such as ``"Trp1 CA-Leu5 CA"``. Each dash in it is tried in turn."""
    atoms = {normalized(label): atom for atom, label in enumerate(labels)}
    for dash in re.finditer("[-–]", name):
        first = normalized(name[: dash.start()])
        second = normalized(name[dash.start() :])
        if first in atoms and second in atoms:
            return [atoms[first], atoms[second]]
    return None


def _distance(pair: list[int], x: Tensor) -> Tensor:
    return distances(x, pair)[:, 0]


def _table_coordinates(columns: list[str]) -> dict[str, Coordinate]:
    """Each column, and in degrees each angle that the table holds as a cosine and a sine."""

    def angle(name: str, x: Tensor) -> Tensor:
        return torch.from_numpy(table_angles(columns, x.numpy())[name]).rad2deg()

    coordinates: dict[str, Coordinate] = {
        name: partial(torch.select, dim=1, index=index) for index, name in enumerate(columns)
    }
    for name in table_angles(columns, np.zeros((1, len(columns)))):
        coordinates[f"{name} (°)"] = partial(angle, name)
    return coordinates


def _molecule_coordinates(molecule: Molecule, first_frame: Tensor) -> dict[str, Coordinate]:
    """Each torsion, the root mean square deviation from a frame, and the radius of gyration."""

    def angle(atoms: np.ndarray, x: Tensor) -> Tensor:
        return dihedrals(x, atoms)[:, 0].rad2deg()

    def root_mean_square(x: Tensor) -> Tensor:
        return x.square().sum(2).mean(1).sqrt()

    named_torsions = torsions(molecule, first_frame.numpy())
    angles = list(zip(named_torsions.names, named_torsions.atoms, strict=True))
    return {
        # In reverse, so that the first of two torsions with one name is kept.
        **{f"{name} (°)": partial(angle, atoms) for name, atoms in reversed(angles)},
        "RMSD (Å)": lambda x: root_mean_square(superpose(x, first_frame) - centered(first_frame)),
        "Rg (Å)": lambda x: root_mean_square(centered(x)),
    }
