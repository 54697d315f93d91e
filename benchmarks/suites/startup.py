"""What it costs to import, to compile and to load the kernels, and what a second job gains."""

import os
import subprocess
import sys
import tempfile
from functools import partial

import xgboost
from joblib import parallel_config
from sklearn.ensemble import RandomForestRegressor
from sklearn.svm import SVR

from benchmarks.data import correlated
from benchmarks.harness import best_time, duration
from sklearn_xai import SHAPExplainer

IMPORT = "import sklearn", "import sklearn_xai"
FIRST_CALL = (
    """
from sklearn.datasets import load_diabetes
from sklearn.ensemble import RandomForestRegressor
X, y = load_diabetes(return_X_y=True)
model = RandomForestRegressor(20).fit(X, y)
""",
    """
from sklearn_xai import SHAPExplainer
SHAPExplainer(model).fit(X).explain(X)
""",
)


def in_a_new_process(setup, timed, cache):
    script = f"{setup}\nimport time\nstart = time.time()\n{timed}\nprint(time.time() - start)"
    environment = os.environ | {"NUMBA_CACHE_DIR": cache}
    return duration(float(subprocess.check_output([sys.executable, "-c", script], env=environment)))


def time_startup(bench):
    with tempfile.TemporaryDirectory() as cache:
        for work, code, target in [
            ("import, after scikit-learn's", IMPORT, "0.3 s"),
            ("first call of a new install", FIRST_CALL, "3 s"),
            ("first call of a later process", FIRST_CALL, "1 s"),
        ]:
            bench.row(work, in_a_new_process(*code, cache), "", "", target)


def time_second_job(bench):
    X, y = correlated(100_000)
    booster = xgboost.XGBRegressor(n_estimators=300, max_depth=6, n_jobs=1).fit(X[:9000], y[:9000])
    forest = RandomForestRegressor(20, max_features=10).fit(X[:6000], y[:6000])
    machine = SVR(kernel="poly").fit(X[:2000], y[:2000])

    def in_python(rows):
        return [sum(value**2 for value in row * 12) ** 0.5 for row in rows.tolist()]

    for work, model, n_rows in [
        ("boosted trees, 100,000 rows", booster, 100_000),
        ("forest, 1,000 rows", forest, 1000),
        ("slow compiled model, 1 row", machine, 1),
        ("slow Python function, 1 row", in_python, 1),
    ]:
        explainers = (SHAPExplainer(model, n_jobs=n_jobs).fit(X[-100:]) for n_jobs in (1, 2))
        with parallel_config(prefer="processes" if model is in_python else "threads"):
            one, two = (best_time(partial(e.transform, X[:n_rows]), 8)[0] for e in explainers)
        cells = duration(two), f"one job {duration(one)}", f"{one / two:.2f}×"
        bench.row(f"n_jobs=2: {work}", *cells, "1.7×")


def run(bench):
    (time_startup if bench.threads == 1 else time_second_job)(bench)
