"""Fresh processes, on a copy of the package that has no compiled kernels."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sklearn_xai

SCRIPT = """
import numpy as np
from sklearn_xai._trees.overwriting.dependence import _sum_steps

out = np.empty((1, 3, 1))
_sum_steps(np.array([[[1.0, 2.0, 4.0]]]), np.arange(3), out)
assert out.ravel().tolist() == [1, 3, 7]
print(sum(_sum_steps.stats.cache_hits.values()))
"""


@pytest.fixture
def install(tmp_path):
    source = Path(sklearn_xai.__file__).parent
    shutil.copytree(source, tmp_path / source.name, ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path


def cache_hits(folder, n_processes):
    """Start them together, with `folder / "home"` for a home, and check their results."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("NUMBA_", "XDG_"))}
    options = {
        "cwd": folder,
        "env": inherited | {"HOME": str(folder / "home"), "PYTHONPATH": str(folder)},
        "stdout": subprocess.PIPE,
    }
    command = [sys.executable, "-c", SCRIPT]
    processes = [subprocess.Popen(command, **options) for _ in range(n_processes)]
    outputs = [process.communicate()[0] for process in processes]
    assert [process.returncode for process in processes] == [0] * n_processes
    return [int(output) for output in outputs]


def test_processes_can_fill_a_cold_cache_together(install):
    assert 0 in cache_hits(install, 3)
    assert cache_hits(install, 1) == [1]


@pytest.mark.skipif(os.name == "nt", reason="The user's cache does not follow HOME.")
@pytest.mark.parametrize("has_home", [True, False])
def test_a_read_only_install_works(install, has_home):
    """A file in the place of a folder stops even the superuser from writing there."""
    for module in list(install.rglob("__init__.py")):
        (module.parent / "__pycache__").touch()
    if not has_home:
        (install / "home").touch()
    assert cache_hits(install, 1) == [0]
    assert any(install.rglob("*.nbi")) == has_home
