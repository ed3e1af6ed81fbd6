"""The schema of each kind of saved folder, and the steps from its older versions.

To change a format, append a migration that turns the last version's manifest into the new one's.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyg_diffgeo._version import __version__
from pyg_diffgeo.errors import FormatError
from pyg_diffgeo.io.folders import recover

Manifest = dict[str, Any]


@dataclass(frozen=True)
class Format:
    """A folder's ``entries``, of which the last is its JSON manifest, and that one's ``keys``."""

    kind: str
    entries: tuple[str, ...]
    keys: str
    migrations: tuple[Callable[[Manifest], Manifest], ...] = ()

    @property
    def version(self) -> int:
        return 1 + len(self.migrations)

    def write(self, folder: Path, content: Manifest) -> None:
        head = {"format": f"pyg_diffgeo {self.kind}", "format_version": self.version}
        body = {"written_by": __version__} | dict.fromkeys(self.keys.split()) | content
        text = json.dumps(head | body, indent=1, allow_nan=False)
        (folder / self.entries[-1]).write_text(text + "\n", encoding="utf-8")

    def read(self, folder: Path) -> Manifest:
        """The manifest of any version up to ours, as ours has it."""
        path = folder / self.entries[-1]
        recover(folder)
        if not path.is_file():
            raise FormatError(f"{folder} is not a saved {self.kind}: it has no {path.name}.")
        try:
            content = json.loads(path.read_text(encoding="utf-8"))
            found, kind = int(content.pop("format_version")), content.pop("format")
            if kind != f"pyg_diffgeo {self.kind}":
                raise FormatError(f"{path} describes a {kind}, not a pyg_diffgeo {self.kind}.")
            if found > self.version:
                raise FormatError(
                    f"{path} has format version {found}, and this release reads up to "
                    f"{self.version}. Upgrade pyg_diffgeo."
                )
            for migrate in self.migrations[found - 1 :]:
                content = migrate(content)
            for key in ("written_by", "files"):
                content.pop(key, None)
            return {key: content[key] for key in self.keys.split()} | content
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise FormatError(f"{path} is damaged ({error!r}). Restore it from a copy.") from error


def _model_2(old: Manifest) -> Manifest:
    """Version 2 has networks that are told the lag, and residues with insertion codes."""
    return old | {
        "lag_ps": None,
        "molecule": old["molecule"] and old["molecule"] | {"insertions": []},
    }


def _model_3(old: Manifest) -> Manifest:
    """Version 3 may name the network ``ProteinGNN``. Older models need no change."""
    return old


_MODEL_KEYS = "backbone options shape weights_sha256 info lag_ps molecule"
MODEL = Format("model", ("weights.safetensors", "model.json"), _MODEL_KEYS, (_model_2, _model_3))
MOLECULE_KEYS = "elements bonds names residue_names residue_ids chains insertions"
BACKBONE_KEYS = {  # the saved options of each network
    "CloudGNN": "channels layers k",
    "MolecularGNN": "channels layers rank k noisy",
    "ProteinGNN": "channels layers rank k residue_layers residue_k",
    "ResidualMLP": "dim channels layers rank noisy axes",
    "StiffnessGNN": "channels layers rank k noisy",
    "UNet": "colors channels rank noisy",
}


def _analysis_2(old: Manifest) -> Manifest:
    """Version 2 has rates, descriptions, predictions and surfaces, and may have no model."""
    cut = "There are ", "The path from ", "The Chapman", "There is no path"
    notes = [text for text in old["findings"] + old["warnings"] if text.startswith(cut)]
    empty = "predicted_timescales_ps processes excursions mfpt_ps channels surfaces"
    return old | {
        **{key: [] for key in empty.split()},
        **dict.fromkeys(("prediction", "rates", "align", "effective_frames")),
        "window": {"start": 0, "stop": None, "stride": 1},
        "state_notes": [text for text in notes if not text.startswith("There are only")],
    }


def _analysis_3(old: Manifest) -> Manifest:
    """Version 3 has ligands, named weights, states for rare visits, and null for unknown times."""
    return old | {"ligands": [], "has_barriers": None, "weights": None, "umbrella": None}


ANALYSIS = Format(
    "analysis",
    ("model", "features.npz", "landscape.npz", "motion.npz", "states", "path.pdb", "path.csv",
     "channels", "rmsf.csv", "surfaces", "poses", "umbrella", "report.html", "summary.json"),
    "findings warnings timescales_ps timescales_frames predicted_timescales_ps kinetics prediction "
    "processes excursions states has_barriers mfpt_ps rates path_states channels ligands surfaces "
    "umbrella betti scores objective weighted weights effective_frames selection select align "
    "columns runs window atoms frames dt_ps lag_frames lag_ps units seed state_notes",
    (_analysis_2, _analysis_3),
)  # fmt: skip
FEATURE_ARRAYS = "run frame reduced map slow membership state weight free_energy"
MOBILITY_ARRAYS = "mobility atom_mobility effective_dimension"
APPLIED = Format("features", ("features.npz", "summary.json"), "findings warnings runs units")
COMPARISON = Format(
    "comparison",
    ("states.csv", "residues.csv", "columns.csv", "report.html", "summary.json"),
    "findings warnings analyses states labels",
)
PATH = Format("path", ("channels", "path.pdb", "path.csv", "path.json"), "start end shares")
EXPORT = Format(
    "export", ("plumed.dat", "slow.pt", "export.json"), "findings warnings widths smooth"
)


def _flexibility_2(old: Manifest) -> Manifest:
    """Version 2 has a crystal's B-factors, where version 1 has those of its RMSF; and more."""
    return old


FLEXIBILITY = Format(
    "flexibility",
    ("residues.csv", "structure.pdb", "rmsf.pdb", "tube.pml", "modes.nmd", "movies", "samples.pdb",
     "without.csv", "evidence.csv", "motion.npz", "report.html", "summary.json"),
    "findings warnings file selection atoms residues lag_ps",
    (_flexibility_2,),
)  # fmt: skip
MORPH = Format(
    "morph",
    ("morph.pdb", "residues.csv", "report.html", "summary.json"),
    "findings warnings start end atoms residues frames rmsd overlap left_out",
)
CLOUD = Format(
    "cloud",
    ("features.npz", "fields.ply", "report.html", "summary.json"),
    "findings points dimension volume eigenvalues betti betti_stable landmarks warnings "
    "file columns",
)
