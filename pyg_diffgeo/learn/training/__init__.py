"""The training loop, its checkpoints and optimiser, and the defaults of a fit."""
