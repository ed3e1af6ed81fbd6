"""The slow coordinates of an analysis as a torch module that needs nothing of this library."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pyg_diffgeo.molecules.records import Reference, Study
from pyg_diffgeo.structure.descriptors import CONTACT, CONTACT_LENGTH, LEVER

_RIDGE = 1e-4


class SlowCoordinates(nn.Module):
    """From whole conformations ``[frames, atoms, 3]`` in Å, or a table's rows, to ``[frames, r]``.

    The atoms are the analysed ones, or all those of the topology. Every microstate counts here, and
    only the nearest twelve do in the analysis, so this function has no seams.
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

    def __init__(self, study: Study, chosen: list[int]) -> None:
        """Those of a study's slow coordinates that are ``chosen``, counting from 0."""
        super().__init__()
        reference, ensemble = study.reference, study.ensemble
        projection = reference.projection
        modes = study.estimator.processes.eigenvectors[:, chosen]
        self.molecular = reference.molecule is not None
        self.linear = ensemble.linear
        self.harmonics = projection.harmonics
        self.plain = len(projection.pairs)
        self.atoms = reference.sample.shape[1]
        self.every = 0 if reference.indices is None else int(reference.indices[-1])
        self.lever, self.contact, self.contact_length = LEVER, CONTACT, CONTACT_LENGTH
        arrays = {
            "torsions": projection.torsions,
            "pairs": np.concatenate([projection.pairs, projection.contacts]),
            "indices": np.zeros(0, int) if reference.indices is None else reference.indices[:-1],
            "folds": np.zeros((1, 0)) if projection.folds is None else projection.folds,
            "axes": projection.axes,
            "offset": -projection.mean @ projection.axes,
            "polynomials": ensemble.microstates.polynomials(),
            "modes": modes,
            "products": np.stack(np.triu_indices(projection.axes.shape[1])),
            "gentle": _gentle(reference, ensemble.basis[ensemble.sample] @ modes),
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


def _gentle(reference: Reference, slow: np.ndarray) -> np.ndarray:
    """A fit to them by the slow axes or the first harmonics, ``[features + 1, r]``."""
    projection = reference.projection
    features = projection.describe(torch.from_numpy(reference.sample).double()).numpy()
    basis = (
        projection.axes
        if projection.folds is None
        else np.eye(len(projection.axes), len(projection.axes) // projection.harmonics)
    )
    x = (features - features.mean(0)) @ basis
    gram = x.T @ x
    slopes = basis @ np.linalg.solve(
        gram + _RIDGE * gram.diagonal().mean() * np.eye(len(gram)), x.T @ slow
    )
    return np.vstack([slopes, slow.mean(0) - features.mean(0) @ slopes])


def smooth_terms(module: SlowCoordinates, reference: Reference) -> dict[str, Any] | None:
    """The smooth coordinates as sums, for other engines; None where they are no such sums."""
    if reference.indices is None or module.folds.shape[1]:
        return None
    projection, weights, count = reference.projection, module.gentle.numpy(), len(module.torsions)
    lengths = weights[2 * count * module.harmonics : -1]
    pairs, contacts = (
        x[:0] if module.linear else x for x in (projection.pairs, projection.contacts)
    )
    terms = {
        "torsions": reference.indices[projection.torsions],
        "cos": LEVER * weights[:count].T,
        "sin": LEVER * weights[count : 2 * count].T,
        "distances": reference.indices[pairs],
        "per_angstrom": lengths[: len(pairs)].T,
        "contacts": reference.indices[contacts],
        "per_contact": CONTACT_LENGTH * lengths[len(pairs) :].T,
        "constant": weights[-1],
    }
    return {name: values.tolist() for name, values in terms.items()}
