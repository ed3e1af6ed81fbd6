"""Reads and writes the files of a saved model: weights as safetensors, and the rest as JSON."""

import hashlib
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pyg_diffgeo.io.folders import PathLike, staged
from pyg_diffgeo.io.formats import BACKBONE_KEYS, MODEL, MOLECULE_KEYS
from pyg_diffgeo.nn.backbones.catalog import BACKBONES
from pyg_diffgeo.structure.molecule import Molecule

WEIGHTS, MANIFEST = MODEL.entries


def write(
    folder: PathLike, state: dict[str, Tensor], description: dict[str, Any], overwrite: bool
) -> None:
    """Write the weights, and the description with their checksum, as one step."""
    from safetensors.torch import save

    layout = torch.contiguous_format
    weights = save({name: x.cpu().clone(memory_format=layout) for name, x in state.items()})
    with staged(folder, MODEL, overwrite=overwrite) as scratch:
        (scratch / WEIGHTS).write_bytes(weights)
        MODEL.write(scratch, description | {"weights_sha256": hashlib.sha256(weights).hexdigest()})


def read_weights(folder: Path, description: dict[str, Any]) -> dict[str, Tensor]:
    from safetensors.torch import load

    weights = (folder / WEIGHTS).read_bytes()
    if hashlib.sha256(weights).hexdigest() != description["weights_sha256"]:
        raise ValueError(f"{WEIGHTS} does not match its checksum")
    return load(weights)


def describe_parts(backbone: nn.Module, molecule: Molecule | None) -> dict[str, Any]:
    """Describe the backbone and the molecule for JSON.

    The options are None for a user's own network, which cannot be built from them.
    """
    name = type(backbone).__name__
    is_builtin = type(backbone) is BACKBONES.get(name)
    return {
        "backbone": name,
        "options": _pick(backbone.options, BACKBONE_KEYS[name]) if is_builtin else None,
        "molecule": molecule and _pick(vars(molecule), MOLECULE_KEYS),
    }


def build_backbone(description: dict[str, Any]) -> nn.Module:
    """Build an untrained backbone from its description, leaving the global random state alone."""
    name = description["backbone"]
    with torch.random.fork_rng(devices=[]):
        return BACKBONES[name](**_pick(description["options"], BACKBONE_KEYS[name]))


def build_molecule(description: dict[str, Any]) -> Molecule | None:
    stored = description["molecule"]
    return stored and Molecule(**_pick(stored, MOLECULE_KEYS))


def _pick(values: Any, keys: str) -> dict[str, Any]:
    """Select the entries whose names are in ``keys``, separated by spaces."""
    return {key: values[key] for key in keys.split()}
