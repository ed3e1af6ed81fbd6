"""What a molecular network is told about where each atom lies: its neighbours and its burial."""

from dataclasses import dataclass, fields

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyg_diffgeo.kernel import knn_graph
from pyg_diffgeo.nn.backbones._chemistry import Chemistry
from pyg_diffgeo.structure.rigid import centered

_REACHES = (5.0, 8.0, 13.0)  # Å, of the densities that say how deeply an atom is buried
_CONTACT_CORE, _CONTACT_REACH = 3.0, 20.0  # Å, of the weighted contact number Σ 1/d²
BURIAL_SCALES = len(_REACHES) + 1
_USUAL_LOG_DENSITY = 3.0
_BEAD_ATOMS = 7.8  # heavy atoms in a mean residue
BEAD_SPACING = 2.5  # Å: an atom with no neighbour this close is a bead of a C-alpha trace
_CHUNK_PAIRS = 2**20


@dataclass(frozen=True)
class Surroundings:
    """Of each atom in M conformations. Every part has the shape ``[M, atoms, ...]``.

    Attributes:
        pos: about the centre of its molecule.
        radius: its molecule's radius of gyration.
        neighbors: the atom itself and then its K − 1 neighbours, nearest first.
        weight: of each neighbour. It is 0 at the last, so that Γ is continuous when that changes.
        depth: the logs of the densities about the atom, and their differences from the mean.
        inward: the direction in which each density rises, ``[M, atoms, 3, scales]``.
    """

    pos: Tensor
    radius: Tensor
    neighbors: Tensor
    weight: Tensor
    depth: Tensor
    inward: Tensor


def surroundings(pos: Tensor, chemistry: Chemistry, k: int, *, burial: bool) -> Surroundings:
    """For the frames of one molecule, or for one frame of a batch of molecules.

    A batch's molecules of equal size are taken together, as if they were frames.
    """
    if chemistry.batch is None:
        return _of_frames(pos, chemistry.is_heavy[None], k, burial)
    sizes = chemistry.batch.bincount()[chemistry.batch]
    order, width = chemistry.batch.argsort(stable=True), min(k, int(sizes.max()))
    groups = [order[sizes[order] == size].view(-1, size) for size in sizes.unique().tolist()]
    pieces = []
    for atoms in groups:
        parts = vars(_of_frames(pos[0, atoms], chemistry.is_heavy[atoms], k, burial)).copy()
        local = parts["neighbors"]
        missing = width - local.shape[2]
        numbered = atoms.gather(1, local.flatten(1)).view_as(local)
        parts["neighbors"] = torch.cat([numbered, atoms[..., None].expand(-1, -1, missing)], 2)
        parts["weight"] = pad(parts["weight"], (0, 0, 0, missing))
        pieces.append(parts)
    back = torch.cat([atoms.flatten() for atoms in groups]).argsort()
    names = [field.name for field in fields(Surroundings)]
    return Surroundings(
        *(torch.cat([piece[name].flatten(0, 1) for piece in pieces])[back][None] for name in names)
    )


def fade(length2: Tensor, last: int | None) -> Tensor:
    """From 1 down to 0 at the neighbour ``last``. With None, no neighbour fades."""
    if last is None:
        return torch.ones_like(length2)
    return (1 - (length2 / (length2[:, :, last, None] + 1e-12)).square()).clamp(min=0)


def _of_frames(pos: Tensor, is_heavy: Tensor, k: int, burial: bool) -> Surroundings:
    pos = centered(pos)
    frames, atoms, _ = pos.shape
    neighbors = _nearest(pos, k)
    length2 = _squared_lengths(pos, neighbors)[..., None]
    if burial:
        gap = (length2[:, :, :2].amax(2) + 1e-6).sqrt()
        is_bead = (4 * (gap - BEAD_SPACING)).sigmoid()
        depth, inward = _burial(pos, (1 + (_BEAD_ATOMS - 1) * is_bead) * is_heavy[..., None])
    else:
        depth, inward = pos[..., :0], pos[..., None][..., :0]
    radius = (pos.square().sum(2).mean(1) + 1e-6).sqrt()[:, None, None].expand(frames, atoms, 1)
    weight = fade(length2, -1 if atoms > k else None)
    return Surroundings(pos, radius, neighbors, weight, depth, inward)


def _squared_lengths(pos: Tensor, table: Tensor) -> Tensor:
    ends = pos.gather(1, table.flatten(1)[..., None].expand(-1, -1, 3)).view(*table.shape, 3)
    return (ends - pos[:, :, None]).square().sum(3)


def _nearest(pos: Tensor, k: int) -> Tensor:
    frames, atoms, _ = pos.shape
    pos, own = pos.detach(), torch.arange(atoms, device=pos.device)
    table = own.expand(frames, atoms, atoms)
    if atoms > 4 * k:  # below this, sorting all pairs is the quicker way
        batch = torch.arange(frames, device=pos.device).repeat_interleave(atoms)
        table = knn_graph(pos.flatten(0, 1), k, batch)[0].view(frames, atoms, k) % atoms
    length2 = _squared_lengths(pos, table).masked_fill(table == own[:, None], -1)
    return table.gather(2, length2.topk(min(k, atoms), largest=False).indices)


def _burial(pos: Tensor, mass: Tensor) -> tuple[Tensor, Tensor]:
    """``depth`` and ``inward``, from the number of heavy atoms that each point stands for."""
    moments, sums = torch.cat([mass, mass * pos], 2), []
    for part in pos.split(max(1, _CHUNK_PAIRS // (len(pos) * pos.shape[1])), 1):
        norms = part.square().sum(2, keepdim=True) + pos.square().sum(2)[:, None]
        length2 = torch.baddbmm(norms, part, pos.mT, alpha=-2)
        cubed = length2.pow(3)
        kernels = [reach**6 / (cubed + reach**6) for reach in _REACHES]
        kernels.append(_CONTACT_CORE**2 / (length2 + _CONTACT_CORE**2))
        sums.append(torch.stack([kernel @ moments for kernel in kernels], 3))
    total, moment = torch.cat(sums, 1).split([1, 3], 2)
    reaches = pos.new_tensor([*_REACHES, _CONTACT_REACH])
    inward = (moment - total * pos[..., None]) / (total + 1) / reaches
    density = total[:, :, 0].log1p()
    relative = density - density.mean(1, keepdim=True)
    return torch.cat([density - _USUAL_LOG_DENSITY, 2 * relative], 2), 3 * inward
