"""Tables of points or features, as people and programs write them."""

from pyg_diffgeo.tables._table import Table
from pyg_diffgeo.tables.reading import read_table

__all__ = ["Table", "read_table"]
