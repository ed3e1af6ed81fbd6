"""A released import path."""

from pyg_diffgeo.io.tables import read_table as read_table
