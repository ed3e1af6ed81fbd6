"""Reading tables of numbers, however they are spelled."""

import gzip
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pyg_diffgeo as pdg
from pyg_diffgeo.errors import DiffGeoWarning, InputError
from pyg_diffgeo.tables import read_table

pytestmark = pytest.mark.filterwarnings("ignore::pyg_diffgeo.errors.DiffGeoWarning")


def from_text(text, name="a.csv", encoding="utf-8", **options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name)
        path.write_bytes(text if isinstance(text, bytes) else text.encode(encoding))
        return read_table(path, **options)


@settings(max_examples=200)
@given(
    seed=st.integers(0, 999),
    width=st.integers(1, 4),
    marks=st.sampled_from([",.", ";.", ";,", "\t.", "\t,", " .", "|."]),
    style=st.sampled_from(["{:.6f}", "{:.6e}", "{:+.6f}"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    extras=st.sets(
        st.sampled_from(
            ["header", "title", "comment", "blank", "quotes", "time", "index", "trailing"]
        )
    ),
)
def test_any_spelling_gives_the_same_points(seed, width, marks, style, encoding, ending, extras):
    values = np.random.default_rng(seed).normal(size=(12, width)).round(5)
    separator, point = marks
    if width == 1 and point == ",":  # "1,5" alone reads as two cells
        return
    rows = [[style.format(x).replace(".", point) for x in row] for row in values]
    rows = (
        [["größe", "y", "z", "w"][:width], *rows] if extras & {"header", "time", "index"} else rows
    )
    for extra, title in (("time", "time"), ("index", "index")):
        if extra in extras:
            rows = [[title, *rows[0]], *([str(i), *row] for i, row in enumerate(rows[1:]))]
    quote = '"' if "quotes" in extras and separator != " " else ""
    lines = [
        separator.join(f"{quote}{cell}{quote}" for cell in row) + separator * ("trailing" in extras)
        for row in rows
    ]
    if "comment" in extras:
        lines.insert(5, "# checked, twice; 3 times")
    if "blank" in extras:
        lines.insert(5, "")
    if "title" in extras:
        lines = ["Results of the experiment", "", *lines]
    table = from_text(ending.join(lines), encoding=encoding)
    np.testing.assert_allclose(table.points, values, atol=1e-9)
    assert (table.time is not None) == ("time" in extras)


def test_a_row_of_units():
    table = from_text("Run 7\ntime,a,b\n(ns),nm,nm\n0,１.5,2\n1,3,4\n2,5,7")
    assert (table.names, table.ps_per_unit, table.values[0, 0]) == (["a", "b"], 1000, 1.5)


def test_a_title_with_one_word_for_each_column_is_no_header():
    table = from_text("My three runs\nindex x y\n0 1.5 2\n1 3 4\n2 5 7")
    assert (table.names, table.values[0].tolist()) == (["x", "y"], [1.5, 2])


def test_numpy_files(tmp_path):
    values = np.random.default_rng(0).normal(size=(20, 2))
    np.save(tmp_path / "a.npy", values)
    np.savez(tmp_path / "b.npz", points=values, time=np.arange(20))
    np.savez(tmp_path / "c.npz", x=values[:, 0], y=values[:, 1])
    for name in ("a.npy", "b.npz", "c.npz"):
        np.testing.assert_array_equal(read_table(tmp_path / name).points, values)
    np.savez(tmp_path / "d.npz", a=values, b=values)
    np.save(tmp_path / "e.npy", np.array([{}]))
    for name, words in (("d.npz", "one real array"), ("e.npy", "plain numbers")):
        with pytest.raises(InputError, match=words):
            read_table(tmp_path / name)


def test_colvar_angles_restarts_and_biases(tmp_path):
    head = "#! FIELDS time phi d metad.bias\n#! SET min_phi -pi\n#! SET max_phi pi\n"
    part = "".join(f" {t / 2} {3.1 * (-1) ** t} {t % 3} {t}\n" for t in range(6))
    (tmp_path / "COLVAR").write_text(head + part + head + part + " 3.0 1")
    with pytest.warns(DiffGeoWarning, match="cut off"):
        trajectory = pdg.molecules.read(tmp_path / "COLVAR")
    assert (trajectory.columns, trajectory.dt, [*map(len, trajectory.runs)]) == (
        ["cos phi", "sin phi", "d"],
        0.5,
        [6, 6],
    )
    assert np.linalg.norm(trajectory.runs[0][1, :2] - trajectory.runs[0][0, :2]) == pytest.approx(
        2 * np.pi - 6.2, rel=1e-3
    )


def test_xvg_with_a_time_axis_in_nanoseconds():
    text = '# gmx\n@ xaxis label "Time (ns)"\n@ s0 legend "Rg"\n0 1.5 4\n0.1 1.7 5\n0.2 1.4 3\n'
    table = from_text(gzip.compress(text.encode()), "a.xvg.gz", columns=["Rg"])
    assert (table.names, table.ps_per_unit, table.points.ravel().tolist()) == (
        ["Rg"],
        1000,
        [1.5, 1.7, 1.4],
    )


def test_public_tables(data):
    colvar, rdf = (
        read_table(data / "formats/tables" / name)
        for name in ("COLVAR", "tip3p_300K_1ATM_O-O_rdf.xvg")
    )
    assert (colvar.names, colvar.values[1, 0]) == (["p.x", "p.y", "ene"], 0.285803)
    assert (rdf.time, rdf.values.shape[1]) == (None, 2)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("x,y\n1,2\n3,\n5,6\n7,8", "line 3, column 'y'"),
        ("x,y\n1,2\n3,NaN\n5,6", "not a finite number"),
        ("1,2\n3,4,5\n6,7\n8,9", "line 2, has 3 cells"),
        ("x;y\n1,234;2\n5,678;3", "decimals or thousands"),
        ("x,y\n1,5,2,5\n3,5,4,5", "header"),
        ("just words\nand more", "no rows of numbers"),
        (b"PK\x03\x04\0\0", "Save a spreadsheet as CSV"),
        ("x,y,z\nn/a,1,2\n3,4,5\n6,7,8", "line 2, column 'x'"),
        ("x,y\n#DIV/0!,2\n3,4\n6,7", "line 2, column 'x'"),
        ("x,y\n1,2", "at least two"),
    ],
)
def test_what_is_ambiguous_is_refused(text, words):
    with pytest.raises(InputError, match=words):
        from_text(text)
