"""Figures of how a trajectory's residues move: fluctuations, shifts, mobility and coupling."""

from typing import Any

import numpy as np
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from pyg_diffgeo.plot._style import ACCENT, COLORS, LEGEND_ABOVE, as_text, figure, label_ticks
from pyg_diffgeo.structure.molecule import Molecule, residue_rmsf, residues
from pyg_diffgeo.structure.motion import Motion

_MOST_TICKS = 10


def _residue_axis(molecule: Molecule) -> dict[str, Any]:
    labels = [as_text(label) for label in residues(molecule)[1]]
    return {"title": "Residue"} | label_ticks(labels, _MOST_TICKS)


def rmsf(molecule: Molecule, atom_rmsf: np.ndarray) -> go.Figure:
    """Each residue's root-mean-square fluctuation (RMSF), from those of the atoms in Å."""
    curve = go.Scatter(y=residue_rmsf(molecule, atom_rmsf), line_color=ACCENT)
    return figure(
        [curve],
        height=280,
        xaxis=_residue_axis(molecule),
        yaxis={"title": "RMSF (Å)", "rangemode": "tozero"},
    )


def shifts(molecule: Molecule, process_sides: list[np.ndarray]) -> go.Figure:
    """How far each residue moves between the two sides ``[2, atoms, 3]`` of each slow process."""
    curves = [
        go.Scatter(
            y=residue_rmsf(molecule, np.linalg.norm(sides[1] - sides[0], axis=1)),
            name=f"Process {number}",
            line_color=color,
        )
        for number, (sides, color) in enumerate(zip(process_sides, COLORS, strict=False), 1)
    ]
    return figure(
        curves,
        height=320,
        showlegend=True,
        legend=LEGEND_ABOVE,
        xaxis=_residue_axis(molecule),
        yaxis={"title": "Shift (Å)", "rangemode": "tozero"},
    )


def mobility_and_coupling(
    molecule: Molecule, state_motions: list[Motion], atoms: np.ndarray, units: str
) -> go.Figure:
    """Mobility in each state, and the coupling in the first, for the residues of these atoms."""
    rows = np.unique(residues(molecule)[0][atoms])
    empty = figure([], height=400, showlegend=True, legend={"orientation": "h", "y": 1.12})
    result = make_subplots(1, 2, figure=empty, horizontal_spacing=0.15)
    for state, (motion, color) in enumerate(zip(state_motions, COLORS, strict=False)):
        result.add_scatter(
            y=motion.residue_mobility[rows], name=f"State {state}", line_color=color, row=1, col=1
        )
    result.add_heatmap(
        z=state_motions[0].coupling[np.ix_(rows, rows)],
        zmin=-1,
        zmax=1,
        colorscale="RdBu_r",
        colorbar={"title": "Coupling<br>(correlation)", "thickness": 12},
        row=1,
        col=2,
    )
    axis = _residue_axis(molecule.take(atoms))
    result.update_yaxes(title=f"Mobility ({units})", rangemode="tozero", row=1, col=1)
    return result.update_xaxes(axis).update_yaxes(axis, row=1, col=2)
