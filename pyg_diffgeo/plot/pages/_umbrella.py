"""Figures of umbrella windows: the free-energy profile, and the windows' overlap."""

import numpy as np
import plotly.graph_objects as go

from pyg_diffgeo.molecules.reweighting.umbrella import Profile, Umbrella
from pyg_diffgeo.plot._style import ACCENT, MUTED, as_text, figure

_TICK_DROP = 0.06  # of the profile's height, from its lowest point to the windows' ticks


def free_energy(profile: Profile, umbrella: Umbrella) -> go.Figure:
    """The free energy with its 95% band, and a tick at each window's centre."""
    is_sampled = np.isfinite(profile.free_energy)
    x = profile.centers[is_sampled]
    low, high = profile.intervals[is_sampled].T
    band = go.Scatter(
        x=np.r_[x, x[::-1]],
        y=np.r_[high, low[::-1]],
        fill="toself",
        fillcolor=ACCENT,
        opacity=0.25,
        mode="none",
        hoverinfo="skip",
    )
    curve = go.Scatter(x=profile.centers, y=profile.free_energy, mode="lines", line_color=ACCENT)
    centers = [window.centers.get(profile.coordinate) for window in umbrella.windows]
    ticks = go.Scatter(
        x=centers,
        y=np.full(len(centers), -_TICK_DROP * np.nanmax(profile.free_energy)),
        mode="markers",
        marker={"symbol": "line-ns-open", "color": MUTED, "size": 10},
        text=[f"Window {number}" for number in range(len(centers))],
        hoverinfo="text+x",
    )
    titles = {"xaxis_title": as_text(profile.coordinate), "yaxis_title": "Free energy (kT)"}
    return figure([band, curve, ticks], height=340).update_layout(**titles)


def overlap(umbrella: Umbrella) -> go.Figure:
    """The overlap of each pair of windows, as a heat map."""
    cells = go.Heatmap(
        z=100 * umbrella.overlap,
        colorscale=["#ffffff", ACCENT],
        colorbar={"title": "Overlap (%)", "thickness": 12},
        hovertemplate="Windows %{y} and %{x}: %{z:.1f}%<extra></extra>",
    )
    axis = {"title": "Window", "constrain": "domain", "showgrid": False, "zeroline": False}
    return figure([cells], height=420, xaxis=axis, yaxis=axis | {"scaleanchor": "x"})
