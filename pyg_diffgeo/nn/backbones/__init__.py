"""The networks that a learned cometric is built on."""
