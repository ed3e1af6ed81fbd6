import numpy as np
from scipy import linalg

from pyg_diffgeo.kinetics.tica import tica


def test_it_solves_the_generalised_eigenproblem_and_drops_dependent_functions():
    rng = np.random.default_rng(0)
    run = rng.normal(size=(500, 4)).cumsum(0) @ rng.normal(size=(4, 4))
    x, y = run[:-3], run[3:]
    same, later = x.T @ x + y.T @ y, 2 * x.T @ y
    exact = linalg.eigh((later + later.T) / 2, same)[0][::-1]
    spread = np.c_[np.eye(4), np.ones(4)]  # a fifth function, which is the sum of the others
    same, later = spread.T @ same @ spread, spread.T @ later @ spread
    found = tica(same, later, same.diagonal() ** 0.5, 1e-10)
    np.testing.assert_allclose(found.correlations, exact, atol=1e-9)
    np.testing.assert_allclose(found.slow.T @ same @ found.slow, np.eye(4), atol=1e-8)
