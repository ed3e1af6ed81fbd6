"""The names of saved arrays on which the writer and the reader of an analysis folder agree."""

from dataclasses import fields

from pyg_diffgeo.structure.motion import Motion

MOTION_ARRAYS = [field.name for field in fields(Motion)]  # in motion.npz, after "state_" or "path_"
PATH_PREFIXES = ("path_", "path2_", "path3_")  # in landscape.npz, one for each channel
