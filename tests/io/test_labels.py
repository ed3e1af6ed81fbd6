"""Tables with labels, indices, totals and biases, as programs and people write them."""

import csv
import io
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pyg_diffgeo as pdg
from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io.spreadsheets import write_csv
from pyg_diffgeo.tables import read_table

pytestmark = pytest.mark.filterwarnings("ignore::pyg_diffgeo.errors.DiffGeoWarning")
VALUES = np.array([[0.5, 2.25, -1.5], [3.5, 4.75, 0.25], [1.25, 7.5, 2.5], [6.5, 1.75, 9.25]])
FRAME = pd.DataFrame(VALUES, columns=["x", "y", "z"])


def from_text(text, name="a.csv", encoding="utf-8", **options):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_bytes(text.encode(encoding))
        return read_table(Path(folder, name), **options)


def labelled(*labels, **options):
    return FRAME.set_axis(pd.Index(labels, name="name")).to_csv(**options)


def by_r(frame, **options):
    return frame.to_csv(index_label=False, quoting=csv.QUOTE_NONNUMERIC, **options)


@pytest.mark.parametrize(
    ("text", "note"),
    [
        (FRAME.set_axis([7, 2, 40, 3]).to_csv(), "column 1 labels the rows"),
        (by_r(FRAME.set_axis(["7", "2", "40", "3"]), sep=" "), "column 1 labels the rows"),
        (FRAME.assign(point_id=[9, 4, 11, 5]).to_csv(index=False), "'point_id' labels"),
        (labelled("#1", "b", "@c", "#d"), "'name' holds no numbers"),
        (labelled("@a", "@b", "@c", "@d"), "'name'"),
        (labelled("sp|P1|X", "sp|P2|Y", "sp|3|4", "tr|Q|Z"), "'name'"),
        (labelled("a;b", "c;d", "e;f", "g;h"), "'name'"),
        (labelled("two\nlines", 'a "b"', "run # 3", "x,\n# y"), "'name'"),
        (labelled(*"abcd") + "Total,11.75,16.25,10.5\n", "totals in line 6"),
        (FRAME.to_csv(index=False) + "#1.5,2.5,3.5\n", "line 6 are marked as a comment"),
    ],
)
def test_what_is_no_point_is_left_out_and_named(text, note):
    table = from_text(text)
    np.testing.assert_array_equal(table.values, VALUES)
    assert (table.names, note in " ".join(table.notes)) == (["x", "y", "z"], True)


@pytest.mark.parametrize(
    ("columns", "names"),
    [
        ([2019, 2020, 2021], ["2019", "2020", "2021"]),
        ([400, 410, 420], ["400", "410", "420"]),
        (pd.MultiIndex.from_tuples(["ax", "ay", "bx"]), ["a x", "a y", "b x"]),
        (pd.MultiIndex.from_tuples([("a", 0), ("a", 1), ("b", 0)]), ["a 0", "a 1", "b 0"]),
    ],
)
def test_headers_of_numbers_and_of_two_rows(columns, names):
    table = from_text(pd.DataFrame(VALUES, pd.Index([*"abcd"], name="name"), columns).to_csv())
    np.testing.assert_array_equal(table.values, VALUES)
    assert table.names == names


@pytest.mark.parametrize("asked", ["area (m²)", "area (m2)"])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_a_name_keeps_its_spelling(asked, encoding):
    text = FRAME.rename(columns={"y": "area (m²)"}).to_csv(index=False)
    table = from_text(text, encoding=encoding, columns=[asked])
    assert (table.names, table.values[:, 0].tolist()) == (["area (m²)"], VALUES[:, 1].tolist())


def colvar(fields, rows):
    return f"#! FIELDS {fields}\n" + "".join(" ".join(map(str, row)) + "\n" for row in rows)


def test_plumeds_own_columns_and_a_changing_bias(tmp_path):
    values = np.c_[np.arange(300), np.random.default_rng(0).normal(size=(300, 6)).cumsum(0)]
    fields = "time d opes.bias opes.rct opes.zed opes.neff metad.work"
    (tmp_path / "COLVAR").write_text(colvar(fields, values))
    trajectory = pdg.molecules.read(tmp_path / "COLVAR")
    assert (trajectory.columns, len(trajectory.warnings)) == (["d"], 5)
    assert "the run is biased" in pdg.molecules.read(tmp_path / "COLVAR", select="d").warnings[0]
    assert "biased" in " ".join(
        pdg.molecules.analyze(trajectory, geometry="none").summary["warnings"]
    )


def test_merged_walkers_are_named():
    table = from_text(colvar("time d", np.c_[np.arange(40) // 2, np.sin(np.arange(40))]), "COLVAR")
    assert (table.time, "20 rows repeat the time" in table.notes[0]) == (None, True)


def test_microseconds_as_gromacs_spells_them():
    table = from_text('@ xaxis label "Time (\\mus)"\n0 1.5\n0.1 1.7\n0.2 1.4\n', "a.xvg")
    assert (table.ps_per_unit, table.values.shape) == (1e6, (3, 1))


def test_a_written_name_stays_one_cell_of_text(tmp_path):
    write_csv(tmp_path / "a.csv", [("=SUM(1,2)", [1.5]), ("y", [2])])
    assert next(csv.reader(io.StringIO((tmp_path / "a.csv").read_text()))) == ["'=SUM(1,2)", "y"]


WRITERS = {
    "pandas": lambda frame: frame.to_csv(),
    "pandas, tabs": lambda frame: frame.to_csv(sep="\t"),
    "pandas, no header": lambda frame: frame.to_csv(header=False),
    "write.csv": lambda frame: frame.to_csv(quoting=csv.QUOTE_NONNUMERIC),
    "write.table": lambda frame: by_r(frame, sep=" "),
    "spreadsheet": lambda frame: frame.to_csv(
        sep=";", decimal=",", index_label="Name", lineterminator="\r\n"
    ),
}
WORDS = st.builds("{}k{}".format, *[st.text('ab1 ,;|#@%"\n\t.äµ€²', max_size=4)] * 2)


@settings(max_examples=600)
@given(
    labels=st.lists(WORDS, min_size=3, max_size=8),
    names=st.lists(
        st.sampled_from(["x", "größe", "a b", "m²", "µ, kg", "p|q", "u;v"]),
        min_size=2,
        max_size=4,
        unique=True,
    ),
    writer=st.sampled_from(list(WRITERS)),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_any_table_comes_back_the_same_or_is_refused(labels, names, writer, encoding):
    values = np.random.default_rng(len(labels)).normal(size=(len(labels), len(names))).round(5)
    try:
        table = from_text(WRITERS[writer](pd.DataFrame(values, labels, names)), encoding=encoding)
    except InputError:
        assert any(mark in "".join(labels) for mark in ',;|#@%"\n\t')
    else:
        np.testing.assert_array_equal(table.values, values)
        assert table.names == names or "no header" in writer
