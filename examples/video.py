"""IGM on video and on hourly weather: do the tangents hold the next, unseen step?"""

import numpy as np
import torch
from gallery import arguments, best_kernel, captured, save, tangent_rows, turning_bars
from scipy.io import loadmat

import pyg_diffgeo as pdg

options = arguments(
    __doc__,
    coil=(None, "COIL20.mat: 20 objects, each turning through 72 views"),
    weather=(None, "an NPZ file with hourly fields [hours, H, W] under the key kelvin"),
    steps=(0, "optimiser steps; by default 3500 on real data, and 100 on the made-up video"),
)

steps = options.steps or None
name = "coil" if options.coil else "weather" if options.weather else "video"
if options.coil:  # each object hides nine views, at its own angle
    objects = torch.tensor(loadmat(options.coil)["X"]).float().view(20, 72, 32, 32).mT
    turned = [views.roll(7 * number, 0) for number, views in enumerate(objects)]
    train, held = [views[:63] for views in turned], [views[63:] for views in turned]
elif options.weather:
    fields = torch.tensor(np.load(options.weather)["kelvin"]).float()
    fields -= fields[:-144].mean()
    train, held = [fields[:-144]], [fields[-144:]]
else:
    video, steps = turning_bars(400), steps or 100
    train, held = [video[:350]], [video[350:]]

now, change = torch.cat([run[:-1] for run in held]), torch.cat([run.diff(dim=0) for run in held])
models = {
    "IGM": pdg.learn.fit_igm(train, steps=steps),
    "RMM": pdg.learn.fit_rmm(train, steps=steps),
}
print("Share of the next step that the top 16 tangents capture:")
for method, model in models.items():
    print(f"  {method}     {captured(model.cometric(now), change):.3f}")
print(f"  kernel  {best_kernel(torch.cat(train), now, [change])[0]:.3f}")
shown = now[:: len(now) // 4][:4]
save(
    options.out / f"{name}.html",
    *(
        tangent_rows(model, shown, f"Unseen frames and their {method} tangents")
        for method, model in models.items()
    ),
)
