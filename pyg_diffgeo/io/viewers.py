"""Files for molecular viewers."""

import string
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pyg_diffgeo._inputs import Array, as_float
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io.folders import PathLike
from pyg_diffgeo.structure.molecule import Molecule
from pyg_diffgeo.structure.motion import Motion

_MOST_SERIAL = 99_999
_MARKS = string.ascii_uppercase + string.ascii_lowercase + string.digits
_ANISOU = ([0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2])


def write_pdb(
    path: PathLike,
    molecule: Molecule,
    frames: Array,
    ellipsoids: Array | None = None,
    remarks: Sequence[str] = (),
    *,
    b_factors: Array | None = None,
) -> None:
    """Write one conformation, or several as models, with their bonds.

    ``ellipsoids`` ``[atoms, 3, 3]`` in Å² become ANISOU records, which PyMOL's ``show ellipsoids``
    draws. ``remarks`` holds one line for each model. ``b_factors`` ``[atoms]`` are by default
    those of the ellipsoids.
    """
    x = as_float(frames, "frames").detach().cpu().numpy()
    if (
        x.shape[-2:] != (len(molecule), 3)
        or len(molecule) > _MOST_SERIAL
        or not -999.9 < x.min() <= x.max() < 9999.9
    ):
        raise InputError(
            f"A PDB file needs frames of shape [..., {len(molecule)}, 3], at most {_MOST_SERIAL:,} "
            "atoms, and coordinates from −999 to 9999 Å. Centre them first."
        )
    blocks = np.zeros((len(molecule), 3, 3)) if ellipsoids is None else np.asarray(ellipsoids)
    factors = 8 * np.pi**2 / 3 * np.trace(blocks, axis1=1, axis2=2)
    if b_factors is not None:
        factors = np.asarray(b_factors)
    tensors = (1e4 * blocks[:, *_ANISOU]).round().clip(-999_999, 9_999_999).astype(int)
    letters, chains = _letters(molecule), molecule.chains
    labels = [_label(molecule, atom, letters[chain]) for atom, chain in enumerate(chains)]
    tails = [f"{'':6}{chain[:4] if len(chain) > 1 else '':<4}" for chain in chains]
    ends = [a != b for a, b in zip(chains, [*chains[1:], None], strict=True)]
    lines = [f"REMARK 250 MODEL {number} {text}" for number, text in enumerate(remarks, 1)]
    for number, frame in enumerate(x.reshape(-1, len(molecule), 3), 1):
        lines.append(f"MODEL     {number:4d}")
        for label, element, point, factor, tensor, tail, last in zip(
            labels,
            molecule.elements,
            frame,
            map(_fitted, factors),
            tensors,
            tails,
            ends,
            strict=True,
        ):
            place, symbol = "".join(f"{value:8.3f}" for value in point), f"{element.upper():>2}"
            lines.append(f"ATOM  {label}   {place}  1.00{factor}{tail}{symbol}")
            if ellipsoids is not None:
                lines.append(
                    f"ANISOU{label} {''.join(f'{value:7d}' for value in tensor)}{tail[4:]}{symbol}"
                )
            lines += ["TER"] * last
        lines.append("ENDMDL")
    lines += [f"CONECT{a + 1:5d}{b + 1:5d}" for a, b in molecule.bonds]
    Path(path).write_text("\n".join([*lines, "END\n"]), encoding="ascii", errors="replace")


def _fitted(value: float) -> str:
    """In six columns, with as many decimals as there is room for."""
    texts = (f"{value:6.{digits}f}" for digits in (2, 1, 0))
    return next((text for text in texts if len(text) == 6), "999999")


def _letters(molecule: Molecule) -> dict[str, str]:
    """A character of its own for each chain. A longer name goes in the segment's columns."""
    letters = {chain: chain for chain in molecule.chains if len(chain) <= 1}
    for chain in dict.fromkeys(molecule.chains):
        free = (mark for mark in chain[-1:] + _MARKS if mark not in letters.values())
        letters.setdefault(chain, next(free, chain[-1:]))
    return letters


def _label(molecule: Molecule, atom: int, chain: str) -> str:
    """Columns 7 to 27: the serial number, atom, residue, chain, its number and insertion code."""
    name, number = molecule.names[atom][:4], molecule.residue_ids[atom]
    name = name if len(name) == 4 or len(molecule.elements[atom]) == 2 else f" {name}"
    residue = f"{molecule.residue_names[atom][:4]:<4}{chain:1}"
    number = number if -999 <= number <= 9999 else number % 10_000
    return f"{atom + 1:5d} {name:<4} {residue}{number:4d}{molecule.insertions[atom][:1]:1}"


def write_nmd(path: PathLike, molecule: Molecule, moves: Motion) -> None:
    """Write the soft modes for VMD's Normal Mode Wizard, each scaled by √eigenvalue."""

    def numbers(values: np.ndarray) -> str:
        return " ".join(f"{value:.4f}" for value in values.ravel())

    labels = molecule.names, molecule.residue_names, molecule.residue_ids, molecule.chains
    columns = dict(zip(("atomnames", "resnames", "resids", "chainids"), labels, strict=True))
    lines = [
        f"{key} {' '.join(''.join(str(value).split()) or 'X' for value in values)}"
        for key, values in columns.items()
    ]
    lines += ["name soft_modes", f"coordinates {numbers(moves.structure)}"]
    for number, (mode, value) in enumerate(zip(moves.modes, moves.eigenvalues, strict=True), 1):
        lines.append(f"mode {number} {value**0.5:.5g} {numbers(mode)}")
    Path(path).write_text("\n".join([*lines, ""]), encoding="utf-8")
