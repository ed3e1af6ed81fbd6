"""Reading the text formats of meshes, OBJ and OFF."""

import re
from pathlib import Path

from pyg_diffgeo.io.meshes._polygons import Polygons


def _words_by_line(path: Path) -> list[list[str]]:
    """The words of each line that has any. A backslash joins two lines, and # starts a comment."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    lines = re.sub("#.*", "", text).replace("\\\n", " ").split("\n")
    return [words for words in map(str.split, lines) if words]


def read_obj(path: Path) -> Polygons:
    """Read all objects as one mesh. Corners count from 1, or if negative from the last vertex."""
    points: list[list[str]] = []
    faces: list[list[int]] = []
    for kind, *words in _words_by_line(path):
        if kind == "v":
            points.append(words[:3])
        elif kind == "f":
            numbers = [int(word.partition("/")[0]) for word in words]
            if len(numbers) < 3:
                raise ValueError(f"face {len(faces) + 1} has fewer than three corners")
            faces.append([n + len(points) if n < 0 else n - 1 for n in numbers])
    return Polygons.of(points, faces)


def read_off(path: Path) -> Polygons:
    """Read the vertices and the faces, without colours and normals."""
    first_line, *lines = _words_by_line(path)
    # The counts may follow "OFF" on its own line, as in ModelNet.
    counts = " ".join(first_line).upper().rpartition("OFF")[2].split()
    if not counts:
        counts = lines.pop(0)
    vertex_count = int(counts[0])
    face_count = int(counts[1])
    face_lines = lines[vertex_count : vertex_count + face_count]
    lines_missing = len(lines) < vertex_count + face_count
    if lines_missing or any(len(words) <= int(words[0]) for words in face_lines):
        raise ValueError(f"it ends before its {vertex_count} vertices and {face_count} faces do")
    faces = [[int(word) for word in words[1 : 1 + int(words[0])]] for words in face_lines]
    return Polygons.of([words[:3] for words in lines[:vertex_count]], faces)
