"""The figures of the page on a morph between two structures."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import plotly.graph_objects as go

from pyg_diffgeo.io.viewers import tube_range
from pyg_diffgeo.plot._molecule import movie
from pyg_diffgeo.plot._style import ACCENT, WARM, figure
from pyg_diffgeo.plot.pages._backbone import simplified, tube
from pyg_diffgeo.plot.pages._profiles import Profiles
from pyg_diffgeo.series.spacing import spaced
from pyg_diffgeo.structure.molecule import alpha_carbons

if TYPE_CHECKING:
    from pyg_diffgeo.molecules.morphing import Morph

_MOST_FRAMES = 40  # more make the page slow and add nothing to the eye


def figures(morph: Morph) -> dict[str, go.Figure]:
    """The page's figures, by the names that its template uses."""
    profiles = Profiles(morph.molecule)
    molecule, atoms = simplified(morph.molecule, morph.frames[0], alpha_carbons(morph.molecule))
    frames = morph.frames[spaced(len(morph.frames), _MOST_FRAMES)]
    displacement = morph.displacement
    limits = tube_range(displacement)
    title = "Displacement (Å)"
    named = {
        "movie": movie(molecule, frames[:, atoms]),
        "tube": tube(morph.molecule, frames[0], displacement, profiles.labels, limits, title),
        "displacement": profiles.figure([profiles.curve(displacement, title, ACCENT)], title),
    }
    if not np.isnan(morph.overlap).any():
        named["overlap"] = _mode_overlap(morph)
    return named


def _mode_overlap(morph: Morph) -> go.Figure:
    """The share of the change that the softest modes of each end structure explain."""
    of_start, of_end = morph.overlap
    curves = [
        go.Scatter(x0=1, y=of_start**2, name="Of the start", line_color=ACCENT),
        go.Scatter(x0=1, y=of_end**2, name="Of the end", line_color=WARM),
    ]
    return figure(
        curves,
        height=300,
        xaxis={"title": "Number of softest modes", "dtick": 1},
        yaxis={"title": "Share of the change", "range": [0, 1], "tickformat": ".0%"},
        showlegend=True,
    )
