"""Settings for the tests and the doctests."""

import os
import re
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import pytest

os.environ.setdefault("KERAS_BACKEND", "torch" if find_spec("torch") else "tensorflow")
os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")

PACKAGE = Path(__file__).parent / "sklearn_xai"
NEEDS_TORCH = [
    "sklearn_xai/neural/*",
    "sklearn_xai/_models/evaluation_mode.py",
    "sklearn_xai/_models/frameworks/pytorch.py",
    "docs/neural.md",
]
NEEDS_TENSORFLOW = [
    "sklearn_xai/neural/_tensorflow.py",
    "sklearn_xai/_models/frameworks/graph.py",
    "sklearn_xai/_models/frameworks/tensorflow.py",
]
collect_ignore_glob = [] if find_spec("torch") else NEEDS_TORCH
collect_ignore_glob += [] if find_spec("tensorflow") else NEEDS_TENSORFLOW
collect_ignore_glob += [] if find_spec("pyspark") else ["docs/spark.md"]
# These only export classes, whose doctests run with the files that define them.
collect_ignore = ["sklearn_xai/images/__init__.py", "sklearn_xai/value_functions/__init__.py"]


def pytest_collectstart(collector):
    """Show doctest a file's public classes, which it skips as they name their public module."""
    path = getattr(collector, "path", None)
    if isinstance(collector, pytest.Module) and path.is_relative_to(PACKAGE):
        names = re.findall(r"^class (\w+)", path.read_text(encoding="utf-8"), re.MULTILINE)
        with suppress(collector.CollectError):  # pytest reports that when it collects the file.
            collector.obj.__test__ = {name: getattr(collector.obj, name) for name in names}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture
def tree_kernels(monkeypatch):
    """Let trees use their kernels even for small jobs, whose rows are otherwise built."""
    for limit in ("_FEW_PERMUTED_STEPS", "_FEW_GRID_STEPS"):
        monkeypatch.setattr(f"sklearn_xai._models.trees.component.{limit}", -1)
