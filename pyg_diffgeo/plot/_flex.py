"""The figures of a structure's flexibility."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import plotly.graph_objects as go

from pyg_diffgeo.plot._molecule import drawn
from pyg_diffgeo.plot._style import ACCENT, MUTED, WARM, as_text, figure
from pyg_diffgeo.structure.molecule import TRACE_BOND, alpha_carbons, first_atoms

if TYPE_CHECKING:
    from pyg_diffgeo.molecules.flex import Flexibility

_MOST_ATOMS, _MOST_CELLS = 300, 500  # more make the page slow and add nothing to the eye


def figures(found: Flexibility) -> dict[str, go.Figure]:
    chains = np.array(found.molecule.chains)[first_atoms(found.molecule)]
    named = zip(chains, found.residues, strict=True)
    labels = [as_text(f"{chain}:" * (len(set(chains)) > 1) + name) for chain, name in named]
    ticks = np.arange(0, len(labels), -(-len(labels) // 7))
    axis = {"title": "Residue", "tickvals": ticks, "ticktext": [labels[tick] for tick in ticks]}
    hover = "%{text}: %{y:.2f} Å<extra></extra>"
    curve = go.Scatter(y=found.residue_rmsf, text=labels, hovertemplate=hover, line_color=ACCENT)
    every = go.Scatter(y=found.residue_mobility**0.5, line={"color": MUTED, "width": 1})
    every.update(hoverinfo="skip")
    rmsf = figure(
        [every, curve], height=320, xaxis=axis, yaxis={"title": "RMSF (Å)", "rangemode": "tozero"}
    )
    crystal = go.Scatter(y=found.residue_b_factors, text=labels, line_color=WARM)
    crystal.update(hovertemplate="%{text}: %{y:.0f} Å²<extra></extra>")
    b_factors = figure(
        [crystal], height=260, xaxis=axis, yaxis={"title": "B-factor (Å²)", "rangemode": "tozero"}
    )
    for end in np.flatnonzero(chains[1:] != chains[:-1])[:60]:
        for curves in (rmsf, b_factors):
            curves.add_vline(end + 0.5, line={"color": MUTED, "width": 1})
    step = -(-len(labels) // _MOST_CELLS)
    cells = go.Heatmap(z=found.coupling[::step, ::step], dx=step, dy=step, zmin=-1, zmax=1)
    cells.update(colorscale="RdBu_r", colorbar={"title": "Correlation", "thickness": 12})
    square = axis | {"constrain": "domain"}
    coupling = figure([cells], height=560, xaxis=square, yaxis=square | {"scaleanchor": "x"})
    return {
        "rmsf": rmsf,
        "b_factors": b_factors,
        "molecule": _in_space(found),
        "coupling": coupling,
    }


def _in_space(found: Flexibility) -> go.Figure:
    """A protein is drawn as its trace."""
    molecule, x = found.molecule, found.structure
    atoms = alpha_carbons(molecule)
    if len(x) <= _MOST_ATOMS or len(atoms) < 3:
        return drawn(molecule, x, found)
    joined = np.flatnonzero(np.linalg.norm(np.diff(x[atoms], axis=0), axis=1) < TRACE_BOND)
    trace = replace(molecule.take(atoms), bonds=np.c_[joined, joined + 1].tolist())
    return drawn(
        trace,
        x[atoms],
        replace(found, ellipsoids=found.ellipsoids[atoms], modes=found.modes[:, atoms]),
    )
