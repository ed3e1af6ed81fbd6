"""Message passing layers on the weighted edges of a diffusion kernel."""
