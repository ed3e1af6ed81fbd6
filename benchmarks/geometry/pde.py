"""The network of ``examples/learned_pde.py`` on unseen tori, with and without its form layers."""

import statistics
import sys
from pathlib import Path

from torch_geometric.data import Batch

from benchmarks.support.harness import header, row

sys.path.append(str(Path(__file__).parents[2] / "examples"))
from learned_pde import error, sample, trained

train, test = [*map(sample, range(30))], Batch.from_data_list([*map(sample, range(2000, 2010))])
header("One step on ten unseen tori", "Relative error", "Range")
for name, forms in {"With FormDiffusion": True, "Without it": False}.items():
    errors = [float(error(trained(train, 600, seed, forms), test)) for seed in range(3)]
    row(name, statistics.mean(errors), f"{min(errors):.3f} to {max(errors):.3f}")
row("No change", float(error(lambda data: data.v, test)), "")
