"""`n_jobs=2` against one job. It must never be under 0.9×, and 1.7× on work of over 2 s.

With `--threads 1` the models' own threads are off. With 2, one job may already use both cores.
"""

from functools import cache, partial

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVR

import sklearn_xai as xai
from benchmarks.data import correlated
from benchmarks.harness import best_time, duration

ARRAY, TARGET = correlated(100_000, 16)
FRAME = pd.DataFrame(ARRAY).add_prefix("x")
TEXT = ["x13", "x14", "x15"]
FRAME[TEXT] = np.array(list("abcd"))[np.digitize(FRAME[TEXT], [-1, 0, 1])]


def in_pure_python(X):
    return [max(row[:8]) * min(row[8:]) for row in X.tolist()]


@cache
def fitted(name):
    """A model, and the rows that it takes."""
    if name == "Python function":
        return in_pure_python, ARRAY
    encoder = make_column_transformer((OneHotEncoder(), TEXT), remainder=StandardScaler())
    model = {
        "forest": RandomForestRegressor(30, max_features=0.4, random_state=0),
        "LightGBM": LGBMRegressor(verbose=-1, n_jobs=1),
        "SVR": SVR(epsilon=1),
        "ridge": Ridge(),
        "MLP pipeline": make_pipeline(encoder, MLPRegressor(max_iter=20, random_state=0)),
    }[name.removesuffix(" as a function")]
    X = FRAME if "pipeline" in name else ARRAY
    model.fit(X[:2000], TARGET[:2000])
    return model.predict if name.endswith("as a function") else model, X


def values(explainer, name, n_rows, n_jobs):
    model, X = fitted(name)
    explainer(model, n_jobs=n_jobs, random_state=0).fit(X[:100]).transform(X[-n_rows:])


def permutation(name, n_rows, n_jobs):
    model, X = fitted(name)
    xai.PermutationImportance(model, n_jobs=n_jobs).fit(X[-n_rows:], TARGET[-n_rows:])


def curves(explainer, name, n_rows, n_jobs):
    model, X = fitted(name)
    return explainer(model, max_background=None, n_jobs=n_jobs).fit(X[:n_rows]).feature_importances_


def select(selector, _, n_rows, n_jobs):
    forest = RandomForestClassifier(30, max_depth=8, random_state=0)
    selector(forest, n_jobs=n_jobs, random_state=0).fit(ARRAY[:n_rows], TARGET[:n_rows] > 0)


METHODS = {
    "SHAP": partial(values, xai.SHAPExplainer),
    "LIME": partial(values, xai.LIMEExplainer),
    "Permutation": permutation,
    "PDP": partial(curves, xai.PartialDependence),
    "ALE": partial(curves, xai.AccumulatedLocalEffects),
    "SHAPSelector": partial(select, partial(xai.SHAPSelector, cv=4)),
    "Boruta": partial(select, partial(xai.BorutaSelector, max_iter=8)),
}
CASES = [
    ("SHAP", "LightGBM", 10),
    ("SHAP", "forest", 4000),
    ("SHAP", "ridge", 100_000),
    ("SHAP", "MLP pipeline", 2),
    ("SHAP", "MLP pipeline", 60),
    ("SHAP", "Python function", 4),
    ("LIME", "MLP pipeline", 20),
    ("LIME", "forest", 2000),
    ("Permutation", "ridge", 500),
    ("Permutation", "forest as a function", 200),
    ("Permutation", "MLP pipeline", 50_000),
    ("PDP", "MLP pipeline", 200),
    ("PDP", "SVR as a function", 60),
    ("PDP", "forest", 20_000),
    ("ALE", "MLP pipeline", 1000),
    ("SHAPSelector", "forest", 5000),
    ("Boruta", "forest", 200),
]


def run(bench):
    bench.start_table("Work", "One job", "Two jobs", "Ratio", "Target")
    for method, name, n_rows in CASES:
        if not bench.wants(work := f"{method}, {name}, {n_rows:,} rows"):
            continue
        METHODS[method](name, min(n_rows, 2 if method == "SHAP" else 50), 1)  # It loads kernels.
        calls = [partial(METHODS[method], name, n_rows, n_jobs) for n_jobs in (1, 2)]
        one, two = (best_time(call, 0.5)[0] for call in calls)
        cells = duration(one), duration(two), f"{one / two:.2f}×", "1.7×" if one > 2 else "0.9×"
        bench.row(work, *cells)
