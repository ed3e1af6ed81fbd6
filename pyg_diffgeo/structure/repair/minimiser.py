"""Restrained energy minimisation, which pulls a conformation towards a target and keeps it valid.

The atoms move in small steps, and the pull is too weak to break anything. So from a valid start no
centre is mirrored, and no chain passes through another, however far away the target is.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pyg_diffgeo.structure.repair._fire import MARGIN, descend
from pyg_diffgeo.structure.repair.restraints import Restraints, TorsionRestraints, torsion_angles

# Stiffnesses, in units of the pull's. Higher ones take more steps for no better geometry.
_BOND_STIFFNESS = 80.0
_ANGLE_STIFFNESS = 20.0
_CONTACT_STIFFNESS = 15.0
_TORSION_STIFFNESS = 50.0
_GUIDE_STIFFNESS = 10.0  # of torsions that are only asked for

_FIRST_MOVE = 0.4  # Å that an atom goes at once, which is too short to pass another
_MOST_STEPS = 1500  # of one minimisation
_RELAXING_PULLS = (0.5, 0.1, 0.02)  # ever weaker pulls to where the atoms are, while strain remains

_BOND_TOLERANCE = 0.05  # Å
_CONTACT_TOLERANCE = 0.2  # Å
_ANGLE_TOLERANCE = np.radians(7)  # twice the thermal spread of an angle
_TORSION_TOLERANCE = np.radians(6)  # at which a peptide is within 0.08 Å of its plane
_MOST_USABLE_STRAIN = 2.0  # times those tolerances, beyond which the user is warned


def repair(
    restraints: Restraints,
    start: np.ndarray,
    target: np.ndarray,
    guides: TorsionRestraints | None = None,
) -> np.ndarray:
    """Move a valid conformation ``start`` ``[atoms, 3]`` as near to ``target`` as it stays valid.

    ``guides`` are torsions to turn to as well. They show a ring which way to flip.
    """
    offset = target - start.astype(float)
    distance = np.linalg.norm(offset, axis=1, keepdims=True)
    x = start + offset * _FIRST_MOVE / distance.clip(min=_FIRST_MOVE)
    _minimise(restraints, x, target=target.astype(float), pull=1.0, guides=guides)
    for pull in _RELAXING_PULLS:
        if strain(restraints, x) < 1:
            break
        _minimise(restraints, x, target=x.copy(), pull=pull)
    return x


def attainable(restraints: Restraints, x: np.ndarray) -> Restraints:
    """Replace each ideal torsion that the molecule at ``x`` cannot reach by the nearest it can.

    An amide in a small ring cannot be flat, and every repair would spend its steps on trying.
    """
    relaxed = x.astype(float)
    for pull in _RELAXING_PULLS:
        _minimise(restraints, relaxed, target=relaxed.copy(), pull=pull)
    ideal = restraints.torsions
    is_out_of_reach = ideal.excess(relaxed) > _TORSION_TOLERANCE / 2
    angles = np.where(is_out_of_reach, torsion_angles(relaxed, ideal.atoms), ideal.angles)
    return replace(restraints, torsions=TorsionRestraints(ideal.atoms, angles))


def strain(restraints: Restraints, x: np.ndarray) -> float:
    """The worst violation of a restraint, in units of its tolerance. Below 1, ``x`` is valid."""
    violations = (
        restraints.bonds.excess(x) / _BOND_TOLERANCE,
        restraints.contacts(x, margin=0).excess(x) / _CONTACT_TOLERANCE,
        restraints.angles.excess(x) / _ANGLE_TOLERANCE,
        restraints.torsions.excess(x) / _TORSION_TOLERANCE,
    )
    return float(np.concatenate(violations).max(initial=0))


def strain_notes(strains: Sequence[float]) -> list[str]:
    """A warning's text, if some conformations have a ``strain`` that could not be repaired."""
    count = sum(not value < _MOST_USABLE_STRAIN for value in strains)  # NaN counts too
    if count == 0:
        return []
    return [
        f"{count} of {len(strains)} conformations keep a clash or a strained group. Look for "
        "tangled or overlapping atoms in the input, and minimise them before use."
    ]


def _minimise(
    restraints: Restraints,
    x: np.ndarray,
    target: np.ndarray,
    pull: float,
    guides: TorsionRestraints | None = None,
) -> None:
    """Minimise ``x`` in place, with a spring of stiffness ``pull`` from each atom to its target."""
    angle_terms = _angle_terms(restraints)
    torsion_terms = _torsion_terms(restraints, guides)
    velocity = np.zeros_like(x)
    steps_left = _MOST_STEPS
    while steps_left > 0:  # the loop returns whenever its list of contacts is out of date
        distance_terms = _distance_terms(restraints, x)
        steps_left = descend(
            x, velocity, target, pull, steps_left, distance_terms, angle_terms, torsion_terms
        )


def _distance_terms(
    restraints: Restraints, x: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The atoms, bounds and stiffnesses of the bonds, and of the near contacts at ``x``."""
    bonds = restraints.bonds
    contacts = restraints.contacts(x, MARGIN)
    pairs = np.concatenate([bonds.atoms, contacts.atoms])
    bounds = np.concatenate([bonds.bounds, contacts.bounds])
    counts = [len(bonds.atoms), len(contacts.atoms)]
    return pairs, bounds, np.repeat([_BOND_STIFFNESS, _CONTACT_STIFFNESS], counts)


def _angle_terms(restraints: Restraints) -> tuple[np.ndarray, np.ndarray]:
    """The atoms of the angles, and k·exp(iθ₀) for the stiffness k and both bounds θ₀ of each."""
    return restraints.angles.atoms, _ANGLE_STIFFNESS * np.exp(1j * restraints.angles.bounds)


def _torsion_terms(
    restraints: Restraints, guides: TorsionRestraints | None
) -> tuple[np.ndarray, np.ndarray]:
    """The atoms of the torsions, and k·exp(−iφ₀) for the stiffness k and the angle φ₀ of each."""
    groups = [(restraints.torsions, _TORSION_STIFFNESS)]
    if guides is not None:
        groups.append((guides, _GUIDE_STIFFNESS))
    atoms = np.concatenate([group.atoms for group, _ in groups])
    phases = np.concatenate([stiffness * np.exp(-1j * group.angles) for group, stiffness in groups])
    return atoms, phases
