"""The findings and warnings about the frames and about Γ, which do not depend on the states.

In the sentences, RMM is Riemannian metric matching, NLL the negative log-likelihood, and MBAR the
multistate Bennett acceptance ratio.
"""

import numpy as np

from pyg_diffgeo.io.trajectories import Trajectory
from pyg_diffgeo.kinetics.generator import effective_frames
from pyg_diffgeo.learn.features import FrameFeatures
from pyg_diffgeo.learn.limits import training_range_warnings, unknown_kinds
from pyg_diffgeo.learn.model import LearnedCometric, is_untuned
from pyg_diffgeo.learn.scores import Scores
from pyg_diffgeo.molecules.records import Study
from pyg_diffgeo.molecules.reweighting.umbrella import Umbrella
from pyg_diffgeo.series.clock import duration
from pyg_diffgeo.series.pairs import LaggedPairs
from pyg_diffgeo.series.spacing import spaced

_FEW_PAIRS = 1000  # below this the scores rest on under 100 pairs
_SATURATED = 1.15  # diffusion doubles the mean square step with the lag; full relaxation keeps it
_RELAXED_PS = 100.0  # bonds, angles and side chains have relaxed by then
_COMPARED_PAIRS = 2000


def findings(study: Study, mobility: FrameFeatures | None) -> list[str]:
    """Sentences on the weights, the mobilities, the topology and the held-out scores of Γ."""
    texts = []
    if study.settings.weighted:
        texts.append(_weights(study))
    if study.umbrella:
        texts.append(_windows(study.umbrella))
    if mobility is not None:
        texts.append(_mobility(study, mobility))
        if fit := mobility.fitted:
            texts.append(
                f"Mobilities are exact at {fit.frames:,} frames, and fitted at the others to "
                f"within {fit.error:.0%}; they vary by {fit.spread:.0%}. --exact-mobility takes "
                "every frame."
            )
    if study.betti:
        pieces, loops, voids = study.betti
        texts.append(
            f"In the map's leading coordinates, the well-visited space has {pieces} piece(s), "
            f"{loops} loop(s) and {voids} void(s)."
        )
    if study.scores:
        texts.append(_scores(study.scores))
    return texts


def _weights(study: Study) -> str:
    weight = study.ensemble.weight
    source = study.settings.weights
    subject = f"The weights come from {source}. They" if source else "The weights"
    return f"{subject} leave {effective_frames(weight):,.0f} effective frames of {len(weight):,}."


def _scores(scores: Scores) -> str:
    learned, kernel, constant = scores.learned, scores.kernel, scores.constant
    return (
        f"On held-out steps Γ explains {learned.explained:.1%} of the "
        f"variation; the best kernel explains {kernel.explained:.1%} and a constant matrix "
        f"{constant.explained:.1%}. Their NLLs are {learned.nll:.1f}, "
        f"{kernel.nll:.1f} and {constant.nll:.1f} nats (lower is better)."
    )


def _windows(umbrella: Umbrella) -> str:
    names = " and ".join(profile.coordinate for profile in umbrella.profiles)
    return (
        f"{len(umbrella.windows)} umbrella windows along {names} are joined by MBAR. The weakest "
        f"link between them has an overlap of {umbrella.weakest_link[2]:.1%}."
    )


def _mobility(study: Study, mobility: FrameFeatures) -> str:
    molecule = study.reference.molecule
    held = study.reference.held
    typical = np.median(mobility.effective_dimension)
    dimension = f"A step moves in about {typical:.1f} effective directions"
    if molecule is None:
        return f"{dimension}, of {len(study.settings.columns)}."
    atoms = np.arange(len(molecule)) if held is None else held
    atom = atoms[mobility.atom_mobility.mean(0)[atoms].argmax()]
    return (
        f"{dimension}, of {max(3 * len(atoms) - 6, 1)} internal ones. The most mobile atom "
        f"{'' if held is None else 'outside the ligands '}is {molecule.names[atom]} of "
        f"{molecule.residue_names[atom]} {molecule.residue_ids[atom]}."
    )


def order_warnings(
    study: Study, trajectory: Trajectory, pairs: LaggedPairs, *, ordered: bool, trained: bool
) -> list[str]:
    """What the order and the spacing of the frames mean for Γ and for the kinetics."""
    settings = study.settings
    has_model = settings.units is not None
    by_rmm = settings.objective == "rmm"
    claim = "measured" if study.clock else "claimed"
    notes = []
    if not ordered:
        text = (
            "Successive frames are no more alike than any two, as in an ensemble or shuffled "
            f"frames, or were declared so. So no kinetics are {claim}."
        )
        if by_rmm:
            text += " Γ was learned by RMM, from added noise."
        elif trained:
            text += " Γ was learned from steps that mean nothing; use --objective rmm."
        notes.append(text)
    elif by_rmm:
        notes.append(f"RMM ignores the order of the frames, so no kinetics are {claim}.")
    elif has_model and measures_spread(trajectory, pairs):
        text = (
            f"Frames {duration(pairs.lag, trajectory.dt)} apart are so far apart that most motions "
            "relax between them. Γ is then a measure of spread, not of diffusion."
        )
        if not settings.weighted:
            text += " Timescales come from time correlations, and are not affected."
        notes.append(text)
    if settings.weighted:
        text = "The frames have weights, so the run is biased, and no timescale is measured."
        if ordered and not study.clock:
            text += " Its slow coordinates and committor are the biased run's."
        notes.append(text)
    if not study.clock and (settings.weighted or not ordered):
        notes.append(
            "To predict kinetics, give at least 50 frames, and with --geometry a Γ learned "
            "from short time steps. For a molecule the default one serves."
        )
    return notes


def model_warnings(
    study: Study, model: LearnedCometric | None, pair_count: int, *, trained: bool
) -> list[str]:
    """Warnings if Γ_θ rests on few data, loses to a baseline, or is outside its training range."""
    notes = []
    if pair_count < _FEW_PAIRS and (trained or study.scores):
        notes.append(f"There are only {pair_count} pairs of frames, so Γ and its scores are rough.")
    if study.scores:
        notes += _better_baselines(study.scores, trained=trained)
    if model and is_untuned(model):
        notes += training_range_warnings(model.molecule, model.info["dt"])
    molecule = study.reference.molecule
    if model and molecule and study.evidence != "Γ":
        unknown = unknown_kinds(molecule)
        if unknown:
            notes.append(
                f"The pretrained Γ does not know {unknown}, so it has no part in the slow axes."
            )
    return notes


def _better_baselines(scores: Scores, *, trained: bool) -> list[str]:
    better = [
        name
        for name, baseline in (("constant", scores.constant), ("kernel", scores.kernel))
        if baseline.explained > scores.learned.explained or baseline.nll < scores.learned.nll
    ]
    if not better:
        return []
    has_best_nll = scores.learned.nll <= min(scores.constant.nll, scores.kernel.nll)
    caveat = ", though not a better NLL" if has_best_nll else ""
    remedy = "More frames or training steps may help." if trained else "Try --geometry tune."
    return [
        f"The {' and the '.join(better)} baseline{'s have' if len(better) > 1 else ' has'} "
        f"a better held-out score than Γ{caveat}, so mobilities and modes are rough. {remedy}"
    ]


def measures_spread(trajectory: Trajectory, pairs: LaggedPairs) -> bool:
    """Whether the lag is so long that a step is as large as the spread of the frames."""
    if pairs.rigid and pairs.lag * (trajectory.dt or 0) >= _RELAXED_PS:
        return True
    at_double_lag = LaggedPairs.of(trajectory.runs, 2 * pairs.lag, 1.0, pairs.rigid)
    if len(at_double_lag) == 0:
        return False
    return _mean_square_step(at_double_lag) < _SATURATED * _mean_square_step(pairs)


def _mean_square_step(pairs: LaggedPairs) -> float:
    return float(pairs.steps(spaced(len(pairs), _COMPARED_PAIRS)).increment.square().mean())
