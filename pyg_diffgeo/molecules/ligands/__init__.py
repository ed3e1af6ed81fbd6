"""Where ligands bind, and for how long. This is apart from the states of the polymer."""
