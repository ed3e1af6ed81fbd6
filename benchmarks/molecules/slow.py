"""Measure the held-out VAMP-2 score of four slow coordinates, from all, few or shuffled frames.

Each score is divided by that of deeptime's TICA on all training frames. Blocks of time go
alternately to training and to testing, and each system is run again with the two sets swapped.
"""

import dataclasses
import warnings

import numpy as np
import torch
from deeptime.decomposition import TICA, VAMP

from benchmarks.support.harness import header, public_data, row
from benchmarks.support.systems import trajectory
from pyg_diffgeo.molecules import analyze, slow_coordinates
from pyg_diffgeo.structure.rigid import mean_structure, superpose_on

SEED = 7000  # of the shuffle
SYSTEMS = {  # the options of `read`, the lag, and the length of a block
    "BPTI": ("bpti", {}, 8, 64),
    "Trypsin's C-alpha atoms": ("trypsin", {"select": "name CA"}, 10, 50),
    "Trypsin with its ligand": ("trypsin", {}, 10, 50),
    "Chignolin": ("chignolin", {}, 2, 50),
    "Hepta-glutamate": ("glu7", {}, 10, 500),
}


def score(function, blocks, lag):
    """Without the 1 that the constant function adds."""
    values = [np.asarray(function(block), float) for block in blocks]
    return VAMP(lag).fit_fetch(values).score(2) - 1


def peer(whole, blocks, lag):
    """TICA on superposed positions: of the C-alpha atoms of a protein, or else of all."""
    alpha = np.flatnonzero(np.array(whole.molecule.names) == "CA")
    atoms = alpha if len(alpha) > 12 else np.arange(len(whole.molecule))
    reference = mean_structure(torch.tensor(np.concatenate(blocks)[:, atoms]).double())

    def positions(block):
        return (
            superpose_on(torch.tensor(block).double(), atoms, reference)[:, atoms]
            .flatten(1)
            .numpy()
        )

    tica = TICA(lag, dim=4).fit_fetch([*map(positions, blocks)])
    return lambda block: tica.transform(positions(block))


def with_runs(whole, runs, stride=1):
    names = [f"block {number}" for number in range(len(runs))]
    return dataclasses.replace(whole, runs=runs, names=names, dt=stride * whole.dt)


def analysed(runs, unseen):
    """The slow coordinates of `analyze`, at each of the ``unseen`` blocks."""
    analysis = analyze(runs, geometry="pretrained", progress=False)
    bare = dataclasses.replace(analysis, model=None)  # mobilities are not wanted here
    slow = bare.apply(with_runs(runs, unseen), progress=False)["slow"]
    return np.split(slow[:, :4], len(unseen))


def ratios(whole, known, unseen, lag):
    frames = np.concatenate(known)
    shuffled = with_runs(whole, [np.random.default_rng(SEED).permutation(frames)])
    tenth = with_runs(whole, [block[::10] for block in known], 10)
    functions = [
        slow_coordinates(with_runs(whole, known), lag=lag),
        slow_coordinates(tenth, lag=1),
        slow_coordinates(shuffled, lag=None),
        peer(whole, tenth.runs, 1),
    ]
    baseline = score(peer(whole, known, lag), unseen, lag)
    scores = [score(function, unseen, lag) for function in functions]
    scores += [score(np.asarray, analysed(runs, unseen), lag) for runs in (tenth, shuffled)]
    return [baseline, *(each / baseline for each in scores)]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    header(
        "System",
        "TICA's score",
        "Ours",
        "A tenth",
        "Shuffled",
        "TICA on a tenth",
        "`analyze` on a tenth",
        "`analyze` shuffled",
    )
    for title, (name, options, lag, length) in SYSTEMS.items():
        whole = trajectory(public_data(), name, **options)
        blocks = [
            run[start : start + length]
            for run in whole.runs
            for start in range(0, len(run) - length + 1, length)
        ]
        both = [ratios(whole, blocks[n::2], blocks[1 - n :: 2], lag) for n in (0, 1)]
        row(title, *(f"{a:.2f}, {b:.2f}" for a, b in zip(*both, strict=True)))
