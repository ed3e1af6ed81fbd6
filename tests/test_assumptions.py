"""What the library takes for granted about others. A failure here names the code to look at."""

import MDAnalysis
import mdtraj
import numpy as np
import pytest
import torch
from torch_geometric.data import Batch, Data
from torch_geometric.nn import SimpleConv

import pyg_diffgeo as pdg
from pyg_diffgeo.errors import LimitError
from pyg_diffgeo.io.trajectories._clocks import _AKMA_PS

FILES, TOP = pdg.datasets.alanine_dipeptide()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_mdanalysis_units_and_invented_times(tmp_path):  # io/_clocks.py
    frames = mdtraj.load(FILES[0], top=TOP)[:3]
    frames.time = np.array([0.0, 5, 10])
    for ending, step in (("xtc", 5), ("nc", 5), ("dcd", _AKMA_PS), ("xyz", 1)):
        frames.save(str(tmp_path / f"a.{ending}"))
        universe = MDAnalysis.Universe(TOP, tmp_path / f"a.{ending}")
        np.testing.assert_allclose(universe.atoms.positions, 10 * frames.xyz[0], atol=0.011)
        assert universe.trajectory.dt == pytest.approx(step)
        assert ("time" in universe.trajectory.ts.data) == (ending != "xyz")
    frames.save(str(tmp_path / "a.gro"))
    assert len(MDAnalysis.Universe(tmp_path / "a.gro").trajectory) == 1


@pytest.mark.cluster
def test_torch_cluster_order_and_cap():  # kernel/_search.py
    import torch_cluster

    x = torch.arange(100.0)[:, None]
    y = torch.tensor([[7.2], [50.9]])
    assert torch_cluster.knn(x, y, 3).tolist() == [[0, 0, 0, 1, 1, 1], [7, 8, 6, 51, 50, 52]]
    assert torch_cluster.radius(x, y[1:], 1000.0).shape[1] == 32
    assert torch_cluster.radius(x, x[50:51], 1.0).shape[1] == 1  # the rim is left out


def test_pyg_edge_direction_and_batching():  # nn/ and transforms/_base.py
    assert SimpleConv()(
        torch.tensor([[5.0], [0.0]]), torch.tensor([[0], [1]])
    ).flatten().tolist() == [0, 5]
    one = torch.tensor([0, 1])
    batch = Batch.from_data_list(
        [Data(num_nodes=2, my_index=one, my_batch=one, plain=one, row=one[None])] * 2
    )
    assert batch.my_index.tolist() == batch.my_batch.tolist() == [0, 1, 2, 3]
    assert (batch.plain.shape, batch.row.shape) == ((4,), (2, 2))
    assert (batch._slice_dict["row"].tolist(), batch._inc_dict["my_index"].tolist()) == (
        [0, 1, 2],
        [0, 2],
    )


def test_work_beyond_the_limits_is_refused_at_once():
    with pytest.raises(LimitError, match=r"edges.*smaller radius"):
        pdg.MarkovKernel.from_points(torch.rand(1_000_000, 2), radius=5.0)
    with pytest.raises(LimitError, match=r"GB.*tangents"):
        pdg.Cometric(torch.zeros(1000, 1, 5000)).dense()
