"""Molecules as PyG holds them: atomic numbers, positions, edges and residue types."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo._inputs import as_edges, as_points, as_tensor
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.structure.bonds import check_conformation, check_units, from_numbers
from pyg_diffgeo.structure.molecule import AMINO_ACIDS, Molecule, amino_acid

_HEAVIEST = 118


@dataclass(frozen=True)
class MolecularGraph:
    """The checked arrays of one graph, or of a batch. ``edges`` has the shape ``[E, 2]``."""

    z: np.ndarray
    pos: np.ndarray
    edges: np.ndarray
    residue_names: np.ndarray

    @classmethod
    def of(
        cls, z: Any, pos: Any, edge_index: Any = None, residue_type: Any = None, prefix: str = ""
    ) -> MolecularGraph:
        """Messages put ``prefix`` before the name of an argument."""
        points = as_points(pos, f"{prefix}pos", 3).detach().cpu().double().numpy()
        numbers = None if z is None else as_tensor(z, f"{prefix}z").detach().cpu().flatten()
        if (
            numbers is None
            or len(numbers) != len(points)
            or not bool((numbers == numbers.long().clamp(0, _HEAVIEST)).all())
        ):
            raise InputError(
                f"The pretrained model needs {prefix}z, one atomic number for each node: 6 for a "
                "C-alpha atom, and 0 if it is unknown."
            )
        edges = np.zeros((0, 2), int)
        if edge_index is not None:
            edges = as_edges(edge_index, f"{prefix}edge_index", len(points)).T.cpu().numpy()
        names = _residue_names(residue_type, len(points), f"{prefix}residue_type")
        return cls(numbers.long().numpy(), points, edges, names)

    @classmethod
    def of_data(cls, data: Any, rows: Tensor | slice = slice(None)) -> MolecularGraph:
        """Of the nodes ``rows`` of a PyG ``Data``."""
        if getattr(data, "pos", None) is None:
            raise InputError(
                f"Give a Molecule, or a PyG Data with z and pos, not this {type(data).__name__}."
            )
        z, edges, types = (getattr(data, key, None) for key in ("z", "edge_index", "residue_type"))
        whole = cls.of(z, data.pos, edges, types, prefix="data.")
        return whole.take(rows.cpu().numpy()) if isinstance(rows, Tensor) else whole

    def take(self, nodes: np.ndarray) -> MolecularGraph:
        """These nodes, with the edges among them."""
        place = np.full(len(self.z), -1)
        place[nodes] = np.arange(len(nodes))
        ends = place[self.edges]
        edges = ends[(ends >= 0).all(1)]
        return MolecularGraph(self.z[nodes], self.pos[nodes], edges, self.residue_names[nodes])

    def molecule(self, name: str) -> Molecule:
        """All the nodes as one molecule. A message about its positions calls them ``name``."""
        bare = from_numbers(self.z, self.pos, self.edges)
        check_units(bare, self.pos, name)
        check_conformation(bare, self.pos, name)
        return replace(bare, residue_names=self.residue_names.tolist())


def molecule_of_data(data: Any) -> Molecule:
    batch = getattr(data, "batch", None)
    if isinstance(batch, Tensor) and len(batch.unique()) > 1:
        raise InputError("This is a batch of several graphs. Give one of them, such as batch[0].")
    return MolecularGraph.of_data(data).molecule("data.pos")


def residue_types(molecule: Molecule) -> Tensor:
    """Each atom's place in ``AMINO_ACIDS``, or 20 if its residue is none of them."""
    places = {name: place for place, name in enumerate(AMINO_ACIDS)}
    acids = (amino_acid(name) or "" for name in molecule.residue_names)
    return torch.tensor([places.get(acid, len(AMINO_ACIDS)) for acid in acids])


def _residue_names(residue_type: Any, nodes: int, name: str) -> np.ndarray:
    table = np.array([*AMINO_ACIDS, "UNK"])
    if residue_type is None:
        return np.full(nodes, "UNK")
    if isinstance(residue_type, list) and residue_type and isinstance(residue_type[0], list):
        residue_type = np.concatenate(residue_type)  # as PyG batches lists of names
    values = np.asarray(residue_type.cpu() if isinstance(residue_type, Tensor) else residue_type)
    if values.shape == (nodes,):
        if values.dtype.kind in "UO" and any(amino_acid(str(value)) for value in values):
            return values.astype(str)
        if values.dtype.kind in "iu" and ((values >= -1) & (values < len(table))).all():
            return table[values]
    raise InputError(
        f"{name} must hold one residue for each of the {nodes} nodes: a name such as 'ALA', or a "
        "number from 0 for ALA to 19 for VAL, in the alphabetical order of those names, with 20 "
        "for any other."
    )
