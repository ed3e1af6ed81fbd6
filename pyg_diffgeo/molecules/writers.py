"""Keeps a released import path. The writers are in ``pyg_diffgeo.io.viewers``."""

from pyg_diffgeo.io.viewers import write_nmd, write_pdb  # noqa: F401
