"""Learn the geometry of a video from its time steps, by intrinsic geometry matching (IGM).

The test is whether the tangents at an unseen frame hold the step to the next one. IGM is compared
with Riemannian metric matching (RMM) and a nearest-neighbour kernel, which ignore the time order.

With no options it takes a made-up video of a turning bar. It can also take the turning objects of
COIL-20, or hourly temperatures. The tangents are drawn in video.html, coil.html or weather.html.

    python examples/video.py
    python examples/video.py --coil images/COIL20.mat
    python examples/video.py --weather weather/era5_uk_2019_03.npz
"""

import numpy as np
import torch
from gallery import (
    best_kernel_shares,
    captured_share,
    parse_options,
    plot_tangents,
    save_page,
    turning_bars,
)
from scipy.io import loadmat

import pyg_diffgeo as pdg

TEST_VIEWS = 9  # of each object's 72
TEST_HOURS = 144  # the last six days
TEST_FRAMES = 50  # of the made-up video's 400
NUM_DRAWN = 4  # the rows of each figure

options = parse_options(
    __doc__,
    coil=(None, "COIL20.mat: 20 objects, each turning through 72 views"),
    weather=(None, "an NPZ file with hourly fields [hours, H, W] under the key kelvin"),
    steps=(0, "optimiser steps; by default 3500 on real data, and 100 on the made-up video"),
)


def read_coil(path):
    """One run for each object. Each starts at its own angle, so each ends with other views."""
    objects = torch.tensor(loadmat(path)["X"]).float().view(20, 72, 32, 32).mT
    return [views.roll(7 * number, dims=0) for number, views in enumerate(objects)]


def read_weather(path):
    """One run of temperatures, less the mean of the hours that are trained on."""
    fields = torch.tensor(np.load(path)["kelvin"]).float()
    return [fields - fields[:-TEST_HOURS].mean()]


# 1. Load a list of runs, each [frames, H, W], and hold out the end of each.
steps = options.steps or None  # None leaves the choice to the library
if options.coil:
    name = "coil"
    runs = read_coil(options.coil)
    num_test = TEST_VIEWS
elif options.weather:
    name = "weather"
    runs = read_weather(options.weather)
    num_test = TEST_HOURS
else:
    name = "video"
    runs = [turning_bars(400)]
    num_test = TEST_FRAMES
    steps = steps or 100
train_runs = [run[:-num_test] for run in runs]
test_runs = [run[-num_test:] for run in runs]

# 2. Fit two networks that give the cometric Γ at any frame. IGM learns it from the steps between
# frames, and RMM from noise that it adds to them.
models = {
    "IGM": pdg.learn.fit_igm(train_runs, steps=steps),
    "RMM": pdg.learn.fit_rmm(train_runs, steps=steps),
}

# 3. Project the step from each unseen frame on the top eigenvectors of Γ there.
frames = torch.cat([run[:-1] for run in test_runs])
next_steps = torch.cat([run.diff(dim=0) for run in test_runs])
print("Share of the next step that the top 16 tangents capture:")
for method, model in models.items():
    print(f"  {method}     {captured_share(model.cometric(frames), next_steps):.3f}")
kernel_share = best_kernel_shares(torch.cat(train_runs), frames, [next_steps])[0]
print(f"  kernel  {kernel_share:.3f}")

# 4. Draw the tangents at a few evenly spaced frames.
drawn_frames = frames[:: len(frames) // NUM_DRAWN][:NUM_DRAWN]
figures = [
    plot_tangents(model, drawn_frames, f"Unseen frames and their {method} tangents")
    for method, model in models.items()
]
save_page(options.out / f"{name}.html", *figures)
