"""Restoring valid geometry: a conformation is drawn towards a target, against its restraints.

The atoms move in small steps, and the pull is too weak to break anything. So from a valid start no
centre is mirrored, and no chain passes through another, however far away the target is.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pyg_diffgeo.structure.repair._fire import MARGIN, descend
from pyg_diffgeo.structure.repair.restraints import Restraints, Torsions, torsion_angles

# Stiffnesses, in units of the pull's. Higher ones take more steps for no better geometry.
_BOND, _ANGLE, _CONTACT, _TORSION = 80.0, 20.0, 15.0, 50.0
_GUIDE = 10.0  # of torsions that are only asked for
_LEAP = 0.4  # Å that an atom goes at once, which is too short to pass another
_MOST_STEPS = 1500
_RELEASE = (0.5, 0.1, 0.02)  # ever weaker pulls to where the atoms are, while strain remains
_BOND_TOLERANCE, _CONTACT_TOLERANCE = 0.05, 0.2  # Å
_ANGLE_TOLERANCE = np.radians(7)  # twice the thermal spread of an angle
_TORSION_TOLERANCE = np.radians(6)  # at which a peptide is within 0.08 Å of its plane
_USABLE = 2.0  # times those tolerances, beyond which the user is warned


def repair(
    restraints: Restraints, start: np.ndarray, target: np.ndarray, guides: Torsions | None = None
) -> np.ndarray:
    """The valid conformation ``[atoms, 3]`` near ``target`` that is reached from ``start``.

    ``guides`` are torsions to turn to as well. They show a ring which way to flip.
    """
    way = target - start.astype(float)
    x = start + way * _LEAP / np.linalg.norm(way, axis=1, keepdims=True).clip(min=_LEAP)
    _settle(restraints, x, target.astype(float), guides, pull=1.0)
    for pull in _RELEASE:
        if strain(restraints, x) < 1:
            break
        _settle(restraints, x, x.copy(), None, pull)
    return x


def attainable(restraints: Restraints, x: np.ndarray) -> Restraints:
    """With each torsion as near to its ideal as the molecule at ``x`` can bring it.

    An amide in a small ring cannot be flat, and every repair would spend its steps on trying.
    """
    relaxed = x.astype(float)
    for pull in _RELEASE:
        _settle(restraints, relaxed, relaxed.copy(), None, pull)
    ideal = restraints.torsions
    is_forced = ideal.excess(relaxed) > _TORSION_TOLERANCE / 2
    angles = np.where(is_forced, torsion_angles(relaxed, ideal.atoms), ideal.angles)
    return replace(restraints, torsions=Torsions(ideal.atoms, angles))


def strain(restraints: Restraints, x: np.ndarray) -> float:
    """The worst fault of a conformation, over the tolerance for its kind."""
    faults = (
        restraints.bonds.excess(x) / _BOND_TOLERANCE,
        restraints.contacts(x, 0).excess(x) / _CONTACT_TOLERANCE,
        restraints.angles.excess(x) / _ANGLE_TOLERANCE,
        restraints.torsions.excess(x) / _TORSION_TOLERANCE,
    )
    return float(np.concatenate(faults).max(initial=0))


def strain_notes(strains: Sequence[float]) -> list[str]:
    """A warning's text, if some conformations have a ``strain`` that could not be repaired."""
    count = sum(not value < _USABLE for value in strains)
    if count == 0:
        return []
    return [
        f"{count} of {len(strains)} conformations keep a clash or a strained group. Look for "
        "tangled or overlapping atoms in the input, and minimise them before use."
    ]


def _settle(
    restraints: Restraints, x: np.ndarray, target: np.ndarray, guides: Torsions | None, pull: float
) -> None:
    """Move ``x`` to rest, in place."""
    kinds = [(restraints.torsions, _TORSION)]
    if guides is not None:
        kinds.append((guides, _GUIDE))
    quads = np.concatenate([kind.atoms for kind, _ in kinds])
    phases = np.concatenate([k * np.exp(-1j * kind.angles) for kind, k in kinds])
    bends = restraints.angles.atoms, _ANGLE * np.exp(1j * restraints.angles.bounds)
    velocity = np.zeros_like(x)
    steps = _MOST_STEPS
    while steps > 0:
        lists = restraints.bonds, restraints.contacts(x, MARGIN)
        pairs = np.concatenate([ranges.atoms for ranges in lists])
        bounds = np.concatenate([ranges.bounds for ranges in lists])
        stiffness = np.repeat([_BOND, _CONTACT], [len(ranges.atoms) for ranges in lists])
        springs = pairs, bounds, stiffness
        steps = descend(x, velocity, target, pull, steps, springs, bends, (quads, phases))
