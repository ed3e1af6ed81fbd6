"""A training step on 64 molecules of FreeSolv: the encoder beside SchNet."""

import torch
from torch.nn.functional import mse_loss
from torch_geometric.loader import DataLoader

from benchmarks.support.encoder_tasks import Ours, Peer, energies, freesolv, step
from benchmarks.support.harness import header, row, side_by_side


def epoch(network, batches):
    optimizer = torch.optim.Adam(network.parameters())

    def work():
        for batch in batches:
            step(optimizer, mse_loss(energies(network, batch), batch.y))

    return work


if __name__ == "__main__":
    torch.set_flush_denormal(True)  # or subnormal numbers in its Gaussians slow SchNet down
    torch.manual_seed(0)
    batches = [*DataLoader(freesolv(), 64, shuffle=True, drop_last=True)]
    ours, peer = side_by_side(epoch(Ours(1), batches), epoch(Peer(1), batches))
    header("Encoder (ms a step)", "SchNet", "Ratio")
    row(1e3 * ours / len(batches), 1e3 * peer / len(batches), ours / peer)
