"""Neighbour graphs, Markov kernels on them, and the carré du champ Γ as message passing."""

from pyg_diffgeo.kernel.markov import MarkovKernel
from pyg_diffgeo.kernel.neighbors import knn_graph, radius_graph

__all__ = ["MarkovKernel", "knn_graph", "radius_graph"]
