"""Writes the slow coordinates as an input file for PLUMED, in its standard actions only.

The file repeats the steps of ``module.SlowCoordinates``: features, slow axes, soft microstates.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from pyg_diffgeo.molecules.exporting._whole import walks
from pyg_diffgeo.molecules.exporting.module import SlowCoordinates
from pyg_diffgeo.molecules.records import Reference
from pyg_diffgeo.structure.descriptors import CONTACT, CONTACT_LENGTH, LEVER

_ANGSTROMS_PER_NM = 10
_BIASED = 2  # coordinates in the suggested bias
_REACH = 1.5  # of the bias from the middle, in analysed ranges; within the range it bends by 4%
_BINS_PER_WIDTH = 3  # of a hill; PLUMED asks for at least two
_MOST_BINS = 2000


class _Script:
    """The lines of a PLUMED input. A method that adds an action returns its label."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    def comment(self, *lines: str) -> None:
        self.lines += ["", *(f"# {' '.join(line.split())}".rstrip() for line in lines)]

    def action(self, label: str, text: str) -> str:
        self.lines.append(f"{label}: {text}")
        return label

    def custom(self, label: str, function: str, *arguments: str) -> str:
        return self.action(label, f"CUSTOM ARG={','.join(arguments)} FUNC={function} PERIODIC=NO")

    def combine(
        self, label: str, arguments: list[str], weights: np.ndarray, offset: float = 0
    ) -> str:
        """Add the action Σ weight · argument + offset, leaving out the terms of weight 0."""
        used = np.flatnonzero(weights) if weights.any() else np.zeros(1, int)
        words = [
            "COMBINE",
            f"ARG={','.join(arguments[i] for i in used)}",
            f"COEFFICIENTS={_comma_separated(weights[used])}",
        ]
        if offset:
            # COMBINE has no constant term, so the argument of the greatest weight is shifted
            # instead.
            greatest = np.abs(weights[used]).argmax()
            shifts = np.zeros(len(used))
            shifts[greatest] = -offset / (weights[used[greatest]] or 1)
            words.append(f"PARAMETERS={_comma_separated(shifts)}")
        return self.action(label, " ".join([*words, "PERIODIC=NO"]))


def _comma_separated(values: Iterable[float], digits: int = 15) -> str:
    return ",".join(f"{value:.{digits}g}" for value in values)


@dataclass(frozen=True)
class PlumedInput:
    """The ``text`` of ``plumed.dat``, and the longest contact in Å by which it joins molecules."""

    text: str
    longest_contact: float


def plumed_input(
    module: SlowCoordinates,
    reference: Reference,
    columns: list[str],
    descriptions: dict[int, str],
    widths: np.ndarray,
) -> PlumedInput:
    """The input that computes and prints the coordinates, and suggests a bias on them.

    Args:
        columns: the names of a table's columns.
        descriptions: a sentence on each coordinate, by its number from 1.
        widths: the width of the metadynamics hills along each smooth coordinate.
    """
    script = _Script()
    script.comment(
        "Slow coordinates from pyg_diffgeo.",
        *(f"slow{number}: {text}" for number, text in descriptions.items()),
    )
    longest_contact = 0.0
    if reference.molecule is None:
        features = _add_columns(script, columns, reference.sample)
    else:
        longest_contact = _make_whole(script, module, reference)
        features = _add_features(script, module, reference)
    script.comment("The slow axes.")
    affine_maps = zip(module.axes.numpy().T, module.offset.tolist(), strict=True)
    axes = [
        script.combine(f"axis{number}", features, weights, offset)
        for number, (weights, offset) in enumerate(affine_maps, 1)
    ]
    _add_slow_coordinates(script, module, axes, [*descriptions])
    script.comment(
        "Their smooth likenesses. A slow coordinate is flat within a state, so bias these."
    )
    smooth = [
        script.combine(f"smooth{number}", features, weights[:-1], weights[-1])
        for number, weights in zip(descriptions, module.gentle.numpy().T, strict=True)
    ]
    sampled = module.smooth(module.axes.new_tensor(reference.sample)).numpy()
    _suggest_bias(script, smooth[:_BIASED], sampled[:, :_BIASED], widths[:_BIASED])
    script.comment(
        "This prints the slow coordinates, and any bias that is defined above. In a simulation,",
        "raise STRIDE to that of the trajectory: only then is it cheap.",
    )
    script.lines.append(r"PRINT ARG=(slow[0-9]+|.*\.r?bias) STRIDE=1 FILE=COLVAR FMT=%.7f")
    return PlumedInput("\n".join([*script.lines[1:], ""]), longest_contact)


def _suggest_bias(
    script: _Script, smooth: list[str], sampled: np.ndarray, widths: np.ndarray
) -> None:
    """Add metadynamics on a grid, as a comment. ``sampled`` holds the coordinates' values."""
    middle = (sampled.min(0) + sampled.max(0)) / 2
    reach = _REACH * np.ptp(sampled, axis=0)
    script.comment(
        "The same, levelled off far beyond the analysed range, so that no run leaves the grid."
    )
    bounded = [
        script.custom(
            f"bounded_{name}",
            f"({center:.6g})+{half:.6g}*tanh((x-({center:.6g}))/{half:.6g})",
            name,
        )
        for name, center, half in zip(smooth, middle, reach, strict=True)
    ]
    low, high = middle - reach - widths, middle + reach + widths
    bins = np.ceil(_BINS_PER_WIDTH * (high - low) / widths).clip(max=_MOST_BINS)
    script.comment(
        "To bias, set TEMP and remove the mark before metad. Each SIGMA is half the narrowest "
        "state's width.",
        f"metad: METAD ARG={','.join(bounded)} SIGMA={_comma_separated(widths, digits=3)} "
        "HEIGHT=1.2 PACE=500 BIASFACTOR=10 TEMP=300 FILE=HILLS "
        f"GRID_MIN={_comma_separated(low, digits=6)} GRID_MAX={_comma_separated(high, digits=6)} "
        f"GRID_BIN={_comma_separated(bins)} CALC_RCT",
    )


def _add_columns(script: _Script, columns: list[str], sample: np.ndarray) -> list[str]:
    """The labels of a table's columns. Cosines and sines are computed from their angle."""
    script.comment(
        "Put the actions that define the table's columns before this file, and INCLUDE it."
    )
    labels = []
    for number, name in enumerate(columns):
        if name[:4] in ("cos ", "sin "):
            cos_and_sin = [columns.index(f"{kind} {name[4:]}") for kind in ("cos", "sin")]
            radius = f"{np.linalg.norm(sample[0, cos_and_sin]):.9g}"
            name = script.custom(
                f"column{number + 1}", f"{radius}*{name[:3]}(x/{radius})", name[4:]
            )
        labels.append(name)
    return labels


def _distance_pairs(module: SlowCoordinates) -> np.ndarray:
    """The atom pairs whose distances the coordinates use."""
    pairs = module.pairs.numpy()
    return pairs[:0] if module.linear and not module.folds.shape[1] else pairs


def _make_whole(script: _Script, module: SlowCoordinates, reference: Reference) -> float:
    """Add ``WHOLEMOLECULES``, and return the longest contact in Å by which it joins molecules.

    No later action may take the nearest image.
    """
    assert reference.molecule is not None
    assert reference.indices is not None
    needed = np.union1d(module.torsions.numpy(), _distance_pairs(module))
    whole = walks(reference.molecule, reference.sample, needed)
    script.comment(
        "Atoms are numbered from 1, as in the full topology. Lengths must be in nm, the default.",
        "The entities follow bonds, and join molecules at their closest contact.",
    )
    number = reference.indices[:-1] + 1
    entities = (f"ENTITY{n}={_comma_separated(number[path])}" for n, path in enumerate(whole.paths))
    script.lines.append(f"WHOLEMOLECULES {' '.join(entities)}")
    return whole.longest_contact


def _add_features(script: _Script, module: SlowCoordinates, reference: Reference) -> list[str]:
    """Add a molecule's descriptors, and return their labels in the module's order."""
    assert reference.indices is not None
    serial = reference.indices[:-1] + 1
    angles = [
        script.action(f"t{n}", f"TORSION ATOMS={_comma_separated(serial[atoms])} NOPBC")
        for n, atoms in enumerate(module.torsions.numpy(), 1)
    ]
    in_angstroms = f"{_ANGSTROMS_PER_NM}*x"
    contact = f"{CONTACT_LENGTH}/(1+(x/{CONTACT / _ANGSTROMS_PER_NM})^6)"
    lengths = []
    for n, (a, b) in enumerate(_distance_pairs(module), 1):
        distance = script.action(f"d{n}", f"DISTANCE ATOMS={serial[a]},{serial[b]} NOPBC")
        lengths.append(
            script.custom(f"l{n}", in_angstroms if n <= module.plain else contact, distance)
        )
    angles += [
        script.combine(f"fold{n}", lengths, weights[:-1], weights[-1])
        for n, weights in enumerate(module.folds.numpy().T, 1)
    ]
    waves = [
        script.custom(f"{kind}{k}_{angle}", f"{LEVER}*{kind}({k}*x)", angle)
        for k in range(1, module.harmonics + 1)
        for kind in ("cos", "sin")
        for angle in angles
    ]
    return waves if module.linear else waves + lengths


def _add_slow_coordinates(
    script: _Script, module: SlowCoordinates, axes: list[str], numbers: list[int]
) -> None:
    """Add the slow coordinates with these ``numbers``, as functions of the ``axes``."""
    modes = dict(zip(numbers, module.modes.numpy().T, strict=True))
    if module.linear:
        script.comment("The slow coordinates.")
        for number, mode in modes.items():
            script.combine(f"slow{number}", axes, mode[1:] - mode[0], mode[0])
        return
    script.comment("Soft microstates on those axes; a slow coordinate is a mean over them.")
    terms = axes + [
        script.custom(f"p{i + 1}_{j + 1}", "x*y", axes[i], axes[j])
        for i, j in module.products.T.tolist()
    ]
    squared_distances = [
        script.combine(f"g{n}", terms, w[1:], w[0])
        for n, w in enumerate(module.polynomials.numpy().T, 1)
    ]
    # A softmax, shifted by the nearest microstate's distance so that it cannot underflow.
    script.action("nearest", f"SORT ARG={','.join(squared_distances)}")
    weights = [
        script.custom(f"w{distance}", "exp((y-x)/2)", distance, "nearest.1")
        for distance in squared_distances
    ]
    total = script.combine("total", weights, np.ones(len(weights)))
    for number, mode in modes.items():
        script.custom(f"slow{number}", "x/y", script.combine(f"sum{number}", weights, mode), total)
