"""``LearnedCometric``, a trained network with its scaling and units, and its saved folder."""

from pyg_diffgeo.learn.model.cometric import LearnedCometric, is_untuned, with_free_ligands
from pyg_diffgeo.learn.model.loading import encoder, load, pretrained

__all__ = ["LearnedCometric", "encoder", "is_untuned", "load", "pretrained", "with_free_ligands"]
