"""A released import path."""

from pyg_diffgeo.io.viewers import write_nmd, write_pdb  # noqa: F401
