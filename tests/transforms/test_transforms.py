"""The transforms on single samples, on batches, and through PyG's datasets and loaders."""

import inspect

import pytest
import torch
from torch_geometric.data import Batch, Data, InMemoryDataset
from torch_geometric.loader import DataLoader
from torch_geometric.transforms import Compose
from truth import close, relative_error, rotation

import pyg_diffgeo as pdg
from pyg_diffgeo import transforms as T
from pyg_diffgeo.datasets import cube, sphere, torus
from pyg_diffgeo.errors import DiffGeoWarning, InputError

pytestmark = pytest.mark.filterwarnings("ignore:No Betti numbers are stable")


def untrained():
    torch.manual_seed(0)
    return pdg.learn.LearnedCometric(pdg.nn.ResidualMLP(3, 8), [3])


def all_transforms():
    return [
        T.DiffusionKernel(16),
        T.AddLocalGeometry(cat=True),
        T.AddEigenbasis(8),
        T.AddHeatKernelSignature(count=12, cat=True),
        T.AddBettiNumbers(),
        T.AddHarmonicForms(),
        T.AddHarmonicForms(2, count=2),
        T.AddCircularCoordinates(),
        T.AddLearnedGeometry(untrained(), 2),
    ]


def clouds():
    shapes = torus(1200), sphere(1), sphere(5), sphere(300)
    return [Data(pos=shape.pos, y=torch.tensor([i])) for i, shape in enumerate(shapes)]


class Clouds(InMemoryDataset):
    processed_file_names = "data.pt"

    def __init__(self, root, samples, **options):
        self.samples = samples
        super().__init__(root, **options)
        self.load(self.processed_paths[0])

    def process(self):
        samples = self.samples
        if self.pre_transform is not None:
            samples = [self.pre_transform(sample) for sample in samples]
        self.save(samples, self.processed_paths[0])


@pytest.fixture(scope="module")
def alone():
    """Each cloud after all of the transforms, applied to it by itself."""
    with pytest.warns(DiffGeoWarning, match="stable"):
        return [Compose(all_transforms())(data) for data in clouds()]


def assert_same(result, expected):
    for a, b in zip(result, expected, strict=True):
        assert set(a.keys()) == set(b.keys())
        for key, value in b:
            if isinstance(value, str):
                assert a[key] == value
            else:
                torch.testing.assert_close(a[key], value, atol=1e-4, rtol=1e-4, msg=key)


def test_through_datasets_workers_and_loaders(alone, tmp_path):
    Clouds(tmp_path / "a", clouds(), pre_transform=Compose(all_transforms()))
    reloaded = Clouds(tmp_path / "a", None, pre_transform=Compose(all_transforms()))
    on_access = Clouds(tmp_path / "b", clouds(), transform=Compose(all_transforms()))
    for dataset, workers in ((reloaded, 0), (on_access, 1)):
        batch = next(iter(DataLoader(dataset, 4, num_workers=workers)))
        assert batch.betti.shape == (4, 3)
        assert_same(batch.to_data_list(), alone)


def test_a_whole_batch(alone):
    batch = Batch.from_data_list(clouds())
    assert_same(Compose(all_transforms())(batch).to_data_list(), alone)
    assert_same(batch.to_data_list(), clouds())


def test_an_unsorted_batch_vector(alone):
    order = torch.randperm(306)
    batch = Batch.from_data_list(clouds()[1:])
    result = Compose(all_transforms()[:2])(Data(pos=batch.pos[order], batch=batch.batch[order]))
    close(result.spectrum, torch.cat([data.spectrum for data in alone[1:]])[order], 1e-4)
    assert torch.equal(*result.batch[result.edge_index])


def test_values_and_masks(alone):
    ring, point, five, ball = alone
    assert (ring.betti.tolist(), ball.betti.tolist()) == ([[1, 2, 1]], [[1, 0, 1]])
    assert ring.one_forms_mask.tolist() == ring.angles_mask.tolist() == [[True, True, False, False]]
    assert not ball.one_forms.any()
    assert (ball.two_forms[:, 0].norm(dim=(1, 2)) > 0.3).all()
    assert (five.eigen_mask.sum(), point.eigen_mask.sum()) == (5, 1)
    assert not five.eigenvectors[:, 5:].any()
    assert not point.curvature_mask.any()
    assert relative_error(ring.curvature, torus(1200).scalar_curvature) < 0.05
    assert relative_error(ball.eigenvalues[0], sphere(1).eigenvalues(8)) < 0.06
    close(ball.hks[:, -1], torch.ones(300), 0.03)
    assert (ball.tangents.mT @ ball.pos[..., None]).abs().max() < 0.05
    assert ball.x.shape == (300, 5 + 8)
    with pytest.warns(DiffGeoWarning, match="Raise count"):
        T.AddCircularCoordinates(1)(ring)


@pytest.mark.parametrize(
    "pos",
    [
        torch.cat([cube(200).pos, torch.zeros(50, 2)]),
        torch.arange(90)[:, None] * torch.tensor([[1, 2]]),
        cube(200).pos.half(),
    ],
)
def test_awkward_clouds_give_finite_features(pos):
    data = Compose(all_transforms()[:-1])(Data(pos=pos))
    values = [value for key, value in data if key != "pos" and torch.is_tensor(value)]
    assert all(value.isfinite().all() and value.dtype != torch.half for value in values)
    assert (data.diffusion_time > 0).all()


def test_given_edges_keep_their_order_and_attributes():
    pos = sphere(50).pos.double()
    order = torch.randperm(50 * 8)
    for t in (None, 0.1):
        knn = T.DiffusionKernel(8, t=t)(Data(pos=pos))
        shuffled = Data(pos=pos, edge_index=knn.edge_index[:, order], edge_attr=order)
        result = T.DiffusionKernel(keep_edges=True, t=t)(shuffled)
        close(result.edge_weight, knn.edge_weight[order])
        close(result.diffusion_time, knn.diffusion_time, 1e-6)
        assert result.edge_attr is order
    assert T.DiffusionKernel(radius=0.5)(shuffled).edge_attr is None


def test_every_argument_is_in_the_repr_and_pyg_notices(tmp_path):
    for transform in all_transforms():
        if isinstance(transform, T.AddLearnedGeometry):
            transform.embedding = True  # it shows only when it is set
        assert all(
            f"{name}=" in repr(transform) for name in inspect.signature(type(transform)).parameters
        )
    retrained = untrained()
    retrained.rate += 1
    assert repr(T.AddLearnedGeometry(retrained)) != repr(T.AddLearnedGeometry(untrained()))
    Clouds(tmp_path, clouds(), pre_transform=T.DiffusionKernel(8))
    with pytest.warns(UserWarning, match="pre_transform"):
        Clouds(tmp_path, None, pre_transform=T.DiffusionKernel(9))


def test_the_repr_names_oriented_only_if_it_is_set():
    start = "AddOperators(count=64, forms=(), dim=None, k=None, keep_edges=False"
    assert repr(T.AddOperators()) == f"{start})"
    assert repr(T.AddOperators(oriented=True)) == f"{start}, oriented=True)"


def test_a_bad_sample_is_named(tmp_path):
    samples = clouds()
    samples[2].pos[3] = torch.nan
    with pytest.raises(InputError, match=r"failed on a sample\..*NaN.*row 3"):
        T.DiffusionKernel()(samples[2])  # no count of calls can say which it is
    for number, sample in enumerate(samples):
        sample.idx = number
    with pytest.raises(InputError, match=r"sample with idx 2.*NaN.*row 3"):
        Clouds(tmp_path, samples, pre_transform=T.DiffusionKernel())
    with pytest.raises(InputError, match=r"graph 2 of the batch.*NaN.*row 3"):
        T.AddLocalGeometry("spectrum")(Batch.from_data_list(samples))


def test_conformations_with_learned_features(alanine):
    model = pdg.learn.LearnedCometric(pdg.nn.MolecularGNN(16, 1), [10, 3], alanine.molecule)
    transform = T.AddLearnedGeometry(model, cat=True)
    pairs = pdg.molecules.TrajectoryDataset(alanine, lag="2ps", transform=transform)
    assert len(pairs) == 4 * 3998
    data = pairs[3998]
    assert (int(data.run), int(data.frame), data.z.bincount()[6:].tolist()) == (1, 0, [6, 2, 2])
    assert torch.equal(data.next_pos, torch.tensor(alanine.runs[1][2]))
    turn = rotation().float()
    moved = transform(Data(pos=data.pos @ turn))
    close(moved.x, data.x, 1e-3)
    close(moved.modes, data.modes @ turn, 1e-3)
    assert next(iter(DataLoader(pairs, 5))).graph_spectrum.shape == (5, 3)
