"""Matching of the residues of two structures of one protein, by sequence alignment.

Each chain of one structure is aligned with each chain of the other. Where several copies of a
chain match equally well, superposition decides which belong together.
"""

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
_GAP_COST = 3.0  # of a gap of any length, where the chain has no break or end
_SAME_PROTEIN = 0.4  # score for each residue: 70% identity. Unrelated chains stay below 0.2
# Copies of a chain swap names only if the root mean square deviation (RMSD) falls by this factor.
_RENAMING_PENALTY = 1.5
_UNMATCHED_COST = 1e9  # stands for infinity, between chains whose sequences differ

Pairs = np.ndarray  # [P, 2]: a residue of the first structure, and one of the second
_ChainPair = tuple[int, int]  # a chain of the first structure, and one of the second


@dataclass(frozen=True)
class _Chain:
    name: str
    residues: np.ndarray  # their indices in the trace
    sequence: tuple[str, ...]
    gap_costs: tuple[float, ...]  # before each residue, and after the last


def match_residues(
    traces: tuple[Molecule, Molecule], x: np.ndarray, y: np.ndarray, names: tuple[str, str]
) -> Pairs:
    """Pair the residues of two structures, whose numbering and chain names may differ.

    Args:
        traces: the C-alpha atoms of the two structures.
        x: the positions of the first one's, ``[residues, 3]``.
        y: the positions of the second one's.
        names: what the error calls the structures, if they are different proteins.

    Returns:
        Indices into the two traces, ``[P, 2]``, in the first one's order.
    """
    first = _chains(traces[0], x)
    second = _chains(traces[1], y)
    scores, alignments = _align_all_chains(first, second)
    total_score = scores[linear_sum_assignment(scores, maximize=True)].sum()
    if total_score < _SAME_PROTEIN * min(len(x), len(y)):
        raise InputError(
            f"{names[0]} and {names[1]} are different proteins: the sequences of their {len(x)} "
            f"and {len(y)} residues are under 70% identical. Give two structures of one protein, "
            "or select the chains that they share."
        )
    # Try every partner of the chain that aligns best, and let the others follow by distance.
    best_chain = scores.max(1).argmax()
    anchors = [(i, j) for i, j in alignments if i == best_chain]
    trials = [_pair_by_distance(anchor, alignments, first, second, x, y) for anchor in anchors]
    _, pairs = min(trials, key=lambda trial: trial[0])
    return pairs[pairs[:, 0].argsort()]


def _chains(trace: Molecule, x: np.ndarray) -> list[_Chain]:
    residue_names = np.array([amino_acid(name) or name for name in trace.residue_names])
    chains = []
    for name in dict.fromkeys(trace.chains):
        members = np.flatnonzero(np.array(trace.chains) == name)
        inner_costs = np.where(are_linked(x[members]), _GAP_COST, 0.0).tolist()
        gap_costs = (0.0, *inner_costs, 0.0)
        chains.append(_Chain(name, members, tuple(residue_names[members]), gap_costs))
    return chains


def _align_all_chains(
    first: list[_Chain], second: list[_Chain]
) -> tuple[np.ndarray, dict[_ChainPair, Pairs]]:
    """The alignment scores ``[first, second]``, and the paired residues of the chains that match.

    Two chains that are different proteins have the score 0, and no entry in the dictionary.
    """
    cache: dict[tuple[object, ...], tuple[float, Pairs]] = {}  # copies of a chain align alike
    alignments: dict[_ChainPair, Pairs] = {}
    scores = np.zeros((len(first), len(second)))
    for i, a in enumerate(first):
        for j, b in enumerate(second):
            key = (a.sequence, a.gap_costs, b.sequence, b.gap_costs)
            if key not in cache:
                cache[key] = _align(a, b)
            score, positions = cache[key]
            if score >= _SAME_PROTEIN * min(len(a.residues), len(b.residues)):
                alignments[i, j] = np.c_[a.residues[positions[:, 0]], b.residues[positions[:, 1]]]
                scores[i, j] = score
    return scores, alignments


def _align(a: _Chain, b: _Chain) -> tuple[float, Pairs]:
    """Align two chains by Needleman–Wunsch, and return the score and the paired positions.

    Gaps are free where a chain is broken, so a missing loop is put there.
    """
    is_identical = np.array(a.sequence)[:, None] == np.array(b.sequence)
    pair_scores = np.where(is_identical, 1, -1).astype(np.int8)
    gap_in_a = np.array(a.gap_costs, np.float32)
    gap_in_b = np.array(b.gap_costs, np.float32)

    # best[i, j] is the best score of the first i residues of a with the first j of b.
    best = np.zeros((len(gap_in_a), len(gap_in_b)), np.float32)
    column_maxima = best[0].copy()
    for i in range(1, len(best)):
        paired = np.r_[0, best[i - 1, :-1] + pair_scores[i - 1]]
        row = np.maximum(paired, column_maxima - gap_in_b)
        best[i] = np.maximum(row, np.maximum.accumulate(row) - gap_in_a[i])
        column_maxima = np.maximum(column_maxima, best[i])
    return float(best[-1, -1]), _trace_back(best, pair_scores, gap_in_b)


def _trace_back(best: np.ndarray, pair_scores: np.ndarray, gap_in_b: np.ndarray) -> Pairs:
    """The paired positions along the path that ends in the last entry of the table ``best``."""
    i, j = pair_scores.shape
    positions = []
    while i > 0 and j > 0:
        if best[i, j] == best[i - 1, j - 1] + pair_scores[i - 1, j - 1]:
            i -= 1
            j -= 1
            positions.append((i, j))
        elif best[i, j] == best[:i, j].max() - gap_in_b[j]:
            i = int(best[:i, j].argmax())
        else:
            j = int(best[i, :j].argmax())
    return np.array(positions[::-1], int).reshape(-1, 2)


def _pair_by_distance(
    anchor: _ChainPair,
    alignments: dict[_ChainPair, Pairs],
    first: list[_Chain],
    second: list[_Chain],
    x: np.ndarray,
    y: np.ndarray,
) -> tuple[float, Pairs]:
    """Superpose on the ``anchor`` chains, and assign all chains by their mean squared distance.

    Returns:
        The RMSD in Å of the result, with a penalty if it renames chains, and its residue pairs.
    """
    fixed = torch.from_numpy(x).double()
    moving = torch.from_numpy(y).double()

    def squared_distances(pairs: Pairs, fitted_on: Pairs) -> np.ndarray:
        target = fixed[fitted_on[:, 0]]
        fitted = superpose_on(moving, fitted_on[:, 1], centered(target))
        offsets = fitted[pairs[:, 1]] + target.mean(0) - fixed[pairs[:, 0]]
        return offsets.square().sum(1).numpy()

    all_pairs = np.concatenate(list(alignments.values()))
    squares = squared_distances(all_pairs, fitted_on=alignments[anchor])
    ends = np.cumsum([len(pairs) for pairs in alignments.values()])
    costs = np.full((len(first), len(second)), _UNMATCHED_COST)
    for chain_pair, chain_squares in zip(alignments, np.split(squares, ends[:-1]), strict=True):
        costs[chain_pair] = chain_squares.mean()

    assignment = zip(*linear_sum_assignment(costs), strict=True)
    assigned = [chain_pair for chain_pair in assignment if chain_pair in alignments]
    pairs = np.concatenate([alignments[chain_pair] for chain_pair in assigned])
    cost = squared_distances(pairs, fitted_on=pairs).mean() ** 0.5
    if any(first[i].name != second[j].name for i, j in assigned):
        cost *= _RENAMING_PENALTY
    return cost, pairs
