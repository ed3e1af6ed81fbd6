"""Reading tables of numbers: NumPy's, a spreadsheet's, PLUMED's, Colvars' and GROMACS's."""

from pyg_diffgeo.io.tables._table import Table, canonical_name
from pyg_diffgeo.io.tables.columns import is_table, read_table
from pyg_diffgeo.io.tables.weights import log_weights

__all__ = ["Table", "canonical_name", "is_table", "log_weights", "read_table"]
