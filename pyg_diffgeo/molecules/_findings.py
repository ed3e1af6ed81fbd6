"""An analysis in plain words: what was found, and what to doubt."""

import numpy as np

from pyg_diffgeo.io.trajectories import Trajectory
from pyg_diffgeo.kinetics.processes import FEW_TRANSITIONS, LEAST_TRANSITIONS
from pyg_diffgeo.kinetics.survey import Kinetics
from pyg_diffgeo.learn.scores import Scores
from pyg_diffgeo.molecules._results import Results
from pyg_diffgeo.series.frames import spaced
from pyg_diffgeo.series.pairs import LaggedPairs

_FEW_PAIRS = 1000  # below this the scores rest on under 100 pairs
_MARKOV_GAP = 0.1
_SATURATED = 1.15  # diffusion doubles the mean square step with the lag; full relaxation keeps it
_RELAXED_PS = 100.0  # bonds, angles and side chains have relaxed by then


def duration(frames: float, dt: float | None) -> str:
    """A number of frames in a fitting unit of time."""
    if dt is None:
        return f"{float(f'{frames:.3g}'):g} frames"
    unit, size = next(
        (u, s) for u, s in (("µs", 1e6), ("ns", 1e3), ("ps", 1)) if frames * dt >= s or s == 1
    )
    return f"{frames * dt / size:.3g} {unit}"


def findings(found: Results) -> list[str]:
    features, molecule, states = found.features, found.trajectory.molecule, found.survey.states
    texts = _kinetic_findings(found.kinetics, found.trajectory.dt)
    shares = ", ".join(f"{state.population:.0%}" for state in states)
    timed = found.kinetics and found.kinetics.timescales_frames
    kind = "metastable states" if timed else "groups of frames, not known to be metastable,"
    texts.append(f"There are {len(states)} {kind} with populations of {shares}.")
    if (path := found.path) is not None:
        start, end = found.survey.ends
        rise = path.free_energy.max() - path.free_energy[0]
        texts.append(
            f"The path from state {start} to state {end} climbs {rise:.1f} kT in free energy."
        )
    typical = np.median(features.effective_dimension)
    dimension = f"A step moves in about {typical:.1f} effective directions"
    if molecule is None:
        texts.append(f"{dimension}, of {len(found.trajectory.columns)}.")
    else:
        atom = int(features.atom_mobility.mean(0).argmax())
        texts.append(
            f"{dimension}, of {max(3 * len(molecule) - 6, 1)} internal ones. The most mobile atom "
            f"is {molecule.names[atom]} of {molecule.residue_names[atom]} "
            f"{molecule.residue_ids[atom]}."
        )
    if found.betti:
        pieces, loops, voids = found.betti
        texts.append(
            f"In the map's leading coordinates, the well-visited space has {pieces} piece(s), "
            f"{loops} loop(s) and {voids} void(s)."
        )
    if scores := found.scores:
        learned, kernel, constant = scores.learned, scores.kernel, scores.constant
        texts.append(
            f"On held-out steps the learned Γ explains {learned.explained:.1%} of the "
            f"variation; the best kernel explains {kernel.explained:.1%} and a constant matrix "
            f"{constant.explained:.1%}. Their NLLs are {learned.nll:.1f}, "
            f"{kernel.nll:.1f} and {constant.nll:.1f} nats (lower is better)."
        )
    return texts


def _kinetic_findings(kinetics: Kinetics | None, dt: float | None) -> list[str]:
    if kinetics is None:
        return ["No kinetics are claimed; the warnings say why."]
    if not kinetics.timescales_frames:
        return [
            "The slowest motion is not sampled enough for a timescale: it was crossed "
            f"{kinetics.transitions[0]} time(s)."
        ]
    first, *rest = (duration(time, dt) for time in kinetics.timescales_frames)
    low, high = (duration(time, dt) for time in kinetics.intervals_frames[0])
    return [
        f"The slowest motion takes {first} (95% interval {low} to {high}, at a lag of "
        f"{duration(kinetics.lag_frames, dt)}), and was crossed {kinetics.transitions[0]} "
        "times." + (f" Next: {', '.join(rest)}." if rest else "")
    ]


def cautions(found: Results) -> list[str]:
    trajectory, pairs = found.trajectory, found.pairs
    notes = [
        f"{name} has {len(run)} frames, too few for the lag of {pairs.lag}; it gives no pairs."
        for name, run in zip(trajectory.names, trajectory.runs, strict=True)
        if len(run) <= pairs.lag
    ]
    if len(pairs) < _FEW_PAIRS:
        notes.append(f"There are only {len(pairs)} pairs of frames, so Γ and its scores are rough.")
    if not found.ordered:
        noisy = found.objective == "rmm"
        remedy = "Γ was learned by RMM, from added noise." if noisy else "Use --objective rmm."
        remedy = remedy if noisy or found.trained else "Γ is the given model's, at its own lag."
        notes.append(
            "Successive frames are no more alike than any two, as in an ensemble or shuffled "
            f"frames, so no kinetics are claimed. {remedy}"
        )
    elif found.objective == "rmm":
        notes.append("RMM ignores the order of the frames, so no kinetics are claimed.")
    elif _measures_spread(trajectory, pairs):
        notes.append(
            f"Frames {duration(pairs.lag, trajectory.dt)} apart are so far apart that most motions "
            "relax between them. Γ is then a measure of spread, not of diffusion. Timescales come "
            "from time correlations, and are not affected."
        )
    if found.weighted:
        notes.append(
            "The frames have weights, so the run is biased. Its kinetics, Γ and committor are the "
            "biased run's, and no timescale is reported."
        )
    notes += _kinetic_cautions(found.kinetics)
    return notes + (_score_cautions(found.scores, found.trained) if found.scores else [])


def _measures_spread(trajectory: Trajectory, pairs: LaggedPairs) -> bool:
    if pairs.rigid and pairs.lag * (trajectory.dt or 0) >= _RELAXED_PS:
        return True
    double = LaggedPairs.of(trajectory.runs, 2 * pairs.lag, 1.0, pairs.rigid)
    if len(double) == 0:
        return False
    short, long = (
        float(p.steps(spaced(len(p), 2000)).increment.square().mean()) for p in (pairs, double)
    )
    return long < _SATURATED * short


def _kinetic_cautions(kinetics: Kinetics | None) -> list[str]:
    if kinetics is None:
        return []
    crossed, check = kinetics.transitions[0], kinetics.chapman_kolmogorov
    notes = [
        f"{kinetics.excursions} rare excursion(s), slower than what is reported, are not "
        "sampled enough and were set aside."
    ] * bool(kinetics.excursions)
    if check is None:
        return [
            *notes,
            "The slowest motion is not sampled enough: a timescale needs at least "
            f"{LEAST_TRANSITIONS} transitions, runs many times longer than it, and frames closer "
            "than it. Populations and free energies are not converged either. Simulate for longer.",
        ]
    if crossed < FEW_TRANSITIONS:
        notes.append(
            f"Only {crossed} transitions were seen, so the timescale and the populations are rough."
        )
    if not kinetics.converged:
        notes.append(
            "The slowest timescale has not settled as the lag grows, so it may be too short."
        )
    if check.largest_gap > _MARKOV_GAP:
        notes.append(
            f"The Chapman–Kolmogorov check is off by {check.largest_gap:.2f}: the states have "
            "memory, or too few transitions."
        )
    return notes


def _score_cautions(scores: Scores, trained: bool) -> list[str]:
    remedy = "More frames or more training steps may help." if trained else "Try --geometry auto."
    return [
        f"The {name} baseline has a better held-out {label} than the learned Γ. {remedy}"
        for name, rival in (("constant", scores.constant), ("kernel", scores.kernel))
        for label, gain in (
            ("explained share", rival.explained - scores.learned.explained),
            ("NLL", scores.learned.nll - rival.nll),
        )
        if gain > 0
    ]
