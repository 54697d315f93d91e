"""The tabular examples' command line, and their figures of several plots."""

import argparse
from pathlib import Path

from matplotlib.figure import Figure


def arguments(description, data_file=None):
    """`data`, the path of the data file if there is one, and `out`, a folder that now exists."""
    parser = argparse.ArgumentParser(description=description)
    if data_file:
        parser.add_argument("data", type=Path, help=f"the path of {data_file}")
    parser.add_argument("--out", type=Path, default="output", help="the folder for the results")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    return options


def new_axes(n_rows, n_columns):
    figure = Figure(figsize=(6.5 * n_columns, 4.2 * n_rows), layout="constrained")
    return figure.subplots(n_rows, n_columns)
