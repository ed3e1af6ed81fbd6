"""Tables of points or features, as people and programs write them."""

from pyg_diffgeo.io.tables import Table, read_table

__all__ = ["Table", "read_table"]
