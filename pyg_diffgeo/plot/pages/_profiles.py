"""Curves and matrices over the residues of one structure, with chains and ligands told apart."""

from typing import Any

import numpy as np
import plotly.graph_objects as go

from pyg_diffgeo.plot._style import LEGEND_ABOVE, MUTED, as_text, figure, label_ticks, stride
from pyg_diffgeo.structure.ligands import ligand_residues
from pyg_diffgeo.structure.molecule import Molecule, first_atoms, residues

_MOST_TICKS = 7
_MOST_DIVIDERS = 60  # lines between chains
_MOST_CELLS = 500  # along a matrix's side; more make the page slow and add nothing to the eye


class Profiles:
    """Makes figures that share an axis of residues.

    Where a method takes ``members``, the values belong to those residues alone.
    """

    def __init__(self, molecule: Molecule) -> None:
        self.chains = np.array(molecule.chains)[first_atoms(molecule)]
        self.is_ligand = ligand_residues(molecule)
        has_several_chains = len(set(self.chains)) > 1
        self.labels = [
            as_text(f"{chain}:{name}" if has_several_chains else name)
            for chain, name in zip(self.chains, residues(molecule)[1], strict=True)
        ]

    def _axis(self, members: np.ndarray | None = None) -> dict[str, Any]:
        labels = self.labels if members is None else [self.labels[n] for n in members]
        return {"title": "Residue"} | label_ticks(labels, _MOST_TICKS)

    def curve(
        self, values: np.ndarray, name: str, color: str, members: Any = slice(None), **options: Any
    ) -> list[go.Scatter]:
        """The traces of one profile: a line over the chains, and a point for each ligand."""
        y = np.full(len(self.labels), np.nan)
        y[members] = values
        options |= {
            "name": name,
            "legendgroup": name,
            "text": self.labels,
            "hovertemplate": "%{text}: %{y:.3g}<extra></extra>",
        }
        line = go.Scatter(y=np.where(self.is_ligand, np.nan, y), mode="lines", **options)
        points = go.Scatter(y=np.where(self.is_ligand, y, np.nan), mode="markers", **options)
        return [line.update(line_color=color), points.update(marker_color=color, showlegend=False)]

    def figure(self, curves: list[list[go.Scatter]], title: str) -> go.Figure:
        """A figure of some ``curve`` results, with a vertical line wherever a chain ends."""
        result = figure(
            [trace for curve in curves for trace in curve],
            height=300,
            xaxis=self._axis() | {"range": [-1, len(self.labels)]},
            yaxis={"title": title, "rangemode": "tozero"},
            showlegend=len(curves) > 1,
            legend=LEGEND_ABOVE,
        )
        in_chain = np.flatnonzero(~self.is_ligand)
        chain_ends = in_chain[:-1][self.chains[in_chain[1:]] != self.chains[in_chain[:-1]]]
        for end in chain_ends[:_MOST_DIVIDERS]:
            result.add_vline(end + 0.5, line={"color": MUTED, "width": 1})
        return result

    def matrix(
        self, values: np.ndarray, title: str, members: np.ndarray | None = None, **style: Any
    ) -> go.Figure:
        """A square heat map of a value for each pair of residues."""
        step = stride(len(values), _MOST_CELLS)
        cells = go.Heatmap(z=values[::step, ::step], dx=step, dy=step, **style)
        cells.update(colorbar={"title": title, "thickness": 12})
        axis = self._axis(members) | {"constrain": "domain"}
        return figure([cells], height=560, xaxis=axis, yaxis=axis | {"scaleanchor": "x"})
