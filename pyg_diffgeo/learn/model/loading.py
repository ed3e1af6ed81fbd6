"""Opens saved models, and the pretrained one that ships with the package."""

from pathlib import Path

from torch import nn

from pyg_diffgeo.errors import FormatError, InputError
from pyg_diffgeo.io.folders import PathLike, recover
from pyg_diffgeo.io.formats import MODEL
from pyg_diffgeo.learn.model import _folder
from pyg_diffgeo.learn.model.cloud import CloudCometric
from pyg_diffgeo.learn.model.cometric import LearnedCometric
from pyg_diffgeo.nn.backbones.encoder import Encoder
from pyg_diffgeo.nn.backbones.protein_gnn import ProteinGNN


def load(folder: PathLike, backbone: nn.Module | None = None) -> LearnedCometric:
    """Open a saved model, on the CPU. An analysis folder gives the model inside it.

    No code is saved, so a model with a network of your own needs a fresh ``backbone`` to fill.
    """
    path = Path(folder)
    recover(path)
    if not (path / _folder.MANIFEST).exists() and (path / "model").is_dir():
        path = path / "model"
    description = MODEL.read(path)
    if backbone is None and description["options"] is None:
        raise InputError(
            f"{path} holds the weights of a {description['backbone']}. Pass one as backbone."
        )
    try:
        weights = _folder.read_weights(path, description)
        network = _folder.build_backbone(description) if backbone is None else backbone
        model_class = CloudCometric if description["info"].get("clouds") else LearnedCometric
        model = model_class(network, description["shape"], _folder.build_molecule(description))
        model.load_state_dict(weights, assign=True)
        model.info = description["info"]
        model.lag_ps = description["lag_ps"]
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RuntimeError) as error:
        raise FormatError(
            f"The model in {path} is damaged ({error!r}). Restore it from a copy, or train again."
        ) from error
    return model.eval()


def pretrained() -> LearnedCometric:
    """Load the pretrained molecular model, whose Γ is in Å²/ps. Call ``for_molecule`` on it.

    ``docs/molecules/pretrained.md`` says what it was trained on, and what it can and cannot do.

    Examples:
        >>> import torch
        >>> from pyg_diffgeo.molecules import Molecule
        >>> chain = Molecule(["C"] * 4, [(0, 1), (1, 2), (2, 3)])
        >>> x = torch.tensor([[[0, 1.4, 0], [0, 0, 0], [1.4, -0.5, 0], [1.6, -1.5, 1.1]]])
        >>> pretrained().for_molecule(chain, lag=10).cometric(x).shape
        (1, 12)
    """
    return load(Path(__file__).parents[1] / "pretrained")


def encoder() -> Encoder:
    """Load the pretrained network as a module to fine-tune: ``forward(z, pos, batch=None)``.

    It gives invariant features ``[N, out_channels]`` of the atoms of a batch of molecules. Its
    ``forward`` also takes bonds as ``edge_index``, and a protein's ``residue_type``. Each call
    gives a fresh copy of the weights; ``reset_parameters()`` forgets them.

    Examples:
        >>> import torch
        >>> water = torch.tensor([[0.0, 0.0, 0.0], [0.96, 0.0, 0.0], [-0.24, 0.93, 0.0]])
        >>> encoder()(torch.tensor([8, 1, 1]), water).shape
        torch.Size([3, 128])
    """
    network = pretrained().backbone
    assert isinstance(network, ProteinGNN)
    return Encoder.of(network)
