"""The form of Γ that is known by a sparse inverse."""

from pyg_diffgeo.metric.sparse.cometric import SparseCometric as SparseCometric
