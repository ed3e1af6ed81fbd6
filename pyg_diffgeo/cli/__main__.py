"""For ``torchrun -m pyg_diffgeo.cli``."""

from pyg_diffgeo.cli import app

if __name__ == "__main__":
    app()
