"""Heat, waves and flows in time."""
