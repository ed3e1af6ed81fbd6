"""Slow coordinates from few frames, or from frames with no order, with the pretrained Γ."""
