"""Mesh files as other programs write them, against trimesh's reading of a clean one."""

import struct

import numpy as np
import pytest
import trimesh

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.io.meshes import read_mesh, write_ply

BALL = trimesh.creation.icosphere(1)
# A pyramid on a pentagonal prism: triangles, quads and a pentagon, in no order.
RING = [(np.cos(a), np.sin(a)) for a in 2 * np.pi * np.arange(5) / 5]
POINTS = np.array([(x, y, z) for z in (0, 1) for x, y in RING] + [(0, 0, 2)])
SIDES = [(i, (i + 1) % 5) for i in range(5)]
FACES = [f for i, j in SIDES for f in ([i, j, j + 5, i + 5], [i + 5, j + 5, 10])] + [
    [4, 3, 2, 1, 0]
]
VOLUME = 2.5 * np.sin(2 * np.pi / 5) * (1 + 1 / 3)


def read(tmp_path, name, content):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return trimesh.Trimesh(*read_mesh(tmp_path / name), process=False)


def words(rows, start=""):
    return "".join(f"{start}{' '.join(map(str, row))}\n" for row in rows)


def ply(form):
    header = (
        f"ply\nformat {form} 1.0\ncomment Müller\nelement vertex 11\n"
        + "".join(f"property double {axis}\n" for axis in "xyz")
        + "element face 11\nproperty list uint8 int32 vertex_index\n"
        + "property uchar red\nend_header\n"
    ).encode()
    rows = [[len(face), *face, 7] for face in FACES]
    if form == "ascii":
        return header + (words(POINTS) + words(rows)).encode()
    order = ">" if "big" in form else "<"
    faces = b"".join(struct.pack(f"{order}B{row[0]}iB", *row) for row in rows)
    return header + POINTS.astype(order + "f8").tobytes() + faces


OBJ = words(POINTS, "v ") + words([[f"{n + 1}/1/1" for n in face] for face in FACES], "f ")
OFF = "11 11 0\n" + words(POINTS) + words([[len(face), *face, 255, 0, 0] for face in FACES])
FILES = {
    "plain.obj": OBJ,
    "tabs.obj": OBJ.replace(" ", "\t").replace("\n", "  # a note\n  "),
    "marked.OBJ": "\ufeff" + OBJ.replace("\n", "\r"),
    "continued.obj": OBJ.replace(" 2/", " \\\r\n2/"),
    "plain.off": "OFF\n# a note\n\n" + OFF,
    "modelnet.off": "OFF" + OFF,
    "text.ply": ply("ascii"),
    "windows.ply": ply("ascii").replace(b"\n", b"\r\n"),
    "little.ply": ply("binary_little_endian"),
    "big.ply": ply("binary_big_endian"),
}


@pytest.mark.parametrize("name", FILES)
def test_mixed_polygons_in_any_spelling_give_the_solid(tmp_path, name):
    mesh = read(tmp_path, name, FILES[name])
    assert mesh.is_watertight
    assert mesh.volume == pytest.approx(VOLUME)


@pytest.mark.parametrize("ending", ["obj", "off", "ply", "stl"])
def test_what_trimesh_writes(tmp_path, ending):
    mesh = read(tmp_path, f"ball.{ending}", BALL.export(file_type=ending))
    np.testing.assert_allclose(mesh.triangles, BALL.triangles, atol=1e-6)
    assert len(mesh.vertices) == len(BALL.vertices)


@pytest.mark.parametrize("name", [name for name in FILES if "obj" not in name.lower()])
def test_a_file_that_is_cut_off_is_refused(tmp_path, name):
    for cut in (20, 60, 300):
        with pytest.raises(InputError, match="ends before"):
            read(tmp_path, name, FILES[name][:-cut])


def test_objects_with_negative_indices(tmp_path):
    faces = words([np.array(face) - 11 for face in FACES], "f ")
    text = "".join(f"o part{n}\n" + words(POINTS + 5 * n, "v ") + faces for n in range(2))
    assert read(tmp_path, "two.obj", text).volume == pytest.approx(2 * VOLUME)


@pytest.mark.parametrize("faces", [BALL.faces, BALL.faces[:0]])
def test_written_points_keep_their_precision(tmp_path, faces):
    points = BALL.vertices + np.array([5e5, 4.2e6, 300])
    write_ply(tmp_path / "utm.ply", points, faces, {"height": points[:, 2]})
    theirs = trimesh.load(tmp_path / "utm.ply", process=False)
    np.testing.assert_array_equal(theirs.vertices, points)
    np.testing.assert_array_equal(read_mesh(tmp_path / "utm.ply")[1], faces)
