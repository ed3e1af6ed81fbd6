"""The pretrained network as an encoder of atoms, for PyG batches of different molecules."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pyg_diffgeo._inputs import as_batch, as_points
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.nn.backbones._atom_gnn import AtomGNN
from pyg_diffgeo.nn.backbones._chemistry import chemistry_of
from pyg_diffgeo.nn.backbones._residue_gnn import ResidueGNN, residues_of
from pyg_diffgeo.nn.backbones.protein_gnn import ProteinGNN
from pyg_diffgeo.structure.graphs import MolecularGraph
from pyg_diffgeo.structure.molecule import Molecule


class Encoder(AtomGNN):
    """Features of atoms that rotations and translations do not change. Mirror images differ.

    The first half of the channels describe an atom and its surroundings. The second half describe
    its residue's place in a protein, and are zero in any other molecule.

    Attributes:
        out_channels: the number of features, 128.

    Shapes:
        - **input:** atomic numbers ``[N]``, positions ``[N, 3]`` in Å and the batch vector ``[N]``.
        - **output:** ``[N, out_channels]``.
    """

    def __init__(
        self, channels: int, layers: int, k: int, residue_layers: int, residue_k: int
    ) -> None:
        super().__init__(channels, layers, k)
        self.residues = ResidueGNN(channels, residue_layers, residue_k)
        self.out_channels = 2 * channels

    @classmethod
    def of(cls, network: ProteinGNN) -> Encoder:
        """Build an encoder with a copy of those weights of ``network`` that the features need."""
        names = ("channels", "layers", "k", "residue_layers", "residue_k")
        with torch.random.fork_rng(devices=[]):
            encoder = cls(**{name: network.options[name] for name in names})
        weights = network.state_dict()
        encoder.load_state_dict({name: weights[name] for name in encoder.state_dict()})
        return encoder

    def reset_parameters(self) -> None:
        """Forget the pretrained weights."""
        for module in self.modules():
            if isinstance(module, torch.nn.Linear | torch.nn.Embedding):
                module.reset_parameters()

    def forward(
        self,
        z: Tensor,
        pos: Tensor,
        batch: Tensor | None = None,
        edge_index: Tensor | None = None,
        residue_type: Tensor | Sequence[str] | None = None,
    ) -> Tensor:
        """Compute the features of each atom.

        Args:
            z: atomic numbers; 6 for the beads of a C-alpha trace, and 0 if unknown.
            pos: in Å.
            batch: the molecule of each atom.
            edge_index: the bonds ``[2, E]``. Without them, or if most edges are too long to be
                bonds, they are read from distances, and along a trace from the order of the nodes.
            residue_type: each atom's residue, as a name such as ``"ALA"`` or as a number from 0
                (ALA) to 19 (VAL) in the alphabetical order of those names. Any other is 20.
        """
        points = as_points(pos, "pos", 3)
        batch = as_batch(batch, "batch", points)
        molecule = _joined(MolecularGraph.of(z, points, edge_index, residue_type), batch)
        frame = points[None].to(self.radial.weight.dtype)
        atoms = self.atom_features(frame, chemistry_of(molecule, points.device, batch))
        residues = self.residues(
            atoms.surroundings.pos, residues_of(molecule, points.device, batch)
        )
        return torch.cat([atoms.scalar, residues.scalar], 2)[0]


def _joined(graph: MolecularGraph, batch: Tensor | None) -> Molecule:
    """Join a batch into one molecule, with the bonds that each graph has when it is read alone."""
    if batch is None:
        return graph.molecule("pos")
    atom_batch = batch.cpu().numpy()
    elements = np.empty(len(atom_batch), object)
    bonds = []
    for number in np.unique(atom_batch):
        nodes = np.flatnonzero(atom_batch == number)
        try:
            molecule = graph.take(nodes).molecule("pos")
        except InputError as error:
            raise InputError(f"The fault is in graph {number} of the batch. {error}") from None
        elements[nodes] = molecule.elements
        bonds += nodes[np.array(molecule.bonds, int).reshape(-1, 2)].tolist()
    return Molecule(elements.tolist(), bonds, residue_names=graph.residue_names.tolist())
