"""Exact SHAP of tree ensembles, on several models of each family, each with data of its own.

Our time includes `fit`. A peer that may be timed on a share of the rows is built beforehand, and
its set-up is not counted. Woodelf has no separate set-up, so it always explains all the rows.
"""

from functools import cache, partial
from importlib.util import find_spec

import numpy as np
import pandas as pd
import shap
import shapiq
import xgboost
from catboost import CatBoostRegressor, Pool
from lightgbm import LGBMRegressor
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.ensemble import RandomForestRegressor as Forest
from woodelf.explainer import WoodelfExplainer

from benchmarks.data import correlated
from benchmarks.harness import Peer, close, duration
from sklearn_xai import SHAPExplainer

XGBoost = partial(xgboost.XGBRegressor, learning_rate=0.1)
CatBoost = partial(CatBoostRegressor, verbose=0, allow_writing_files=False)
# Each model's family and constructor, and its numbers of training rows and of features.
MODELS = {
    "XGBoost 300 × depth 6": ("boosted", partial(XGBoost, n_estimators=300), 20_000, 30),
    "XGBoost 400 × depth 4": ("boosted", partial(XGBoost, n_estimators=400, max_depth=4), 5000, 60),
    "LightGBM 100 × 31 leaves": ("boosted", partial(LGBMRegressor, verbose=-1), 10_000, 15),
    "20 trees, 24 features": ("forest", partial(Forest, 20, max_features=0.4), 5000, 24),
    "10 trees, 40 features": ("forest", partial(Forest, 10), 8000, 40),
    "30 extra trees, 10 features": ("forest", partial(ExtraTreesRegressor, 30), 2000, 10),
    "300 × depth 6": ("CatBoost", partial(CatBoost, 300, depth=6), 10_000, 30),
    "100 × depth 8": ("CatBoost", partial(CatBoost, 100, depth=8), 5000, 15),
}
BUDGET = 0.6


@cache
def setting(name):
    """A fitted model, its background, and rows to explain."""
    (_, make, n_rows, n_features), seed = MODELS[name], list(MODELS).index(name)
    X, y = correlated(n_rows + 100_000, n_features, seed)
    return make(random_state=seed).fit(X[:n_rows], y[:n_rows]), X[:100], X[n_rows:]


def own_values(model, threads, pairs, X):
    if isinstance(model, LGBMRegressor):
        return model.predict(X, pred_contrib=True, num_threads=threads)[:, :-1]
    if isinstance(model, CatBoostRegressor):
        return model.get_feature_importance(Pool(X), "ShapValues", thread_count=threads)[:, :-1]
    matrix = xgboost.DMatrix(X)
    if pairs:
        return model.get_booster().predict(matrix, pred_interactions=True)[:, :-1, :-1]
    return model.get_booster().predict(matrix, pred_contribs=True)[:, :-1]


def woodelf_values(model, background, pairs, X):
    def frame(rows):
        return pd.DataFrame(rows.astype(np.float32)).add_prefix("f")

    explainer = WoodelfExplainer(model, None if background is None else frame(background))
    explain = explainer.shap_interaction_values if pairs else explainer.shap_values
    return explain(frame(X), verbose=False)


@cache
def built_shap(name, is_marginal, pairs):
    model, background, _ = setting(name)
    explainer = shap.TreeExplainer(model, background if is_marginal else None)
    if pairs:
        return explainer.shap_interaction_values
    return partial(explainer.shap_values, check_additivity=False)


@cache
def built_shapiq(name, is_marginal):
    model, background, rows = setting(name)
    mode = {"mode": "interventional", "reference_dataset": background} if is_marginal else {}
    explainer = shapiq.TreeExplainer(model, backend="shapiq", **mode)
    explainer.explain(rows[0])
    return lambda X: np.array([explainer.explain(row).get_n_order_values(1) for row in X])


@cache
def built_daal4py(name, threads, pairs):
    import daal4py
    import treelite

    daal4py.daalinit(threads)  # Its thread pool reads none of the usual variables.
    model = setting(name)[0]
    if MODELS[name][0] == "forest":
        model = treelite.sklearn.import_model(model)
    predict = daal4py.mb.convert_model(model).predict
    if pairs:
        return lambda X: predict(X.astype(np.float32), pred_interactions=True)[:, :-1, :-1]
    return lambda X: predict(X.astype(np.float32), pred_contribs=True)[:, :-1]


def peers(name, threads, is_marginal, pairs, X):
    def on_share(call, least=1):
        return Peer(lambda n_rows: call(X[:n_rows]), len(X), least)

    (model, background, _), family, found = setting(name), MODELS[name][0], {}
    is_lightgbm = isinstance(model, LGBMRegressor)
    if not (is_marginal or family == "forest" or (pairs and is_lightgbm)):
        # shap calls the boosters' own code here. CatBoost first builds tables, whatever the rows.
        least = len(X) if family == "CatBoost" else 16
        found["own"] = on_share(partial(own_values, model, threads, pairs), least)
    elif not (pairs and is_marginal):
        found["shap"] = on_share(built_shap(name, is_marginal, pairs))
    if not pairs:
        found["shapiq"] = on_share(built_shapiq(name, is_marginal))
    # daal4py has builds for x86 processors only, and no SHAP values of CatBoost's symmetric trees.
    if not is_marginal and family != "CatBoost" and find_spec("daal4py"):
        # It shares blocks of rows among its threads, so fewer rows would leave some idle.
        found["daal4py"] = on_share(built_daal4py(name, threads, pairs), least=64 * threads)
    if family != "forest" and len(X) >= 1000:  # Its tables grow as 2^depth.
        background = background if is_marginal else None
        found["Woodelf"] = Peer(partial(woodelf_values, model, background, pairs, X))
    if family == "CatBoost" and not is_marginal:  # The others differ from CatBoost's own values.
        for other in found.keys() - {"own"}:
            found[other].is_checked = False
    return found


def agree(ours, theirs):
    """Most rows must agree: peers that round thresholds misroute a few."""
    pairs = zip(ours, theirs, strict=False)
    return np.mean([close(mine[None], other[None]) for mine, other in pairs]) >= 0.9


def measure(bench, name, value_function, n_rows, pairs):
    model, background, rows = setting(name)
    explainer = SHAPExplainer(model, value_function=value_function, n_jobs=bench.threads)
    explainer.fit(background)
    X, is_marginal = rows[:n_rows], value_function == "marginal"

    def ours():
        if n_rows > 100:
            explainer.fit(background)
        return explainer.interactions(X).values if pairs else explainer.transform(X)

    others = peers(name, bench.threads, is_marginal, pairs, X) if bench.with_peers else {}
    budget = BUDGET if n_rows > 100 else BUDGET / 4
    return bench.measure(ours, others, agree, budget=budget)


def race(bench, family, value_function, n_rows, target, pairs=False):
    """A row for each of the family's models, and one with the range of their ratios."""
    work = f"{family}, {value_function}, {n_rows:,} row{'s' * (n_rows > 1)}"
    work += ", interactions" * pairs + ", already fitted" * (n_rows <= 100)
    speedups = []
    for name, (its_family, *_) in MODELS.items():
        if its_family == family and bench.wants(label := f"{work}: {name}"):
            found = measure(bench, name, value_function, n_rows, pairs)
            bench.row(label, duration(found.our_time), found.peers, found.ratio, "")
            speedups.append(found.speedup)
    if speedups and bench.with_peers:
        spread = f"{min(speedups):.1f}× to {max(speedups):.1f}×"
        bench.row(f"**{work}**", "", "", spread, f"{target}×")


def run(bench):
    for value_function in ("tree_path", "marginal"):
        race(bench, "boosted", value_function, 10_000, 10)
        race(bench, "boosted", value_function, 100_000, 15)
        race(bench, "boosted", value_function, 1000, 10, pairs=True)
        race(bench, "forest", value_function, 1000, 15 if value_function == "tree_path" else 20)
        race(bench, "CatBoost", value_function, 10_000, 3)
        for family in ("boosted", "forest"):
            for n_rows in (1, 100):
                race(bench, family, value_function, n_rows, 2)
