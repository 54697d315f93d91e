"""What a whole script takes, with its imports: after an install, and with cached kernels."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.harness import best_time, duration

ROOT = Path(__file__).resolve().parents[2]
FOREST = """
from sklearn.datasets import load_diabetes
from sklearn.ensemble import RandomForestRegressor
X, y = load_diabetes(return_X_y=True)
model = RandomForestRegressor(20, random_state=0).fit(X, y)
"""
OURS = FOREST + "from sklearn_xai import SHAPExplainer; SHAPExplainer(model).fit(X).explain(X)"
SHAP = FOREST + "import shap; shap.TreeExplainer(model, X)(X, check_additivity=False)"


def first_and_later(script):
    """The seconds of a process with an empty compile cache, and of the next one."""
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"NUMBA_CACHE_DIR": folder, "PYTHONPATH": str(ROOT)}
        options = {"env": environment, "cwd": folder, "check": True, "capture_output": True}
        call = partial(subprocess.run, [sys.executable, "-c", script], **options)
        return [best_time(call, most=1)[0] for _ in range(2)]


def best_of_three(script):
    return map(min, zip(*(first_and_later(script) for _ in range(3)), strict=True))


def run(bench):
    if bench.threads > 1:
        return
    runs = "first run", "later run"
    for name, ours, theirs in zip(runs, best_of_three(OURS), best_of_three(SHAP), strict=True):
        cells = duration(ours), f"shap {duration(theirs)}", f"{theirs / ours:.1f}×", "0.5×"
        bench.row(f"A script that explains a small forest, {name}", *cells)
    quickstart = (ROOT / "examples" / "quickstart.py").read_text(encoding="utf-8")
    for name, seconds in zip(runs, best_of_three(quickstart), strict=True):
        bench.row(f"The quickstart, {name}", duration(seconds), "", "", "12 s")
