"""The warnings about an analysis's timescales, states, paths and ligand poses."""

import numpy as np

from pyg_diffgeo.kinetics.barriers import MOST_STATES
from pyg_diffgeo.kinetics.crossings import FEW_TRANSITIONS, LEAST_TRANSITIONS
from pyg_diffgeo.kinetics.dynamics import equal_weights
from pyg_diffgeo.kinetics.model import FEW_BARRIER_FRAMES
from pyg_diffgeo.molecules.ligands.poses import Ligand
from pyg_diffgeo.molecules.ligands.sites import MOST_SITES
from pyg_diffgeo.molecules.records import MIN_CHANNEL_FRAMES, Results
from pyg_diffgeo.molecules.report import phrases
from pyg_diffgeo.molecules.report.phrases import times

_MOVED_WEIGHT = 0.1  # the share of the weight that reweighting may move with no warning
_NAMED_STATES = 4  # poorly sampled ones that get a warning of their own
_CHECKED_PROCESSES = 5  # as many as the headline lists


def sentences(results: Results) -> list[str]:
    """All warnings that depend on the states."""
    notes = []
    if results.kinetics.predicted:
        notes += _predicted(results)
    elif results.study.estimator.is_measured:
        notes += _sampling(results) + _rare_states(results) + _chapman_kolmogorov(results)
    notes += _state_count(results) + _paths(results)
    for ligand in results.study.ligands:
        notes += _poses(ligand)
    return notes


def _state_count(results: Results) -> list[str]:
    kinetics = results.kinetics
    if len(kinetics.states) > 1 and not kinetics.has_barriers:
        return [
            "More states were asked for than have barriers between them. Some are parts of one "
            "well, and the times between those depend on where it was cut."
        ]
    if len(kinetics.states) == MOST_STATES:
        return [f"The search stops at {MOST_STATES} states, so some may hold several."]
    return []


def _paths(results: Results) -> list[str]:
    notes = []
    frames = results.routes[0].frames if results.routes else None
    if frames is not None and frames < MIN_CHANNEL_FRAMES:
        notes.append(
            "Few frames lie halfway along the main transition, so its channel and its path are "
            "rough. More transitions, or frames that are saved more often, would resolve it."
        )
    if results.no_route:
        notes.append(f"There is no path between the main states. {results.no_route}")
    return notes


def _poses(ligand: Ligand) -> list[str]:
    notes = []
    if len(ligand.poses) == MOST_SITES:
        notes.append(f"Only the {MOST_SITES} most occupied poses of {ligand.name} are kept.")
    seldom_left = any(pose.leaving and pose.leaving.value is None for pose in ligand.poses)
    if seldom_left and ligand.free:
        notes.append(
            f"{ligand.name} left some poses fewer than three times, or never. Their shares "
            "tell how long these runs stayed there, and not how strongly it binds."
        )
    return notes


def _sampling(results: Results) -> list[str]:
    kinetics = results.kinetics
    ensemble = results.study.ensemble
    notes = []
    if kinetics.unsampled:
        notes.append(
            "The slowest motion is not sampled enough. A timescale needs a barrier that was "
            f"crossed in both directions, or else {LEAST_TRANSITIONS} crossings in runs many times "
            "longer than it. Populations and free energies are not converged. Simulate for longer."
        )
    if not len(kinetics.timescales):
        return notes
    crossed = kinetics.transitions[0]
    if crossed < FEW_TRANSITIONS:
        notes.append(
            f"Only {crossed} transitions of slow process 1 were seen, so its timescale and the "
            "populations that it sets are rough."
        )
    if not kinetics.converged:
        notes.append("The slowest timescales have not settled as the lag grows, so they are rough.")
    moved = np.abs(ensemble.weight - equal_weights(ensemble.runs, kinetics.lag)).sum() / 2
    if moved > _MOVED_WEIGHT:
        notes.append(
            "The frames are not in equilibrium as they stand, so populations and free energies "
            f"come from the counted steps. That moves {moved:.0%} of the weight."
        )
    return notes


def _rare_states(results: Results) -> list[str]:
    notes = []
    for number in results.rare_states[:_NAMED_STATES]:
        state = results.kinetics.states[number]
        if not state.entries and not state.exits:
            sampling = "no run enters or leaves it"
        elif not state.exits:
            sampling = f"it was entered {times(state.entries)} and never left"
        elif not state.entries:
            sampling = f"it was left {times(state.exits)} and never entered"
        elif state.entries == state.exits == state.visits:
            sampling = f"it was visited {times(state.visits)}"
        else:
            sampling = f"it was entered {times(state.entries)} and left {times(state.exits)}"
        if 2 * min(state.entries, state.exits) >= LEAST_TRANSITIONS:
            sampling += ", but too few of those changes lasted"
        notes.append(
            f"State {number} is poorly sampled: {sampling} ({phrases.stays(results, number)}). "
            f"{results.state_descriptions[number]}"
        )
    return notes


def _chapman_kolmogorov(results: Results) -> list[str]:
    test = results.kinetics.chapman_kolmogorov
    verdicts = test.verdicts if test else ()
    failed = [state for state, verdict in enumerate(verdicts) if verdict == "fails"]
    undecided = [state for state, verdict in enumerate(verdicts) if verdict == "inconclusive"]
    notes = []
    if failed:
        notes.append(
            f"The Chapman–Kolmogorov test fails for {phrases.numbered('state', failed)}: the model "
            "forgets too soon or too late there. Try a longer lag, or another number of states."
        )
    if undecided:
        notes.append(
            f"The Chapman–Kolmogorov test is inconclusive for "
            f"{phrases.numbered('state', undecided)}, since too few transitions were seen."
        )
    return notes


def _predicted(results: Results) -> list[str]:
    clock = results.study.clock
    assert clock is not None
    if clock.calibration is None:
        trust = (
            "Its error is in no interval. That is a factor of 2 to 5 for the smallest peptides, "
            "and folding or a protein's loops can be thousands of times slower than predicted. "
            "--calibrate reduces it."
        )
    else:
        trust = f"The calibration runs made it {clock.calibration:.2g} times as fast."
    notes = [f"Times are predicted from the density of the frames and {clock.source}. {trust}"]
    listed = range(min(len(results.kinetics.timescales), _CHECKED_PROCESSES))
    bounds = [str(number + 1) for number in listed if phrases.is_lower_bound(results, number)]
    if bounds:
        notes.append(
            f"Fewer than {FEW_BARRIER_FRAMES} effective frames lie on the barrier of process(es) "
            f"{', '.join(bounds)}, so those times are only lower bounds. A bias along them would "
            "help."
        )
    return notes
