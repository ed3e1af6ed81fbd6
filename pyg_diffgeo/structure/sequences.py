"""Which residues of two structures of one protein are the same, by sequence."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.structure.molecule import Molecule, amino_acid
from pyg_diffgeo.structure.rigid import centered, superpose_on
from pyg_diffgeo.structure.trace import are_linked

# An identical pair of residues scores 1, and a different pair −1.
_GAP = 3.0  # the cost of a gap of any length, where the chain has no break or end
_SAME_PROTEIN = 0.4  # score for each residue: 70% identity. Unrelated chains stay below 0.2
_RENAMING = 1.5  # the factor by which the RMSD must fall for copies of a chain to swap names
_FAR = 1e9

Pairs = np.ndarray  # [P, 2]: a residue of the first structure, and one of the second


@dataclass(frozen=True)
class _Chain:
    name: str
    residues: np.ndarray
    sequence: tuple[str, ...]
    gap_costs: tuple[float, ...]  # before each residue, and after the last


def match_residues(
    traces: tuple[Molecule, Molecule], x: np.ndarray, y: np.ndarray, names: tuple[str, str]
) -> Pairs:
    """Pairs of the C-alpha atoms of two ``traces`` at ``x`` and ``y``, in the first one's order.

    Numbering and chain names may differ. Different proteins are refused, by their ``names``.
    """
    first, second = _chains(traces[0], x), _chains(traces[1], y)
    known: dict[tuple[object, ...], tuple[float, Pairs]] = {}
    options: dict[tuple[int, int], Pairs] = {}
    scores = np.zeros((len(first), len(second)))
    for i, a in enumerate(first):
        for j, b in enumerate(second):
            key = a.sequence, a.gap_costs, b.sequence, b.gap_costs
            if key not in known:
                known[key] = _aligned(a, b)
            score, places = known[key]
            if score >= _SAME_PROTEIN * min(len(a.residues), len(b.residues)):
                options[i, j] = np.c_[a.residues[places[:, 0]], b.residues[places[:, 1]]]
                scores[i, j] = score
    if scores[linear_sum_assignment(scores, True)].sum() < _SAME_PROTEIN * min(len(x), len(y)):
        raise InputError(
            f"{names[0]} and {names[1]} are different proteins: the sequences of their {len(x)} "
            f"and {len(y)} residues are under 70% identical. Give two structures of one protein, "
            "or select the chains that they share."
        )
    seeds = [pair for pair in options if pair[0] == scores.max(1).argmax()]
    trials = [_pairing(seed, options, first, second, x, y) for seed in seeds]
    pairs = min(trials, key=lambda trial: trial[0])[1]
    return pairs[pairs[:, 0].argsort()]


def _chains(trace: Molecule, x: np.ndarray) -> list[_Chain]:
    names = np.array([amino_acid(name) or name for name in trace.residue_names])
    chains = []
    for name in dict.fromkeys(trace.chains):
        members = np.flatnonzero(np.array(trace.chains) == name)
        gap_costs = 0.0, *(_GAP * are_linked(x[members])).tolist(), 0.0
        chains.append(_Chain(name, members, tuple(names[members]), gap_costs))
    return chains


def _aligned(a: _Chain, b: _Chain) -> tuple[float, Pairs]:
    """Needleman–Wunsch, with free gaps where a chain is broken, so a missing loop is put there."""
    agree = np.where(np.array(a.sequence)[:, None] == np.array(b.sequence), 1, -1).astype(np.int8)
    cost_in_a, cost_in_b = (np.array(chain.gap_costs, np.float32) for chain in (a, b))
    best = np.zeros((len(cost_in_a), len(cost_in_b)), np.float32)  # of each two prefixes
    above = best[0].copy()  # the best of each column so far
    for i in range(1, len(best)):
        row = np.maximum(np.r_[0, best[i - 1, :-1] + agree[i - 1]], above - cost_in_b)
        best[i] = np.maximum(row, np.maximum.accumulate(row) - cost_in_a[i])
        above = np.maximum(above, best[i])
    i, j, places = len(a.sequence), len(b.sequence), []
    while i and j:
        if best[i, j] == best[i - 1, j - 1] + agree[i - 1, j - 1]:
            i, j = i - 1, j - 1
            places.append((i, j))
        elif best[i, j] == best[:i, j].max() - cost_in_b[j]:
            i = int(best[:i, j].argmax())
        else:
            j = int(best[i, :j].argmax())
    return float(best[-1, -1]), np.array(places[::-1], int).reshape(-1, 2)


def _pairing(
    seed: tuple[int, int],
    options: dict[tuple[int, int], Pairs],
    first: list[_Chain],
    second: list[_Chain],
    x: np.ndarray,
    y: np.ndarray,
) -> tuple[float, Pairs]:
    """Superpose on one pair of chains, and pair the others by distance. Gives a cost in Å too."""
    fixed, moving = torch.from_numpy(x).double(), torch.from_numpy(y).double()

    def squares(pairs: Pairs, on: Pairs) -> np.ndarray:
        fitted = superpose_on(moving, on[:, 1], centered(fixed[on[:, 0]]))
        offsets = fitted[pairs[:, 1]] + fixed[on[:, 0]].mean(0) - fixed[pairs[:, 0]]
        return offsets.square().sum(1).numpy()

    sizes = [len(pairs) for pairs in options.values()]
    apart = np.split(squares(np.concatenate([*options.values()]), options[seed]), np.cumsum(sizes))
    costs = np.full((len(first), len(second)), _FAR)
    for chains, each in zip(options, apart, strict=False):
        costs[chains] = each.mean()
    chosen = [pair for pair in zip(*linear_sum_assignment(costs), strict=True) if pair in options]
    pairs = np.concatenate([options[pair] for pair in chosen])
    is_renamed = any(first[i].name != second[j].name for i, j in chosen)
    rmsd = squares(pairs, pairs).mean() ** 0.5
    return (_RENAMING * rmsd if is_renamed else rmsd), pairs
