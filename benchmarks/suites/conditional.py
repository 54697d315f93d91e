"""Conditional Gaussian SHAP against shapiq's Gaussian imputer, at an error no larger than its.

The truth is a run of ours with many times the budget. We get the least budget, in doublings,
whose error is at most shapiq's.
"""

from functools import partial

import numpy as np
import shapiq
from shapiq.imputer import GaussianImputer
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPRegressor
from xgboost import XGBRegressor

from benchmarks.data import correlated
from sklearn_xai import SHAPExplainer
from sklearn_xai.value_functions import Conditional

N_ROWS = 4
TRUE_EVALS = 2**20


def ours(model, X, rows, max_evals, threads, seed=0):
    options = {"max_evals": max_evals, "n_jobs": threads, "random_state": seed}
    explainer = SHAPExplainer(model, value_function=Conditional("gaussian"), **options)
    return explainer.fit(X).transform(rows)


def theirs(model, X, rows, n_draws):
    imputer = GaussianImputer(model.predict, X, sample_size=n_draws, random_state=0)
    p = X.shape[1]
    approximator = shapiq.KernelSHAP(p, pairing_trick=True, random_state=0)
    runs = (approximator(min(2**p, 1024), imputer.fit(row)) for row in rows)
    return np.array([run.get_n_order_values(1) for run in runs])


def relative_error(truth, values):
    return np.linalg.norm(values - truth) / np.linalg.norm(truth)


def is_no_worse(error, our_values, their_values):
    """A peer that is far from our truth would be solving another problem."""
    return error(our_values) <= error(their_values) < 0.3


def run(bench):
    cases = [
        ("XGBoost", XGBRegressor(n_estimators=100, n_jobs=bench.threads), 8, 100),
        ("XGBoost", XGBRegressor(n_estimators=100, n_jobs=bench.threads), 20, 100),
        ("XGBoost", XGBRegressor(n_estimators=100, n_jobs=bench.threads), 8, 1000),
        (
            "network",
            MLPRegressor(hidden_layer_sizes=(64, 64), max_iter=30, random_state=0),
            12,
            100,
        ),
        ("ridge", Ridge(), 20, 100),
    ]
    for name, model, p, n_draws in cases:
        work = f"Conditional SHAP, {N_ROWS} rows, {name}, {p} features, peer's {n_draws} draws"
        if not bench.wants(work):
            continue
        X, y = correlated(5000, p)
        problem = model.fit(X, y), X, correlated(N_ROWS, p, seed=1)[0]
        error = partial(relative_error, ours(*problem, TRUE_EVALS, bench.threads, seed=1))
        peer = partial(theirs, *problem, n_draws)
        their_error, max_evals = error(peer()), 1024
        while (our_error := error(ours(*problem, max_evals, bench.threads))) > their_error:
            max_evals *= 2
        bench.race(
            f"{work} (error {our_error:.3f}, peer's {their_error:.3f})",
            partial(ours, *problem, max_evals, bench.threads),
            {"shapiq": peer},
            3,
            partial(is_no_worse, error),
        )
