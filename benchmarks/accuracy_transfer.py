"""A model trained on alanine dipeptide and chignolin, scored on hepta-glutamate."""

from harness import header, public_data, row

import pyg_diffgeo as pdg
from pyg_diffgeo.learn.scores import held_out_scores
from pyg_diffgeo.learn.source import Source
from pyg_diffgeo.series.pairs import LaggedPairs
from pyg_diffgeo.structure.rigid import rigid_motions


class Isotropic(pdg.learn.LearnedCometric):
    """Every internal direction alike, with no training."""

    def forward(self, x, t=None):
        return pdg.Cometric(
            x.new_zeros(len(x), 1, x[0].numel()),
            floor=self.rate.expand(len(x)),
            null=rigid_motions(x),
        )


if __name__ == "__main__":
    md, read = public_data() / "md", pdg.molecules.read
    known = [
        read(sorted((md / "ala2").glob("*.dcd")), md / "ala2/ala2.pdb"),
        read(sorted((md / "chignolin").glob("*.dcd")), md / "chignolin/traj_0.pdb", dt="5ns"),
    ]
    third = read(md / "glu7/glu7.xtc", md / "glu7/glu7.pdb")
    trained = pdg.molecules.train(known, steps=600, progress=False).for_molecule(third.molecule)
    pairs = LaggedPairs.of(third.runs, 1, third.dt, True).split(0.1)
    header("Γ", "Explained", "NLL")
    for name, model in (
        ("Trained on the other two", trained),
        ("Isotropic", Isotropic(trained.backbone, trained.shape, third.molecule)),
    ):
        model.rate = model.rate.new_tensor(
            Source.of(*pairs, third.molecule, None).rate
        )  # the one number not transferred
        scores = held_out_scores(model, *pairs)
        row(name, scores.learned.explained, round(scores.learned.nll, 1))
    row(
        "One constant matrix, fitted to the third itself",
        scores.constant.explained,
        round(scores.constant.nll, 1),
    )
