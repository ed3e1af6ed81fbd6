"""The pretrained Γ of a molecule's features: the mean of ∇f·Γ∇fᵀ over a few frames."""

import numpy as np
import torch

from pyg_diffgeo._threads import parallel_map
from pyg_diffgeo.learn.model import pretrained
from pyg_diffgeo.molecules.projection import Projection
from pyg_diffgeo.series.frames import Frames
from pyg_diffgeo.series.spacing import spaced
from pyg_diffgeo.structure.molecule import Molecule, heavy_atoms

_LAG_PS = 2000.0  # lags from 1 ps up give nearly the same coordinates
_ATOMS = 6000  # in all the frames that Γ is averaged over
_LEAST_FRAMES = 4
_MOST_FRAMES = 32


def feature_gamma(
    projection: Projection,
    molecule: Molecule,
    bound_atoms: np.ndarray,
    frames: Frames,
    features: np.ndarray,
    effort: float = 1.0,
) -> np.ndarray:
    """The mean Γ ``[F, F]`` of the projection's descriptors, whose values are ``features``.

    The network sees the heavy ``bound_atoms``, and its Γ is only ever applied to gradients.
    ``effort`` scales the number of frames in the mean.

    The network knows nothing of a ligand that unbinds. Such a ligand's contacts get a Γ that makes
    them as slow as the median feature, so that only the time order can favour them.
    """
    seen = np.intersect1d(bound_atoms, heavy_atoms(molecule))
    model = pretrained().for_molecule(molecule.take(seen), _LAG_PS)
    seen_coordinates = torch.from_numpy(np.isin(np.arange(len(molecule)), seen).repeat(3))
    count = int(np.clip(effort * _ATOMS // len(seen), _LEAST_FRAMES, _MOST_FRAMES))

    def gamma_at(x: torch.Tensor) -> torch.Tensor:
        jacobian = projection.jacobian(x)[seen_coordinates].float()
        cometric = model.cometric(x[None, seen].float())
        return (jacobian.T @ cometric.apply(jacobian[None])[0]).double()

    conformations = projection.aligned(frames.take(spaced(len(frames), count)))
    gamma = (sum(parallel_map(gamma_at, conformations)) / len(conformations)).numpy()  # type: ignore[union-attr]
    of_free_ligand = np.zeros(len(gamma), bool)
    first_contact = len(gamma) - len(projection.contacts)  # contacts are the last descriptors
    of_free_ligand[first_contact:] = ~np.isin(projection.contacts, bound_atoms).all(1)
    if of_free_ligand.any():
        others = ~of_free_ligand
        ratio = np.median(features.var(0)[others] / gamma.diagonal()[others].clip(min=1e-30))
        gamma[of_free_ligand] = gamma[:, of_free_ligand] = 0
        gamma[np.ix_(of_free_ligand, of_free_ligand)] = (
            np.cov(features[:, of_free_ligand].T) / ratio
        )
    return gamma
