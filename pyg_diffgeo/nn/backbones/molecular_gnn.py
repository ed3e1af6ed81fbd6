"""An SE(3)-equivariant network from conformations to Γ."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from pyg_diffgeo._options import as_count
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.kernel import knn_graph
from pyg_diffgeo.metric import Cometric
from pyg_diffgeo.nn.backbones import _chemistry
from pyg_diffgeo.nn.backbones._messages import (
    EDGE_CHANNELS,
    Graph,
    Interaction,
    Readout,
    at_neighbors,
    normalized,
)
from pyg_diffgeo.structure.molecule import Molecule
from pyg_diffgeo.structure.rigid import centered, rigid_motions

_RADIAL_RANGE = (0.9, 16.0)  # Å, from a bond to hydrogen to the far neighbours in a C-alpha trace
_RADIAL_SIZE = 24
_BOND_ROUNDS = 3


class MolecularGNN(nn.Module):
    r"""Γ of a molecule's coordinates, from its conformation, elements, residue types and bonds.

    Atoms carry scalar and vector channels and exchange messages with their nearest neighbours.
    The output is :math:`P (U^T U + B) P`: collective modes U, a 3×3 block per atom in B, and the
    projection P that removes rigid motions. Each mode adds per-atom vectors to a turn of a
    softly chosen group of atoms about a learned axis, which is how torsions and hinges move.

    No weight belongs to an atom index, and the cost is linear in the number of atoms.

    Args:
        channels: scalar channels per atom; a quarter as many are vectors.
        layers: rounds of message passing.
        rank: the number of collective modes.
        k: neighbours per atom, itself included.
        noisy: add what RMM needs.

    Shapes:
        - **input:** conformations ``[M, atoms, 3]`` in Å, and their ``Molecule``.
        - **output:** a ``Cometric`` on ``3 * atoms`` coordinates, atom by atom.
    """

    def __init__(
        self, channels: int = 64, layers: int = 3, rank: int = 24, k: int = 16, noisy: bool = False
    ) -> None:
        super().__init__()
        self.options = {
            "channels": as_count(channels, "channels", least=4),
            "layers": as_count(layers, "layers"),
            "rank": as_count(rank, "rank"),
            "k": as_count(k, "k", least=3),
            "noisy": noisy,
        }
        vectors = channels // 4
        self.atom_codes = nn.ModuleList(nn.Embedding(n, channels) for n in _chemistry.ATOM_CODES)
        self.bond_rounds = nn.ModuleList(
            nn.Linear(2 * channels, channels) for _ in range(_BOND_ROUNDS)
        )
        self.hop_code = nn.Embedding(_chemistry.MAX_HOPS + 2, EDGE_CHANNELS)
        self.radial = nn.Linear(_RADIAL_SIZE, EDGE_CHANNELS)
        self.edge_ends = nn.Linear(channels, 2 * EDGE_CHANNELS)
        self.offset_gate = nn.Linear(channels, vectors)
        self.layers = nn.ModuleList(Interaction(channels, vectors) for _ in range(layers))
        self.readout = Readout(channels, vectors, rank)
        if noisy:
            self.level, self.shift = nn.Linear(1, channels), nn.Linear(vectors, 1, bias=False)

    def forward(self, pos: Tensor, molecule: Molecule) -> Cometric:
        """Γ at each conformation."""
        return self._outputs(pos, molecule, 0.0)[0]

    def denoising(self, pos: Tensor, level: Tensor, molecule: Molecule) -> tuple[Cometric, Tensor]:
        """Γ and the shift ``[M, 3·atoms]`` towards the data, at the log noise levels ``[M]``."""
        gamma, vector = self._outputs(pos, molecule, self.level(level[:, None, None]))
        shift, rigid = self.shift(vector).view(len(pos), 1, -1), rigid_motions(pos)
        return gamma, (shift - shift @ rigid.mT @ rigid)[:, 0]

    def _outputs(
        self, pos: Tensor, molecule: Molecule, level: Tensor | float
    ) -> tuple[Cometric, Tensor]:
        pos, chemistry, kinds = self._inputs(pos, molecule)
        graph = self._graph(pos, chemistry, kinds)
        offset = pos * (pos.square().sum(2).mean(1) + 1e-6).rsqrt()[:, None, None]
        scalar = kinds.expand(len(pos), -1, -1) + level
        vector = offset[..., None] * self.offset_gate(kinds)[:, None]  # [M, atoms, 3, vectors]
        for layer in self.layers:
            scalar, vector = layer(scalar, vector, graph)
        factor, blocks = self.readout(scalar, vector, offset)
        return Cometric(factor, blocks=blocks, null=rigid_motions(pos)), vector

    def _inputs(
        self, pos: Tensor, molecule: Molecule
    ) -> tuple[Tensor, _chemistry.Chemistry, Tensor]:
        if pos.dim() != 3 or pos.shape[1:] != (len(molecule), 3):
            raise InputError(
                f"Conformations must have shape [frames, {len(molecule)}, 3] to match the "
                f"molecule, but have shape {list(pos.shape)}."
            )
        chemistry = _chemistry.encode(molecule, pos.device)
        return centered(pos), chemistry, self._atom_kinds(chemistry)

    def _atom_kinds(self, chemistry: _chemistry.Chemistry) -> Tensor:
        """Each atom's place in the bond graph, ``[atoms, channels]``; the same in every frame."""
        parts = zip(self.atom_codes, chemistry.codes.T, strict=True)
        kinds = torch.stack([embed(code) for embed, code in parts]).mean(0)
        source, target = chemistry.bonds
        for linear in self.bond_rounds:
            bonded = torch.zeros_like(kinds).index_add(0, target, kinds[source])
            kinds = normalized(kinds + 2 * silu(linear(torch.cat([kinds, bonded], 1))))
        return kinds

    def _graph(self, pos: Tensor, chemistry: _chemistry.Chemistry, kinds: Tensor) -> Graph:
        frames, atoms, _ = pos.shape
        k, frame = self.options["k"], torch.arange(frames, device=pos.device)
        if atoms <= k:
            rows, neighbors = None, torch.arange(atoms, device=pos.device).expand(1, atoms, atoms)
        else:
            rows = knn_graph(pos.flatten(0, 1), k, frame.repeat_interleave(atoms))[0]
            neighbors = rows.view(frames, atoms, k) % atoms
        return self._edges(pos, chemistry, kinds, neighbors, rows, rows is not None)

    def _edges(
        self,
        pos: Tensor,
        chemistry: _chemistry.Chemistry,
        kinds: Tensor,
        neighbors: Tensor,
        rows: Tensor | None,
        fade: bool,
    ) -> Graph:
        step = at_neighbors(pos, rows) - pos[:, :, None]
        length2 = step.square().sum(3, keepdim=True)
        length = (length2 + 1e-2).sqrt()  # smooth at an atom's edge to itself
        low, high = map(math.log, _RADIAL_RANGE)
        place = (length.log() - low) * ((_RADIAL_SIZE - 1) / (high - low))
        gaps = (place - torch.arange(_RADIAL_SIZE, device=pos.device)).clamp(-5, 5)
        own, other = self.edge_ends(kinds).chunk(2, 1)
        fixed = self.hop_code(chemistry.hops(neighbors)).add_(own[:, None])
        fixed.add_(nn.functional.embedding(neighbors, other))
        edge = silu(self.radial((gaps.square().mul_(-0.5).add_(math.log(2))).exp_()).add_(fixed))
        if fade:  # fade out at the last neighbour: Γ is continuous when it changes
            edge = edge * (1 - (length2 / (length2.amax(2, keepdim=True) + 1e-12)).square())
        return Graph(rows, edge, step / length, length2)
