"""The schema of each kind of saved folder, and the migrations from its older versions.

A folder's manifest is the JSON file that names its kind and its version, and holds its summary.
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
    """The schema of one kind of result folder.

    Attributes:
        kind: its name, in the manifest and in messages.
        entries: the files and sub-folders that it may hold. The last is its JSON manifest.
        keys: the keys that the manifest must have, with spaces between them.
        migrations: functions that turn the manifest of version 1 into that of version 2, that of
            version 2 into that of version 3, and so on.
    """

    kind: str
    entries: tuple[str, ...]
    keys: str
    migrations: tuple[Callable[[Manifest], Manifest], ...] = ()

    @property
    def version(self) -> int:
        return 1 + len(self.migrations)

    def write(self, folder: Path, content: Manifest) -> None:
        """Write the manifest. Keys of the schema that ``content`` lacks are null."""
        header = {
            "format": f"pyg_diffgeo {self.kind}",
            "format_version": self.version,
            "written_by": __version__,
        }
        manifest = header | dict.fromkeys(self.keys.split()) | content
        text = json.dumps(manifest, indent=1, allow_nan=False)
        (folder / self.entries[-1]).write_text(text + "\n", encoding="utf-8")

    def read(self, folder: Path) -> Manifest:
        """Read a manifest of this or an older version, and migrate it to this version."""
        path = folder / self.entries[-1]
        recover(folder)
        if not path.is_file():
            raise FormatError(f"{folder} is not a saved {self.kind}: it has no {path.name}.")
        try:
            content = json.loads(path.read_text(encoding="utf-8"))
            saved_version = int(content.pop("format_version"))
            saved_kind = content.pop("format")
            if saved_kind != f"pyg_diffgeo {self.kind}":
                raise FormatError(
                    f"{path} describes a {saved_kind}, not a pyg_diffgeo {self.kind}."
                )
            if saved_version > self.version:
                raise FormatError(
                    f"{path} has format version {saved_version}, and this release reads up to "
                    f"{self.version}. Upgrade pyg_diffgeo."
                )
            for migrate in self.migrations[saved_version - 1 :]:
                content = migrate(content)
            for key in ("written_by", "files"):
                content.pop(key, None)
            required = {key: content[key] for key in self.keys.split()}  # in the schema's order
            return required | content
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise FormatError(f"{path} is damaged ({error!r}). Restore it from a copy.") from error


def _model_to_version_2(old: Manifest) -> Manifest:
    """Version 2 has networks that are told the lag, and residues with insertion codes."""
    molecule = old["molecule"]
    if molecule:
        molecule = molecule | {"insertions": []}
    return old | {"lag_ps": None, "molecule": molecule}


def _model_to_version_3(old: Manifest) -> Manifest:
    """Version 3 may name the network ``ProteinGNN``. Older models need no change."""
    return old


MODEL = Format(
    kind="model",
    entries=("weights.safetensors", "model.json"),
    keys="backbone options shape weights_sha256 info lag_ps molecule",
    migrations=(_model_to_version_2, _model_to_version_3),
)
MOLECULE_KEYS = "elements bonds names residue_names residue_ids chains insertions"
BACKBONE_KEYS = {  # the saved options of each network
    "CloudGNN": "channels layers k",
    "MolecularGNN": "channels layers rank k noisy",
    "ProteinGNN": "channels layers rank k residue_layers residue_k",
    "ResidualMLP": "dim channels layers rank noisy axes",
    "StiffnessGNN": "channels layers rank k noisy",
    "UNet": "colors channels rank noisy",
}


def _analysis_to_version_2(old: Manifest) -> Manifest:
    """Version 2 has rates, descriptions, predictions and surfaces, and may have no model."""
    state_note_starts = ("There are ", "The path from ", "The Chapman", "There is no path")
    state_notes = [
        text
        for text in old["findings"] + old["warnings"]
        if text.startswith(state_note_starts) and not text.startswith("There are only")
    ]
    return old | {
        "predicted_timescales_ps": [],
        "processes": [],
        "excursions": [],
        "mfpt_ps": [],
        "channels": [],
        "surfaces": [],
        "prediction": None,
        "rates": None,
        "align": None,
        "effective_frames": None,
        "window": {"start": 0, "stop": None, "stride": 1},
        "state_notes": state_notes,
    }


def _analysis_to_version_3(old: Manifest) -> Manifest:
    """Version 3 has ligands, named weights, states for rare visits, and null for unknown times."""
    return old | {"ligands": [], "has_barriers": None, "weights": None, "umbrella": None}


ANALYSIS = Format(
    kind="analysis",
    entries=("model", "features.npz", "landscape.npz", "motion.npz", "states", "path.pdb",
             "path.csv", "channels", "rmsf.csv", "surfaces", "poses", "umbrella", "report.html",
             "summary.json"),
    keys="findings warnings timescales_ps timescales_frames predicted_timescales_ps kinetics "
    "prediction processes excursions states has_barriers mfpt_ps rates path_states channels "
    "ligands surfaces umbrella betti scores objective weighted weights effective_frames selection "
    "select align columns runs window atoms frames dt_ps lag_frames lag_ps units seed "
    "state_notes",
    migrations=(_analysis_to_version_2, _analysis_to_version_3),
)  # fmt: skip
# The arrays in an analysis's features.npz.
FEATURE_ARRAYS = "run frame reduced map slow membership state weight free_energy"
MOBILITY_ARRAYS = "mobility atom_mobility effective_dimension"
APPLIED = Format(
    kind="features", entries=("features.npz", "summary.json"), keys="findings warnings runs units"
)
COMPARISON = Format(
    kind="comparison",
    entries=("states.csv", "residues.csv", "columns.csv", "report.html", "summary.json"),
    keys="findings warnings analyses states labels",
)
PATH = Format(
    kind="path", entries=("channels", "path.pdb", "path.csv", "path.json"), keys="start end shares"
)
EXPORT = Format(
    kind="export",
    entries=("plumed.dat", "slow.pt", "export.json"),
    keys="findings warnings widths smooth",
)


def _flexibility_to_version_2(old: Manifest) -> Manifest:
    """Version 2 has more results, and a crystal's B-factors where version 1 has computed ones.

    Those came from the root-mean-square fluctuation (RMSF). The manifest needs no change.
    """
    return old


FLEXIBILITY = Format(
    kind="flexibility",
    entries=("residues.csv", "structure.pdb", "rmsf.pdb", "tube.pml", "modes.nmd", "movies",
             "samples.pdb", "without.csv", "evidence.csv", "motion.npz", "report.html",
             "summary.json"),
    keys="findings warnings file selection atoms residues lag_ps",
    migrations=(_flexibility_to_version_2,),
)  # fmt: skip
MORPH = Format(
    kind="morph",
    entries=("morph.pdb", "residues.csv", "report.html", "summary.json"),
    keys="findings warnings start end atoms residues frames rmsd overlap left_out",
)
CLOUD = Format(
    kind="cloud",
    entries=("features.npz", "fields.ply", "report.html", "summary.json"),
    keys="findings points dimension volume eigenvalues betti betti_stable landmarks warnings "
    "file columns",
)
