"""The pretrained Γ of a molecule's features: the mean of ∇f·Γ∇fᵀ over a few frames."""

import numpy as np
import torch

from pyg_diffgeo._threads import each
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
    held: np.ndarray,
    frames: Frames,
    features: np.ndarray,
    effort: float = 1.0,
) -> np.ndarray:
    """``[F, F]``. The network sees the ``held`` heavy atoms, and is only applied to gradients.

    It knows nothing of a ligand that comes away. The ``features`` ``[n, F]`` of one get a Γ that
    makes them as slow as the median feature, so that only the time order can favour them.
    """
    seen = np.intersect1d(held, heavy_atoms(molecule))
    model = pretrained().for_molecule(molecule.take(seen), _LAG_PS)
    coordinates = torch.from_numpy(np.isin(np.arange(len(molecule)), seen).repeat(3))
    count = int(np.clip(effort * _ATOMS // len(seen), _LEAST_FRAMES, _MOST_FRAMES))

    def at(x: torch.Tensor) -> torch.Tensor:
        jacobian = projection.jacobian(x)[coordinates].float()
        return (
            jacobian.T @ model.cometric(x[None, seen].float()).apply(jacobian[None])[0]
        ).double()

    conformations = projection.aligned(frames.take(spaced(len(frames), count)))
    gamma = (sum(each(at, conformations)) / len(conformations)).numpy()  # type: ignore[union-attr]
    loose = np.zeros(len(gamma), bool)
    loose[len(gamma) - len(projection.contacts) :] = ~np.isin(projection.contacts, held).all(1)
    if loose.any():
        ratio = np.median(features.var(0)[~loose] / gamma.diagonal()[~loose].clip(min=1e-30))
        gamma[loose] = gamma[:, loose] = 0
        gamma[np.ix_(loose, loose)] = np.cov(features[:, loose].T) / ratio
    return gamma
