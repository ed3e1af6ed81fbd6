"""Measure how well flexibility predicted from one structure agrees with simulations and crystals.

Fluctuations, couplings, B-factors and domain motions are scored on proteins that the pretrained
model was not trained on. The peers are ProDy's anisotropic network model (ANM) and the weighted
contact number.
"""

import csv
import tempfile
import warnings
from pathlib import Path

import MDAnalysis
import numpy as np
import prody
import torch

import pyg_diffgeo as pdg
from benchmarks.pretraining.structures import split
from benchmarks.support.harness import header, public_data, row
from pyg_diffgeo.io.viewers import write_pdb
from pyg_diffgeo.structure.rigid import mean_structure, superpose

TRACE = "protein and name CA"
UNFOLDED = ("1a02F00", "1a0aA00")
prody.LOGGER.verbosity = "none"


def correlation(a, b):
    return float(np.corrcoef(a, b)[0, 1])


def elastic(x, count=None):
    """ProDy's ANM with its defaults: a cutoff of 15 Å."""
    network = prody.ANM()
    network.buildHessian(x.astype(float))
    network.calcModes(count)
    return network


def inverse_contacts(x):
    """One over the weighted contact number, which stands for a mean squared fluctuation."""
    squares = np.square(x - x[:, None]).sum(2) + np.diag(np.full(len(x), np.inf))
    return 1 / (1 / squares).sum(1)


def both(file):
    """For the C-alpha atoms: from the whole structure, and from a copy that has only them."""
    trace = MDAnalysis.Merge(MDAnalysis.Universe(file).select_atoms(TRACE))
    return pdg.molecules.flexibility(file, TRACE), pdg.molecules.flexibility(trace, TRACE)


def simulated(folder):
    """The C-alpha RMSF and correlations of a trajectory."""
    run = pdg.molecules.read(sorted(folder.glob("*.xtc")), folder / "top.pdb", TRACE).runs
    frames = torch.tensor(np.concatenate(run)).double()
    x = superpose(frames, mean_structure(frames))
    products = torch.einsum("tai,tbi->ab", *[x - x.mean(0)] * 2).numpy() / len(x)
    rmsf = products.diagonal() ** 0.5
    return rmsf, products / np.outer(rmsf, rmsf)


def fluctuations(test):
    cases = {
        name: (test / name / "top.pdb", *simulated(test / name))
        for name in ("ubm2", "ubc_e2", "p38")
    }
    with open(test / "mdcath_rmsf/rmsf_320K.csv") as file:
        rows = list(csv.reader(file))[1:]
    for name in sorted({line[0] for line in rows} - set(UNFOLDED)):
        rmsf = 10 * np.array([line[3:] for line in rows if line[0] == name], float).mean(1)
        cases[name] = test / f"mdcath_rmsf/{name}.pdb", rmsf, None
    header("C-alpha RMSF", "Ours", "From the trace alone", "ANM", "Our size over the truth")
    table, couplings = [], []
    for name, (file, rmsf, coupling) in cases.items():
        ours, trace = both(file)
        network = elastic(trace.structure)
        guesses = ours.rmsf, trace.rmsf, prody.calcSqFlucts(network) ** 0.5
        table.append(
            [*(correlation(guess, rmsf) for guess in guesses), float(np.median(ours.rmsf / rmsf))]
        )
        row(name, *table[-1])
        if coupling is not None:
            pairs = np.triu_indices(len(rmsf), 1)
            guesses = ours.coupling, trace.coupling, prody.calcCrossCorr(network)
            couplings.append([correlation(guess[pairs], coupling[pairs]) for guess in guesses])
    row("Mean", *np.mean(table, 0).tolist())
    header("Couplings", "Ours", "From the trace alone", "ANM")
    for name, values in zip([*cases][:3], couplings, strict=True):
        row(name, *values)
    row("Mean", *np.mean(couplings, 0).tolist())


def first_stage():
    """The shipped network without what it learned from mdCATH, NMR ensembles and crystals."""
    model, backbone = pdg.molecules.pretrained(), pdg.nn.StiffnessGNN()
    backbone.load_state_dict(model.backbone.state_dict(), strict=False)
    model.backbone = backbone
    return model


def held_out_domains(folder):
    """Traces of mdCATH, of families that neither training nor validation had."""
    table = []
    sizes = []
    first = first_stage()
    for domain in split()["test"]:
        if domain.kind != "simulation":
            continue
        file = folder / f"{domain.name}.pdb"
        x = domain.pos[0]
        rmsf = domain.mobility.sqrt().numpy()
        write_pdb(file, domain.molecule, x)
        ours = pdg.molecules.flexibility(file)
        long = pdg.molecules.flexibility(file, lag="100ns")
        gamma = first.for_molecule(domain.molecule, pdg.molecules.flex.LAG).cometric(x[None])
        squares = [
            gamma.diagonal().view(-1, 3).sum(1).numpy(),
            prody.calcSqFlucts(elastic(x.numpy())),
            inverse_contacts(x.numpy()),
        ]
        guesses = ours.rmsf, long.rmsf, *np.sqrt(squares)
        table.append([correlation(guess, rmsf) for guess in guesses])
        sizes.append([np.median(guess / rmsf) for guess in guesses[:2]])
    header("Held-out mdCATH", "Ours", "At 100 ns", "First stage alone", "ANM", "1 / Σ d⁻²")
    row(f"Mean of {len(table)} domains", *np.mean(table, 0).tolist())
    row("Median size over the truth", *np.median(sizes, 0).tolist(), "", "", "")


def crystals(test):
    """Each trace's coordinates and B-factors."""
    for file in sorted((test / "bfactors").glob("*.pdb")):
        lines = [line for line in file.read_text().splitlines() if line[:4] == "ATOM"]
        columns = ((30, 38), (38, 46), (46, 54), (60, 66))
        values = np.array([[line[a:b] for a, b in columns] for line in lines], np.float32)
        yield file, values[:, :3], values[:, 3]


def b_factors(test):
    table = []
    for file, x, b in crystals(test):
        ours = pdg.molecules.flexibility(file, "name CA")
        guesses = ours.b_factors, ours.rmsf**2, inverse_contacts(x)
        table.append([correlation(guess, b) for guess in guesses])
    header("B-factors", "Ours", "Our RMSF²", "1 / Σ d⁻²")
    row(f"Mean of {len(table)} traces", *np.mean(table, 0).tolist())


def domain_motions(test):
    """From each conformation towards the other, on the residues that both have."""
    table = []
    for folder in sorted((test / "domain_motions").iterdir()):
        ends = [pdg.molecules.flexibility(file, TRACE) for file in sorted(folder.glob("*.pdb"))]
        for here, there in (ends, ends[::-1]):
            _, mine, theirs = np.intersect1d(here.residues, there.residues, return_indices=True)
            x, y = (
                torch.tensor(part).double()
                for part in (here.structure[mine], there.structure[theirs])
            )
            move = (superpose(y[None], x)[0] - x + x.mean(0)).numpy().ravel()
            peer = elastic(here.structure, 5).getEigvecs().T.reshape(5, -1, 3)
            spans = (np.linalg.qr(m[:5, mine].reshape(5, -1).T)[0] for m in (here.modes, peer))
            table.append([np.linalg.norm(move @ span) / np.linalg.norm(move) for span in spans])
    header("Overlap of five modes", "Ours", "ANM")
    row(f"Mean of {len(table)} motions", *np.mean(table, 0).tolist())


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        held_out_domains(Path(scratch))
    for part in (fluctuations, b_factors, domain_motions):
        part(public_data() / "proteins/test")
