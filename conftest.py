"""Settings for the tests and the doctests."""

import os
import sys
from importlib.util import find_spec

import pytest

os.environ.setdefault("KERAS_BACKEND", "torch")

NEEDS_TORCH = [
    "sklearn_xai/neural/*",
    "sklearn_xai/_models/evaluation_mode.py",
    "sklearn_xai/_models/network.py",
    "docs/neural.md",
]
collect_ignore_glob = [] if find_spec("torch") else NEEDS_TORCH


@pytest.fixture(autouse=True)
def close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
