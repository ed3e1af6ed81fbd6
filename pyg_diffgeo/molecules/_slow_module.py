"""The slow coordinates of an analysis as a torch module that needs nothing of this library."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pyg_diffgeo.molecules._atlas import Atlas
from pyg_diffgeo.structure.descriptors import CONTACT, CONTACT_LENGTH, LEVER

_RIDGE = 1e-4


class SlowCoordinates(nn.Module):
    """From whole conformations ``[frames, atoms, 3]`` in Å, or a table's rows, to ``[frames, r]``.

    The atoms are the analysed ones, or all those of the topology. Every cell counts here, and only
    the nearest twelve do in the analysis, so this function has no seams.
    """

    torsions: Tensor
    pairs: Tensor
    indices: Tensor
    folds: Tensor
    axes: Tensor
    offset: Tensor
    polynomials: Tensor
    modes: Tensor
    products: Tensor
    gentle: Tensor

    def __init__(self, kept: Atlas, count: int, slow: np.ndarray) -> None:
        """``slow`` holds the coordinates at the kept frames."""
        super().__init__()
        way, landscape = kept.projection, kept.landscape
        self.molecular, self.linear = kept.molecule is not None, landscape.linear
        self.harmonics, self.plain, self.atoms = way.harmonics, len(way.pairs), kept.sample.shape[1]
        self.every = 0 if kept.indices is None else int(kept.indices[-1])
        self.lever, self.contact, self.contact_length = LEVER, CONTACT, CONTACT_LENGTH
        arrays = {
            "torsions": way.torsions,
            "pairs": np.concatenate([way.pairs, way.contacts]),
            "indices": np.zeros(0, int) if kept.indices is None else kept.indices[:-1],
            "folds": np.zeros((1, 0)) if way.folds is None else way.folds,
            "axes": way.axes,
            "offset": -way.mean @ way.axes,
            "polynomials": landscape.cells.polynomials(),
            "modes": landscape.modes[:, :count],
            "products": np.stack(np.triu_indices(way.axes.shape[1])),
            "gentle": _gentle(kept, slow[:, :count]),
        }
        for name, array in arrays.items():
            self.register_buffer(name, torch.tensor(array))

    def features(self, x: Tensor) -> Tensor:
        if x.dim() != (3 if self.molecular else 2) or x.shape[1] not in [self.atoms, self.every]:
            raise ValueError(
                f"x must hold frames of {self.atoms} atoms or columns, one in each row."
            )
        x = x.to(self.axes.dtype)
        if not self.molecular:
            return x
        x = x if x.shape[1] == self.atoms else x[:, self.indices]
        bonds = x[:, self.torsions[:, 1:]] - x[:, self.torsions[:, :-1]]
        normals = torch.linalg.cross(bonds[:, :, :2], bonds[:, :, 1:])
        height = torch.linalg.norm(bonds[:, :, 1], dim=2) * (bonds[:, :, 0] * normals[:, :, 1]).sum(
            2
        )
        angles = torch.atan2(height, (normals[:, :, 0] * normals[:, :, 1]).sum(2))
        far = torch.linalg.norm(x[:, self.pairs[:, 1]] - x[:, self.pairs[:, 0]], dim=2)
        near = self.contact_length / (1 + (far[:, self.plain :] / self.contact) ** 6)
        lengths = torch.cat([far[:, : self.plain], near], 1)
        if self.folds.shape[1] > 0:
            angles = torch.cat([angles, lengths @ self.folds[:-1] + self.folds[-1]], 1)
        waves = [
            torch.cat([(k * angles).cos(), (k * angles).sin()], 1)
            for k in range(1, self.harmonics + 1)
        ]
        return torch.cat(
            [self.lever * torch.cat(waves, 1), lengths[:, :0] if self.linear else lengths], 1
        )

    def forward(self, x: Tensor) -> Tensor:
        y = self.features(x) @ self.axes + self.offset
        if self.linear:
            return (self.modes[0] + y @ (self.modes[1:] - self.modes[0])).to(x.dtype)
        terms = [torch.ones_like(y[:, :1]), y, y[:, self.products[0]] * y[:, self.products[1]]]
        return (torch.softmax(-0.5 * torch.cat(terms, 1) @ self.polynomials, 1) @ self.modes).to(
            x.dtype
        )

    @torch.jit.export
    def smooth(self, x: Tensor) -> Tensor:
        """A likeness to bias on. A slow coordinate is flat in a state, so it gives no force."""
        return (self.features(x) @ self.gentle[:-1] + self.gentle[-1]).to(x.dtype)


def _gentle(kept: Atlas, slow: np.ndarray) -> np.ndarray:
    """A fit to them by the slow axes or the first harmonics, ``[features + 1, r]``."""
    way = kept.projection
    features = way.describe(torch.from_numpy(kept.sample).double()).numpy()
    basis = way.axes if way.folds is None else np.eye(len(way.axes), len(way.axes) // way.harmonics)
    x = (features - features.mean(0)) @ basis
    gram = x.T @ x
    slopes = basis @ np.linalg.solve(
        gram + _RIDGE * gram.diagonal().mean() * np.eye(len(gram)), x.T @ slow
    )
    return np.vstack([slopes, slow.mean(0) - features.mean(0) @ slopes])


def smooth_terms(module: SlowCoordinates, kept: Atlas) -> dict[str, Any] | None:
    """The smooth coordinates as sums, for other engines; None where they are no such sums."""
    if kept.indices is None or module.folds.shape[1]:
        return None
    way, weights, count = kept.projection, module.gentle.numpy(), len(module.torsions)
    lengths = weights[2 * count * module.harmonics : -1]
    pairs, contacts = (x[:0] if module.linear else x for x in (way.pairs, way.contacts))
    terms = {
        "torsions": kept.indices[way.torsions],
        "cos": LEVER * weights[:count].T,
        "sin": LEVER * weights[count : 2 * count].T,
        "distances": kept.indices[pairs],
        "per_angstrom": lengths[: len(pairs)].T,
        "contacts": kept.indices[contacts],
        "per_contact": CONTACT_LENGTH * lengths[len(pairs) :].T,
        "constant": weights[-1],
    }
    return {name: values.tolist() for name, values in terms.items()}
