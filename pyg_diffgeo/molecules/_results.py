"""What the stages of an analysis returned, before it is cut into states."""

from dataclasses import dataclass

from pyg_diffgeo.io.trajectories import Trajectory
from pyg_diffgeo.kinetics.survey import Survey
from pyg_diffgeo.learn.features import FrameFeatures
from pyg_diffgeo.learn.model import LearnedCometric
from pyg_diffgeo.learn.scores import Scores
from pyg_diffgeo.series.pairs import LaggedPairs


@dataclass(frozen=True)
class Learned:
    """Γ_θ, whether this analysis ``trained`` it, and its held-out scores."""

    model: LearnedCometric | None
    objective: str
    trained: bool = False
    scores: Scores | None = None


@dataclass(frozen=True)
class Clock:
    """The Γ that predicted the kinetics: its origin, its unit of time, and its calibration."""

    source: str
    unit: str
    calibration: float | None = None


@dataclass(frozen=True)
class Results:
    """``excursions`` has a description of each that the survey set aside."""

    trajectory: Trajectory
    pairs: LaggedPairs
    ordered: bool
    weighted: bool
    seed: int
    align: str | None
    learned: Learned
    features: FrameFeatures | None
    survey: Survey
    clock: Clock | None
    excursions: list[str]
    betti: list[int] | None
    surfaces: list[list[str]]
