"""Mesh and scan files, through trimesh."""

from pathlib import Path
from typing import Any

import numpy as np

from pyg_diffgeo.errors import InputError

ENDINGS = (".obj", ".ply", ".off", ".stl")


def read_mesh(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Vertices, and triangles ``[F, 3]`` of which a scan has none.

    Vertices at one place are joined, since STL and texture seams repeat them.
    """
    import trimesh

    if not path.is_file():
        raise InputError(f"{path} is not a file. Check the path.")
    try:
        scene = trimesh.load_scene(path, process=False, skip_materials=True, maintain_order=True)
        parts = [
            (np.asarray(p.vertices, float), np.asarray(getattr(p, "faces", ()), int))
            for p in scene.geometry.values()
        ]
    except Exception as error:  # its parsers raise many kinds
        raise InputError(
            f"{path} cannot be read as a mesh ({error!r}). Check that it is complete."
        ) from error
    if not sum(len(vertices) for vertices, _ in parts):
        raise InputError(f"{path} holds no vertices. Check that it is complete.")
    for vertices, faces in parts:
        if faces.size and not 0 <= faces.min() <= faces.max() < len(vertices):
            raise InputError(f"{path} has faces with indices out of range. Export it again.")
    starts = np.cumsum([0, *(len(vertices) for vertices, _ in parts)])
    points = np.concatenate([vertices for vertices, _ in parts])
    faces = np.concatenate(
        [part[1].reshape(-1, 3) + start for part, start in zip(parts, starts, strict=False)]
    )
    if not len(faces):
        return points, faces
    _, first, inverse = np.unique(points + 0.0, True, True, axis=0)
    return points[np.sort(first)], first.argsort().argsort()[inverse.ravel()][faces]


def write_ply(
    path: Path, points: np.ndarray, faces: np.ndarray, fields: dict[str, np.ndarray]
) -> None:
    """With a property of the vertices for each of the ``fields`` ``[N]``."""
    import trimesh

    attributes: dict[str, Any] = {
        name: values.astype(np.float32) for name, values in fields.items()
    }
    mesh = trimesh.Trimesh(points, faces, vertex_attributes=attributes, process=False)
    path.write_bytes(trimesh.exchange.ply.export_ply(mesh, vertex_normal=False))
