"""The figures of the page on one structure's predicted flexibility.

RMSF is the root-mean-square fluctuation, and pLDDT (predicted local distance difference test) is a
predicted structure's confidence in a residue.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import plotly.graph_objects as go

from pyg_diffgeo.io.viewers import tube_range
from pyg_diffgeo.plot._molecule import molecule_with_motion
from pyg_diffgeo.plot._style import ACCENT, INK, MUTED, WARM
from pyg_diffgeo.plot.pages._backbone import simplified, tube
from pyg_diffgeo.plot.pages._profiles import Profiles
from pyg_diffgeo.structure.molecule import alpha_carbons, residues

if TYPE_CHECKING:
    from pyg_diffgeo.molecules.flex import Flexibility
    from pyg_diffgeo.molecules.flex.evidence import Evidence
    from pyg_diffgeo.molecules.flex.removal import Removal

_HEADROOM = 1.5  # the RMSF axis ends at this multiple of the confident residues' largest
_EVIDENCE_TITLES = {
    "B-factors": "B-factor (Å²)",
    "ensemble": "RMSF (Å)",
    "conformation": "Displacement (Å)",
}


def figures(flex: Flexibility) -> dict[str, go.Figure]:
    """The page's figures, by the names that its template uses."""
    profiles = Profiles(flex.molecule)
    rmsf = flex.residue_rmsf
    limits = tube_range(rmsf[flex.core])
    b_factors = profiles.curve(flex.residue_b_factors, "Predicted", WARM)
    named = {
        "tube": tube(flex.molecule, flex.structure, rmsf, profiles.labels, limits, "RMSF (Å)"),
        "rmsf": _fluctuations(flex, profiles),
        "b_factors": profiles.figure([b_factors], "B-factor (Å²)"),
        "molecule": _ellipsoids_and_modes(flex),
        "coupling": profiles.matrix(
            flex.coupling, "Correlation", colorscale="RdBu_r", zmin=-1, zmax=1
        ),
    }
    if flex.summary["effectors"] is not None:
        named["response"] = _perturbation_response(flex, profiles)
    if flex.without is not None:
        named |= _removal(flex.without, profiles)
    for number, evidence in enumerate(flex.evidence):
        named[f"evidence-{number}"] = _evidence(evidence, profiles)
    return named


def _fluctuations(flex: Flexibility, profiles: Profiles) -> go.Figure:
    """Each residue's RMSF. Residues of low confidence are shaded, and do not set the scale."""
    all_atom_rmsf = flex.residue_mobility**0.5
    curves = [
        profiles.curve(all_atom_rmsf, "All atoms", MUTED, line_width=1),
        profiles.curve(flex.residue_rmsf, "C-alpha", ACCENT),
    ]
    result = profiles.figure(curves, "RMSF (Å)")
    has_low_confidence = ~flex.core & ~profiles.is_ligand
    if has_low_confidence.any():
        top = _HEADROOM * all_atom_rmsf[flex.core].max()
        result.add_scatter(
            y=top * has_low_confidence,
            name="Low pLDDT",
            fill="tozeroy",
            fillcolor="rgba(224,160,0,.2)",
            line={"width": 0, "shape": "hvh"},
            hoverinfo="skip",
        )
        result.update_yaxes(range=[0, top])
    return result


def _ellipsoids_and_modes(flex: Flexibility) -> go.Figure:
    """The motion in 3-D. Of a large protein, only confident C-alpha atoms are drawn."""
    alpha = alpha_carbons(flex.molecule)
    residue_of_atom = residues(flex.molecule)[0]
    confident = alpha[flex.core[residue_of_atom[alpha]]]
    molecule, atoms = simplified(flex.molecule, flex.structure, confident)
    motion = replace(flex, ellipsoids=flex.ellipsoids[atoms], modes=flex.modes[:, atoms])
    return molecule_with_motion(molecule, flex.structure[atoms], motion)


def _perturbation_response(flex: Flexibility, profiles: Profiles) -> go.Figure:
    """The confident residues' effectiveness and sensitivity, each divided by its mean."""
    effectiveness = flex.effectiveness[flex.core]
    sensitivity = flex.sensitivity[flex.core]
    curves = [
        profiles.curve(effectiveness / effectiveness.mean(), "Effectiveness", WARM, flex.core),
        profiles.curve(sensitivity / sensitivity.mean(), "Sensitivity", ACCENT, flex.core),
    ]
    return profiles.figure(curves, "Over its mean")


def _removal(removal: Removal, profiles: Profiles) -> dict[str, go.Figure]:
    """How the RMSF and the coupling change when a part of the structure is removed."""
    curves = [
        profiles.curve(removal.rmsf_with, "With it", ACCENT, removal.residues),
        profiles.curve(removal.rmsf_without, "Without it", WARM, removal.residues),
    ]
    return {
        "without": profiles.figure(curves, "RMSF (Å)"),
        "without_coupling": profiles.matrix(
            removal.coupling_change, "Change", removal.residues, colorscale="RdBu_r", zmid=0
        ),
    }


def _evidence(evidence: Evidence, profiles: Profiles) -> go.Figure:
    """The prediction beside an observed profile, with a ring where they disagree.

    Only an ensemble's RMSF has the prediction's scale. For other kinds of evidence, the prediction
    is given their mean and spread.
    """
    if evidence.kind == "ensemble":
        name = "Predicted"
        predicted = evidence.predicted
    else:
        from scipy.stats import zscore  # slow to import, and seldom needed

        name = "Predicted, scaled"
        predicted = evidence.observed.mean() + evidence.observed.std() * zscore(evidence.predicted)
    curves = [
        profiles.curve(evidence.observed, "Observed", WARM, evidence.residues),
        profiles.curve(predicted, name, ACCENT, evidence.residues),
    ]
    disagrees = evidence.disagreement != 0
    return profiles.figure(curves, _EVIDENCE_TITLES[evidence.kind]).add_scatter(
        x=evidence.residues[disagrees],
        y=evidence.observed[disagrees],
        mode="markers",
        marker={"color": INK, "symbol": "circle-open", "size": 8},
        name="Disagreement",
        hoverinfo="skip",
    )
