"""The slow coordinates of an analysis as a torch module that needs nothing of this library."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pyg_diffgeo.molecules.records import Reference, Study
from pyg_diffgeo.structure.descriptors import CONTACT, CONTACT_LENGTH, LEVER

_RIDGE = 1e-4  # of the mean diagonal, in the regression that gives the smooth coordinates


class SlowCoordinates(nn.Module):
    """Maps whole conformations ``[frames, atoms, 3]`` in Å, or a table's rows, to ``[frames, r]``.

    The atoms are the analysed ones, or all those of the topology. Every microstate counts here, and
    only the nearest twelve do in the analysis, so this function has no seams.

    Attributes:
        atoms, every: the number of analysed atoms or columns, and of atoms in the topology.
        indices: the analysed atoms among those of the topology.
        torsions, pairs: the atoms of the descriptors.
        plain: how many of the first ``pairs`` are distances. The rest are contacts.
        folds: the affine map from distances and contacts to further angles.
        axes, offset: the affine map from the F features to the reduced coordinates.
        linear: whether the slow coordinates are linear in those, with no microstates.
        polynomials: each microstate's squared distance, as a quadratic in the reduced coordinates.
        products: the index pairs of that quadratic's terms of second order.
        modes: the coefficients of the r slow coordinates in the basis functions.
        gentle: the affine map ``[F + 1, r]`` from the features to the smooth coordinates.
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
        """Export the study's slow coordinates with the indices ``chosen``, counted from 0."""
        super().__init__()
        reference = study.reference
        ensemble = study.ensemble
        projection = reference.projection
        modes = study.estimator.processes.eigenvectors[:, chosen]
        self.molecular = reference.molecule is not None
        self.linear = ensemble.linear
        self.harmonics = projection.harmonics
        self.plain = len(projection.pairs)
        self.atoms = reference.sample.shape[1]
        self.every = 0 if reference.indices is None else int(reference.indices[-1])
        self.lever = LEVER
        self.contact = CONTACT
        self.contact_length = CONTACT_LENGTH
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
            "gentle": _smooth_fit(reference, ensemble.basis[ensemble.sample] @ modes),
        }
        for name, array in arrays.items():
            self.register_buffer(name, torch.tensor(array))

    def features(self, x: Tensor) -> Tensor:
        """The descriptors ``[frames, F]``: ``Projection.describe``, written for TorchScript."""
        if x.dim() != (3 if self.molecular else 2) or x.shape[1] not in [self.atoms, self.every]:
            raise ValueError(
                f"x must hold frames of {self.atoms} atoms or columns, one in each row."
            )
        x = x.to(self.axes.dtype)
        if not self.molecular:
            return x
        if x.shape[1] != self.atoms:
            x = x[:, self.indices]
        angles = self._torsion_angles(x)
        lengths = self._lengths(x)
        if self.folds.shape[1] > 0:
            angles = torch.cat([angles, lengths @ self.folds[:-1] + self.folds[-1]], 1)
        harmonics = [
            torch.cat([(k * angles).cos(), (k * angles).sin()], 1)
            for k in range(1, self.harmonics + 1)
        ]
        waves = self.lever * torch.cat(harmonics, 1)
        return torch.cat([waves, lengths[:, :0] if self.linear else lengths], 1)

    def _torsion_angles(self, x: Tensor) -> Tensor:
        bonds = x[:, self.torsions[:, 1:]] - x[:, self.torsions[:, :-1]]
        normals = torch.linalg.cross(bonds[:, :, :2], bonds[:, :, 1:])
        axis_length = torch.linalg.norm(bonds[:, :, 1], dim=2)
        sine = axis_length * (bonds[:, :, 0] * normals[:, :, 1]).sum(2)
        cosine = (normals[:, :, 0] * normals[:, :, 1]).sum(2)
        return torch.atan2(sine, cosine)

    def _lengths(self, x: Tensor) -> Tensor:
        """The distances, followed by the contact functions."""
        distances = torch.linalg.norm(x[:, self.pairs[:, 1]] - x[:, self.pairs[:, 0]], dim=2)
        contacts = self.contact_length / (1 + (distances[:, self.plain :] / self.contact) ** 6)
        return torch.cat([distances[:, : self.plain], contacts], 1)

    def forward(self, x: Tensor) -> Tensor:
        y = self.features(x) @ self.axes + self.offset
        if self.linear:
            return (self.modes[0] + y @ (self.modes[1:] - self.modes[0])).to(x.dtype)
        terms = [torch.ones_like(y[:, :1]), y, y[:, self.products[0]] * y[:, self.products[1]]]
        microstates = torch.softmax(-0.5 * torch.cat(terms, 1) @ self.polynomials, 1)
        return (microstates @ self.modes).to(x.dtype)

    @torch.jit.export
    def smooth(self, x: Tensor) -> Tensor:
        """Approximations of the slow coordinates to bias on, which are linear in the features.

        A slow coordinate itself is flat within a state, so a bias on it gives no force there.
        """
        return (self.features(x) @ self.gentle[:-1] + self.gentle[-1]).to(x.dtype)


def _smooth_fit(reference: Reference, slow: np.ndarray) -> np.ndarray:
    """The affine map ``[F + 1, r]`` that fits the sample's ``slow`` coordinates ``[n, r]``.

    It is a ridge regression on the slow axes, or with ``folds`` on the angles' first harmonics.
    """
    projection = reference.projection
    features = projection.describe(torch.from_numpy(reference.sample).double()).numpy()
    if projection.folds is None:
        basis = projection.axes
    else:
        basis = np.eye(len(projection.axes), len(projection.axes) // projection.harmonics)
    x = (features - features.mean(0)) @ basis
    gram = x.T @ x
    ridge = _RIDGE * gram.diagonal().mean() * np.eye(len(gram))
    slopes = basis @ np.linalg.solve(gram + ridge, x.T @ slow)
    return np.vstack([slopes, slow.mean(0) - features.mean(0) @ slopes])


def smooth_terms(module: SlowCoordinates, reference: Reference) -> dict[str, Any] | None:
    """The smooth coordinates as sums over torsions, distances and contacts, for other engines.

    Returns None where they are no such sums: for a table, or with ``folds``.
    """
    if reference.indices is None or module.folds.shape[1]:
        return None
    projection = reference.projection
    weights = module.gentle.numpy()
    count = len(module.torsions)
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
