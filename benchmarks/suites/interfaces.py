"""Tree SHAP through every way in, on models that the kernels were not tuned to.

shap gets what it needs: the bare model, and an array that is already encoded.
"""

from functools import partial

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import shap
import xgboost
from sklearn.ensemble import ExtraTreesClassifier, GradientBoostingRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.data import correlated
from benchmarks.harness import Peer
from sklearn_xai import SHAPExplainer

X, Y = correlated(4000, 20)
CLASSES = Y.argsort().argsort() * 10 // len(Y)
FRAME = pd.DataFrame(StandardScaler().fit_transform(X)).add_prefix("x")


def ways_in(model):
    """Each way's name, its estimator and its table."""
    yield "array", model, FRAME.to_numpy()
    yield "pandas", model, FRAME
    yield "polars", model, pl.from_pandas(FRAME)
    yield "Pipeline", make_pipeline(StandardScaler(), model), FRAME
    yield "search", GridSearchCV(model, {}, cv=2), FRAME


def cases(threads):
    boosted = lightgbm.LGBMClassifier(n_estimators=20, verbose=-1, n_jobs=threads)
    for way, estimator, table in ways_in(boosted):
        yield f"LightGBM, 10 classes, {way}", estimator, table, CLASSES
    array = FRAME.to_numpy()
    yield "XGBoost of depth 10, array", xgboost.XGBRegressor(max_depth=10), array, Y
    yield "extra trees, 10 classes, array", ExtraTreesClassifier(10), array, CLASSES
    for way, table in (("array", array), ("pandas", FRAME)):
        yield f"trees of depth 3, {way}", GradientBoostingRegressor(max_features=4), table, Y


def run(bench):
    for name, estimator, table, y in cases(bench.threads):
        if not bench.wants(name):
            continue
        explainer = SHAPExplainer(estimator, value_function="tree_path", n_jobs=bench.threads)
        model = explainer.fit(table, y).estimator_
        bare = model[-1] if hasattr(model, "steps") else getattr(model, "best_estimator_", model)
        peer = partial(shap.TreeExplainer(bare).shap_values, check_additivity=False)
        rows = np.asarray(FRAME)
        explainer.set_params(estimator=model)
        bench.race(
            f"{name}, 4,000 rows",
            partial(explainer.fit_transform, table),
            {"shap": Peer(partial(peer, rows[:100]), 100 / len(rows))},
        )
        one_row = partial(explainer.transform, table[:1])
        bench.race(f"{name}, 1 row, already fitted", one_row, {"shap": partial(peer, rows[:1])})
