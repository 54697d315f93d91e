"""Fresh processes, on a copy of the package that has no compiled kernels."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sklearn_xai
from sklearn_xai._utils import compile as _compile

SCRIPT = """
import numpy as np
from sklearn_xai._models.trees.perturbation.dependence import _sum_steps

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


SMALL_PACKAGE = {
    "__init__.py": "",
    "constants.py": "SHIFT = 1\n",
    "constants/left_by_an_old_release.txt": "",
    "unrelated.py": "OTHER = 1\n",
    "parts/__init__.py": "",
    "parts/scales.py": "SCALE = 2\n",
    "parts/rules.py": """from small.utils._compile import helper
from ..constants import SHIFT

@helper
def rule(x):
    return x + SHIFT
""",
    "kernels.py": """from small.utils._compile import kernel
from small.parts import (
    rules,
)
import small.parts.scales as scales

@kernel
def compute(x):
    return scales.SCALE * rules.rule(x)
""",
    "utils/__init__.py": "",
    "utils/_compile.py": Path(_compile.__file__).read_text(encoding="utf-8"),
}
EDITS = """
import importlib, sys
from pathlib import Path

def run(name=None, old="", new=""):
    if name:
        path = Path("small", name)
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))
    for module in [module for module in sys.modules if module.partition(".")[0] == "small"]:
        del sys.modules[module]
    compute = importlib.import_module("small.kernels").compute
    return compute(10), "loaded" if compute.stats.cache_hits else "compiled"

assert run() == (22, "compiled")
assert run() == (22, "loaded")
assert run("unrelated.py", "1", "2") == (22, "loaded")
assert run("parts/rules.py", "x + SHIFT", "x - SHIFT") == (18, "compiled")
assert run("constants.py", "1", "4") == (12, "compiled")
assert run("parts/scales.py", "2", "3") == (18, "compiled")
assert run("utils/_compile.py", '"nogil": True', '"nogil": False') == (18, "compiled")
assert run() == (18, "loaded")
"""


def test_a_kernel_is_compiled_again_when_anything_that_it_inlines_changes(tmp_path):
    for name, source in SMALL_PACKAGE.items():
        path = tmp_path / "small" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(source, encoding="utf-8")
    subprocess.run([sys.executable, "-B", "-X", "utf8", "-c", EDITS], cwd=tmp_path, check=True)


def test_the_search_for_imports_finds_all_that_pythons_parser_does():
    root = Path(sklearn_xai.__file__).parent
    for path in root.rglob("*.py"):
        names = set()
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                names |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
        stems = [root.parent.joinpath(*name.split(".")) for name in names]
        files = [file for stem in stems for file in (stem / "__init__.py", stem.with_suffix(".py"))]
        expected = {file for file in files if file.is_file() and root in file.parents}
        assert expected <= set(_compile._read_source(path)[1]), path
