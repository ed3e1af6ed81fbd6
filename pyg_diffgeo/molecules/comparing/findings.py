"""Puts a comparison into sentences. None claims a difference that lies within its interval."""

import numpy as np

from pyg_diffgeo.molecules.comparing.differences import Difference
from pyg_diffgeo.molecules.comparing.populations import Populations, verdicts
from pyg_diffgeo.molecules.report.phrases import listing, percent

_NAMED_PLACES = 3
_QUANTITIES = {  # each one's name, and the format of a change in it
    "rmsf_angstrom": ("RMSF", "{:+.2f} Å"),
    "shift_angstrom": ("mean position", "{:.2f} Å"),
    "backbone_change": ("distribution of backbone torsions", "{:.0%}"),
    "mean": ("mean", "{:+.3g}"),
    "standard_deviation": ("standard deviation", "{:+.3g}"),
}


def findings(
    names: list[str],
    populations: list[Populations],
    labels: list[str],
    differences: dict[str, Difference],
) -> list[str]:
    texts = [f"The {len(names)} analyses have {len(populations[0].values)} shared state(s)."]
    for number, name in enumerate(names[1:], 1):
        texts.append(
            f"From {names[0]} to {name}, {_populations(populations[0], populations[number])}"
        )
        if any(np.isnan(difference.margins[number]).any() for difference in differences.values()):
            kinds = listing([_QUANTITIES[kind][0] for kind in differences])
            texts.append(
                f"The comparison cannot tell whether the {kinds} differ in {name}: the slowest "
                "motions are not sampled enough for intervals."
            )
        else:
            texts += [
                f"In {name}, {_difference(kind, difference, number, labels)}"
                for kind, difference in differences.items()
            ]
    return texts


def _populations(first: Populations, second: Populations) -> str:
    """The clause on which populations change, and on which ones the data cannot decide."""
    changed = []
    unknown = []
    for state, verdict in enumerate(verdicts(first, second)):
        shares = first.values[state], second.values[state]
        move = " to ".join(percent(share) if share else "unseen" for share in shares)
        if verdict == "changes":
            changed.append((state, move))
        elif verdict == "unknown":
            unknown.append((state, move))
    claims = "; ".join(f"state {state} goes from {move}" for state, move in changed)
    if not unknown:
        return f"{claims or 'no population changes beyond its sampling error'}."
    listed = listing([f"{state} ({move})" for state, move in unknown])
    doubt = (
        f"comparison cannot tell whether the population changes for "
        f"{'states' if len(unknown) > 1 else 'state'} {listed}: there are too few transitions."
    )
    return f"{claims}. The {doubt}" if claims else f"the {doubt}"


def _difference(kind: str, difference: Difference, number: int, labels: list[str]) -> str:
    """The clause on where one quantity differs between analysis ``number`` and the first."""
    quantity, form = _QUANTITIES[kind]
    changes = difference.changes[number]
    margins = difference.margins[number]

    def with_margin(place: int) -> str:
        margin = form.format(margins[place]).removeprefix("+")
        return f"{labels[place]} ({form.format(changes[place])} ± {margin})"

    order = np.argsort(-np.abs(changes), kind="stable")
    significant = order[np.abs(changes[order]) > margins[order]]
    if not len(significant):
        return (
            f"the {quantity} is the same within its 95% interval everywhere, even at "
            f"{with_margin(order[0])}."
        )
    more = (
        f", and at {len(significant) - _NAMED_PLACES} more"
        if len(significant) > _NAMED_PLACES
        else ""
    )
    places = ", ".join(map(with_margin, significant[:_NAMED_PLACES]))
    return f"the {quantity} changes beyond its 95% interval at {places}{more}."
