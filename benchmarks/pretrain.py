"""Train the molecular model that ships with the package. `make pretrain` runs this.

Each stage trains one part of a `ProteinGNN`, and leaves the others as they are. The modules of
`pretraining/` say what each learns. The same command resumes after a kill.
"""

import argparse
import os
import warnings
from pathlib import Path

import torch

import pyg_diffgeo as pdg
from benchmarks.pretraining.adjustment import Targets
from benchmarks.pretraining.crystals import Crystals
from benchmarks.pretraining.residues import Traces
from benchmarks.pretraining.steps import Mixture
from benchmarks.pretraining.structures import split
from pyg_diffgeo.learn.training.loop import Schedule, train
from pyg_diffgeo.nn.backbones.protein_gnn import ProteinGNN

LEARNING_RATE = 0.01
STEPS = {"steps": 4000, "teacher": 500, "residues": 1500, "adjustment": 1200, "crystals": 250}
TEACHERS = 3


def model_of(kind, molecule, seed):
    torch.manual_seed(seed)
    model = pdg.learn.LearnedCometric(kind(), (len(molecule), 3), molecule)
    model.lag_ps = 1.0
    model.rate = model.rate / 2
    model.info = {"objective": "igm", "lag": 1, "dt": 1.0, "units": "Å²/ps"}
    return model


def fit(model, parts, source, stage, work, seed=0):
    """Train these `parts` of the network alone."""
    model.requires_grad_(False)
    for part in parts:
        part.requires_grad_(True)
    schedule = Schedule(
        steps=STEPS[stage],
        learning_rate=LEARNING_RATE,
        seed=seed,
        device=torch.device("cpu"),
        checkpoint=work / f"{stage}-{seed}",
        progress=True,
        validated=False,
    )
    train(model, [source], schedule)
    model.requires_grad_(False)


def first_stage(work):
    mixture = Mixture(work / "peptides")
    model = model_of(pdg.nn.StiffnessGNN, mixture.alanine["heavy"].molecule, seed=0)
    fit(model, [model.backbone], mixture, "steps", work)
    return model


def later_stages(first, work):
    parts = split()
    teachers = []
    traces = Traces(parts)
    for seed in range(1, TEACHERS + 1):
        teacher = model_of(ProteinGNN, first.molecule, seed)
        network = teacher.backbone
        fit(teacher, [network.residues, network.mobility], traces, "teacher", work, seed)
        teachers.append(network)
    model = model_of(ProteinGNN, first.molecule, seed=0)
    network = model.backbone
    network.load_state_dict(teachers[0].state_dict() | first.backbone.state_dict())
    fit(model, [network.residues, network.mobility], Traces(parts, teachers), "residues", work)
    fit(model, [network.adjustment], Targets(parts, network), "adjustment", work)
    fit(model, [network.crystal], Crystals(parts), "crystals", work)
    return model


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="has the simulated peptides, and gets checkpoints")
    parser.add_argument("out", type=Path)
    parser.add_argument("--first", type=Path, help="a saved StiffnessGNN, to skip the first stage")
    options = parser.parse_args()
    warnings.simplefilter("ignore", pdg.errors.DiffGeoWarning)
    first = pdg.learn.load(options.first) if options.first else first_stage(options.work)
    model = later_stages(first, options.work)
    model.info = first.info | {"pretrained": "untuned"}
    if os.environ.get("RANK", "0") == "0":
        model.save(options.out, overwrite=True)


if __name__ == "__main__":
    main()
