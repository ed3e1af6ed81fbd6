"""An analysis in plain words: what was found, and what to doubt."""

from typing import Any

import numpy as np

from pyg_diffgeo.io.trajectories import Trajectory
from pyg_diffgeo.kinetics.checks import FEW_FRAMES
from pyg_diffgeo.kinetics.crossings import FEW_TRANSITIONS, LEAST_TRANSITIONS
from pyg_diffgeo.kinetics.generator import effective_frames
from pyg_diffgeo.kinetics.survey import Kinetics, Prediction
from pyg_diffgeo.learn.features import FrameFeatures
from pyg_diffgeo.learn.limits import beyond_range
from pyg_diffgeo.learn.scores import Scores
from pyg_diffgeo.molecules._results import Clock, Results
from pyg_diffgeo.series.clock import duration
from pyg_diffgeo.series.pairs import LaggedPairs
from pyg_diffgeo.series.spacing import spaced

_FEW_PAIRS = 1000  # below this the scores rest on under 100 pairs
_SATURATED = 1.15  # diffusion doubles the mean square step with the lag; full relaxation keeps it
_RELAXED_PS = 100.0  # bonds, angles and side chains have relaxed by then
_MOVED_WEIGHT = 0.1
_LISTED_TIMES, _LISTED_STAYS = 5, 3


def findings(found: Results) -> list[str]:
    survey = found.survey
    if survey.prediction and found.clock:
        texts = [_predicted_finding(survey.prediction, found.clock)]
    else:
        texts = _kinetic_findings(survey.kinetics, found.trajectory.dt)
    if found.weighted:
        texts.append(
            f"The weights leave {effective_frames(survey.terrain.weight):,.0f} effective frames of "
            f"{len(survey.terrain.weight):,}."
        )
    if found.features is not None:
        texts.append(_mobility_finding(found.features, found.trajectory))
    if fit := found.features and found.features.fitted:
        texts.append(
            f"Mobilities are exact at {fit.frames:,} frames, and fitted at the others to within "
            f"{fit.error:.0%}; they vary by {fit.spread:.0%}. --exact-mobility takes every frame."
        )
    if found.betti:
        pieces, loops, voids = found.betti
        texts.append(
            f"In the map's leading coordinates, the well-visited space has {pieces} piece(s), "
            f"{loops} loop(s) and {voids} void(s)."
        )
    if scores := found.learned.scores:
        learned, kernel, constant = scores.learned, scores.kernel, scores.constant
        texts.append(
            f"On held-out steps the learned Γ explains {learned.explained:.1%} of the "
            f"variation; the best kernel explains {kernel.explained:.1%} and a constant matrix "
            f"{constant.explained:.1%}. Their NLLs are {learned.nll:.1f}, "
            f"{kernel.nll:.1f} and {constant.nll:.1f} nats (lower is better)."
        )
    return texts


def _mobility_finding(features: FrameFeatures, trajectory: Trajectory) -> str:
    typical, molecule = np.median(features.effective_dimension), trajectory.molecule
    dimension = f"A step moves in about {typical:.1f} effective directions"
    if molecule is None:
        return f"{dimension}, of {len(trajectory.columns)}."
    atom = int(features.atom_mobility.mean(0).argmax())
    return (
        f"{dimension}, of {max(3 * len(molecule) - 6, 1)} internal ones. The most mobile atom "
        f"is {molecule.names[atom]} of {molecule.residue_names[atom]} {molecule.residue_ids[atom]}."
    )


def _predicted_finding(found: Prediction, clock: Clock) -> str:
    size = 1.0 if clock.unit == "ps" else None
    first, *rest = (
        "at least " * bound + duration(time, size)
        for time, bound in zip(found.timescales[:_LISTED_TIMES], found.lower_bound, strict=False)
    )
    low, high = (duration(time, size) for time in found.intervals[0])
    spread = "" if found.lower_bound[0] else f" (95% interval of the sampling {low} to {high})"
    return (
        f"The slowest motion is predicted to take {first}{spread}."
        + f" Next: {', '.join(rest)}." * bool(rest)
    )


def _kinetic_findings(kinetics: Kinetics | None, dt: float | None) -> list[str]:
    if kinetics is None:
        return ["No kinetics are claimed; the warnings say why."]
    if not kinetics.timescales_frames:
        return [
            "The slowest motion is not sampled enough for a timescale: it was crossed "
            f"{kinetics.transitions[0]} time(s)."
        ]
    first, *rest = (duration(time, dt) for time in kinetics.timescales_frames[:_LISTED_TIMES])
    low, high = (duration(time, dt) for time in kinetics.intervals_frames[0])
    return [
        f"The slowest motion takes {first} (95% interval {low} to {high}, at a lag of "
        f"{duration(kinetics.lag_frames, dt)}), and was crossed {kinetics.transitions[0]} "
        "times." + (f" Next: {', '.join(rest)}." if rest else "")
    ]


def cautions(found: Results, summary: dict[str, Any]) -> list[str]:
    trajectory, pairs, learned, survey = found.trajectory, found.pairs, found.learned, found.survey
    notes = [
        f"{name} has {len(run)} frames, too few for the lag of {pairs.lag}; it gives no pairs."
        for name, run in zip(trajectory.names, trajectory.runs, strict=True)
        if len(run) <= pairs.lag
    ]
    if len(pairs) < _FEW_PAIRS and (learned.trained or learned.scores):
        notes.append(f"There are only {len(pairs)} pairs of frames, so Γ and its scores are rough.")
    notes += _order_cautions(found)
    if survey.prediction and found.clock:
        notes += _predicted_cautions(survey.prediction, found.clock)
    notes += map(_excursion, summary["excursions"][:_LISTED_STAYS])
    if (more := len(summary["excursions"]) - _LISTED_STAYS) > 0:
        notes.append(f"The summary lists {more} more such excursion(s).")
    notes += _kinetic_cautions(survey.kinetics)
    moved = np.abs(survey.terrain.weight - 1 / summary["frames"]).sum() / 2
    if not found.weighted and moved > _MOVED_WEIGHT:
        notes.append(
            "The frames are not in equilibrium as they stand, so populations and free energies "
            f"come from the counted steps. That moves {moved:.0%} of the weight."
        )
    notes += _score_cautions(learned.scores, learned.trained) if learned.scores else []
    if (model := learned.model) and model.info.get("pretrained") == "untuned":
        notes += beyond_range(model.molecule, model.info["dt"])
    return notes


def _order_cautions(found: Results) -> list[str]:
    learned, notes = found.learned, []
    said = "measured" if found.survey.prediction else "claimed"
    if not found.ordered:
        notes.append(
            "Successive frames are no more alike than any two, as in an ensemble or shuffled "
            f"frames, or were declared so. So no kinetics are {said}."
            + " Γ was learned by RMM, from added noise." * (learned.objective == "rmm")
            + " Γ was learned from steps that mean nothing; use --objective rmm."
            * (learned.objective == "igm" and learned.trained)
        )
    elif learned.objective == "rmm":
        notes.append(f"RMM ignores the order of the frames, so no kinetics are {said}.")
    elif learned.model and measures_spread(found.trajectory, found.pairs):
        notes.append(
            f"Frames {duration(found.pairs.lag, found.trajectory.dt)} apart are so far apart that "
            "most motions relax between them. Γ is then a measure of spread, not of diffusion."
            + " Timescales come from time correlations, and are not affected."
            * (not found.weighted)
        )
    if found.weighted:
        notes.append(
            "The frames have weights, so the run is biased, and no timescale is measured."
            + " Its slow coordinates and committor are the biased run's."
            * (found.ordered and said == "claimed")
        )
    if said == "claimed" and (found.weighted or not found.ordered):
        notes.append(
            "To predict kinetics, give at least 50 frames, and with --geometry a Γ learned "
            "from short time steps. For a molecule the default one serves."
        )
    return notes


def _predicted_cautions(found: Prediction, clock: Clock) -> list[str]:
    if clock.calibration is None:
        trust = "Its error, often a factor of 2 to 5, is in no interval; --calibrate reduces it."
    else:
        trust = f"The calibration runs made it {clock.calibration:.2g} times as fast."
    bounds = [str(n) for n, bound in enumerate(found.lower_bound[:_LISTED_TIMES], 1) if bound]
    return [f"Times are predicted from the density of the frames and {clock.source}. {trust}"] + [
        f"Fewer than {FEW_FRAMES} effective frames lie on the barrier of process(es) "
        f"{', '.join(bounds)}, so those times are only lower bounds. A bias along them would help."
    ] * bool(bounds)


def _stay(run: int, first: int, last: int) -> str:
    return f"run {run}, " + (f"frames {first} to {last}" if first < last else f"frame {first}")


def _excursion(found: dict[str, Any]) -> str:
    stays = [_stay(stay["run"], stay["first"], stay["last"]) for stay in found["stays"]]
    return (
        f"A rare excursion is not sampled enough and was set aside ({found['description']}). It is "
        f"in {'; '.join(stays[:_LISTED_STAYS])}{'; …' * (len(stays) > _LISTED_STAYS)}."
    )


def measures_spread(trajectory: Trajectory, pairs: LaggedPairs) -> bool:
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
    crossed, notes = kinetics.transitions[0], []
    if not kinetics.timescales_frames:
        return [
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
            "The slowest timescales have not settled as the lag grows, so they may be too short."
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
