"""The backbone networks of learned cometrics, which map points, images or molecules to Γ."""
