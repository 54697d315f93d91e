"""Settings for the tests and the doctests."""

import os
from importlib.util import find_spec

os.environ.setdefault("KERAS_BACKEND", "torch")

NEEDS_TORCH = [
    "sklearn_xai/neural/*",
    "sklearn_xai/_models/lending.py",
    "sklearn_xai/_models/network.py",
    "docs/neural.md",
]
collect_ignore_glob = [] if find_spec("torch") else NEEDS_TORCH
