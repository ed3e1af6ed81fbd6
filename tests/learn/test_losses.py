"""``IGMLoss(align=True)``, against superposing the conformations with SciPy first."""

import pytest
import torch
from scipy.spatial.transform import Rotation
from truth import close, randn, rotation

from pyg_diffgeo.errors import InputError
from pyg_diffgeo.learn import IGMLoss


def superposed(y, x):
    x0 = x - x.mean(0)
    y0 = y - y.mean(0)
    return torch.tensor(Rotation.align_vectors(x0, y0)[0].apply(y0.numpy())) + x.mean(0)


@pytest.mark.parametrize("kind", ["frobenius", "likelihood"])
def test_aligning_conformations_is_superposing_them_first(kind):
    x = randn(4, 7, 3)
    factor = randn(4, 5, 21)
    y = (x + 0.1 * randn(4, 7, 3)) @ rotation() + 5
    exact = IGMLoss(kind)(factor, x, torch.stack([*map(superposed, y, x)]), 0.5)
    close(IGMLoss(kind, align=True)(factor, x, y, 0.5), exact, 1e-8)
    close(IGMLoss(kind, align=True)(factor, x.flatten(1), y.flatten(1), 0.5), exact, 1e-8)


def test_each_graph_of_a_batch_is_aligned_alone():
    graphs = [randn(size, 3) for size in (5, 9, 4)]
    later = [(x + 0.1 * torch.randn_like(x)) @ rotation(i) + i for i, x in enumerate(graphs)]
    x = torch.cat(graphs)
    factor = randn(18, 2, 3)
    batch = torch.arange(3).repeat_interleave(torch.tensor([5, 9, 4]))
    exact = IGMLoss()(factor, x, torch.cat([*map(superposed, later, graphs)]), 0.5)
    close(IGMLoss(align=True)(factor, x, torch.cat(later), 0.5, batch=batch), exact, 1e-8)


def test_what_has_no_atoms_cannot_be_aligned():
    with pytest.raises(InputError, match="To be aligned"):
        IGMLoss(align=True)(randn(4, 2, 5), randn(4, 5), randn(4, 5), 1.0)
