"""Runs of frames, their clocks, and pairs of frames a lag apart."""
