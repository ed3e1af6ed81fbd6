"""Files for molecular viewers: PDB files, a PyMOL script, and modes for VMD."""

import string
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from pyg_diffgeo._inputs import Array, as_float
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io.folders import PathLike
from pyg_diffgeo.structure.molecule import Molecule
from pyg_diffgeo.structure.motion import Motion

# What the fixed columns of a PDB file have room for.
MOST_MODELS = 9999
_MOST_ATOMS = 99_999
_COORDINATE_RANGE = (-999.9, 9999.9)  # Å
_RESIDUE_NUMBERS = (-999, 9999)
_ANISOU_RANGE = (-999_999, 9_999_999)
_CHAIN_IDS = string.ascii_uppercase + string.ascii_lowercase + string.digits
_ANISOU_PER_SQUARE_ANGSTROM = 1e4
_ANISOU_ENTRIES = ([0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2])  # rows and columns: 11 22 33 12 13 23

TUBE_RADII = (0.3, 1.6)  # Å, at the tube's thinnest and thickest
TUBE_COLORS = ("#1f6f8b", "#7fb7be", "#f2d16b", "#e08e0b", "#b3202c")  # from thin to thick
_TUBE_QUANTILE = 0.97  # the tube is thickest from here on, so that a floppy tail sets no scale
_LEAST_TUBE_SPAN = 0.01  # between the values at its thinnest and thickest, which is a divisor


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
    lowest, highest = _COORDINATE_RANGE
    if (
        x.shape[-2:] != (len(molecule), 3)
        or len(molecule) > _MOST_ATOMS
        or not lowest < x.min() <= x.max() < highest
    ):
        raise InputError(
            f"A PDB file needs frames of shape [..., {len(molecule)}, 3], at most {_MOST_ATOMS:,} "
            "atoms, and coordinates from −999 to 9999 Å. Centre them first."
        )
    covariances = np.zeros((len(molecule), 3, 3)) if ellipsoids is None else np.asarray(ellipsoids)
    if b_factors is None:  # B = 8π²/3 ⟨|u|²⟩
        b_factors = 8 * np.pi**2 / 3 * np.trace(covariances, axis1=1, axis2=2)
    b_column = [_six_columns(value) for value in np.asarray(b_factors)]
    anisou = _ANISOU_PER_SQUARE_ANGSTROM * covariances[:, *_ANISOU_ENTRIES]
    anisou = anisou.round().clip(*_ANISOU_RANGE).astype(int)
    chains = molecule.chains
    chain_ids = _chain_ids(molecule)
    labels = [_atom_label(molecule, atom, chain_ids[chain]) for atom, chain in enumerate(chains)]
    tails = [_segment_and_element(molecule, atom) for atom in range(len(molecule))]
    ends_chain = [own != after for own, after in zip(chains, [*chains[1:], None], strict=True)]

    def atom_records(frame: np.ndarray) -> Iterator[str]:
        for atom, (a, b, c) in enumerate(frame.tolist()):
            position = f"{a:8.3f}{b:8.3f}{c:8.3f}"
            yield f"ATOM  {labels[atom]}   {position}  1.00{b_column[atom]}      {tails[atom]}"
            if ellipsoids is not None:
                tensor = "".join(f"{entry:7d}" for entry in anisou[atom])
                yield f"ANISOU{labels[atom]} {tensor}  {tails[atom]}"
            if ends_chain[atom]:
                yield "TER"

    remark_records = [f"REMARK 250 MODEL {n} {text}\n" for n, text in enumerate(remarks, 1)]
    models = x.reshape(-1, len(molecule), 3)
    with open(path, "w", encoding="ascii", errors="replace") as file:
        file.writelines(remark_records)
        for number, frame in enumerate(models, 1):
            file.write(f"MODEL     {number:4d}\n")
            file.writelines(f"{record}\n" for record in atom_records(frame))
            file.write("ENDMDL\n")
        file.writelines(f"CONECT{a + 1:5d}{b + 1:5d}\n" for a, b in molecule.bonds)
        file.write("END\n")


def within_pdb_columns(frames: np.ndarray) -> np.ndarray:
    """``frames`` ``[..., atoms, 3]``, moved to the origin if a PDB file has no room for them."""
    lowest, highest = map(int, _COORDINATE_RANGE)
    fits = frames.min() > lowest and frames.max() < highest
    return frames if fits else frames - frames.reshape(-1, 3).mean(0)


def _six_columns(value: float) -> str:
    """A number in six columns, with as many decimals as there is room for."""
    texts = (f"{value:6.{digits}f}" for digits in (2, 1, 0))
    return next((text for text in texts if len(text) == 6), "999999")


def _chain_ids(molecule: Molecule) -> dict[str, str]:
    """A character of its own for each chain: the last of its name, or else the first free one."""
    ids = {chain: chain for chain in molecule.chains if len(chain) <= 1}
    for chain in dict.fromkeys(molecule.chains):
        if chain not in ids:
            free = (mark for mark in chain[-1] + _CHAIN_IDS if mark not in ids.values())
            ids[chain] = next(free, chain[-1])
    return ids


def _atom_label(molecule: Molecule, atom: int, chain_id: str) -> str:
    """Columns 7 to 27: serial number, atom, residue, chain, residue number and insertion code."""
    name = molecule.names[atom][:4]
    if len(name) < 4 and len(molecule.elements[atom]) != 2:  # a one-letter element is in column 14
        name = f" {name}"
    residue = f"{molecule.residue_names[atom][:4]:<4}{chain_id:1}"
    number = molecule.residue_ids[atom]
    lowest, highest = _RESIDUE_NUMBERS
    if not lowest <= number <= highest:
        number = number % (highest + 1)
    return f"{atom + 1:5d} {name:<4} {residue}{number:4d}{molecule.insertions[atom][:1]:1}"


def _segment_and_element(molecule: Molecule, atom: int) -> str:
    """Columns 73 to 78. The segment holds a chain's name if that is longer than one character."""
    chain = molecule.chains[atom]
    segment = chain[:4] if len(chain) > 1 else ""
    return f"{segment:<4}{molecule.elements[atom].upper():>2}"


def write_tube_script(path: Path, pdb: str, molecule: Molecule, low: float, high: float) -> None:
    """Write a PyMOL script that draws the file ``pdb`` beside it as a tube.

    The B column of that file holds the root-mean-square fluctuation (RMSF) in Å.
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
    """The values at which the tube is thinnest and thickest."""
    low, high = np.quantile(values, [0, _TUBE_QUANTILE]).tolist()
    return low, max(high, low + _LEAST_TUBE_SPAN)


def write_nmd(path: PathLike, molecule: Molecule, moves: Motion) -> None:
    """Write the soft modes for VMD's Normal Mode Wizard, each scaled by √eigenvalue."""

    def numbers(values: np.ndarray) -> str:
        return " ".join(f"{value:.4f}" for value in values.ravel())

    def words(labels: Sequence[object]) -> str:
        """Each label as one word: without its spaces, and X if it is blank."""
        return " ".join("".join(str(label).split()) or "X" for label in labels)

    lines = [
        f"atomnames {words(molecule.names)}",
        f"resnames {words(molecule.residue_names)}",
        f"resids {words(molecule.residue_ids)}",
        f"chainids {words(molecule.chains)}",
        "name soft_modes",
        f"coordinates {numbers(moves.structure)}",
    ]
    for number, (mode, value) in enumerate(zip(moves.modes, moves.eigenvalues, strict=True), 1):
        lines.append(f"mode {number} {value**0.5:.5g} {numbers(mode)}")
    Path(path).write_text("\n".join([*lines, ""]), encoding="utf-8")
