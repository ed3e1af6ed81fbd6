"""Describes how two sets of frames differ: by torsions and moving residues, or by columns.

Each candidate change gets a score. An angle's is the total variation distance between its two
distributions, and the other kinds are scaled to match. The best few are put into words.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import softmax

from pyg_diffgeo.structure.coordinates import dihedrals
from pyg_diffgeo.structure.ligands import find_parts
from pyg_diffgeo.structure.molecule import (
    Molecule,
    alpha_carbons,
    first_atoms,
    residue_titles,
    residues,
)
from pyg_diffgeo.structure.torsions import torsions

_BINS = 72  # of a circle
_CONCENTRATION = 12.0  # of a von Mises kernel about 17° wide
_BIN_ANGLES = np.arange(_BINS) * 2 * np.pi / _BINS
_KERNELS = softmax(_CONCENTRATION * np.cos(_BIN_ANGLES - _BIN_ANGLES[:, None]), axis=1)

_CLEAR_SCORE = 0.6  # the share of two distributions that must not overlap for a change to be named
_SIDE_CHAIN_FACTOR = 0.85  # their changes count a little less, so that the backbone is named first
# No angle scores above 1, so a clear movement is named first, and a change of size next.
_MOVEMENT_SCORE = 1.5
_SWELLING_SCORE = 1.4
_NAMED_CHANGES = 3

_LEAST_TURN = np.radians(40)  # between the peaks of an angle's two distributions
_LEAST_MOVE = 1.5  # Å
_LEAST_SWELLING = 1.1  # the ratio of two radii of gyration
_STRETCH_SHARE = 0.6  # a moving stretch goes on while it moves this share of the most
_LEAST_PROTEIN_RESIDUES = 8  # in fewer, a movement says less than the torsions do
_WHOLE_ANGSTROMS_FROM = 2  # Å; a longer movement is printed with no decimals
_SURVEYED_FRAMES = 500  # from which ligands are told from the polymer


@dataclass(frozen=True)
class Change:
    """A quantity and its two values, as text. With no ``after``, ``name`` is a whole phrase."""

    name: str
    before: str = ""
    after: str = ""

    def __str__(self) -> str:
        return f"{self.name} {self.before} → {self.after}" if self.after else self.name


def sentence(changes: list[Change]) -> str:
    return "; ".join(map(str, changes)) or "no single coordinate tells the two sides apart"


def circle_kernels(angles: np.ndarray) -> np.ndarray:
    """A smooth distribution about each angle, ``[..., bins]``. The first bin's centre is −180°."""
    return _KERNELS[_bin(angles)]


def _angle_distributions(angles: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The kernel density estimate ``[T, bins]`` of each column of ``angles`` ``[frames, T]``."""
    counts = np.array([np.bincount(column, weight, _BINS) for column in _bin(angles).T])
    smooth = counts.reshape(-1, _BINS) @ _KERNELS
    return smooth / smooth.sum(1, keepdims=True)


def _bin(angles: np.ndarray) -> np.ndarray:
    return np.rint((angles + np.pi) / (2 * np.pi) * _BINS).astype(int) % _BINS


def _degrees(bin_number: int) -> str:
    return f"{bin_number * 360 // _BINS - 180:+d}°".replace("-", "−").replace("+0°", "0°")


class Changes:
    """Compares subsets of some frames by their angles. Subclasses add other quantities.

    A subset is given by a weight for every frame.

    Args:
        names: those of the T angles.
        angles: in radians, ``[frames, T]``.
        score_factors: scale the score of each angle.
    """

    def __init__(
        self, names: list[str], angles: np.ndarray, score_factors: np.ndarray | float
    ) -> None:
        self.names = names
        self.angles = angles
        self.score_factors = score_factors

    def between(self, a: np.ndarray, b: np.ndarray) -> list[Change]:
        """The few clearest changes from ``a`` to ``b``. If none is clear, the best scored one."""
        if not a.any() or not b.any():
            return []
        scored = self._scored(a / a.sum(), b / b.sum())
        scored.sort(key=lambda pair: -pair[0])
        return [
            change
            for score, change in scored[:_NAMED_CHANGES]
            if score >= min(_CLEAR_SCORE, scored[0][0])
        ]

    def separation(self, a: np.ndarray, b: np.ndarray) -> float:
        """The best score of any change, scaled so that it is 1 or more for a clear one."""
        scores = [score for score, _ in self._scored(a / a.sum(), b / b.sum())]
        return max(scores, default=0) / _CLEAR_SCORE

    def values_in(self, changes: list[Change], weight: np.ndarray) -> str:
        """The values that the changing quantities have in a subset of the frames, as text."""
        if not weight.any():
            return ""
        values = self._values(weight / weight.sum())
        return ", ".join(
            f"{change.name} {values[change.name]}" for change in changes if change.name in values
        )

    def _values(self, weight: np.ndarray) -> dict[str, str]:
        """The typical value of each quantity, by its name."""
        peaks = _angle_distributions(self.angles, weight).argmax(1)
        return dict(zip(self.names, map(_degrees, peaks), strict=True))

    def _scored(self, a: np.ndarray, b: np.ndarray) -> list[tuple[float, Change]]:
        """The candidate changes with their scores. The weights ``a`` and ``b`` each sum to 1."""
        first = _angle_distributions(self.angles, a)
        second = _angle_distributions(self.angles, b)
        before, after = first.argmax(1), second.argmax(1)
        turned = np.cos((after - before) * 2 * np.pi / _BINS) < np.cos(_LEAST_TURN)
        scores = np.abs(first - second).sum(1) / 2 * self.score_factors
        return [
            (scores[i], Change(self.names[i], _degrees(before[i]), _degrees(after[i])))
            for i in np.flatnonzero(turned)
        ]


class ColumnChanges(Changes):
    """Compares the rows ``x`` of a table: angles as angles, and other columns by their means."""

    def __init__(self, columns: list[str], x: np.ndarray) -> None:
        angles = table_angles(columns, x)
        angle_values = np.array([*angles.values()]).reshape(-1, len(x)).T
        super().__init__(list(angles), angle_values, score_factors=1.0)
        linear = [i for i, name in enumerate(columns) if name[len("cos ") :] not in angles]
        self.columns = [
            f"column {columns[i]}" if columns[i].isdigit() else columns[i] for i in linear
        ]
        self.x = x[:, linear]

    def _values(self, weight: np.ndarray) -> dict[str, str]:
        means = (f"{mean:.3g}".replace("-", "−") for mean in weight @ self.x)
        return super()._values(weight) | dict(zip(self.columns, means, strict=True))

    def _scored(self, a: np.ndarray, b: np.ndarray) -> list[tuple[float, Change]]:
        summed_deviations = sum(np.sqrt(w @ (self.x - w @ self.x) ** 2) for w in (a, b))
        shifts = np.abs((b - a) @ self.x) / (summed_deviations + 1e-300)
        scores = shifts / (shifts + 1 - _CLEAR_SCORE)  # below 1, like those of angles
        before, after = self._values(a), self._values(b)
        changes = (Change(name, before[name], after[name]) for name in self.columns)
        return [*super()._scored(a, b), *zip(scores, changes, strict=True)]


def table_angles(columns: list[str], x: np.ndarray) -> dict[str, np.ndarray]:
    """The angles in radians that a table holds as the columns ``cos NAME`` and ``sin NAME``."""
    angles = {}
    for column in columns:
        name = column.removeprefix("cos ")
        if column.startswith("cos ") and f"sin {name}" in columns:
            sine = x[:, columns.index(f"sin {name}")]
            angles[name] = np.arctan2(sine, x[:, columns.index(column)])
    return angles


class MoleculeChanges(Changes):
    """Compares superposed conformations ``x`` by torsions, size, and the residues that move most.

    Ligands that unbind are left out, since their poses describe them.
    """

    def __init__(self, molecule: Molecule, x: np.ndarray) -> None:
        parts = find_parts(molecule, torch.from_numpy(x[:: 1 + len(x) // _SURVEYED_FRAMES]))
        all_torsions = torsions(molecule, x[0])
        kept = np.isin(all_torsions.atoms[:, 0], parts.bound_atoms)
        angles = dihedrals(x, all_torsions.atoms[kept]).numpy() if kept.any() else x[:, :0, 0]
        names = [name for name, is_kept in zip(all_torsions.names, kept, strict=True) if is_kept]
        super().__init__(names, angles, np.where(all_torsions.side[kept], _SIDE_CHAIN_FACTOR, 1))
        self.molecule = molecule
        self.titles = residue_titles(molecule)
        # Each residue is followed by its C-alpha atom, or else its first; a lone one by all atoms.
        sites = first_atoms(molecule)
        alpha = alpha_carbons(molecule)
        sites[residues(molecule)[0][alpha]] = alpha
        self.sites = np.intersect1d(sites, parts.polymer) if len(sites) > 1 else parts.polymer
        self.x = x[:, self.sites]

    def _scored(self, a: np.ndarray, b: np.ndarray) -> list[tuple[float, Change]]:
        scored = super()._scored(a, b)
        is_protein = len(self.sites) >= _LEAST_PROTEIN_RESIDUES and len(set(self.titles)) > 1
        moves = np.linalg.norm(np.tensordot(b - a, self.x, 1), axis=1)
        score = 0.0
        if is_protein:
            scored += self._swelling(a, b)
            score = self._movement_score(moves, a, b)
        return [*scored, (score, Change(self._movement(moves)))]

    def _swelling(self, a: np.ndarray, b: np.ndarray) -> list[tuple[float, Change]]:
        """The change of the radius of gyration, if it is large enough."""
        radius = np.sqrt(np.square(self.x - self.x.mean(1, keepdims=True)).sum(2).mean(1))
        before, after = a @ radius, b @ radius
        if max(before, after) > _LEAST_SWELLING * min(before, after):
            change = Change("radius of gyration", f"{before:.1f} Å", f"{after:.1f} Å")
            return [(_SWELLING_SCORE, change)]
        return []

    def _movement_score(self, moves: np.ndarray, a: np.ndarray, b: np.ndarray) -> float:
        """A movement is clear if the site that moves most goes further than it fluctuates."""
        position = self.x[:, moves.argmax()]
        fluctuation = (
            sum(np.sqrt(w @ np.square(position - w @ position).sum(1)) for w in (a, b)) / 2
        )
        ratio = moves.max() / max(fluctuation, _LEAST_MOVE)
        return _MOVEMENT_SCORE if ratio > 1 else _CLEAR_SCORE * ratio

    def _movement(self, moves: np.ndarray) -> str:
        """Name the stretch around the site that moves most. ``moves`` is in Å, ``[sites]``."""
        top = int(moves.argmax())
        if len(set(self.titles)) == 1:
            return f"atom {self.sites[top]} moves {moves[top]:.1f} Å"
        chains = np.array(self.molecule.chains)[self.sites]
        outside = np.flatnonzero((moves < _STRETCH_SHARE * moves[top]) | (chains != chains[top]))
        first = outside[outside < top].max(initial=-1) + 1
        last = outside[outside > top].min(initial=len(moves)) - 1
        size = moves[first : last + 1].mean()
        length = f"{size:.0f} Å" if size >= _WHOLE_ANGSTROMS_FROM else f"{size:.1f} Å"
        if first == last:
            return f"{self.titles[self.sites[top]]} moves {length}"
        start, end = (
            f"{self.molecule.residue_ids[atom]}{self.molecule.insertions[atom]}"
            for atom in self.sites[[first, last]]
        )
        chain = f" of chain {chains[top]}" if len(set(chains)) > 1 else ""
        return f"residues {start}–{end}{chain} move {length}"


def changes_among(molecule: Molecule | None, columns: list[str], x: np.ndarray) -> Changes:
    """The ``Changes`` for a molecule's conformations ``x``, or for a table's rows."""
    return ColumnChanges(columns, x) if molecule is None else MoleculeChanges(molecule, x)


def state_descriptions(changes: Changes, weights: np.ndarray) -> list[str]:
    """A sentence for each state of ``weights`` ``[frames, states]``, relative to state 0."""
    if weights.shape[1] == 1:
        return ["The only state."]
    from_first = [changes.between(weights[:, 0], weight) for weight in weights.T[1:]]
    first_values = {
        change.name: change.before for group in from_first for change in group if change.after
    }
    values = [f"{name} {value}" for name, value in first_values.items()][: 2 * _NAMED_CHANGES]
    details = f", with {', '.join(values)}" if values else ""
    return [
        f"The most populated state{details}.",
        *(f"From state 0: {sentence(group)}." for group in from_first),
    ]
