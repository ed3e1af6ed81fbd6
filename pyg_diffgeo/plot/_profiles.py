"""Curves over the residues of one molecule."""

from typing import Any

import numpy as np
import plotly.graph_objects as go

from pyg_diffgeo.plot._style import MUTED, as_text, figure
from pyg_diffgeo.structure.ligands import ligand_residues
from pyg_diffgeo.structure.molecule import Molecule, first_atoms, residues

_TICKS = 7
_MOST_DIVIDERS = 60
_MOST_CELLS = 500  # more make the page slow and add nothing to the eye


class Profiles:
    """Figures that share an axis of residues."""

    def __init__(self, molecule: Molecule) -> None:
        self.chains = np.array(molecule.chains)[first_atoms(molecule)]
        self.is_ligand = ligand_residues(molecule)
        several = len(set(self.chains)) > 1
        self.labels = [
            as_text(f"{chain}:{name}" if several else name)
            for chain, name in zip(self.chains, residues(molecule)[1], strict=True)
        ]

    def axis(self, members: np.ndarray | None = None) -> dict[str, Any]:
        """Over all residues, or over the ``members`` alone."""
        labels = self.labels if members is None else [self.labels[n] for n in members]
        ticks = np.arange(0, len(labels), -(-len(labels) // _TICKS))
        return {"title": "Residue", "tickvals": ticks, "ticktext": [labels[n] for n in ticks]}

    def curve(
        self, values: np.ndarray, name: str, color: str, members: Any = slice(None), **options: Any
    ) -> list[go.Scatter]:
        """A line over the chains, and a point for each ligand. ``members`` have the ``values``."""
        y = np.full(len(self.labels), np.nan)
        y[members] = values
        options |= {"name": name, "legendgroup": name, "text": self.labels}
        options |= {"hovertemplate": "%{text}: %{y:.3g}<extra></extra>"}
        line = go.Scatter(y=np.where(self.is_ligand, np.nan, y), mode="lines", **options)
        points = go.Scatter(y=np.where(self.is_ligand, y, np.nan), mode="markers", **options)
        return [line.update(line_color=color), points.update(marker_color=color, showlegend=False)]

    def figure(self, curves: list[list[go.Scatter]], title: str, **layout: Any) -> go.Figure:
        result = figure(
            [trace for curve in curves for trace in curve],
            height=300,
            xaxis=self.axis() | {"range": [-1, len(self.labels)]},
            yaxis={"title": title, "rangemode": "tozero"},
            showlegend=len(curves) > 1,
            legend={"orientation": "h", "y": 1.15},
        )
        in_chain = np.flatnonzero(~self.is_ligand)
        ends = in_chain[:-1][self.chains[in_chain[1:]] != self.chains[in_chain[:-1]]]
        for end in ends[:_MOST_DIVIDERS]:
            result.add_vline(end + 0.5, line={"color": MUTED, "width": 1})
        return result.update_layout(**layout)

    def matrix(
        self, values: np.ndarray, title: str, members: np.ndarray | None = None, **style: Any
    ) -> go.Figure:
        step = -(-len(values) // _MOST_CELLS)
        cells = go.Heatmap(z=values[::step, ::step], dx=step, dy=step, **style)
        cells.update(colorbar={"title": title, "thickness": 12})
        square = self.axis(members) | {"constrain": "domain"}
        return figure([cells], height=560, xaxis=square, yaxis=square | {"scaleanchor": "x"})
