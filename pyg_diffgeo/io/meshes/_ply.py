"""Reading PLY files, as text or binary, and writing binary ones.

A PLY header declares elements, such as ``vertex`` and ``face``. Each is a table whose columns are
called properties, and a property holds in each row either one number or a list of numbers.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pyg_diffgeo.io.meshes._polygons import Polygons

_NUMPY_TYPES = {  # PLY's other types, such as uint8, have NumPy's names
    "char": "i1",
    "uchar": "u1",
    "short": "i2",
    "ushort": "u2",
    "int": "i4",
    "uint": "u4",
    "float": "f4",
    "double": "f8",
}
_CORNER_PROPERTIES = ("vertex_indices", "vertex_index")


class _Property(NamedTuple):
    name: str
    dtype: np.dtype
    length_dtype: np.dtype | None  # the type of a list's length; None for a single number


@dataclass
class _Element:
    name: str
    count: int
    properties: list[_Property] = field(default_factory=list)


class _Column(NamedTuple):
    """The data of one property: how many values each row has, and all values in one flat array."""

    lengths: np.ndarray
    values: np.ndarray


def read_ply(path: Path) -> Polygons:
    """Read the vertices' x, y and z, and the faces if there are any."""
    header, *rest = re.split(rb"end_header[ \t]*(?:\r\n|\n|\r)", path.read_bytes(), maxsplit=1)
    if not rest:
        raise ValueError("it has no whole PLY header")
    is_text, elements = _parse_header(header.decode("latin-1"))
    # Text is read as if it were binary, with every number a float64.
    body = np.array(rest[0].split(), float).tobytes() if is_text else rest[0]
    tables: dict[str, dict[str, _Column]] = {}
    start = 0
    for element in elements:
        if "vertex" in tables and "face" in tables:
            break
        tables[element.name], start = _read_element(element, body, start)
    vertices = tables.get("vertex", {})
    if not all(axis in vertices for axis in "xyz"):
        raise ValueError("it has no vertices with x, y and z")
    points = np.stack([vertices[axis].values for axis in "xyz"], 1).astype(float)
    for name, column in tables.get("face", {}).items():
        if name in _CORNER_PROPERTIES:
            return Polygons(points, column.lengths, column.values)
    return Polygons(points, np.zeros(0, int), np.zeros(0, int))


def _parse_header(text: str) -> tuple[bool, list[_Element]]:
    """Whether the body is text, and the elements in it."""
    lines = [words for words in map(str.split, text.splitlines()) if words]
    encoding = next(words[1] for words in lines if words[0] == "format")
    is_text = encoding == "ascii"

    def dtype(name: str) -> np.dtype:
        stated = np.dtype(_NUMPY_TYPES.get(name, name))
        if is_text:
            return np.dtype(float)
        return stated.newbyteorder(">" if encoding == "binary_big_endian" else "<")

    elements: list[_Element] = []
    for keyword, *words in lines:
        if keyword == "element":
            elements.append(_Element(words[0], int(words[1])))
        elif keyword == "property":
            length_dtype = dtype(words[1]) if words[0] == "list" else None
            elements[-1].properties.append(_Property(words[-1], dtype(words[-2]), length_dtype))
    return is_text, elements


def _read_element(element: _Element, body: bytes, start: int) -> tuple[dict[str, _Column], int]:
    """The columns of the element at byte ``start``, and the byte at which the next one starts.

    Rows are read in batches whose lists are as long as in their first row. A batch is at most twice
    as long as the one before, so that the work stays linear where triangles and quads alternate.
    """
    batches = []
    rows_left = element.count
    most_rows = 1
    try:
        while rows_left:
            batch = _read_batch(element, body, start, min(rows_left, most_rows))
            batches.append(batch)
            start += batch.nbytes
            rows_left -= len(batch)
            most_rows = 2 * len(batch)
    except ValueError:
        raise ValueError(f"it ends before its {element.count} {element.name} rows do") from None
    if not batches:
        return {}, start
    batch_sizes = [len(batch) for batch in batches]
    columns = {}
    for name, _, _ in element.properties:
        lengths = np.repeat([batch[name].shape[1] for batch in batches], batch_sizes)
        columns[name] = _Column(lengths, np.concatenate([batch[name].ravel() for batch in batches]))
    return columns, start


def _read_batch(element: _Element, body: bytes, start: int, most_rows: int) -> np.ndarray:
    """Rows from byte ``start`` on, up to the first whose lists have other lengths."""
    row_dtype = _row_dtype(element, body, start)
    rows_in_body = max((len(body) - start) // row_dtype.itemsize, 1)
    batch = np.frombuffer(body, row_dtype, count=min(most_rows, rows_in_body), offset=start)
    for name, _, length_dtype in element.properties:
        if length_dtype is not None:
            lengths = batch[f"{name} length"]
            batch = batch[np.logical_and.accumulate(lengths == lengths[0])]
    return batch


def _row_dtype(element: _Element, body: bytes, start: int) -> np.dtype:
    """The structured dtype of the row at byte ``start``, with the lengths that its lists have."""
    fields: list[tuple[str, np.dtype, tuple[int, ...]]] = []
    for name, dtype, length_dtype in element.properties:
        length = 1
        if length_dtype is not None:
            length = int(np.frombuffer(body, length_dtype, count=1, offset=start)[0])
            fields.append((f"{name} length", length_dtype, ()))
            start += length_dtype.itemsize
        fields.append((name, dtype, (length,)))
        start += length * dtype.itemsize
    return np.dtype(fields)


def write_ply(
    path: Path, points: np.ndarray, faces: np.ndarray, fields: dict[str, np.ndarray]
) -> None:
    """Write a binary PLY file, with a property of the vertices for each of the ``fields`` ``[N]``.

    The points are float32 only if that holds them exactly.
    """
    point_type = "float" if np.array_equal(points, points.astype(np.float32)) else "double"
    kinds = dict.fromkeys("xyz", point_type) | dict.fromkeys(fields, "float")
    layout = [(name, "<" + _NUMPY_TYPES[kind]) for name, kind in kinds.items()]
    vertices = np.rec.fromarrays([*points.T, *fields.values()], layout)
    triangles = np.empty(len(faces), [("length", "u1"), ("corners", "<i4", 3)])
    triangles["length"] = 3
    triangles["corners"] = faces.reshape(-1, 3)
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
