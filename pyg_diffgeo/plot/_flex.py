"""The figures of a structure's flexibility, and of a morph."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import plotly.graph_objects as go
from scipy.stats import zscore

from pyg_diffgeo.io.viewers import tube_range
from pyg_diffgeo.plot._molecule import drawn, movie
from pyg_diffgeo.plot._profiles import Profiles
from pyg_diffgeo.plot._style import ACCENT, MUTED, WARM, figure
from pyg_diffgeo.plot._tube import tube
from pyg_diffgeo.series.spacing import spaced
from pyg_diffgeo.structure.molecule import Molecule, alpha_carbons, residues
from pyg_diffgeo.structure.trace import are_linked, linked_trace

if TYPE_CHECKING:
    from pyg_diffgeo.molecules.flex import Flexibility
    from pyg_diffgeo.molecules.flex.evidence import Evidence
    from pyg_diffgeo.molecules.flex.removal import Removal
    from pyg_diffgeo.molecules.morphing import Morph

_MOST_ATOMS, _MOST_FRAMES = 300, 40  # more make the page slow and add nothing to the eye
_OBSERVED = {
    "B-factors": "B-factor (Å²)",
    "ensemble": "RMSF (Å)",
    "conformation": "Displacement (Å)",
}


def figures(flex: Flexibility) -> dict[str, go.Figure]:
    over, rmsf = Profiles(flex.molecule), flex.residue_rmsf
    limits = tube_range(rmsf[flex.core])
    b_factors = over.curve(flex.residue_b_factors, "Predicted", WARM)
    shown = {
        "tube": tube(flex.molecule, flex.structure, rmsf, over.labels, limits, "RMSF (Å)"),
        "rmsf": _fluctuations(flex, over),
        "b_factors": over.figure([b_factors], "B-factor (Å²)"),
        "molecule": _in_space(flex),
        "coupling": over.matrix(flex.coupling, "Correlation", colorscale="RdBu_r", zmin=-1, zmax=1),
    }
    if flex.summary["effectors"] is not None:
        shown["response"] = _response(flex, over)
    if flex.without is not None:
        shown |= _removal(flex.without, over)
    for number, evidence in enumerate(flex.evidence):
        shown[f"evidence-{number}"] = _evidence(evidence, over)
    return shown


def morph_figures(morph: Morph) -> dict[str, go.Figure]:
    over, distances = Profiles(morph.molecule), morph.displacement
    trace, atoms = _as_trace(morph.molecule, morph.frames[0], alpha_carbons(morph.molecule))
    frames = morph.frames[spaced(len(morph.frames), _MOST_FRAMES)]
    title = "Displacement (Å)"
    shown = {
        "movie": movie(trace, frames[:, atoms]),
        "tube": tube(
            morph.molecule, frames[0], distances, over.labels, tube_range(distances), title
        ),
        "displacement": over.figure([over.curve(distances, title, ACCENT)], title),
    }
    if not np.isnan(morph.overlap).any():
        ends = zip(morph.overlap, ("Of the start", "Of the end"), (ACCENT, WARM), strict=True)
        shown["overlap"] = figure(
            [
                go.Scatter(x0=1, y=each**2, name=name, line_color=color)
                for each, name, color in ends
            ],
            height=300,
            xaxis={"title": "Number of softest modes", "dtick": 1},
            yaxis={"title": "Share of the change", "range": [0, 1], "tickformat": ".0%"},
            showlegend=True,
        )
    return shown


def _fluctuations(flex: Flexibility, over: Profiles) -> go.Figure:
    """Residues of low confidence are shaded, and do not set the scale."""
    every = flex.residue_mobility**0.5
    curves = [
        over.curve(every, "All atoms", MUTED, line_width=1),
        over.curve(flex.residue_rmsf, "C-alpha", ACCENT),
    ]
    result = over.figure(curves, "RMSF (Å)")
    unsure = ~flex.core & ~over.is_ligand
    if unsure.any():
        top = 1.5 * every[flex.core].max()
        shade = {"fill": "tozeroy", "line": {"width": 0, "shape": "hvh"}, "hoverinfo": "skip"}
        result.add_scatter(
            y=top * unsure, name="Low pLDDT", fillcolor="rgba(224,160,0,.2)", **shade
        )
        result.update_yaxes(range=[0, top])
    return result


def _response(flex: Flexibility, over: Profiles) -> go.Figure:
    """Each profile is divided by its mean."""
    profiles = {
        "Effectiveness": (flex.effectiveness, WARM),
        "Sensitivity": (flex.sensitivity, ACCENT),
    }
    curves = [
        over.curve(values[flex.core] / values[flex.core].mean(), name, color, flex.core)
        for name, (values, color) in profiles.items()
    ]
    return over.figure(curves, "Over its mean")


def _removal(removal: Removal, over: Profiles) -> dict[str, go.Figure]:
    curves = [
        over.curve(removal.rmsf_with, "With it", ACCENT, removal.residues),
        over.curve(removal.rmsf_without, "Without it", WARM, removal.residues),
    ]
    change = removal.coupling_change
    return {
        "without": over.figure(curves, "RMSF (Å)"),
        "without_coupling": over.matrix(
            change, "Change", removal.residues, colorscale="RdBu_r", zmid=0
        ),
    }


def _evidence(evidence: Evidence, over: Profiles) -> go.Figure:
    """Only an RMSF has the prediction's scale. For other kinds it gets their mean and spread."""
    predicted, name = evidence.predicted, "Predicted"
    if evidence.kind != "ensemble":
        predicted = evidence.observed.mean() + evidence.observed.std() * zscore(predicted)
        name = "Predicted, scaled"
    curves = [
        over.curve(evidence.observed, "Observed", WARM, evidence.residues),
        over.curve(predicted, name, ACCENT, evidence.residues),
    ]
    apart = evidence.disagreement != 0
    marker = {"color": "#20262b", "symbol": "circle-open", "size": 8}
    return over.figure(curves, _OBSERVED[evidence.kind]).add_scatter(
        x=evidence.residues[apart],
        y=evidence.observed[apart],
        mode="markers",
        marker=marker,
        name="Disagreement",
        hoverinfo="skip",
    )


def _as_trace(molecule: Molecule, x: np.ndarray, alpha: np.ndarray) -> tuple[Molecule, np.ndarray]:
    """What is drawn of a molecule, and its atoms: of a protein, the C-alpha atoms ``alpha``."""
    if len(x) <= _MOST_ATOMS or len(alpha) < 3:
        return molecule, np.arange(len(x))
    return linked_trace(molecule.take(alpha), are_linked(x[alpha])), alpha


def _in_space(flex: Flexibility) -> go.Figure:
    alpha = alpha_carbons(flex.molecule)
    confident = alpha[flex.core[residues(flex.molecule)[0][alpha]]]
    trace, atoms = _as_trace(flex.molecule, flex.structure, confident)
    moves = replace(flex, ellipsoids=flex.ellipsoids[atoms], modes=flex.modes[:, atoms])
    return drawn(trace, flex.structure[atoms], moves)
