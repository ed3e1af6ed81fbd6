"""Tables, trajectories, files for viewers, and saved folders with their formats."""
