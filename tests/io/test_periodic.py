"""Making molecules whole across periodic boxes."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from MDAnalysis.lib.mdamath import triclinic_vectors

from pyg_diffgeo.io.trajectories._periodic import Unwrapper

ANGLES = st.sampled_from([(90, 90, 90), (60, 60, 90), (70.5, 109.5, 70.5), (80, 100, 115)])


@given(st.integers(0, 999), ANGLES, st.integers(1, 7))
def test_a_long_dimer_is_made_whole_from_any_images(seed, angles, stride):
    rng = np.random.default_rng(seed)
    box = np.array([40.0, 40, 40, *angles], np.float32)
    cell = triclinic_vectors(box).astype(float)
    steps = rng.normal(size=(60, 3))
    steps *= 1.5 / np.linalg.norm(steps, axis=1, keepdims=True)
    steps[30] *= 2  # the contact between the chains
    whole = steps.cumsum(0) + 0.05 * rng.normal(size=(5, 60, 3))
    broken = whole + rng.integers(-2, 3, whole.shape) @ cell
    bonds = np.array([(atom, atom + 1) for atom in range(59) if atom != 29])
    chosen = np.arange(0, 60, stride)
    unwrapper = Unwrapper(chosen, bonds, broken[0].astype(np.float32), box)
    mended = unwrapper.whole(broken[:, unwrapper.atoms], np.tile(cell, (5, 1, 1)))[
        :, unwrapper.chosen
    ]
    np.testing.assert_allclose(mended - mended[:, :1], whole[:, chosen] - whole[:, :1], atol=1e-8)


def test_molecules_are_joined_in_a_small_skewed_cell():
    box = np.array([12.0, 12, 27, 90, 90, 60], np.float32)
    cell = triclinic_vectors(box).astype(float)
    grid = 2.0 * np.indices((3, 3, 12)).reshape(3, -1).T  # enough atoms for the grid search
    broken = grid + np.random.default_rng(0).integers(-1, 2, grid.shape) @ cell
    no_bonds = np.zeros((0, 2), int)
    unwrapper = Unwrapper(np.arange(len(grid)), no_bonds, broken.astype(np.float32), box)
    (mended,) = unwrapper.whole(broken[None], cell[None])
    np.testing.assert_allclose(mended - mended[0], grid, atol=1e-6)
