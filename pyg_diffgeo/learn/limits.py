"""The lags and molecules that the pretrained model was trained on, and warnings for all others."""

from pyg_diffgeo.structure.molecule import Molecule

LAGS_PS = (1.0, 10.0, 100.0, 1e3, 1e4, 1e5)
_KNOWN_ELEMENTS = {"", "H", "C", "N", "O", "S", "P", "Se", "F", "Cl", "Br", "I"}
_NUCLEOTIDES = {"ADE", "CYT", "GUA", "THY", "URA"} | {
    f"{sugar}{base}{end}" for sugar in ("", "D", "R") for base in "ACGTU" for end in ("", "3", "5")
}
_BEAD_NAMES = {"BB", "SC1", "SC2", "SC3", "SC4"}  # of coarse-grained backbones and side chains
_MOST_ATOMS_WITH_HYDROGENS = 400  # the model has seen hydrogens on peptides alone
_MOST_EXAMPLES = 5  # names of each kind that a warning lists


def known_lag(lag: float) -> float:
    """Clip a lag in ps to the range that the network knows.

    Below that range Γ is held constant, and above it the size of a step.
    """
    return min(max(lag, LAGS_PS[0]), LAGS_PS[-1])


def unknown_kinds(molecule: Molecule) -> str:
    """Name the kind of molecule if the model knows nothing of it; empty for proteins, peptides."""
    if _nucleotides(molecule):
        return "nucleic acids"
    if set(molecule.names) & _BEAD_NAMES or not molecule.bonds:
        return "coarse-grained beads"
    return ""


def training_range_warnings(molecule: Molecule | None, lag: float | None) -> list[str]:
    """Return warnings for a molecule, or a lag in ps, outside the model's training data."""
    notes = []
    unseen = [] if molecule is None else _unseen_parts(molecule)
    if unseen:
        notes.append(
            f"The pretrained model has not seen {' or '.join(unseen)}. Do not rely on it near "
            "them: leave them out of the selection, or tune the model on a trajectory."
        )
    if lag is not None and lag != known_lag(lag):
        nearest = known_lag(lag)
        held_constant = "Γ" if lag < nearest else "the size of a step"
        notes.append(
            f"The pretrained model knows lags from 1 ps to 100 ns. At {lag:g} ps, "
            f"{held_constant} is taken to be that at {nearest:g} ps."
        )
    return notes


def _unseen_parts(molecule: Molecule) -> list[str]:
    """Describe each kind of atom or residue that the model has not seen, with examples."""
    elements = set(molecule.elements)
    is_large = len(molecule) > _MOST_ATOMS_WITH_HYDROGENS
    names_by_kind = {
        "metals or other rare elements": elements - _KNOWN_ELEMENTS,
        "nucleic acids": _nucleotides(molecule),
        "coarse-grained beads": set(molecule.names) & _BEAD_NAMES,
        "a protein's hydrogens": elements & {"H"} if is_large else set(),
    }
    return [
        f"{kind} ({', '.join(sorted(names)[:_MOST_EXAMPLES])})"
        for kind, names in names_by_kind.items()
        if names
    ]


def _nucleotides(molecule: Molecule) -> set[str]:
    return {name.upper() for name in molecule.residue_names} & _NUCLEOTIDES
