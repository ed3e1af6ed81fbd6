"""Where the examples put their figures: one offline page each, in the folder given by --out."""

import argparse
from pathlib import Path

from plotly.offline import get_plotlyjs


def arguments(description, **options):
    """Parse --out, and one option for each keyword, given as (default, help)."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--out", type=Path, default=Path("example-output"))
    for name, (default, text) in options.items():
        parser.add_argument(
            f"--{name}", type=Path if default is None else type(default), default=default, help=text
        )
    return parser.parse_args()


def save(path, *figures, columns=2):
    cells = "".join(
        figure.to_html(
            full_html=False,
            include_plotlyjs=False,
            auto_play=False,
            config={"displayModeBar": False},
        )
        for figure in figures
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        f'<!DOCTYPE html><meta charset="utf-8"><script>{get_plotlyjs()}</script>'
        f'<body style="display:grid;grid-template-columns:repeat({columns},{100 / columns}%);margin:0">{cells}</body>',
        encoding="utf-8",
    )
    print(f"Wrote {path}")
