"""Reading tables, trajectories, structures and meshes; writing viewer files and result folders."""
