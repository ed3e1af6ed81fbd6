"""Time series made of several runs: time stamps, time-lagged pairs, screening and the bootstrap."""
