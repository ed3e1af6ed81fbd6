"""Differences between analyses at each residue or column, with errors from a block bootstrap.

Molecules are compared by their root mean square fluctuations (RMSF), mean positions and backbone
torsions, and tables by the mean and the standard deviation of each column.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from pyg_diffgeo.molecules.comparing.pooling import Pool
from pyg_diffgeo.molecules.records import Results
from pyg_diffgeo.molecules.report.changes import circle_kernels
from pyg_diffgeo.series.resampling import Blocks
from pyg_diffgeo.structure.coordinates import dihedrals
from pyg_diffgeo.structure.molecule import Molecule, alpha_carbons, residues
from pyg_diffgeo.structure.torsions import torsions

_LEAST_BLOCKS = 4
_MOST_BLOCKS = 20
_TIMESCALES_PER_BLOCK = 5  # a block lasts so many of the slowest timescale, if the runs allow
_TAIL = 0.025  # the probability on either side of a 95% interval


@dataclass(frozen=True, eq=False)
class Difference:
    """One quantity at each residue or column, in arrays ``[analyses, residues]``.

    Attributes:
        values: the quantity itself, which may already be a distance from the first analysis.
        changes: its difference from the first analysis.
        margins: half the width of that difference's 95% interval, which holds for all residues at
            once. NaN if either analysis is too short to give one.
    """

    values: np.ndarray
    changes: np.ndarray
    margins: np.ndarray


def differences(pool: Pool) -> dict[str, Difference]:
    """Each quantity, under the name that it has in ``Comparison.differences``."""
    samples = [_Sample.of(pool, number) for number in range(len(pool.analyses))]
    if pool.molecule is None:
        means, variances = zip(*(sample.moments() for sample in samples), strict=True)
        return {
            "mean": _from_resamples(list(means), samples),
            "standard_deviation": _from_resamples(
                [variance**0.5 for variance in variances], samples
            ),
        }
    by_residue = _residue_means(pool.molecule)
    rmsf, positions = [], []
    for sample in samples:
        mean, variance = sample.moments()
        rmsf.append(np.sqrt(variance.sum(2) @ by_residue))
        positions.append(mean)
    shifts = np.sqrt([np.square(x[0] - positions[0][0]).sum(1) @ by_residue for x in positions])
    errors = np.sqrt([x[1:].var(0).sum(1) @ by_residue for x in positions])
    return {
        "rmsf_angstrom": _from_resamples(rmsf, samples),
        "shift_angstrom": Difference(shifts, shifts, _margins(errors, samples)),
        "backbone_change": _backbone_change(pool.molecule, samples),
    }


@dataclass(frozen=True, eq=False)
class _Sample:
    """The frames of one analysis, in ``blocks`` that are long enough to be independent."""

    x: np.ndarray
    weight: np.ndarray
    rows: np.ndarray
    blocks: Blocks
    converged: bool

    @classmethod
    def of(cls, pool: Pool, number: int) -> _Sample:
        analysis = pool.analyses[number]
        own = pool.owner == number
        ensemble = analysis.study.ensemble
        blocks = ensemble.windows or Blocks(len(ensemble.runs), _block_count(analysis))
        connected = all(state.connected_set == 0 for state in analysis.kinetics.states)
        converged = connected and not analysis.kinetics.unsampled
        return cls(pool.x[own], pool.weight[own], ensemble.sample, blocks, converged)

    def means(self, values: np.ndarray) -> np.ndarray:
        """The weighted mean over the frames, and its resamples, ``[1 + resamples, ...]``."""
        terms = np.c_[self.weight, self.weight[:, None] * values.reshape(len(values), -1)]
        sums = self.blocks.sums(self.rows, terms, seed=0)
        return (sums[:, 1:] / sums[:, :1]).reshape(-1, *values.shape[1:])

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the variance of each coordinate, with their resamples."""
        center = self.x.mean(0, dtype=float)
        mean = self.means(self.x - center)
        return center + mean, (self.means((self.x - center) ** 2) - mean**2).clip(min=0)


def _block_count(analysis: Results) -> int:
    kinetics = analysis.kinetics
    if kinetics.predicted or not len(kinetics.timescales):
        return _MOST_BLOCKS
    block = _TIMESCALES_PER_BLOCK * kinetics.timescales[0] / kinetics.dt
    return int(np.clip(len(analysis.study.ensemble.runs) / block, _LEAST_BLOCKS, _MOST_BLOCKS))


def _from_resamples(resampled: list[np.ndarray], samples: list[_Sample]) -> Difference:
    """From each analysis's estimate and its resamples, ``[1 + resamples, residues]``."""
    values = np.array([estimates[0] for estimates in resampled])
    errors = np.array([estimates[1:].std(0) for estimates in resampled])
    return Difference(values, values - values[0], _margins(errors, samples))


def _margins(errors: np.ndarray, samples: list[_Sample]) -> np.ndarray:
    """Half-widths from the bootstrap's standard errors, by Student's t and Bonferroni's rule."""
    blocks = np.array([sample.blocks.count for sample in samples])[:, None]
    variances = errors**2 * (blocks + 1) / (blocks - 1)  # the Bayesian bootstrap's are too small
    variances[[not sample.converged for sample in samples]] = np.nan
    factor = stdtrit(blocks + blocks[0] - 2, 1 - _TAIL / errors.shape[1])
    margins = factor * np.sqrt(variances + variances[0])
    margins[0] = 0
    return margins


def _residue_means(molecule: Molecule) -> np.ndarray:
    """A matrix ``[atoms, residues]`` that takes a residue's C-alpha atom, or else its mean."""
    residue, labels = residues(molecule)
    alpha = alpha_carbons(molecule)
    counted = ~np.isin(residue, residue[alpha])
    counted[alpha] = True
    matrix = counted[:, None] * (residue[:, None] == np.arange(len(labels)))
    return matrix / matrix.sum(0)


def _backbone_change(molecule: Molecule, samples: list[_Sample]) -> Difference:
    """For each residue, the largest total variation distance of one of its torsions."""
    residue, labels = residues(molecule)
    all_torsions = torsions(molecule, samples[0].x[0])
    changes = np.zeros((len(samples), len(labels)))
    errors = np.zeros_like(changes)
    for atoms in all_torsions.atoms[~all_torsions.side]:
        change, error = np.array(list(_torsion_change(atoms, samples))).T
        place = residue[atoms[1]]
        changes[:, place] = np.maximum(changes[:, place], change)
        errors[:, place] = np.maximum(errors[:, place], error)
    return Difference(changes, changes, _margins(errors, samples))


def _torsion_change(atoms: np.ndarray, samples: list[_Sample]) -> Iterator[tuple[float, float]]:
    """Each analysis's distance from the first, and the typical distance of its own resamples."""
    distributions = [
        sample.means(circle_kernels(dihedrals(sample.x[:, atoms], [0, 1, 2, 3])[:, 0].numpy()))
        for sample in samples
    ]
    for resamples in distributions:
        noise = np.abs(resamples[1:] - resamples[0]).sum(1) / 2
        yield np.abs(resamples[0] - distributions[0][0]).sum() / 2, np.sqrt(np.mean(noise**2))
