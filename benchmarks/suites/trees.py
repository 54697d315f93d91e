"""Exact SHAP of tree ensembles.

Our time includes `fit`. A peer that is timed on a share of the rows is built beforehand, so that
its set-up is neither scaled up nor counted.
"""

from functools import cache, partial

import catboost
import lightgbm
import numpy as np
import pandas as pd
import shap
import shapiq
import xgboost
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from woodelf.explainer import WoodelfExplainer

from benchmarks.data import correlated
from benchmarks.harness import Peer, close
from sklearn_xai import SHAPExplainer

TRAIN, TARGET = correlated(20_000)
BACKGROUND, ROWS = TRAIN[:100], correlated(100_000, seed=1)[0]

FORESTS = ("forest", "forest with max_features=0.4", "forest classifier")


@cache
def model(name, threads):
    if name == "forest with max_features=0.4":
        forest = RandomForestRegressor(20, max_features=0.4, n_jobs=threads, random_state=0)
        return forest.fit(TRAIN[:5000], TARGET[:5000])
    if name == "forest classifier":
        forest = RandomForestClassifier(20, n_jobs=threads, random_state=0)
        return forest.fit(TRAIN[:5000], TARGET[:5000] > 0)
    if name == "forest":
        return RandomForestRegressor(50, n_jobs=threads, random_state=0).fit(
            TRAIN[:6000], TARGET[:6000]
        )
    unfitted = {
        "XGBoost": xgboost.XGBRegressor(n_estimators=300, max_depth=6, learning_rate=0.1),
        "LightGBM": lightgbm.LGBMRegressor(verbose=-1),
        "CatBoost": catboost.CatBoostRegressor(300, depth=6, verbose=0, allow_writing_files=False),
    }[name]
    return unfitted.fit(TRAIN, TARGET)


def own_values(fitted, threads, pairs, X):
    if isinstance(fitted, lightgbm.LGBMRegressor):
        return fitted.predict(X, pred_contrib=True, num_threads=threads)[:, :-1]
    if isinstance(fitted, catboost.CatBoostRegressor):
        pool = catboost.Pool(X)
        return fitted.get_feature_importance(pool, type="ShapValues", thread_count=threads)[:, :-1]
    matrix = xgboost.DMatrix(X)
    if pairs:
        return fitted.get_booster().predict(matrix, pred_interactions=True)[:, :-1, :-1]
    return fitted.get_booster().predict(matrix, pred_contribs=True)[:, :-1]


def woodelf_values(fitted, background, pairs, X):
    def frame(rows):
        return pd.DataFrame(rows.astype(np.float32)).add_prefix("f")

    explainer = WoodelfExplainer(fitted, None if background is None else frame(background))
    explain = explainer.shap_interaction_values if pairs else explainer.shap_values
    return explain(frame(X), verbose=False)


@cache
def built_shap(name, threads, is_marginal):
    explainer = shap.TreeExplainer(model(name, threads), BACKGROUND if is_marginal else None)
    if name == "forest classifier":  # We explain the positive class.
        return lambda X: explainer.shap_values(X, check_additivity=False)[..., 1]
    return partial(explainer.shap_values, check_additivity=False)


@cache
def built_shapiq(name, threads, is_marginal):
    mode = {"mode": "interventional", "reference_dataset": BACKGROUND} if is_marginal else {}
    explainer = shapiq.TreeExplainer(model(name, threads), backend="shapiq", **mode)
    explainer.explain(ROWS[0])
    return lambda X: np.array([explainer.explain(row).get_n_order_values(1) for row in X])


def peers(name, threads, is_marginal, pairs, X):
    def on_share(call, n_rows):
        return Peer(partial(call, X[:n_rows]), min(n_rows / len(X), 1))

    fitted, found = model(name, threads), {}
    if name not in FORESTS and not is_marginal:  # shap calls the boosters' own code here.
        n_rows = 100 if pairs else len(X) if name == "CatBoost" else 1000
        found[name] = on_share(partial(own_values, fitted, threads, pairs), n_rows)
    elif not pairs:
        found["shap"] = on_share(
            built_shap(name, threads, is_marginal), 20 if name in FORESTS else 100
        )
    if not pairs:
        found["shapiq"] = on_share(built_shapiq(name, threads, is_marginal), 20)
    if name not in FORESTS and len(X) >= 1000:  # Its tables grow as 2^depth.
        background = BACKGROUND if is_marginal else None
        found["Woodelf"] = partial(woodelf_values, fitted, background, pairs, X)
    if name == "CatBoost" and not is_marginal:  # These two differ from CatBoost's own values.
        found["shapiq"].is_checked = False
        found["Woodelf"] = Peer(found["Woodelf"], is_checked=False)
    return found


def agree(ours, theirs):
    """Most rows must agree: peers that round thresholds misroute a few."""
    return (
        np.mean([close(mine[None], other[None]) for mine, other in zip(ours, theirs, strict=False)])
        >= 0.9
    )


def race(bench, name, value_function, n_rows, target, pairs=False):
    is_fitted = n_rows <= 100
    work = f"{name}, {value_function}, {n_rows:,} rows" + ", interactions" * pairs
    work += ", already fitted" * is_fitted
    if not bench.wants(work):
        return
    fitted, X = model(name, bench.threads), ROWS[:n_rows]
    explainer = SHAPExplainer(fitted, value_function=value_function, n_jobs=bench.threads)
    explainer.fit(BACKGROUND)

    def ours():
        if not is_fitted:
            explainer.fit(BACKGROUND)
        return explainer.interactions(X).values if pairs else explainer.transform(X)

    is_marginal = value_function == "marginal"
    others = peers(name, bench.threads, is_marginal, pairs, X) if bench.with_peers else {}
    bench.race(work, ours, others, target, agree, partial(explainer.transform, X[:10]))


def run(bench):
    for value_function in ("tree_path", "marginal"):
        race(bench, "XGBoost", value_function, 10_000, 10)
        race(bench, "XGBoost", value_function, 100_000, 15)
        race(bench, "XGBoost", value_function, 1000, 10, pairs=True)
        for name in FORESTS:
            race(bench, name, value_function, 1000, 15 if value_function == "tree_path" else 20)
        race(bench, "CatBoost", value_function, 10_000, 3)
        race(bench, "LightGBM", value_function, 10_000, 2)
        for name in ("XGBoost", "LightGBM", "forest"):
            for n_rows in (1, 100):
                race(bench, name, value_function, n_rows, 2)
