"""Measure how well a network learns one time step of a vector field on made-up tori.

The network is that of ``examples/learned_pde.py``, with and without its `FormDiffusion` layers. The
error is relative to a Fourier solver's answer, on ten tori that were not in the training set.
"""

import statistics
import sys
from pathlib import Path

from torch_geometric.data import Batch

from benchmarks.support.harness import header, row

sys.path.append(str(Path(__file__).parents[2] / "examples"))
from learned_pde import error, sample, trained

SEEDS = range(7000, 7003)  # of the initial weights and the batches
TRAIN_SEEDS = range(7100, 7130)  # one for each torus
TEST_SEEDS = range(7200, 7210)

train = [*map(sample, TRAIN_SEEDS)]
test = Batch.from_data_list([*map(sample, TEST_SEEDS)])
header("One step on ten unseen tori", "Relative error", "Range")
for name, forms in {"With FormDiffusion": True, "Without it": False}.items():
    errors = [float(error(trained(train, 600, seed, forms), test)) for seed in SEEDS]
    row(name, statistics.mean(errors), f"{min(errors):.3f} to {max(errors):.3f}")
row("No change", float(error(lambda data: data.v, test)), "")
