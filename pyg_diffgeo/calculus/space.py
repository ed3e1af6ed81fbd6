"""Where a pickled ``Geometry`` of an earlier release looks for its ``Space``."""

from pyg_diffgeo.cloud.space import Space

__all__ = ["Space"]
