"""Learn the geometry of handwriting by Riemannian metric matching (RMM).

The model gives tangent vectors at any image, which are the ways in which it can change and still
look like the data. They are scored against a nearest-neighbour kernel, on unseen digits and on
letters. The tangents, and paths between images, are drawn in digits.html.

With no options it takes small made-up images of a bar.

    python examples/digits.py
    python examples/digits.py --digits t10k-images-idx3-ubyte.gz --letters binaryalphadigs.mat
"""

import gzip

import numpy as np
import torch
from gallery import (
    best_kernel_shares,
    captured_share,
    parse_options,
    plot_image_grid,
    plot_tangents,
    save_page,
    turning_bars,
)
from scipy import ndimage
from scipy.io import loadmat

import pyg_diffgeo as pdg

NUM_TEST = 200  # the unseen images that are scored, of digits and of letters
NUM_WAYPOINTS = 3000  # the most images that a path may choose its way through
NUM_DRAWN = 4  # the rows of each figure

options = parse_options(
    __doc__,
    digits=(None, "an IDX file of images, such as MNIST's; by default, small made-up images"),
    letters=(None, "an IDX file such as EMNIST's, or binaryalphadigs.mat"),
    steps=(0, "optimiser steps; by default 3500 on real digits, and 150 without"),
)


def read_alphadigits(path):
    """The letters of Binary Alphadigits, padded from 20×16 and blurred to look like MNIST."""
    arrays = loadmat(path)
    is_letter = arrays["gnd"].ravel() > 10  # the first ten classes are digits
    letters = arrays["fea"][is_letter].reshape(-1, 16, 20).transpose(0, 2, 1)
    padded = np.pad(letters / letters.max(), ((0, 0), (4, 4), (6, 6)))
    return torch.tensor(ndimage.gaussian_filter(padded, sigma=(0, 0.6, 0.6))).float()


def read_idx(path):
    """The images of an IDX file: a header of four big-endian integers, then a byte per pixel."""
    raw = path.read_bytes()
    if path.suffix == ".gz":
        raw = gzip.decompress(raw)
    shape = np.frombuffer(raw, ">i4", count=3, offset=4)
    images = torch.tensor(np.frombuffer(raw, np.uint8, offset=16).reshape(shape)) / 255
    return images.mT if "emnist" in path.name else images  # EMNIST stores them transposed


def read_images(path):
    """Images [N, H, W], with values from 0 to 1."""
    return read_alphadigits(path) if path.suffix == ".mat" else read_idx(path)


def small_changes(images):
    """The changes under half a pixel's shift in x, the same in y, and a turn by 3°."""
    original = images.numpy()
    moved = [
        ndimage.shift(original, (0, 0, 0.5)),
        ndimage.shift(original, (0, 0.5, 0)),
        ndimage.rotate(original, 3, axes=(1, 2), reshape=False),
    ]
    return [torch.tensor(after - original) for after in moved]


# 1. Load the images, and hold the last ones out.
if options.digits:
    dataset_name = "digits"
    images = read_images(options.digits)
    steps = options.steps or None  # None leaves the choice to the library
else:
    dataset_name = "bars"
    images = turning_bars(500)
    steps = options.steps or 150
train, test = images[:-NUM_TEST], images[-NUM_TEST:]

# 2. Fit a network that gives the cometric Γ at any image. It needs no labels and no neighbours.
model = pdg.learn.fit_rmm(train, steps=steps)

# 3. Each test set has its unseen images, and the images that paths between them may go through.
test_sets = {dataset_name: (test, train[:NUM_WAYPOINTS])}
if options.letters:
    letters = read_images(options.letters)
    letters = letters[torch.randperm(len(letters), generator=torch.Generator().manual_seed(0))]
    test_sets["letters"] = (letters[:NUM_TEST], letters[NUM_TEST : NUM_TEST + NUM_WAYPOINTS])

figures = []
print("Share of a shift in x, a shift in y and a turn that the top 16 tangents capture:")
for name, (unseen, waypoints) in test_sets.items():
    # 4. A slightly moved image is as good as the original, so the change should be tangent.
    changes = small_changes(unseen)
    gamma = model.cometric(unseen)
    print(f"  {name}, RMM   ", np.round([captured_share(gamma, change) for change in changes], 3))
    print(f"  {name}, kernel", np.round(best_kernel_shares(train, unseen, changes), 3))

    # 5. `interpolate` gives the shortest path in the learned metric that stays on the data.
    starts, ends = unseen[:NUM_DRAWN], unseen[NUM_DRAWN : 2 * NUM_DRAWN]
    paths = [
        pdg.metric.interpolate(model, start, end, waypoints, count=10)
        for start, end in zip(starts, ends, strict=True)
    ]
    figures.append(plot_tangents(model, starts, f"Unseen {name} and their tangents"))
    figures.append(plot_image_grid(torch.stack(paths), f"Paths between {name}"))
save_page(options.out / "digits.html", *figures)
