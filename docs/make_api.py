"""Write api.md from the package's exported names and their docstrings."""

import ast
import functools
import inspect
import re
import textwrap
from pathlib import Path

from pyg_diffgeo.calculus.differential import CriticalPoints
from pyg_diffgeo.exterior.hodge import Complex, HodgeDecomposition, Topology
from pyg_diffgeo.kinetics.model import State
from pyg_diffgeo.kinetics.timescales import ImpliedTimescales
from pyg_diffgeo.kinetics.validation import ChapmanKolmogorov
from pyg_diffgeo.molecules.analysis import Motion, Pathway, Surface, TransitionPath
from pyg_diffgeo.molecules.comparing import Comparison
from pyg_diffgeo.molecules.flex import Flexibility
from pyg_diffgeo.molecules.flex.evidence import Evidence
from pyg_diffgeo.molecules.flex.removal import Removal
from pyg_diffgeo.molecules.ligands.poses import Ligand, Pose
from pyg_diffgeo.molecules.ligands.residence import Rate
from pyg_diffgeo.molecules.morphing import Morph
from pyg_diffgeo.molecules.reweighting.umbrella import Profile, Umbrella, UmbrellaWindow
from pyg_diffgeo.molecules.reweighting.weights import Weights, WeightSource
from pyg_diffgeo.molecules.slow.coordinates import SlowCoordinates

# Classes that calls return, and that users do not build.
RESULTS = Complex, Topology, HodgeDecomposition, CriticalPoints, TransitionPath, Motion, Flexibility
RESULTS += Pathway, Surface, Comparison, State, ImpliedTimescales, ChapmanKolmogorov
RESULTS += Weights, WeightSource, Umbrella, UmbrellaWindow, Profile
RESULTS += Ligand, Pose, Rate, SlowCoordinates, Evidence, Removal, Morph


def signature(function):
    """The arguments as the source has them, without annotations."""
    arguments = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0].args
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    return "(" + re.sub(r"^(self|cls)(, )?", "", ast.unparse(arguments)) + ")"


def text(item):
    doc = re.sub(r"\n+Example:\n.*", "", inspect.getdoc(item) or "", flags=re.DOTALL)
    doc = re.sub(r"\.\. math:: (.*?)(\n\n|$)", r"```math\n\1\n```\2", doc, flags=re.DOTALL)
    doc = re.sub(r":math:`(.*?)`", r"$\1$", doc)
    doc = re.sub(r":\w+:`~?", "`", re.sub(r"(?<!`)``(?!`)", "`", doc))
    doc = re.sub(r"^    (\w[\w, ]*): ", r"- `\1`: ", doc, flags=re.MULTILINE)
    return re.sub(
        r"^ {4}", "", re.sub(r"^ {8}", "      ", doc, flags=re.MULTILINE), flags=re.MULTILINE
    )


def entry(name, item):
    if not inspect.isclass(item):
        return [f"### `{name}{signature(item)}`", text(item)]
    written = (
        "__init__" in vars(item)
        and not hasattr(item, "__dataclass_fields__")
        and not getattr(item, "_is_protocol", False)
    )
    built = written and not hasattr(item, "from_points") and item not in RESULTS
    parts = [f"### `{name}{signature(item.__init__) if built else ''}`", text(item)]
    ours = [base for base in reversed(item.__mro__) if base.__module__.startswith("pyg_diffgeo")]
    for key, member in {k: v for base in ours for k, v in vars(base).items()}.items():
        function = getattr(member, "__func__", member)
        if (
            key.startswith("_")
            or key in ("forward", "reset_parameters")
            or key.startswith("message")
        ):
            continue
        if isinstance(member, property | functools.cached_property):
            parts += [f"#### `.{key}`", text(member)]
        elif inspect.isfunction(function) and function.__doc__:
            parts += [f"#### `.{key}{signature(function)}`", text(function)]
    return parts


def reference(pdg):
    parts = ["# API reference", "`make docs` writes this page from the docstrings.", "## `pdg`"]
    top = {name: getattr(pdg, name) for name in pdg.__all__}
    for name, item in top.items():
        parts += [] if inspect.ismodule(item) else entry(name, item)
    for prefix, module in top.items():
        if inspect.ismodule(module):
            parts += [f"## `pdg.{prefix}`", text(module)]
            names = getattr(module, "__all__", [name for name in vars(module) if name[0] != "_"])
            parts += [
                part
                for name in names
                if name not in top
                for part in entry(f"{prefix}.{name}", getattr(module, name))
            ]
    parts += ["## Results", *(part for kind in RESULTS for part in entry(kind.__name__, kind))]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    import pyg_diffgeo

    Path(__file__).with_name("api.md").write_text(reference(pyg_diffgeo), encoding="utf-8")
