"""Conversion from PyG's molecular graphs to a ``Molecule``.

A graph has atomic numbers ``z`` and positions ``pos``, and may have an ``edge_index`` and a
``residue_type`` for each node.
"""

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

_LARGEST_ATOMIC_NUMBER = 118


@dataclass(frozen=True)
class MolecularGraph:
    """The validated NumPy arrays of one molecular graph, or of a batch of them.

    Attributes:
        z: the atomic numbers, with 0 for an unknown element, ``[N]``.
        pos: the positions in Å, ``[N, 3]``.
        edges: pairs of node numbers, ``[E, 2]``.
        residue_names: each node's residue, or ``"UNK"``, ``[N]``.
    """

    z: np.ndarray
    pos: np.ndarray
    edges: np.ndarray
    residue_names: np.ndarray

    @classmethod
    def of(
        cls, z: Any, pos: Any, edge_index: Any = None, residue_type: Any = None, prefix: str = ""
    ) -> MolecularGraph:
        """Validate a graph's tensors. Error messages put ``prefix`` before an argument's name."""
        points = as_points(pos, f"{prefix}pos", dim=3).detach().cpu().double().numpy()
        numbers = _atomic_numbers(z, len(points), f"{prefix}z")
        edges = np.zeros((0, 2), int)
        if edge_index is not None:
            edges = as_edges(edge_index, f"{prefix}edge_index", len(points)).T.cpu().numpy()
        names = _residue_names(residue_type, len(points), f"{prefix}residue_type")
        return cls(numbers, points, edges, names)

    @classmethod
    def of_data(cls, data: Any, rows: Tensor | slice = slice(None)) -> MolecularGraph:
        """Validate a PyG ``Data``. If ``rows`` is a tensor, only those nodes are kept."""
        if getattr(data, "pos", None) is None:
            raise InputError(
                f"Give a Molecule, or a PyG Data with z and pos, not this {type(data).__name__}."
            )
        graph = cls.of(
            z=getattr(data, "z", None),
            pos=data.pos,
            edge_index=getattr(data, "edge_index", None),
            residue_type=getattr(data, "residue_type", None),
            prefix="data.",
        )
        return graph.take(rows.cpu().numpy()) if isinstance(rows, Tensor) else graph

    def take(self, nodes: np.ndarray) -> MolecularGraph:
        """The subgraph of these nodes, in this order."""
        new_number = np.full(len(self.z), -1)
        new_number[nodes] = np.arange(len(nodes))
        renumbered = new_number[self.edges]
        edges = renumbered[(renumbered >= 0).all(1)]
        return MolecularGraph(self.z[nodes], self.pos[nodes], edges, self.residue_names[nodes])

    def molecule(self, name: str) -> Molecule:
        """All the nodes as one molecule, with its bonds perceived and its geometry checked.

        ``name`` is what an error message calls the positions.
        """
        molecule = from_numbers(self.z, self.pos, self.edges)
        check_units(molecule, self.pos, name)
        check_conformation(molecule, self.pos, name)
        return replace(molecule, residue_names=self.residue_names.tolist())


def molecule_of_data(data: Any) -> Molecule:
    """The molecule of a PyG ``Data`` that holds a single graph."""
    batch = getattr(data, "batch", None)
    if isinstance(batch, Tensor) and len(batch.unique()) > 1:
        raise InputError("This is a batch of several graphs. Give one of them, such as batch[0].")
    return MolecularGraph.of_data(data).molecule("data.pos")


def residue_types(molecule: Molecule) -> Tensor:
    """The index in ``AMINO_ACIDS`` of each atom's residue, or 20 for any other, ``[atoms]``."""
    index_of = {name: index for index, name in enumerate(AMINO_ACIDS)}
    standard_names = (amino_acid(name) or "" for name in molecule.residue_names)
    return torch.tensor([index_of.get(name, len(AMINO_ACIDS)) for name in standard_names])


def _atomic_numbers(z: Any, nodes: int, name: str) -> np.ndarray:
    if z is not None:
        numbers = as_tensor(z, name).detach().cpu().flatten()
        if len(numbers) == nodes:
            integers = numbers.long()
            if bool((numbers == integers.clamp(0, _LARGEST_ATOMIC_NUMBER)).all()):
                return integers.numpy()
    raise InputError(
        f"The pretrained model needs {name}, one atomic number for each node: 6 for a "
        "C-alpha atom, and 0 if it is unknown."
    )


def _residue_names(residue_type: Any, nodes: int, name: str) -> np.ndarray:
    """Each node's residue name, from names or from the numbers of ``residue_types``."""
    names_by_type = np.array([*AMINO_ACIDS, "UNK"])  # so −1 means unknown too
    if residue_type is None:
        return np.full(nodes, "UNK")
    if isinstance(residue_type, list) and residue_type and isinstance(residue_type[0], list):
        residue_type = np.concatenate(residue_type)  # as PyG batches lists of names
    values = np.asarray(residue_type.cpu() if isinstance(residue_type, Tensor) else residue_type)
    if values.shape == (nodes,):
        are_names = values.dtype.kind in "UO"
        if are_names and any(amino_acid(str(value)) for value in values):
            return values.astype(str)
        are_integers = values.dtype.kind in "iu"
        if are_integers and ((values >= -1) & (values < len(names_by_type))).all():
            return names_by_type[values]
    raise InputError(
        f"{name} must hold one residue for each of the {nodes} nodes: a name such as 'ALA', or a "
        "number from 0 for ALA to 19 for VAL, in the alphabetical order of those names, with 20 "
        "for any other."
    )
