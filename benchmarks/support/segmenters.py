"""`OperatorNet` and DiffusionNet behind one interface: prepare a mesh, and predict at its vertices.

DiffusionNet's code is read from `peers/` in the public data. It gets the settings of its authors'
segmentation of bodies: 128 modes, 16 heat signatures, four blocks, dropout and gradient rotations.
"""

import sys

from torch_geometric.data import Data

import pyg_diffgeo as pdg
from benchmarks.support.harness import public_data

sys.path.append(str(public_data() / "peers"))
import diffusion_net

MODES = 128
WIDTH = 128
CLASSES = 8


class Ours:
    name = "`OperatorNet`"

    def __init__(self, **options):
        self.model = pdg.nn.OperatorNet(0, WIDTH, CLASSES, **options)

    @staticmethod
    def prepare(pos, face):
        return pdg.transforms.AddOperators(MODES)(Data(pos=pos, face=face))

    def __call__(self, data):
        return self.model(None, data)


class Peer:
    name = "DiffusionNet"

    def __init__(self, **options):
        self.model = diffusion_net.layers.DiffusionNet(16, CLASSES, WIDTH, **options)

    @staticmethod
    def prepare(pos, face):
        tools = diffusion_net.geometry
        names = ("frames", "mass", "L", "evals", "evecs", "gradX", "gradY")
        operators = tools.compute_operators(tools.normalize_positions(pos), face.T, MODES)
        parts = dict(zip(names[1:], operators[1:], strict=True))
        return tools.compute_hks_autoscale(parts["evals"], parts["evecs"], 16), parts

    def __call__(self, prepared):
        signature, parts = prepared
        return self.model(signature, **parts)
