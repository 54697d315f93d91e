"""The selectors against BorutaPy, boruta-fru and shap, with training included."""

from functools import partial

import numpy as np
import shap
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from benchmarks import borutas, planted
from benchmarks.data import correlated
from sklearn_xai import SHAPSelector


def race_boruta(bench, n_rows, n_features):
    X, y, n_relevant = planted.clusters(n_rows, n_features)
    tallies = {}

    def tallied(name, select):
        tallies[name] = borutas.tally(select(X, y, bench.threads), n_relevant)

    ours = partial(tallied, "ours", borutas.ours)
    peers = {name: partial(tallied, name, peer) for name, peer in borutas.PEERS.items()}
    warm_up = partial(borutas.ours, X[:200, :2], y[:200], 1)
    # The test is random, so the selections are counted and not compared.
    if bench.race(f"Boruta, {n_rows:,} × {n_features}", ours, peers, 5, lambda *_: True, warm_up):
        cells = [f"{name} {found} + {false}" for name, (found, false) in tallies.items()]
        bench.row(f"found of {n_relevant} + false", cells[0], ", ".join(cells[1:]), "", "")


def race_shap(bench, name, forest, X, y, value_function):
    """Both average over 1,000 rows. Marginal values have 100 background rows."""

    def ours():
        options = {"value_function": value_function, "n_jobs": bench.threads}
        return SHAPSelector(forest, max_features=4, **options).fit(X, y).support_

    def theirs():
        background = X[-100:] if value_function == "marginal" else None
        explainer = shap.TreeExplainer(clone(forest).fit(X, y), background)
        values = explainer.shap_values(X[:1000], check_additivity=False)
        scores = np.abs(values).reshape(1000, X.shape[1], -1).mean(axis=(0, 2))
        return scores >= np.sort(scores)[-4]

    work = f"SHAPSelector, {name}, {value_function}, {len(X):,} × {X.shape[1]}"
    bench.race(work, ours, {"shap": theirs}, 5, np.array_equal)


def run(bench):
    X, y = correlated(2000)
    options = {"n_estimators": 30, "n_jobs": bench.threads, "random_state": 0}
    for function in ("marginal", "tree_path"):
        race_shap(bench, "forest classifier", RandomForestClassifier(**options), X, y > 0, function)
        race_shap(bench, "forest regressor", RandomForestRegressor(**options), X, y, function)
    for shape in [(2000, 100), (500, 500), (5000, 30)]:
        race_boruta(bench, *shape)
