"""ICE against scikit-learn's brute force, and the PDP of all features against Woodelf."""

from functools import cache

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor
from sklearn.ensemble import RandomForestRegressor
from sklearn.inspection import partial_dependence
from sklearn.neural_network import MLPRegressor
from xgboost import XGBClassifier, XGBRegressor

from benchmarks.data import correlated
from benchmarks.harness import Peer, close
from sklearn_xai import PartialDependence


def frame(n_rows, seed):
    return pd.DataFrame(correlated(n_rows, seed=seed)[0]).add_prefix("x")


def race_ice(bench, name, fitted, target):
    work = f"ICE, {name}, 2,000 rows, 100 points, 5 features"
    if not bench.wants(work):
        return
    model, X = fitted(name), correlated(2000, seed=1)[0]
    explainer = PartialDependence(model, max_background=None, n_jobs=bench.threads)
    grids = [explainer.fit(X).curves(feature).grid for feature in range(5)]

    def ours():
        explainer.fit(X)
        return [explainer.curves(feature).individual for feature in range(5)]

    def theirs(n_points):
        return [
            partial_dependence(
                model, X, [feature], kind="individual", custom_values={feature: grid[:n_points]}
            ).individual[0]
            for feature, grid in enumerate(grids)
        ]

    def agree(our_curves, their_curves):
        return close(np.array(our_curves)[:, :, : their_curves[0].shape[1]], their_curves)

    peer = Peer(theirs, len(grids[0]), least=2)
    bench.race(work, ours, {'scikit-learn "brute"': peer}, target, agree)


def race_pdp(bench, name, fitted):
    work = f"PDP, {name}, 50,000 rows, all 30 features"
    if not bench.wants(work):
        return
    model, X = fitted(name), frame(50_000, seed=1)

    def ours():
        explainer = PartialDependence(model, n_jobs=bench.threads).fit(X)
        return [explainer.curves(feature).average for feature in X]

    def theirs():
        from woodelf.pdp import woodelf_pdp

        return woodelf_pdp(model, X, centered=False, verbose=False)

    def agree(_, result):
        """Woodelf places its percentiles a little differently, so compare on its grid."""
        (curves, grids), explainer = result, PartialDependence(model).fit(X)
        gaps = [explainer.curves(f, grid=grids[f]).average - curves[f] for f in X]
        return np.abs(gaps).max() < 1e-3

    bench.race(work, ours, {"Woodelf": theirs}, 2, agree)


def run(bench):
    boosted = {"n_estimators": 300, "learning_rate": 0.05, "n_jobs": bench.threads}
    models = {
        "XGBoost": XGBRegressor(max_depth=6, **boosted),
        "XGBoost probability": XGBClassifier(max_depth=6, **boosted),
        "LightGBM": LGBMRegressor(verbose=-1, **boosted),
        "random forest": RandomForestRegressor(50, max_features=0.3, n_jobs=bench.threads),
        "MLP": MLPRegressor(max_iter=20, random_state=0),
    }

    @cache
    def fitted(name):
        X, y = correlated(6000)
        return models[name].fit(X, y > 0 if "probability" in name else y)

    for name in models:
        race_ice(bench, name, fitted, 2 if name == "MLP" else 20)
    for name in ("XGBoost", "LightGBM"):
        race_pdp(bench, name, fitted)
