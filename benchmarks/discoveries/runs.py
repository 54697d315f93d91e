"""Run one method on many seeds, and keep each result as a line of JSON."""

import contextlib
import io
import json
import time
from importlib import import_module
from importlib.util import find_spec
from itertools import product

import numpy as np
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.metrics import get_scorer

from benchmarks.discoveries.methods import METHODS, scoring
from benchmarks.discoveries.problems import gaussian

KEY = ("section", "problem", "method", "seed")


def read_results(path):
    """The latest record of each run, by its `KEY`."""
    lines = path.read_text().splitlines() if path.exists() else []
    return {tuple(record[name] for name in KEY): record for record in map(json.loads, lines)}


def lightgbm(table):
    kind = LGBMRegressor if table.is_regression else LGBMClassifier
    return kind(n_jobs=1, verbose=-1, random_state=0)


def held_out_score(table, support):
    """R² or ROC AUC of LightGBM, trained on the selected features."""
    model = lightgbm(table)
    if not support.any():
        model = DummyRegressor() if table.is_regression else DummyClassifier()
    model.fit(table.X[:, support], table.y)
    return get_scorer(scoring(table))(model, table.X_test[:, support], table.y_test)


def measure(method, table, seed):
    """What the method returns and its CPU time, as plain data."""
    model = lightgbm(table)
    if method.takes_fitted_model:
        model.fit(table.X, table.y)
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        start = time.process_time()
        result = method.call(table, model, seed)
        result["seconds"] = time.process_time() - start
    return {name: np.asarray(value).tolist() for name, value in result.items()}


def run(section, name, problems, seeds, path, budget):
    """Do the runs that the file at `path` lacks, and start none after `budget` CPU seconds.

    Every problem gets a seed before any gets the next. A run that failed is tried again.
    """
    method = METHODS[section][name]
    if not find_spec(method.package):
        print(f"{name} is skipped, because {method.package} is not installed.")
        return
    done = {key for key, record in read_results(path).items() if "error" not in record}
    keys = [(section, problem, name, seed) for seed, problem in product(seeds, problems)]
    keys = [key for key in keys if key not in done]
    if not keys:
        return

    # Neither importing a library nor loading our compiled kernels is timed.
    import_module(method.package)
    if method.package == "sklearn_xai":
        for is_binary in (False, True):
            measure(method, gaussian(300, 10, 0, seed=0, is_binary=is_binary), seed=0)

    deadline = time.process_time() + budget
    for key in keys:
        if time.process_time() > deadline:
            break
        record = dict(zip(KEY, key, strict=True))
        table = problems[record["problem"]](record["seed"])
        record["roles"] = table.roles.tolist()
        record["checksum"] = table.X.sum()
        try:
            record |= measure(method, table, record["seed"])
        except Exception as error:
            record["error"] = repr(error)
        if section != "conditional" and "support" in record:
            record["score"] = held_out_score(table, np.array(record["support"], dtype=bool))
        # A single unbuffered write keeps the lines of two processes apart.
        with path.open("ab", buffering=0) as file:
            file.write(f"{json.dumps(record)}\n".encode())
        print(*key, record.get("error") or f"{record['seconds']:.2f} s", flush=True)
