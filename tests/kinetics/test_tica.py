"""Time-lagged independent component analysis, against a dense eigensolver."""

import numpy as np
from scipy import linalg

from pyg_diffgeo.kinetics.tica import tica


def test_it_solves_the_generalised_eigenproblem_and_drops_dependent_functions():
    rng = np.random.default_rng(0)
    run = rng.normal(size=(500, 4)).cumsum(0) @ rng.normal(size=(4, 4))
    x = run[:-3]
    y = run[3:]
    covariance = x.T @ x + y.T @ y
    lagged = 2 * x.T @ y
    exact = linalg.eigh((lagged + lagged.T) / 2, covariance)[0][::-1]
    spread = np.c_[np.eye(4), np.ones(4)]  # a fifth function, which is the sum of the others
    covariance = spread.T @ covariance @ spread
    lagged = spread.T @ lagged @ spread
    components = tica(covariance, lagged, covariance.diagonal() ** 0.5, 1e-10)
    np.testing.assert_allclose(components.correlations, exact, atol=1e-9)
    np.testing.assert_allclose(
        components.slow.T @ covariance @ components.slow, np.eye(4), atol=1e-8
    )
