"""What the name of a column says of it: a weight, a bias, or a bias's other output."""

import re

_LOG_WEIGHT = re.compile(
    r"(.*\.)?((log|ln)[ _(.-]?(w|(re)?weights?)\)?|lw|(weights?|w)[ _.-]?log)", re.IGNORECASE
)
_WEIGHT = re.compile(r"(.*\.)?(w|(frame[ _]|re)?weights?)", re.IGNORECASE)
_PLUMED_BIAS = re.compile(r".*\.r?bias", re.IGNORECASE)
_PLUMED_OTHER = re.compile(
    r".*\.((\w*_)?(r?bias|work)|force2|rct|zed|neff|nker|acc|sigma\w*|\w+_(cntr|kappa))",
    re.IGNORECASE,
)
# After these come the name of a bias or of a variable: energies, centres, work, forces, velocities.
_COLVARS_OTHER = re.compile(r"(E|Ep|Ek|x0|W|fa|ft|v|vr)_.+")
_RESTRAINT_CENTER = re.compile(r".*\.\w+_cntr|x0_.+")
_WRITTEN_BY_ADAPTIVE = ("rbias", "rct", "work", "zed", "neff", "nker", "acc")


def is_log_weight(name: str) -> bool:
    return bool(_LOG_WEIGHT.fullmatch(name.strip()))


def is_weight(name: str) -> bool:
    return bool(_WEIGHT.fullmatch(name.strip()))


def is_bias(name: str, program: str | None) -> bool:
    """Whether the column is a bias's energy: PLUMED's ``label.bias``, Colvars' ``E_name``."""
    if program == "Colvars":
        return name.startswith("E_")
    return bool(_PLUMED_BIAS.fullmatch(name.strip()))


def is_bookkeeping(name: str, program: str | None) -> bool:
    """Whether the column describes a bias, and so is no coordinate."""
    if program == "Colvars":
        return bool(_COLVARS_OTHER.fullmatch(name))
    # "lw" and the like may be a user's coordinate, so only the full name counts here.
    spelled_out = is_log_weight(name) and "weight" in name.lower()
    return spelled_out or bool(_PLUMED_OTHER.fullmatch(name.strip()))


def is_restraint_center(name: str, program: str | None) -> bool:
    return is_bookkeeping(name, program) and bool(_RESTRAINT_CENTER.fullmatch(name))


def is_adaptive(bias: str, names: list[str]) -> bool:
    """Whether the names show that a bias is built during the run, as by metadynamics or OPES."""
    label = action_label(bias)
    outputs = {name.lower() for name in names}
    if any(f"{label}.{output}" in outputs for output in _WRITTEN_BY_ADAPTIVE):
        return True
    return "meta" in label or "opes" in label


def action_label(bias: str) -> str:
    """``metad`` for ``metad.bias``, in lower case."""
    return bias.strip().lower().rsplit(".", 1)[0]
