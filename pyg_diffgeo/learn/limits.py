"""What the pretrained model has seen, and the words for input beyond it."""

from pyg_diffgeo.structure.molecule import Molecule

LAGS_PS = (1.0, 10.0, 100.0, 1e3, 1e4, 1e5)
_ORGANIC = {"", "H", "C", "N", "O", "S", "P", "Se", "F", "Cl", "Br", "I"}
_NUCLEOTIDES = {f"{a}{b}{c}" for a in ("", "D", "R") for b in "ACGTU" for c in ("", "3", "5")}
_NUCLEOTIDES |= {"ADE", "CYT", "GUA", "THY", "URA"}
_BEADS = {"BB", "SC1", "SC2", "SC3", "SC4"}
_MOST_WITH_HYDROGENS = 400  # atoms; it has seen hydrogens on peptides alone


def known_lag(lag: float) -> float:
    """The nearest lag that the network knows. Below it Γ is kept, and above it a step's size."""
    return min(max(lag, LAGS_PS[0]), LAGS_PS[-1])


def unknown_kinds(molecule: Molecule) -> str:
    """What the model knows nothing of, in words; empty for any protein or peptide."""
    if {name.upper() for name in molecule.residue_names} & _NUCLEOTIDES:
        return "nucleic acids"
    if set(molecule.names) & _BEADS or not molecule.bonds:
        return "coarse-grained beads"
    return ""


def beyond_range(molecule: Molecule | None, lag: float | None) -> list[str]:
    notes = []
    if molecule is not None:
        elements, large = set(molecule.elements), len(molecule) > _MOST_WITH_HYDROGENS
        kinds = {
            "metals or other rare elements": elements - _ORGANIC,
            "nucleic acids": {name.upper() for name in molecule.residue_names} & _NUCLEOTIDES,
            "coarse-grained beads": set(molecule.names) & _BEADS,
            "a protein's hydrogens": elements & {"H"} if large else set(),
        }
        unseen = [f"{kind} ({', '.join(sorted(seen)[:5])})" for kind, seen in kinds.items() if seen]
        notes += [
            f"The pretrained model has not seen {' or '.join(unseen)}. Do not rely on it near "
            "them: leave them out of the selection, or tune the model on a trajectory."
        ] * bool(unseen)
    if lag is not None and lag != (known := known_lag(lag)):
        notes.append(
            f"The pretrained model knows lags from 1 ps to 100 ns. At {lag:g} ps, "
            f"{'Γ' if lag < known else 'the size of a step'} is taken to be that at {known:g} ps."
        )
    return notes
