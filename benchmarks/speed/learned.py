"""What Γ_θ costs. That does not depend on the weights, so the plain network is untrained."""

import functools

import torch

import pyg_diffgeo as pdg
from benchmarks.support.harness import header, peak_mb, row, side_by_side
from pyg_diffgeo.learn import LearnedCometric


def mobility(model, x):
    return model.cometric(x).diagonal()


if __name__ == "__main__":
    torch.manual_seed(0)
    data, queries = torch.randn(1_000_000, 64), torch.randn(256, 64)
    # Joining 1M points in R^64 would take hours, and queries do not use those edges.
    none = torch.zeros(2, 0, dtype=torch.long)
    ones = torch.ones(len(data))
    kernel = pdg.MarkovKernel(data, none, ones[:0], ones, ones, None, pdg.kernel.markov._Rule(k=32))
    model = LearnedCometric(pdg.nn.ResidualMLP(64), [64])
    learned, searched = side_by_side(
        lambda: model.cometric(queries), lambda: kernel.cometric(queries)
    )
    header("1M points in R^64", "Γ_θ (µs a query)", "Kernel (µs a query)", "Ratio")
    row("256 queries", 1e6 * learned / 256, round(1e6 * searched / 256), round(searched / learned))

    header("Molecular Γ_θ and its diagonal, 4 frames", "Seconds", "MB")
    for atoms in (200, 2000):
        chain = pdg.molecules.Molecule(["C"] * atoms, [(i, i + 1) for i in range(atoms - 1)])
        x = (1.5 * torch.nn.functional.normalize(torch.randn(4, atoms, 3), dim=2)).cumsum(1)
        work = functools.partial(mobility, pdg.molecules.pretrained().for_molecule(chain), x)
        row(f"{atoms} atoms", *side_by_side(work, repeats=9), peak_mb(work))
