"""Files for molecular viewers."""

import itertools
import string
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from pyg_diffgeo._inputs import Array, as_float
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io.folders import PathLike
from pyg_diffgeo.structure.molecule import Molecule
from pyg_diffgeo.structure.motion import Motion

_MOST_SERIAL = 99_999
MOST_MODELS = 9999  # a PDB file has four columns for their number
_MARKS = string.ascii_uppercase + string.ascii_lowercase + string.digits
TUBE_RADII = (0.3, 1.6)  # Å
TUBE_COLORS = ("#1f6f8b", "#7fb7be", "#f2d16b", "#e08e0b", "#b3202c")
_TUBE_QUANTILE = 0.97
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
    if b_factors is None:
        b_factors = 8 * np.pi**2 / 3 * np.trace(blocks, axis1=1, axis2=2)
    factors = [*map(_fitted, np.asarray(b_factors))]
    tensors = (1e4 * blocks[:, *_ANISOU]).round().clip(-999_999, 9_999_999).astype(int)
    letters, chains = _letters(molecule), molecule.chains
    labels = [_label(molecule, atom, letters[chain]) for atom, chain in enumerate(chains)]
    tails = [
        f"{'':6}{chain[:4] if len(chain) > 1 else '':<4}{element.upper():>2}"
        for chain, element in zip(chains, molecule.elements, strict=True)
    ]
    ends = [a != b for a, b in zip(chains, [*chains[1:], None], strict=True)]

    def model(number: int, frame: np.ndarray) -> Iterator[str]:
        yield f"MODEL     {number:4d}"
        for atom, (a, b, c) in enumerate(frame.tolist()):
            label, tail = labels[atom], tails[atom]
            yield f"ATOM  {label}   {a:8.3f}{b:8.3f}{c:8.3f}  1.00{factors[atom]}{tail}"
            if ellipsoids is not None:
                yield f"ANISOU{label} {''.join(f'{u:7d}' for u in tensors[atom])}{tail[4:]}"
            if ends[atom]:
                yield "TER"
        yield "ENDMDL"

    lines = itertools.chain(
        (f"REMARK 250 MODEL {number} {text}" for number, text in enumerate(remarks, 1)),
        *itertools.starmap(model, enumerate(x.reshape(-1, len(molecule), 3), 1)),
        (f"CONECT{a + 1:5d}{b + 1:5d}" for a, b in molecule.bonds),
        ["END"],
    )
    with open(path, "w", encoding="ascii", errors="replace") as file:
        file.writelines(f"{line}\n" for line in lines)


def within_pdb_columns(frames: np.ndarray) -> np.ndarray:
    """``frames`` ``[..., atoms, 3]``, moved to the origin if a PDB file has no room for them."""
    fits = frames.min() > -999 and frames.max() < 9999
    return frames if fits else frames - frames.reshape(-1, 3).mean(0)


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


def write_tube_script(path: Path, pdb: str, molecule: Molecule, low: float, high: float) -> None:
    """A PyMOL script that draws the file ``pdb`` beside it as a tube, by its B column.

    Width and colour rise from the value ``low`` to ``high``, as they do in the reports.
    """
    is_trace = "N" not in molecule.names
    thin, thick = TUBE_RADII
    colors = "\n".join(
        f"set_color motion_{number}, [{', '.join(str(part) for part in bytes.fromhex(color[1:]))}]"
        for number, color in enumerate(TUBE_COLORS)
    )
    names = " ".join(f"motion_{number}" for number in range(len(TUBE_COLORS)))
    script = f"""\
# Width and colour show the RMSF, from {low:.2f} to {high:.2f} Angstrom. Open this file in PyMOL.
/import os; cmd.load(os.path.join(os.path.dirname(__script__), "{pdb}"), "flexibility")
hide everything, flexibility
{colors}
spectrum b, {names}, flexibility, minimum={low:.4f}, maximum={high:.4f}
# PyMOL takes a tube's radius from the B column. The RMSF stays in the occupancy column.
alter flexibility, q = b
alter flexibility, b = min(max((q - {low:.4f}) / {high - low:.4f}, 0), 1)
alter flexibility, b = {thin} + {thick - thin:.2f} * b
set cartoon_trace_atoms, {int(is_trace)}, flexibility
set cartoon_putty_transform, 7, flexibility
set cartoon_putty_radius, 1, flexibility
set cartoon_putty_scale_min, 0, flexibility
cartoon putty, flexibility
show cartoon, flexibility
show sticks, flexibility and not polymer and not name CA
bg_color white
orient flexibility
"""
    path.write_text(script, encoding="ascii")


def tube_range(values: np.ndarray) -> tuple[float, float]:
    """The values at a tube's thinnest and thickest. A floppy tail does not set the scale."""
    low, high = np.quantile(values, [0, _TUBE_QUANTILE]).tolist()
    return low, max(high, low + 0.01)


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
