"""The slow coordinates in the actions of a stock PLUMED."""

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
        used = np.flatnonzero(weights) if weights.any() else np.zeros(1, int)
        # COMBINE has no constant term, so the argument of the greatest weight is shifted instead.
        shifts, top = np.zeros(len(used)), np.abs(weights[used]).argmax()
        shifts[top] = -offset / (weights[used[top]] or 1)
        return self.action(
            label,
            f"COMBINE ARG={','.join(arguments[i] for i in used)} "
            f"COEFFICIENTS={_listed(weights[used])} "
            + (f"PARAMETERS={_listed(shifts)} " if offset else "")
            + "PERIODIC=NO",
        )


def _listed(values: Iterable[float], digits: int = 15) -> str:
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
    """``descriptions`` has each coordinate by its number from 1. ``widths`` are those of hills."""
    out = _Script()
    out.comment(
        "Slow coordinates from pyg_diffgeo.",
        *(f"slow{number}: {text}" for number, text in descriptions.items()),
    )
    longest_contact = 0.0
    if reference.molecule is None:
        features = _columns(out, columns, reference.sample)
    else:
        longest_contact = _make_whole(out, module, reference)
        features = _features(out, module, reference)
    out.comment("The slow axes.")
    both = enumerate(zip(module.axes.numpy().T, module.offset.tolist(), strict=True), 1)
    axes = [out.combine(f"axis{n}", features, weights, offset) for n, (weights, offset) in both]
    _slow(out, module, axes, [*descriptions])
    out.comment("Their smooth likenesses. A slow coordinate is flat within a state, so bias these.")
    smooth = [
        out.combine(f"smooth{number}", features, weights[:-1], weights[-1])
        for number, weights in zip(descriptions, module.gentle.numpy().T, strict=True)
    ]
    seen = module.smooth(module.axes.new_tensor(reference.sample)).numpy()
    _suggest_bias(out, smooth[:_BIASED], seen[:, :_BIASED], widths[:_BIASED])
    out.comment(
        "This prints the slow coordinates, and any bias that is defined above. In a simulation,",
        "raise STRIDE to that of the trajectory: only then is it cheap.",
    )
    out.lines.append(r"PRINT ARG=(slow[0-9]+|.*\.r?bias) STRIDE=1 FILE=COLVAR FMT=%.7f")
    return PlumedInput("\n".join([*out.lines[1:], ""]), longest_contact)


def _suggest_bias(out: _Script, smooth: list[str], seen: np.ndarray, widths: np.ndarray) -> None:
    """Metadynamics on a grid, as a comment. ``seen`` has the ``smooth`` coordinates' values."""
    middle = (seen.min(0) + seen.max(0)) / 2
    reach = _REACH * np.ptp(seen, axis=0)
    out.comment(
        "The same, levelled off far beyond the analysed range, so that no run leaves the grid."
    )
    bounded = [
        out.custom(
            f"bounded_{name}",
            f"({center:.6g})+{half:.6g}*tanh((x-({center:.6g}))/{half:.6g})",
            name,
        )
        for name, center, half in zip(smooth, middle, reach, strict=True)
    ]
    low, high = middle - reach - widths, middle + reach + widths
    bins = np.ceil(_BINS_PER_WIDTH * (high - low) / widths).clip(max=_MOST_BINS)
    out.comment(
        "To bias, set TEMP and remove the mark before metad. Each SIGMA is half the narrowest "
        "state's width.",
        f"metad: METAD ARG={','.join(bounded)} SIGMA={_listed(widths, 3)} HEIGHT=1.2 PACE=500 "
        f"BIASFACTOR=10 TEMP=300 FILE=HILLS GRID_MIN={_listed(low, 6)} GRID_MAX={_listed(high, 6)} "
        f"GRID_BIN={_listed(bins)} CALC_RCT",
    )


def _columns(out: _Script, columns: list[str], sample: np.ndarray) -> list[str]:
    out.comment("Put the actions that define the table's columns before this file, and INCLUDE it.")
    labels = []
    for number, name in enumerate(columns):
        if name[:4] in ("cos ", "sin "):
            both = [columns.index(f"{kind} {name[4:]}") for kind in ("cos", "sin")]
            radius = f"{np.linalg.norm(sample[0, both]):.9g}"
            name = out.custom(f"column{number + 1}", f"{radius}*{name[:3]}(x/{radius})", name[4:])
        labels.append(name)
    return labels


def _distance_pairs(module: SlowCoordinates) -> np.ndarray:
    """The atom pairs whose distances the coordinates use."""
    pairs = module.pairs.numpy()
    return pairs[:0] if module.linear and not module.folds.shape[1] else pairs


def _make_whole(out: _Script, module: SlowCoordinates, reference: Reference) -> float:
    """After this, no action may take the nearest image. Returns the longest contact in Å."""
    assert reference.molecule is not None
    assert reference.indices is not None
    needed = np.union1d(module.torsions.numpy(), _distance_pairs(module))
    whole = walks(reference.molecule, reference.sample, needed)
    out.comment(
        "Atoms are numbered from 1, as in the full topology. Lengths must be in nm, the default.",
        "The entities follow bonds, and join molecules at their closest contact.",
    )
    number = reference.indices[:-1] + 1
    entities = (f"ENTITY{n}={_listed(number[path])}" for n, path in enumerate(whole.paths))
    out.lines.append(f"WHOLEMOLECULES {' '.join(entities)}")
    return whole.longest_contact


def _features(out: _Script, module: SlowCoordinates, reference: Reference) -> list[str]:
    assert reference.indices is not None
    number = reference.indices[:-1] + 1
    torsions, pairs = module.torsions.numpy(), _distance_pairs(module)
    angles = [
        out.action(f"t{n}", f"TORSION ATOMS={_listed(number[atoms])} NOPBC")
        for n, atoms in enumerate(torsions, 1)
    ]
    lengths = []
    for n, (a, b) in enumerate(pairs, 1):
        far = out.action(f"d{n}", f"DISTANCE ATOMS={number[a]},{number[b]} NOPBC")
        contact = f"{CONTACT_LENGTH}/(1+(x/{CONTACT / _ANGSTROMS_PER_NM})^6)"
        lengths.append(
            out.custom(f"l{n}", f"{_ANGSTROMS_PER_NM}*x" if n <= module.plain else contact, far)
        )
    angles += [
        out.combine(f"fold{n}", lengths, w[:-1], w[-1])
        for n, w in enumerate(module.folds.numpy().T, 1)
    ]
    waves = [
        out.custom(f"{kind}{k}_{angle}", f"{LEVER}*{kind}({k}*x)", angle)
        for k in range(1, module.harmonics + 1)
        for kind in ("cos", "sin")
        for angle in angles
    ]
    return waves if module.linear else waves + lengths


def _slow(out: _Script, module: SlowCoordinates, axes: list[str], numbers: list[int]) -> None:
    modes = dict(zip(numbers, module.modes.numpy().T, strict=True))
    if module.linear:
        out.comment("The slow coordinates.")
        for number, mode in modes.items():
            out.combine(f"slow{number}", axes, mode[1:] - mode[0], mode[0])
        return
    out.comment("Soft microstates on those axes; a slow coordinate is a mean over them.")
    terms = axes + [
        out.custom(f"p{i + 1}_{j + 1}", "x*y", axes[i], axes[j])
        for i, j in module.products.T.tolist()
    ]
    gaps = [
        out.combine(f"g{n}", terms, w[1:], w[0])
        for n, w in enumerate(module.polynomials.numpy().T, 1)
    ]
    out.action("nearest", f"SORT ARG={','.join(gaps)}")
    weights = [out.custom(f"w{gap}", "exp((y-x)/2)", gap, "nearest.1") for gap in gaps]
    total = out.combine("total", weights, np.ones(len(weights)))
    for number, mode in modes.items():
        out.custom(f"slow{number}", "x/y", out.combine(f"sum{number}", weights, mode), total)
