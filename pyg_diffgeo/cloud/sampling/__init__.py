"""Faults of a sampling, which the survey mends: strays, near copies, and uneven density."""
