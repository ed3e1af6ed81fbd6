"""What a release offers to programs. ``python tests/released.py`` prints it as JSON."""

import importlib
import inspect
import json
import re
from pathlib import Path

import typer

import pyg_diffgeo as pdg
from pyg_diffgeo.cli import app

FIXTURES = Path(__file__).parent / "fixtures"
SPECIAL = {
    "__len__",
    "__getitem__",
    "__call__",
    "__add__",
    "__sub__",
    "__neg__",
    "__mul__",
    "__rmul__",
}


def parameters(function):
    """Each as ``name``, ``*name`` if it is keyword-only, and with ``=default`` if it has one."""
    parameters = inspect.signature(function).parameters.values()
    marks = {inspect.Parameter.KEYWORD_ONLY: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    return [
        marks.get(p.kind, "") + p.name + ("" if p.default is p.empty else f"={p.default!r}")
        for p in parameters
        if p.name != "self" and p.name[0] != "_"
    ]


def members(kind):
    """A class's own methods with their parameters, and its attributes with None."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("pyg_diffgeo")]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    for base in ours:
        names.update(re.findall(r"self\.(\w+)(?=(?:, self\.\w+)* = )", inspect.getsource(base)))
    return {
        name: parameters(member) if inspect.isroutine(member) and callable(member) else None
        for name in sorted(names)
        if name[0] != "_" or name in SPECIAL
        for member in [getattr(kind, name, None)]
    }


def results():
    """Classes that calls return, and that users do not build."""
    geo = pdg.Geometry.from_points(pdg.datasets.sphere(200).pos)
    analysis = pdg.molecules.Analysis.load(FIXTURES / "analysis-1")
    made = geo.complex(), geo.topology(), geo.hodge_decomposition(geo.pos)
    made += geo.critical_points(geo.pos[:, 0]), analysis.main_path, analysis.motion(0)
    with_rates = pdg.molecules.Analysis.load(FIXTURES / "analysis-2")
    made += with_rates.pathways(0, 1)[0], with_rates.surface("slow1")
    made += (pdg.molecules.compare([with_rates, with_rates]),)
    made += (pdg.molecules.flexibility(pdg.datasets.alanine_dipeptide()[1]),)
    return {type(item).__name__: type(item) for item in made}


def exported():
    items = {name: getattr(pdg, name) for name in pdg.__all__}
    for prefix, module in list(items.items()):
        if inspect.ismodule(module):
            del items[prefix]
            names = getattr(module, "__all__", [name for name in vars(module) if name[0] != "_"])
            assert importlib.import_module(f"pyg_diffgeo.{prefix}") is module
            items |= {f"{prefix}.{name}": getattr(module, name) for name in names}
    return items


def calls():
    items = exported()
    callables = {}
    made = results() | {name: items[name] for name in ("Geometry", "Form")}
    for name, item in (items | made).items():
        if inspect.isclass(item):
            callables |= {f"{name}.{key}": value for key, value in members(item).items()}
        built = name not in made and not getattr(item, "_is_protocol", False)
        error = inspect.isclass(item) and issubclass(item, Exception)
        callables[name] = parameters(item) if built and not error else None
    return callables


def homes():
    """The module that defines each exported name, where its path has no underscore."""
    return {
        name: item.__module__ for name, item in exported().items() if "._" not in item.__module__
    }


def commands():
    return {
        name: {
            flag: {"required": p.required, "default": str(p.default), "values": p.nargs}
            for p in command.params
            for flag in p.opts
        }
        for name, command in typer.main.get_command(app).commands.items()
    }


if __name__ == "__main__":
    sections = {"calls": calls(), "homes": homes(), "commands": commands()}
    lines = (
        f'"{title}": {{\n' + ",\n".join(json.dumps({k: v})[1:-1] for k, v in part.items()) + "\n}"
        for title, part in sections.items()
    )
    print("{" + ",\n".join(lines) + "}")
