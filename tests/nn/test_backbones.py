"""The backbones for points and images, called without a ``LearnedCometric``."""

import pytest
import torch

import pyg_diffgeo as pdg
from pyg_diffgeo.errors import InputError


@pytest.mark.parametrize("noisy", [False, True])
@pytest.mark.parametrize("kind", ["ResidualMLP", "UNet"])
def test_a_backbone_gives_a_positive_cometric_when_called_directly(kind, noisy):
    network = getattr(pdg.nn, kind)(64 if kind == "ResidualMLP" else 1, noisy=noisy)
    values = network(torch.randn(3, 8, 8)).spectrum()
    assert values.shape == (3, 64)
    assert values.min() > 0


def test_principal_axes_need_noise():
    with pytest.raises(InputError, match="noisy=True"):
        pdg.nn.ResidualMLP(5, axes=2)
