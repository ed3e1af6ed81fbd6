"""Reading meshes and scans from OBJ, PLY, OFF and STL files, and writing PLY files.

trimesh reads STL. Its readers of the other formats take a file that was cut off for a whole one,
lose objects, and refuse mixed polygons, so those are read here.
"""

from pathlib import Path

import numpy as np

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io.meshes._ply import read_ply, write_ply
from pyg_diffgeo.io.meshes._polygons import Polygons
from pyg_diffgeo.io.meshes._text import read_obj, read_off

__all__ = ["ENDINGS", "read_mesh", "write_ply"]


def _read_stl(path: Path) -> Polygons:
    import trimesh

    mesh = trimesh.load_mesh(path, process=False)
    return Polygons(np.array(mesh.vertices), np.full(len(mesh.faces), 3), mesh.faces.ravel())


_READERS = {".obj": read_obj, ".ply": read_ply, ".off": read_off, ".stl": _read_stl}
ENDINGS = tuple(_READERS)


def read_mesh(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The vertices ``[N, 3]`` and the triangles ``[F, 3]`` in a file. A scan has no triangles.

    Vertices at one place are joined, since STL and texture seams repeat them.
    """
    if not path.is_file():
        raise InputError(f"{path} is not a file. Check the path.")
    try:
        polygons = _READERS[path.suffix.lower()](path)
    except Exception as error:  # parsers raise many kinds
        raise InputError(
            f"{path} cannot be read as a mesh: {error}. Check that it is complete."
        ) from error
    points = polygons.points
    faces = polygons.triangles()
    if len(points) == 0:
        raise InputError(f"{path} holds no vertices. Check that it is complete.")
    if len(faces) == 0:
        return points, faces
    if not 0 <= faces.min() <= faces.max() < len(points):
        raise InputError(f"{path} has faces with indices out of range. Export it again.")
    return _merge_duplicate_vertices(points, faces)


def _merge_duplicate_vertices(
    points: np.ndarray, faces: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Keep the first vertex at each place, in the file's order, and renumber the faces."""
    # Adding 0 turns −0 into 0.
    _, first, inverse = np.unique(points + 0.0, return_index=True, return_inverse=True, axis=0)
    new_number = first.argsort().argsort()[inverse.ravel()]
    return points[np.sort(first)], new_number[faces]
