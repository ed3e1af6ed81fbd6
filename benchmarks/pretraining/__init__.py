"""The stages of `pretrain.py`, and their data."""
