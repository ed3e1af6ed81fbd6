"""The schemas and migrations of saved folders."""

import inspect
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import pyg_diffgeo as pdg
from pyg_diffgeo.errors import FormatError
from pyg_diffgeo.io.formats import ANALYSIS, BACKBONE_KEYS, Format
from pyg_diffgeo.nn.backbones.catalog import BACKBONES

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_migrations_run_in_turn_from_the_stored_version(tmp_path):
    first = Format("thing", ("thing.json",), "nm")
    second = replace(first, keys="a", migrations=(lambda old: {"a": 10 * old["nm"]},))
    third = replace(second, migrations=(*second.migrations, lambda old: {"a": [old["a"]]}))
    first.write(tmp_path, {"nm": 2})
    assert [f.read(tmp_path) for f in (first, second, third)] == [{"nm": 2}, {"a": 20}, {"a": [20]}]
    second.write(tmp_path, {"a": 5})
    assert third.read(tmp_path) == {"a": [5]}
    with pytest.raises(FormatError, match="version 2"):
        first.read(tmp_path)


@pytest.mark.parametrize("name", BACKBONE_KEYS)
def test_the_schema_lists_each_networks_options(name):
    assert BACKBONE_KEYS[name].split() == list(inspect.signature(BACKBONES[name]).parameters)


def test_an_analysis_has_the_keys_of_its_schema(analysis):
    assert list(analysis.summary) == ANALYSIS.keys.split()


def test_a_missing_key_or_array_is_damage(tmp_path):
    folder = shutil.copytree(FIXTURES / "analysis-1", tmp_path / "a")
    arrays = dict(np.load(folder / "features.npz"))
    del arrays["weight"]
    np.savez(folder / "features.npz", **arrays)
    with pytest.raises(FormatError, match=r"damaged.*weight"):
        pdg.molecules.Analysis.load(folder)
    summary = json.loads((folder / "summary.json").read_text())
    del summary["states"]
    (folder / "summary.json").write_text(json.dumps(summary))
    with pytest.raises(FormatError, match=r"damaged.*states"):
        pdg.molecules.Analysis.load(folder)
