"""Linear response: a force f moves the molecule by Cf / kT, where C is its covariance.

This is the perturbation response scanning of Atilgan and Atilgan (PLoS Comput. Biol. 5, 2009).
"""

import numpy as np
import torch

from pyg_diffgeo.structure.marginal import Marginal
from pyg_diffgeo.structure.molecule import Molecule, alpha_carbons, residues

_CHUNK_ENTRIES = 2**22
_LISTED_PEAKS = 5
_PEAK_DISTANCE = 5  # the fewest residues between two peaks


def response_matrix(covariance: Marginal, molecule: Molecule) -> np.ndarray:
    """‖Cᵢⱼ‖ / √3 for the 3×3 block of C between each two residues, ``[R, R]``.

    A residue is represented by its C-alpha atom, or if it has none by the centre of its atoms.
    """
    owner = residues(molecule)[0]
    alpha = alpha_carbons(molecule)
    weight = np.where(np.isin(owner, owner[alpha]), 0.0, 1.0)
    weight[alpha] = 1
    shares = torch.from_numpy(weight / np.bincount(owner, weight)[owner]).to(covariance.x)
    residue = torch.from_numpy(owner)
    count = owner.max() + 1
    rows = []
    for pushed in torch.arange(count).split(1 + _CHUNK_ENTRIES // (9 * len(owner))):
        forces = torch.kron((residue[:, None] == pushed) * shares[:, None], torch.eye(3).to(shares))
        steps = covariance.apply(forces[None])[0].reshape(len(owner), -1) * shares[:, None]
        blocks = steps.new_zeros(count, steps.shape[1]).index_add_(0, residue, steps)
        rows.append(blocks.view(count, 3, len(pushed), 3).square().sum((1, 3)).T)
    return (torch.cat(rows) / 3).sqrt().numpy()


def influence(response: np.ndarray, counted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The effectiveness and the sensitivity of each residue, over the other ``counted`` ones.

    They are the means of its row and its column of (response[i, j] / response[i, i])².
    """
    relative = np.square(response / response.diagonal()[:, None])
    np.fill_diagonal(relative, 0)
    others = np.maximum(counted.sum() - counted, 1)
    return relative @ counted / others, counted @ relative / others


def peaks(values: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """The ``counted`` residues at the highest peaks of a profile, the highest first."""
    from scipy.signal import find_peaks  # slow to import, and seldom needed

    tops = find_peaks(np.pad(values * counted, 1), distance=_PEAK_DISTANCE)[0] - 1
    return tops[np.argsort(-values[tops])][:_LISTED_PEAKS]
