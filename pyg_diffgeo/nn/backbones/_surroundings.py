"""The geometric inputs of the molecular networks: each atom's neighbours, and how buried it is."""

from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyg_diffgeo.kernel import knn_graph
from pyg_diffgeo.nn.backbones._chemistry import Chemistry
from pyg_diffgeo.structure.rigid import centered

_DENSITY_RADII = (5.0, 8.0, 13.0)  # Å, of the densities that say how deeply an atom is buried
# One more density is the weighted contact number Σ 1/d².
_CONTACT_CORE = 3.0  # Å; below this distance its terms level off
_CONTACT_RADIUS = 20.0  # Å; the length that its direction of increase is divided by
BURIAL_SCALES = len(_DENSITY_RADII) + 1
# These centre and scale the inputs. Trained weights depend on them.
_USUAL_LOG_DENSITY = 3.0
_RELATIVE_DENSITY_GAIN = 2
_INWARD_GAIN = 3

BEAD_SPACING = 2.5  # Å: an atom with no neighbour this close is a bead of a C-alpha trace
_BEAD_SHARPNESS = 4  # Å⁻¹, of the smooth step at that spacing
_BEAD_ATOMS = 7.8  # heavy atoms in a mean residue, which a bead stands for

_ROOT_SMOOTHING = 1e-6  # Å², added under square roots so that they are smooth at 0
_TINY = 1e-12  # avoids 0 / 0
_ALL_PAIRS_RATIO = 4  # up to this many times k atoms, sorting all pairs is quicker than a search
_CHUNK_PAIRS = 2**20  # pairs of atoms whose distances are held at once


@dataclass(frozen=True)
class Surroundings:
    """The surroundings of each atom in M conformations. Every field is ``[M, atoms, ...]``.

    Attributes:
        pos: the atom's position about the centre of its molecule, in Å.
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
    """Describe ``pos`` ``[M, atoms, 3]``: frames of one molecule, or one frame of a batch.

    Without ``burial``, ``depth`` and ``inward`` have no channels.
    """
    if chemistry.batch is None:
        return _of_frames(pos, chemistry.is_heavy[None], k, burial)

    # The molecules of one size are taken together, as if they were frames.
    sizes = chemistry.batch.bincount()[chemistry.batch]
    order = chemistry.batch.argsort(stable=True)
    num_neighbors = min(k, int(sizes.max()))
    groups = [order[sizes[order] == size].view(-1, size) for size in sizes.unique().tolist()]
    results = []
    for atoms in groups:
        local = _of_frames(pos[0, atoms], chemistry.is_heavy[atoms], k, burial)
        results.append(_numbered_in_batch(local, atoms, num_neighbors))

    atom_order = torch.cat([atoms.flatten() for atoms in groups]).argsort()

    def joined(name: str) -> Tensor:
        values = [getattr(result, name).flatten(0, 1) for result in results]
        return torch.cat(values)[atom_order][None]

    return Surroundings(*(joined(field.name) for field in fields(Surroundings)))


def _numbered_in_batch(local: Surroundings, atoms: Tensor, num_neighbors: int) -> Surroundings:
    """Number the neighbours as ``atoms`` does, and pad them with self-loops of weight 0."""
    missing = num_neighbors - local.neighbors.shape[2]
    neighbors = atoms.gather(1, local.neighbors.flatten(1)).view_as(local.neighbors)
    return replace(
        local,
        neighbors=torch.cat([neighbors, atoms[..., None].expand(-1, -1, missing)], 2),
        weight=pad(local.weight, (0, 0, 0, missing)),
    )


def fade(length2: Tensor, last: int | None) -> Tensor:
    """Return a smooth cutoff, from 1 at distance 0 down to 0 at the neighbour of index ``last``.

    With None, all weights are 1.
    """
    if last is None:
        return torch.ones_like(length2)
    return (1 - (length2 / (length2[:, :, last, None] + _TINY)).square()).clamp(min=0)


def _of_frames(pos: Tensor, is_heavy: Tensor, k: int, burial: bool) -> Surroundings:
    pos = centered(pos)
    frames, atoms, _ = pos.shape
    neighbors = _nearest(pos, k)
    length2 = _squared_lengths(pos, neighbors)[..., None]
    if burial:
        nearest_distance = (length2[:, :, :2].amax(2) + _ROOT_SMOOTHING).sqrt()
        is_bead = (_BEAD_SHARPNESS * (nearest_distance - BEAD_SPACING)).sigmoid()
        heavy_atoms = (1 + (_BEAD_ATOMS - 1) * is_bead) * is_heavy[..., None]
        depth, inward = _burial(pos, heavy_atoms)
    else:
        depth = pos[..., :0]
        inward = pos[..., None][..., :0]
    radius = (pos.square().sum(2).mean(1) + _ROOT_SMOOTHING).sqrt()
    radius = radius[:, None, None].expand(frames, atoms, 1)
    weight = fade(length2, last=-1 if atoms > k else None)
    return Surroundings(pos, radius, neighbors, weight, depth, inward)


def _squared_lengths(pos: Tensor, neighbors: Tensor) -> Tensor:
    ends = pos.gather(1, neighbors.flatten(1)[..., None].expand(-1, -1, 3)).view(
        *neighbors.shape, 3
    )
    return (ends - pos[:, :, None]).square().sum(3)


def _nearest(pos: Tensor, k: int) -> Tensor:
    """Return each atom's k nearest atoms ``[M, atoms, k]``, nearest first, starting with itself."""
    frames, atoms, _ = pos.shape
    pos = pos.detach()
    index = torch.arange(atoms, device=pos.device)
    if atoms > _ALL_PAIRS_RATIO * k:
        batch = torch.arange(frames, device=pos.device).repeat_interleave(atoms)
        candidates = knn_graph(pos.flatten(0, 1), k, batch)[0].view(frames, atoms, k) % atoms
    else:
        candidates = index.expand(frames, atoms, atoms)
    length2 = _squared_lengths(pos, candidates).masked_fill(candidates == index[:, None], -1)
    return candidates.gather(2, length2.topk(min(k, atoms), largest=False).indices)


def _burial(pos: Tensor, mass: Tensor) -> tuple[Tensor, Tensor]:
    """Compute ``depth`` and ``inward`` from kernel density estimates at several radii.

    ``mass`` ``[M, atoms, 1]`` is the number of heavy atoms that each point stands for.
    """
    moments = torch.cat([mass, mass * pos], 2)
    chunk_atoms = max(1, _CHUNK_PAIRS // (len(pos) * pos.shape[1]))
    sums = []
    for chunk in pos.split(chunk_atoms, 1):
        norms = chunk.square().sum(2, keepdim=True) + pos.square().sum(2)[:, None]
        length2 = torch.baddbmm(norms, chunk, pos.mT, alpha=-2)
        length6 = length2.pow(3)
        kernels = [radius**6 / (length6 + radius**6) for radius in _DENSITY_RADII]
        kernels.append(_CONTACT_CORE**2 / (length2 + _CONTACT_CORE**2))
        sums.append(torch.stack([kernel @ moments for kernel in kernels], 3))
    density, first_moment = torch.cat(sums, 1).split([1, 3], 2)

    radii = pos.new_tensor([*_DENSITY_RADII, _CONTACT_RADIUS])
    inward = (first_moment - density * pos[..., None]) / (density + 1) / radii
    log_density = density[:, :, 0].log1p()
    relative = log_density - log_density.mean(1, keepdim=True)
    depth = torch.cat([log_density - _USUAL_LOG_DENSITY, _RELATIVE_DENSITY_GAIN * relative], 2)
    return depth, _INWARD_GAIN * inward
