"""A graph neural network (GNN) that predicts a molecule's Γ as low-rank modes plus 3×3 blocks."""

from torch import Tensor, nn

from pyg_diffgeo._options import as_count
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.metric import Cometric
from pyg_diffgeo.nn.backbones._atom_gnn import AtomFeatures, AtomGNN
from pyg_diffgeo.nn.backbones._chemistry import encode
from pyg_diffgeo.nn.backbones._messages import SCALARS_PER_VECTOR, Readout
from pyg_diffgeo.structure.molecule import Molecule
from pyg_diffgeo.structure.rigid import rigid_motions


class MolecularGNN(AtomGNN):
    r"""Predicts Γ of a molecule from its conformation, elements, residue types and bonds.

    $$
    \Gamma = P (U^T U + B) P
    $$

    U holds collective modes, B a 3×3 block per atom, and the projection P removes rigid motions.
    Atoms carry scalar and vector channels and exchange messages with their nearest neighbours, so
    Γ is SE(3)-equivariant. Each mode adds per-atom vectors to a rotation of a softly chosen group
    of atoms about a learned axis, which is how torsions and hinges move.

    No weight belongs to an atom index, and the cost is linear in the number of atoms.

    Args:
        channels: scalar channels per atom; a quarter as many are vectors.
        layers: rounds of message passing.
        rank: the number of collective modes.
        k: neighbours per atom, itself included.
        noisy: add the noise level as an input and the shift to the data as an output, which
            Riemannian metric matching (RMM) needs; see ``denoising``.

    Shapes:
        - **input:** conformations ``[M, atoms, 3]`` in Å, and their ``Molecule``.
        - **output:** a ``Cometric`` on ``3 * atoms`` coordinates, atom by atom.
    """

    _sees_burial = False
    small_operations = True  # so threads share the frames, and not each operation

    def __init__(
        self, channels: int = 64, layers: int = 3, rank: int = 24, k: int = 16, noisy: bool = False
    ) -> None:
        super().__init__(channels, layers, k)
        self.options |= {"rank": as_count(rank, "rank"), "noisy": noisy}
        vectors = channels // SCALARS_PER_VECTOR
        self.readout = Readout(channels, vectors, rank)
        if noisy:
            self.level = nn.Linear(1, channels)
            self.shift = nn.Linear(vectors, 1, bias=False)

    def forward(self, pos: Tensor, molecule: Molecule) -> Cometric:
        """Compute Γ at each conformation."""
        return self._cometric(self._features(pos, molecule))

    def denoising(self, pos: Tensor, level: Tensor, molecule: Molecule) -> tuple[Cometric, Tensor]:
        """Compute Γ and the shift ``[M, 3·atoms]`` to the data, at log noise levels ``[M]``."""
        features = self._features(pos, molecule, self.level(level[:, None, None]))
        shift = self.shift(features.vector).view(len(pos), 1, -1)
        rigid = rigid_motions(pos)
        return self._cometric(features), (shift - shift @ rigid.mT @ rigid)[:, 0]

    def _features(
        self, pos: Tensor, molecule: Molecule, extra: Tensor | float = 0.0
    ) -> AtomFeatures:
        if pos.dim() != 3 or pos.shape[1:] != (len(molecule), 3):
            raise InputError(
                f"Conformations must have shape [frames, {len(molecule)}, 3] to match the "
                f"molecule, but have shape {list(pos.shape)}."
            )
        return self.atom_features(pos, encode(molecule, pos.device), extra)

    def _cometric(self, features: AtomFeatures) -> Cometric:
        pos = features.surroundings.pos
        radius = features.surroundings.radius
        factor, blocks = self.readout(features.scalar, features.vector, pos / radius)
        return Cometric(factor, blocks=blocks, null=rigid_motions(pos))
