"""`pyg-diffgeo analyze` on runs 0 to 4 of alanine dipeptide, scored on runs 5 and 6."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import header, public_data, row

import pyg_diffgeo as pdg
from pyg_diffgeo.learn.scores import held_out_scores
from pyg_diffgeo.series.pairs import LaggedPairs


def main(out):
    folder = public_data() / "md" / "ala2"
    files, top = sorted(folder.glob("*.dcd")), folder / "ala2.pdb"
    command = [Path(sys.executable).with_name("pyg-diffgeo"), "analyze", *files[:5]]
    start = time.perf_counter()
    subprocess.run([*command, "--top", top, "--lag", "1ps", "--out", out], check=True)
    print(f"\nThe command took {time.perf_counter() - start:.0f} s.")
    runs = pdg.molecules.read(files, top).runs
    known, held = (LaggedPairs.of(part, 1, 1.0, rigid=True) for part in (runs[:5], runs[5:]))
    scores = held_out_scores(pdg.load(out), known, held)
    header("Γ", "Explained", "NLL")
    for name in ("constant", "kernel", "learned"):
        row(name, getattr(scores, name).explained, f"{getattr(scores, name).nll:.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1] if len(sys.argv) > 1 else scratch)
