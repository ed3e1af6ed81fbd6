"""What changes between two sets of frames, in a chemist's words or by a table's columns."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import softmax

from pyg_diffgeo.structure.coordinates import dihedrals
from pyg_diffgeo.structure.ligands import parts
from pyg_diffgeo.structure.molecule import (
    Molecule,
    alpha_carbons,
    first_atoms,
    residue_titles,
    residues,
)
from pyg_diffgeo.structure.torsions import torsions

_BINS, _SMOOTHING = 72, 12.0  # of a circle; the concentration of a kernel about 17° wide
_APART = 0.6  # the share of two distributions that must not overlap for a change to be named
_SIDE_CHAIN = 0.85  # their changes count a little less, so that the backbone is named first
_LEAST_TURN = np.radians(40)
_LEAST_MOVE, _PEAK = 1.5, 0.6  # Å; a moving stretch goes on while it moves this share of the most
_PROTEIN = 8  # residues; in fewer, a movement says less than the torsions do
_SWELLING = 1.1
_MOST = 3
_AROUND = np.arange(_BINS) * 2 * np.pi / _BINS
_KERNELS = softmax(_SMOOTHING * np.cos(_AROUND - _AROUND[:, None]), axis=1)


@dataclass(frozen=True)
class Change:
    """A quantity and its two values; or, with no ``after``, words that stand alone."""

    name: str
    before: str = ""
    after: str = ""

    def __str__(self) -> str:
        return f"{self.name} {self.before} → {self.after}" if self.after else self.name


def sentence(changes: list[Change]) -> str:
    return "; ".join(map(str, changes)) or "no single coordinate tells the two sides apart"


def circle_kernels(angles: np.ndarray) -> np.ndarray:
    """For each angle a smooth distribution, in a last axis of bins that are centred from −180°."""
    return _KERNELS[_bin(angles)]


def circle(angles: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The mean of those distributions ``[T, bins]``, over the rows of ``angles`` ``[n, T]``."""
    counts = np.array([np.bincount(column, weight, _BINS) for column in _bin(angles).T])
    smooth = counts.reshape(-1, _BINS) @ _KERNELS
    return smooth / smooth.sum(1, keepdims=True)


def _bin(angles: np.ndarray) -> np.ndarray:
    return np.rint((angles + np.pi) / (2 * np.pi) * _BINS).astype(int) % _BINS


def _degrees(peak: int) -> str:
    return f"{peak * 360 // _BINS - 180:+d}°".replace("-", "−").replace("+0°", "0°")


class Changes:
    """Among some frames. Each set of them is given by a weight for every frame."""

    def __init__(self, names: list[str], angles: np.ndarray, worth: np.ndarray | float) -> None:
        self.names, self.angles, self.worth = names, angles, worth

    def between(self, a: np.ndarray, b: np.ndarray) -> list[Change]:
        """The clearest few. If none is clear, the one that comes nearest."""
        if not a.any() or not b.any():
            return []
        scored = self._scored(a / a.sum(), b / b.sum())
        scored.sort(key=lambda pair: -pair[0])
        return [change for score, change in scored[:_MOST] if score >= min(_APART, scored[0][0])]

    def separation(self, a: np.ndarray, b: np.ndarray) -> float:
        """1 or more if some change is clear."""
        return (
            max((score for score, _ in self._scored(a / a.sum(), b / b.sum())), default=0) / _APART
        )

    def halfway(self, changes: list[Change], weight: np.ndarray) -> str:
        """The values that the changing quantities have in these frames."""
        if not weight.any():
            return ""
        values = self._values(weight / weight.sum())
        return ", ".join(f"{c.name} {values[c.name]}" for c in changes if c.name in values)

    def _values(self, weight: np.ndarray) -> dict[str, str]:
        return dict(
            zip(self.names, map(_degrees, circle(self.angles, weight).argmax(1)), strict=True)
        )

    def _scored(self, a: np.ndarray, b: np.ndarray) -> list[tuple[float, Change]]:
        first, second = circle(self.angles, a), circle(self.angles, b)
        before, after = first.argmax(1), second.argmax(1)
        turned = np.cos((after - before) * 2 * np.pi / _BINS) < np.cos(_LEAST_TURN)
        scores = np.abs(first - second).sum(1) / 2 * self.worth
        return [
            (scores[i], Change(self.names[i], _degrees(before[i]), _degrees(after[i])))
            for i in np.flatnonzero(turned)
        ]


class ColumnChanges(Changes):
    def __init__(self, columns: list[str], x: np.ndarray) -> None:
        angles = table_angles(columns, x)
        super().__init__(list(angles), np.array([*angles.values()]).reshape(-1, len(x)).T, 1.0)
        plain = [i for i, name in enumerate(columns) if name[4:] not in angles]
        self.columns = [
            f"column {columns[i]}" if columns[i].isdigit() else columns[i] for i in plain
        ]
        self.x = x[:, plain]

    def _values(self, weight: np.ndarray) -> dict[str, str]:
        means = (f"{mean:.3g}".replace("-", "−") for mean in weight @ self.x)
        return super()._values(weight) | dict(zip(self.columns, means, strict=True))

    def _scored(self, a: np.ndarray, b: np.ndarray) -> list[tuple[float, Change]]:
        spread = sum(np.sqrt(w @ (self.x - w @ self.x) ** 2) for w in (a, b))
        apart = np.abs((b - a) @ self.x) / (spread + 1e-300)
        before, after = self._values(a), self._values(b)
        found = (Change(name, before[name], after[name]) for name in self.columns)
        return [*super()._scored(a, b), *zip(apart / (apart + 1 - _APART), found, strict=True)]


def table_angles(columns: list[str], x: np.ndarray) -> dict[str, np.ndarray]:
    """The periodic columns of a table, from their cosines and sines."""
    names = [name[4:] for name in columns if name[:4] == "cos " and f"sin {name[4:]}" in columns]
    return {
        name: np.arctan2(*(x[:, columns.index(f"{kind} {name}")] for kind in ("sin", "cos")))
        for name in names
    }


class MoleculeChanges(Changes):
    """Of the polymer, in the superposed conformations ``x``. Ligands have poses instead."""

    def __init__(self, molecule: Molecule, x: np.ndarray) -> None:
        pieces = parts(molecule, torch.from_numpy(x[:: 1 + len(x) // 500]))
        named = torsions(molecule, x[0])
        held = np.isin(named.atoms[:, 0], pieces.held)
        angles = dihedrals(x, named.atoms[held]).numpy() if held.any() else x[:, :0, 0]
        names = [name for name, kept in zip(named.names, held, strict=True) if kept]
        super().__init__(names, angles, np.where(named.side[held], _SIDE_CHAIN, 1))
        self.molecule = molecule
        self.titles = residue_titles(molecule)
        sites, alpha = first_atoms(molecule), alpha_carbons(molecule)
        sites[residues(molecule)[0][alpha]] = alpha
        self.sites = np.intersect1d(sites, pieces.polymer) if len(sites) > 1 else pieces.polymer
        self.x = x[:, self.sites]

    def _scored(self, a: np.ndarray, b: np.ndarray) -> list[tuple[float, Change]]:
        scored, x = super()._scored(a, b), self.x
        protein = len(self.sites) >= _PROTEIN and len(set(self.titles)) > 1
        radius = np.sqrt(np.square(x - x.mean(1, keepdims=True)).sum(2).mean(1))
        if protein and max(a @ radius, b @ radius) > _SWELLING * min(a @ radius, b @ radius):
            scored.append(
                (1.4, Change("radius of gyration", *(f"{w @ radius:.1f} Å" for w in (a, b))))
            )
        moves = np.linalg.norm(np.tensordot(b - a, x, 1), axis=1)
        top = x[:, moves.argmax()]
        spread = sum(np.sqrt(w @ np.square(top - w @ top).sum(1)) for w in (a, b)) / 2
        size = moves.max() / max(spread, _LEAST_MOVE) if protein else 0
        return [*scored, (1.5 if size > 1 else _APART * size, Change(self._movement(moves)))]

    def _movement(self, moves: np.ndarray) -> str:
        chains, top = np.array(self.molecule.chains)[self.sites], int(moves.argmax())
        still = np.flatnonzero((moves < _PEAK * moves[top]) | (chains != chains[top]))
        first, last = (
            still[still < top].max(initial=-1) + 1,
            still[still > top].min(initial=len(moves)) - 1,
        )
        size = moves[first : last + 1].mean()
        length = f"{size:.0f} Å" if size >= 2 else f"{size:.1f} Å"
        if len(set(self.titles)) == 1:
            return f"atom {self.sites[top]} moves {moves[top]:.1f} Å"
        if first == last:
            return f"{self.titles[self.sites[top]]} moves {length}"
        a, b = (
            f"{self.molecule.residue_ids[i]}{self.molecule.insertions[i]}"
            for i in self.sites[[first, last]]
        )
        chain = f" of chain {chains[top]}" * (len(set(chains)) > 1)
        return f"residues {a}–{b}{chain} move {length}"


def changes_among(molecule: Molecule | None, columns: list[str], x: np.ndarray) -> Changes:
    return ColumnChanges(columns, x) if molecule is None else MoleculeChanges(molecule, x)


def state_descriptions(changes: Changes, weights: np.ndarray) -> list[str]:
    """A sentence for each column of ``weights``. The others are told from the first."""
    if weights.shape[1] == 1:
        return ["The only state."]
    others = [changes.between(weights[:, 0], weight) for weight in weights.T[1:]]
    own = {change.name: change.before for found in others for change in found if change.after}
    first = ", ".join(f"{name} {value}" for name, value in list(own.items())[: 2 * _MOST])
    return [
        f"The most populated state{f', with {first}' if first else ''}.",
        *(f"From state 0: {sentence(found)}." for found in others),
    ]
