"""Where ligands bind, and for how long. Their poses are independent of the polymer's states."""
