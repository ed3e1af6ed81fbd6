"""PLY files, as text or binary."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pyg_diffgeo.io.meshes._polygons import Polygons

_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"}
_TYPES |= {"float": "f4", "double": "f8"}  # the others, such as uint8, have NumPy's names
_CORNERS = ("vertex_indices", "vertex_index")
_Columns = dict[str, tuple[np.ndarray, np.ndarray]]


class _Property(NamedTuple):
    name: str
    dtype: np.dtype
    length_dtype: np.dtype | None  # of a list


@dataclass
class _Element:
    name: str
    count: int
    properties: list[_Property] = field(default_factory=list)


def read_ply(path: Path) -> Polygons:
    """The vertices' x, y and z, and the faces if there are any."""
    header, *rest = re.split(rb"end_header[ \t]*(?:\r\n|\n|\r)", path.read_bytes(), maxsplit=1)
    if not rest:
        raise ValueError("it has no whole PLY header")
    is_text, elements = _header(header.decode("latin-1"))
    # Text is read as if it were binary, with every number a float64.
    body = np.array(rest[0].split(), float).tobytes() if is_text else rest[0]
    tables: dict[str, _Columns] = {}
    start = 0
    for element in elements:
        if {"vertex", "face"} <= tables.keys():
            break
        tables[element.name], start = _read_element(element, body, start)
    if not {*"xyz"} <= tables.get("vertex", {}).keys():
        raise ValueError("it has no vertices with x, y and z")
    points = np.stack([tables["vertex"][axis][1] for axis in "xyz"], 1).astype(float)
    lists = (column for name, column in tables.get("face", {}).items() if name in _CORNERS)
    sizes, corners = next(lists, np.zeros((2, 0), int))
    return Polygons(points, sizes, corners)


def _header(text: str) -> tuple[bool, list[_Element]]:
    """Whether the body is text, and its elements."""
    lines = [words for line in text.splitlines() if (words := line.split())]
    form = next(words[1] for words in lines if words[0] == "format")

    def dtype(name: str) -> np.dtype:
        order = ">" if form == "binary_big_endian" else "<"
        stated = np.dtype(_TYPES.get(name, name)).newbyteorder(order)  # type: ignore[arg-type]
        return np.dtype(float) if form == "ascii" else stated

    elements: list[_Element] = []
    for kind, *words in lines:
        if kind == "element":
            elements.append(_Element(words[0], int(words[1])))
        elif kind == "property":
            length_dtype = dtype(words[1]) if words[0] == "list" else None
            elements[-1].properties.append(_Property(words[-1], dtype(words[-2]), length_dtype))
    return form == "ascii", elements


def _read_element(element: _Element, body: bytes, start: int) -> tuple[_Columns, int]:
    """For each property, each row's number of values and all values; and where the next starts.

    Rows are read in runs that are laid out as their first is. A run is at most twice as long as
    the one before, so that the work stays linear where triangles and quads alternate.
    """
    runs, left, most = [], element.count, 1
    try:
        while left:
            layout = _layout(element, body, start)
            fitting = max((len(body) - start) // layout.itemsize, 1)
            run = np.frombuffer(body, layout, min(left, most, fitting), start)
            for name in (
                f"{p.name} length" for p in element.properties if p.length_dtype is not None
            ):
                run = run[np.logical_and.accumulate(run[name] == run[name][0])]
            runs.append(run)
            start, left, most = start + run.nbytes, left - len(run), 2 * len(run)
    except ValueError:
        raise ValueError(f"it ends before its {element.count} {element.name} rows do") from None
    columns = {
        name: (
            np.repeat([run[name].shape[1] for run in runs], [len(run) for run in runs]),
            np.concatenate([run[name].ravel() for run in runs]),
        )
        for name, _, _ in (element.properties if runs else ())
    }
    return columns, start


def _layout(element: _Element, body: bytes, start: int) -> np.dtype:
    """That of the row at ``start``."""
    fields: list[tuple[str, np.dtype, tuple[int, ...]]] = []
    for name, dtype, length_dtype in element.properties:
        length = 1
        if length_dtype is not None:
            length = int(np.frombuffer(body, length_dtype, 1, start)[0])
            fields.append((f"{name} length", length_dtype, ()))
            start += length_dtype.itemsize
        fields.append((name, dtype, (length,)))
        start += length * dtype.itemsize
    return np.dtype(fields)


def write_ply(
    path: Path, points: np.ndarray, faces: np.ndarray, fields: dict[str, np.ndarray]
) -> None:
    """With a property of the vertices for each of the ``fields`` ``[N]``.

    The points are float32 only if that holds them exactly.
    """
    position = "float" if np.array_equal(points, points.astype(np.float32)) else "double"
    kinds = dict.fromkeys("xyz", position) | dict.fromkeys(fields, "float")
    layout = [(name, "<" + _TYPES[kind]) for name, kind in kinds.items()]
    vertices = np.rec.fromarrays([*points.T, *fields.values()], layout)
    triangles = np.empty(len(faces), [("length", "u1"), ("corners", "<i4", 3)])
    triangles["length"], triangles["corners"] = 3, faces.reshape(-1, 3)
    header = [
        "ply",
        "format binary_little_endian 1.0",
        f"element vertex {len(points)}",
        *(f"property {kind} {name}" for name, kind in kinds.items()),
        f"element face {len(faces)}",
        "property list uchar int vertex_indices",
        "end_header\n",
    ]
    path.write_bytes("\n".join(header).encode() + vertices.tobytes() + triangles.tobytes())
