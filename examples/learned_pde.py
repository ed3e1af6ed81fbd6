"""Learn one step of a vector field that carries itself and diffuses, and try it on unseen tori.

The equation is v' = −∇_v v − νΔv, with the Hodge Laplacian. The truth comes from a Fourier solver
in each torus's own angles, which shares nothing with the library.
"""

import torch
from gallery import arguments, save
from torch import nn
from torch_geometric.data import Batch, Data

import pyg_diffgeo as pdg

GRID, TIME, VISCOSITY, SOLVER_STEPS = (36, 18), 0.3, 0.5, 100


def along(f, axis):
    waves = torch.fft.fftfreq(GRID[axis], 1 / GRID[axis]).view(-1, *[1] * (1 - axis))
    return torch.fft.ifft(1j * waves * torch.fft.fft(f, dim=axis), dim=axis).real


def solved(form, lengths):
    """The step of a dθ + b dφ, where the metric is diag(lengths²)."""
    area = lengths.prod(0)

    def rate(form):
        u, v = form / lengths**2
        curl = (along(form[1], 0) - along(form[0], 1)) / area
        div = (along(area * u, 0) + along(area * v, 1)) / area
        head = VISCOSITY * div - (form[0] * u + form[1] * v) / 2
        first = area * (curl * v - VISCOSITY * along(curl, 1) / lengths[1] ** 2)
        second = area * (VISCOSITY * along(curl, 0) / lengths[0] ** 2 - curl * u)
        return torch.stack([along(head, 0) + first, along(head, 1) + second])

    for _ in range(SOLVER_STEPS):
        form = form + TIME / SOLVER_STEPS * rate(form + TIME / SOLVER_STEPS / 2 * rate(form))
    return form


def sample(seed):
    """A mesh of a torus of random shape, with a random field before and after the step."""
    draw = torch.Generator().manual_seed(seed)
    big, small = torch.tensor([2.0, 0.7]) + 0.4 * torch.rand(2, generator=draw)
    a, b = torch.meshgrid(*(2 * torch.pi * torch.arange(n) / n for n in GRID), indexing="ij")
    lengths = torch.stack([big + small * b.cos(), small + 0 * b])
    pos = torch.stack([lengths[0] * a.cos(), lengths[0] * a.sin(), small * b.sin()], 2)
    axes = torch.stack([torch.stack([along(x, axis) for x in pos.unbind(2)], 2) for axis in (0, 1)])
    waves = torch.zeros(2, *GRID, dtype=torch.complex64)
    waves[:, -3:, :3], waves[:, :4, :3] = torch.randn(
        2, 7, 3, dtype=waves.dtype, generator=draw
    ).split([3, 4], 1)
    form = 0.25 * lengths * torch.fft.ifft2(waves, norm="forward").real
    x, y = (
        ((f / lengths**2)[..., None] * axes).sum(0).view(-1, 1, 3)
        for f in (form, solved(form, lengths))
    )
    here = torch.arange(pos.numel() // 3).view(GRID)
    right, up, both = here.roll(-1, 0), here.roll(-1, 1), here.roll((-1, -1), (0, 1))
    face = torch.cat([torch.stack([here, right, both]), torch.stack([here, both, up])], 1).flatten(
        1
    )
    return pdg.transforms.AddOperators(forms=[1])(Data(pos=pos.view(-1, 3), face=face, v=x, y=y))


class Stepper(nn.Module):
    """Each block diffuses the vector channels, and adds their derivatives and products."""

    def __init__(self, forms=True, width=6, blocks=2):
        super().__init__()
        self.lift, self.head = nn.Linear(1, width, bias=False), nn.Linear(width, 1, bias=False)
        times = (0.01, 0.3)
        self.heat = nn.ModuleList(
            pdg.nn.FormDiffusion(width, 1, times, False) for _ in range(blocks * forms)
        )
        self.slopes = nn.ModuleList(pdg.nn.DivCurl(width, width) for _ in range(blocks))
        self.pairs = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(blocks))
        self.mixes = nn.ModuleList(nn.Linear(3 * width, width, bias=False) for _ in range(blocks))

    def forward(self, data):
        shapes, v = pdg.nn.Operators(data), self.lift(data.v.mT).mT
        for block, (slopes, pair, mix) in enumerate(
            zip(self.slopes, self.pairs, self.mixes, strict=True)
        ):
            v = self.heat[block](v, shapes) if self.heat else v
            (div, curl), u = slopes(v, shapes), pair(v.mT).mT
            terms = [shapes.grad(div), shapes.grad((u * v).sum(2)), (curl * u[:, :, None]).sum(3)]
            v = v + 0.2 * mix(torch.cat(terms, 1).mT).mT
        return self.head(v.mT).mT


def trained(train, steps, seed=0, forms=True):
    torch.manual_seed(seed)
    model = Stepper(forms)
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.03, steps)
    for _ in range(steps):
        optimizer.zero_grad()
        error(
            model, Batch.from_data_list([train[i] for i in torch.randint(len(train), (2,))])
        ).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
    return model.requires_grad_(False)


def error(model, batch):
    return (model(batch) - batch.y).norm() / batch.y.norm()


if __name__ == "__main__":
    options = arguments(__doc__, steps=(600, "optimiser steps"))
    train = [sample(seed) for seed in range(max(options.steps // 20, 4))]
    model, unseen = trained(train, options.steps), sample(1000)
    print(f"Error on an unseen torus: {error(model, unseen):.3f}")
    print(f"Of no change at all: {error(lambda data: data.v, unseen):.3f}")
    fields = {"Before": unseen.v, "After, by the solver": unseen.y, "After, learned": model(unseen)}
    figures = (pdg.plot.vectors(unseen.pos, v[:, 0], title=title) for title, v in fields.items())
    save(options.out / "learned_pde.html", *figures, columns=3)
