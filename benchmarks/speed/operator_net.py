"""`OperatorNet` beside DiffusionNet, with 128 channels and 128 modes, on subdivided bodies."""

import functools

import numpy as np
import torch
import trimesh

from benchmarks.support.harness import header, public_data, row, side_by_side
from benchmarks.support.segmenters import CLASSES, Ours, Peer


def meshes():
    """A body, and the same at 15,000 vertices: subdivided twice, with every eighth face split."""
    with np.load(public_data() / "shapes" / "human_parts.npz") as arrays:
        name = arrays.files[0].rpartition("/")[0]
        small = arrays[f"{name}/pos"], arrays[f"{name}/face"].astype(int)
    large = trimesh.Trimesh(*small).subdivide_loop(2)
    corners = large.vertices[large.faces[::8]]
    middles = len(large.vertices) + np.arange(len(corners))
    split = [np.c_[np.roll(large.faces[::8], turn, 1)[:, :2], middles] for turn in range(3)]
    faces = np.vstack([np.delete(large.faces, slice(None, None, 8), 0), *split])
    for pos, face in (small, (np.r_[large.vertices, corners.mean(1)], faces)):
        yield torch.tensor(pos).float(), torch.tensor(face.T)


def step(net, pos, face):
    prepared = net.prepare(pos, face)
    labels = torch.randint(CLASSES, (len(pos),))
    optimizer = torch.optim.Adam(net.model.parameters())

    def work():
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(net(prepared), labels).backward()
        optimizer.step()

    return work


def fresh(kind, pos, face):
    """A new size each time, so that no cache serves."""
    return kind.prepare(pos * (1 + torch.rand(())), face)


if __name__ == "__main__":
    torch.set_flush_denormal(True)  # or DiffusionNet would be slower
    header("Seconds", "Vertices", "Ours", "DiffusionNet", "Ratio")
    for mesh in meshes():
        nets = Ours(), Ours(oriented=True), Peer()
        unoriented, oriented, peer = side_by_side(*(step(net, *mesh) for net in nets), repeats=9)
        row("A training step", len(mesh[0]), unoriented, peer, unoriented / peer)
        row("With `oriented=True`", len(mesh[0]), oriented, peer, oriented / peer)
        ours, peer = side_by_side(*(functools.partial(fresh, kind, *mesh) for kind in (Ours, Peer)))
        row("Preparation", len(mesh[0]), ours, peer, ours / peer)
