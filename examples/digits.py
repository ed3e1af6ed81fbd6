"""RMM on handwriting: tangent vectors, and paths between digits and between unseen letters."""

import gzip

import numpy as np
import torch
from gallery import arguments, best_kernel, captured, image_rows, save, tangent_rows, turning_bars
from scipy import ndimage
from scipy.io import loadmat

import pyg_diffgeo as pdg

options = arguments(
    __doc__,
    digits=(None, "an IDX file of images, such as MNIST's; by default, small made-up images"),
    letters=(None, "an IDX file such as EMNIST's, or binaryalphadigs.mat"),
    steps=(0, "optimiser steps; by default 3500 on real digits, and 150 without"),
)


def read_images(path):
    if path.suffix == ".mat":  # 20×16 and binary: centred and blurred, to look like MNIST
        file = loadmat(path)
        letters = file["fea"][file["gnd"].ravel() > 10].reshape(-1, 16, 20).transpose(0, 2, 1)
        padded = np.pad(letters / letters.max(), ((0, 0), (4, 4), (6, 6)))
        return torch.tensor(ndimage.gaussian_filter(padded, (0, 0.6, 0.6))).float()
    raw = path.read_bytes()
    raw = gzip.decompress(raw) if path.suffix == ".gz" else raw
    shape = np.frombuffer(raw, ">i4", 3, 4)
    images = torch.tensor(np.frombuffer(raw, np.uint8, offset=16).reshape(shape)) / 255
    return images.mT if "emnist" in path.name else images  # EMNIST stores them transposed


def small_moves(images):
    """The changes under half a pixel's shift in x and in y, and under a turn by 3°."""
    x = images.numpy()
    moved = [ndimage.shift(x, shift) for shift in ((0, 0, 0.5), (0, 0.5, 0))] + [
        ndimage.rotate(x, 3, (1, 2), reshape=False)
    ]
    return [torch.tensor(after - x) for after in moved]


images = read_images(options.digits) if options.digits else turning_bars(500)
train, held = images[:-200], images[-200:]
model = pdg.learn.fit_rmm(train, steps=options.steps or (None if options.digits else 150))

groups = {"digits" if options.digits else "bars": (held, train[:3000])}
if options.letters:
    letters = read_images(options.letters)
    letters = letters[torch.randperm(len(letters), generator=torch.Generator().manual_seed(0))]
    groups["letters"] = letters[:200], letters[200:3200]

figures = []
print("Share of a shift in x, a shift in y and a turn that the top 16 tangents capture:")
for name, (unseen, data) in groups.items():
    moves, gamma = small_moves(unseen), model.cometric(unseen)
    print(f"  {name}, RMM   ", np.round([captured(gamma, move) for move in moves], 3))
    print(f"  {name}, kernel", np.round(best_kernel(train, unseen, moves), 3))
    paths = [
        pdg.metric.interpolate(model, unseen[i], unseen[i + 4], data, count=10) for i in range(4)
    ]
    figures.append(tangent_rows(model, unseen[:4], f"Unseen {name} and their tangents"))
    figures.append(image_rows(torch.stack(paths), f"Paths between {name}"))
save(options.out / "digits.html", *figures)
