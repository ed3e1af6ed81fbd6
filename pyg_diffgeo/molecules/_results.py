"""What the stages of an analysis returned."""

from dataclasses import dataclass

import numpy as np

from pyg_diffgeo.io.trajectories import Trajectory
from pyg_diffgeo.kinetics.survey import Kinetics, Survey
from pyg_diffgeo.learn.features import FrameFeatures
from pyg_diffgeo.learn.scores import Scores
from pyg_diffgeo.molecules._transition import TransitionPath
from pyg_diffgeo.series.pairs import LaggedPairs


@dataclass(frozen=True)
class Results:
    trajectory: Trajectory
    pairs: LaggedPairs
    ordered: bool
    objective: str
    weight: np.ndarray
    weighted: bool
    seed: int
    trained: bool  # on this trajectory, by this analysis
    scores: Scores | None
    features: FrameFeatures
    survey: Survey
    betti: list[int] | None
    path: TransitionPath | None = None
    notes: tuple[str, ...] = ()

    @property
    def kinetics(self) -> Kinetics | None:
        """Those of a biased run are not the system's, so they are not reported."""
        return None if self.weighted else self.survey.kinetics
