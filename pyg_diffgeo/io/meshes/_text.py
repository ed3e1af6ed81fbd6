"""OBJ and OFF files."""

import re
from pathlib import Path

from pyg_diffgeo.io.meshes._polygons import Polygons


def _lines(path: Path) -> list[list[str]]:
    """The words of each line that has any. A backslash joins two lines, and # starts a comment."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    lines = re.sub("#.*", "", text).replace("\\\n", " ").split("\n")
    return [words for line in lines if (words := line.split())]


def read_obj(path: Path) -> Polygons:
    """All objects. Corners count from 1, or if negative back from the last vertex so far."""
    points: list[list[str]] = []
    faces: list[list[int]] = []
    for kind, *words in _lines(path):
        if kind == "v":
            points.append(words[:3])
        elif kind == "f":
            numbers = [int(word.partition("/")[0]) for word in words]
            if len(numbers) < 3:
                raise ValueError(f"face {len(faces) + 1} has fewer than three corners")
            faces.append([n + len(points) if n < 0 else n - 1 for n in numbers])
    return Polygons.of(points, faces)


def read_off(path: Path) -> Polygons:
    """Colours and normals are skipped. The counts may follow "OFF" on its line, as in ModelNet."""
    first, *lines = _lines(path)
    counts = " ".join(first).upper().rpartition("OFF")[2].split() or lines.pop(0)
    vertices, faces = int(counts[0]), int(counts[1])
    rows = lines[vertices : vertices + faces]
    if len(lines) < vertices + faces or any(len(row) <= int(row[0]) for row in rows):
        raise ValueError(f"it ends before its {vertices} vertices and {faces} faces do")
    corners = [[int(word) for word in row[1 : 1 + int(row[0])]] for row in rows]
    return Polygons.of([line[:3] for line in lines[:vertices]], corners)
