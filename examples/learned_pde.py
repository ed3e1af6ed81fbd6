"""Learn one time step of a partial differential equation on tori, and test it on an unseen one.

A tangent vector field v carries itself and diffuses: v' = −∇_v v − νΔv, with the Hodge Laplacian
Δ. The network is built from the layers for vector fields, FormDiffusion and DivCurl. The truth
comes from a Fourier solver in each torus's own angles, which shares nothing with the library.
The figures go to learned_pde.html.

    python examples/learned_pde.py
"""

import torch
from gallery import parse_options, save_page
from torch import nn
from torch_geometric.data import Batch, Data

import pyg_diffgeo as pdg

GRID = (36, 18)  # vertices along the angle θ round the ring, and the angle φ round the tube
DURATION = 0.3  # of the step that is learned
VISCOSITY = 0.5  # ν
SOLVER_STEPS = 100
BATCH_SIZE = 2
RESIDUAL_SCALE = 0.2  # how much of its update a block of the network adds


# 1. The reference solver. It holds a field as the 1-form a dθ + b dφ, in an array [2, *GRID].
# The metric is diag(lengths²), where `lengths` [2, *GRID] are those of ∂/∂θ and ∂/∂φ.


def derivative(f, axis):
    """The spectral derivative of a function on the grid, by θ (axis 0) or by φ (axis 1)."""
    wavenumbers = torch.fft.fftfreq(GRID[axis], 1 / GRID[axis])
    if axis == 0:
        wavenumbers = wavenumbers[:, None]
    return torch.fft.ifft(1j * wavenumbers * torch.fft.fft(f, dim=axis), dim=axis).real


def rate_of_change(form, lengths):
    """The right side of the equation, as the gradient of a potential plus terms in the curl."""
    area = lengths.prod(0)
    a, b = form
    v_theta, v_phi = form / lengths**2  # the vector's components
    curl = (derivative(b, 0) - derivative(a, 1)) / area
    div = (derivative(area * v_theta, 0) + derivative(area * v_phi, 1)) / area

    potential = VISCOSITY * div - (a * v_theta + b * v_phi) / 2
    curl_theta = area * (curl * v_phi - VISCOSITY * derivative(curl, 1) / lengths[1] ** 2)
    curl_phi = area * (VISCOSITY * derivative(curl, 0) / lengths[0] ** 2 - curl * v_theta)
    return torch.stack([derivative(potential, 0) + curl_theta, derivative(potential, 1) + curl_phi])


def solve(form, lengths):
    """The form after DURATION, by the midpoint method."""
    dt = DURATION / SOLVER_STEPS
    for _ in range(SOLVER_STEPS):
        midpoint = form + dt / 2 * rate_of_change(form, lengths)
        form = form + dt * rate_of_change(midpoint, lengths)
    return form


# 2. The data: meshes of tori, each with a field before and after the step.


def random_torus(generator):
    """The positions [*GRID, 3] and the lengths [2, *GRID] of a torus with random radii."""
    ring_radius, tube_radius = torch.tensor([2.0, 0.7]) + 0.4 * torch.rand(2, generator=generator)
    angles = [2 * torch.pi * torch.arange(size) / size for size in GRID]
    theta, phi = torch.meshgrid(*angles, indexing="ij")
    axis_distance = ring_radius + tube_radius * phi.cos()
    x = axis_distance * theta.cos()
    y = axis_distance * theta.sin()
    z = tube_radius * phi.sin()
    lengths = torch.stack([axis_distance, tube_radius.expand(GRID)])
    return torch.stack([x, y, z], dim=2), lengths


def random_form(lengths, generator):
    """A smooth 1-form, with random Fourier coefficients at the lowest wavenumbers."""
    coefficients = torch.randn(2, 7, 3, dtype=torch.complex64, generator=generator)
    spectrum = torch.zeros(2, *GRID, dtype=torch.complex64)
    spectrum[:, -3:, :3] = coefficients[:, :3]  # wavenumbers −3 to −1 in θ, and 0 to 2 in φ
    spectrum[:, :4, :3] = coefficients[:, 3:]  # wavenumbers 0 to 3 in θ
    return 0.25 * lengths * torch.fft.ifft2(spectrum, norm="forward").real


def as_vectors(form, pos, lengths):
    """A 1-form as one channel of vectors in space, [N, 1, 3]."""
    d_theta = torch.stack([derivative(coordinate, 0) for coordinate in pos.unbind(2)], dim=2)
    d_phi = torch.stack([derivative(coordinate, 1) for coordinate in pos.unbind(2)], dim=2)
    v_theta, v_phi = form / lengths**2
    return (v_theta[..., None] * d_theta + v_phi[..., None] * d_phi).view(-1, 1, 3)


def grid_faces():
    """Two triangles for each square of the periodic grid, [3, 2N]."""
    corner = torch.arange(GRID[0] * GRID[1]).view(GRID)
    right = corner.roll(-1, dims=0)
    above = corner.roll(-1, dims=1)
    opposite = corner.roll((-1, -1), dims=(0, 1))
    lower = torch.stack([corner, right, opposite])
    upper = torch.stack([corner, opposite, above])
    return torch.cat([lower, upper], dim=1).flatten(1)


def sample(seed):
    """A mesh of a random torus, with a random field `v` and the field `y` that it becomes."""
    generator = torch.Generator().manual_seed(seed)
    pos, lengths = random_torus(generator)
    before = random_form(lengths, generator)
    after = solve(before, lengths)
    data = Data(
        pos=pos.view(-1, 3),
        face=grid_faces(),
        v=as_vectors(before, pos, lengths),
        y=as_vectors(after, pos, lengths),
    )
    # forms=[1] also prepares the Hodge Laplacian of 1-forms, which FormDiffusion needs.
    return pdg.transforms.AddOperators(forms=[1])(data)


# 3. The network.


def mix_channels(linear, v):
    """Apply a linear layer across the channels of vectors [N, channels, 3]."""
    return linear(v.mT).mT


class Stepper(nn.Module):
    """Each block diffuses the vector channels, and adds their derivatives and products.

    The linear layers have no bias, so the output turns with the shape. With ``forms=False`` the
    diffusion is left out.
    """

    def __init__(self, forms=True, width=6, blocks=2):
        super().__init__()
        self.lift = nn.Linear(1, width, bias=False)
        self.head = nn.Linear(width, 1, bias=False)
        self.heat = nn.ModuleList()
        if forms:
            self.heat.extend(
                pdg.nn.FormDiffusion(width, degree=1, initial_times=(0.01, 0.3), relative=False)
                for _ in range(blocks)
            )
        self.slopes = nn.ModuleList(pdg.nn.DivCurl(width, width) for _ in range(blocks))
        self.pairs = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(blocks))
        self.mixes = nn.ModuleList(nn.Linear(3 * width, width, bias=False) for _ in range(blocks))

    def forward(self, data):
        operators = pdg.nn.Operators(data)  # reads what AddOperators stored
        v = mix_channels(self.lift, data.v)  # [N, width, 3]
        for block in range(len(self.mixes)):
            if self.heat:
                v = self.heat[block](v, operators)
            div, curl = self.slopes[block](v, operators)  # [N, width] and [N, width, 3, 3]
            u = mix_channels(self.pairs[block], v)  # a partner for each channel, in products
            terms = [
                operators.grad(div),
                operators.grad((u * v).sum(2)),  # the gradient of an inner product
                (curl * u[:, :, None]).sum(3),  # the curl, a 2-form, applied to u
            ]
            v = v + RESIDUAL_SCALE * mix_channels(self.mixes[block], torch.cat(terms, dim=1))
        return mix_channels(self.head, v)


# 4. Training and testing.


def error(model, batch):
    """The relative L2 error of the predicted field."""
    return (model(batch) - batch.y).norm() / batch.y.norm()


def trained(train, steps, seed=0, forms=True):
    """A new Stepper, trained on the list of meshes ``train`` and then frozen."""
    torch.manual_seed(seed)
    model = Stepper(forms=forms)
    optimizer = torch.optim.Adam(model.parameters())
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=0.03, total_steps=steps)
    for _ in range(steps):
        indices = torch.randint(len(train), (BATCH_SIZE,))
        batch = Batch.from_data_list([train[index] for index in indices])
        optimizer.zero_grad()
        error(model, batch).backward()
        nn.utils.clip_grad_norm_(model.parameters(), max_norm=1.0)
        optimizer.step()
        scheduler.step()
    return model.requires_grad_(False)


def main():
    options = parse_options(__doc__, steps=(600, "optimiser steps"))
    num_tori = max(options.steps // 20, 4)
    model = trained([sample(seed) for seed in range(num_tori)], options.steps)

    unseen = sample(seed=1000)
    print(f"Error on an unseen torus: {error(model, unseen):.3f}")
    print(f"Of no change at all: {error(lambda data: data.v, unseen):.3f}")

    fields = {"Before": unseen.v, "After, by the solver": unseen.y, "After, learned": model(unseen)}
    figures = [pdg.plot.vectors(unseen.pos, v[:, 0], title=title) for title, v in fields.items()]
    save_page(options.out / "learned_pde.html", *figures, columns=3)


if __name__ == "__main__":
    main()
