"""Diffusion geometry for PyTorch Geometric.

Parts load on first use, so that the command line starts at once and a layer does not pull in
the trajectory or training stack.
"""

import importlib
from typing import TYPE_CHECKING, Any

from pyg_diffgeo._version import __version__ as __version__

if TYPE_CHECKING:
    from pyg_diffgeo import (
        datasets,
        errors,
        kernel,
        kinetics,
        learn,
        metric,
        molecules,
        nn,
        plot,
        tables,
        transforms,
    )
    from pyg_diffgeo.exterior import Form
    from pyg_diffgeo.geometry import Geometry
    from pyg_diffgeo.kernel import MarkovKernel
    from pyg_diffgeo.learn import load
    from pyg_diffgeo.metric import Cometric, CometricField

__all__ = [
    "Cometric",
    "CometricField",
    "Form",
    "Geometry",
    "MarkovKernel",
    "datasets",
    "errors",
    "kernel",
    "kinetics",
    "learn",
    "load",
    "metric",
    "molecules",
    "nn",
    "plot",
    "tables",
    "transforms",
]

# The part that defines each top-level class or function. The other names are parts themselves.
_HOMES = {
    "Cometric": "metric",
    "CometricField": "metric",
    "Form": "exterior",
    "Geometry": "geometry",
    "MarkovKernel": "kernel",
    "load": "learn",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = importlib.import_module(f"{__name__}.{_HOMES.get(name, name)}")
    return getattr(module, name) if name in _HOMES else module


def __dir__() -> list[str]:
    return __all__
