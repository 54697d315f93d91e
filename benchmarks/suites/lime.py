"""LIME against the lime package: 5,000 samples, quartiles, a weight for every feature."""

from functools import partial

import numpy as np
from lightgbm import LGBMRegressor
from lime.lime_tabular import LimeTabularExplainer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR
from xgboost import XGBClassifier, XGBRegressor

from benchmarks.data import correlated
from benchmarks.harness import Peer
from sklearn_xai import LIMEExplainer


def cases(threads):
    """Each name's model, its numbers of features and of classes, and whether to discretise."""
    boosted = {"n_estimators": 300, "n_jobs": threads}
    forest = {"n_estimators": 50, "max_features": 0.3, "n_jobs": threads, "random_state": 0}
    network = MLPClassifier((64, 64), max_iter=20, random_state=0)
    return {
        "XGBoost regressor": (XGBRegressor(max_depth=6, **boosted), 30, 0, True),
        "XGBoost classifier": (XGBClassifier(max_depth=6, **boosted), 30, 2, True),
        "LightGBM regressor": (LGBMRegressor(verbose=-1, **boosted), 30, 0, True),
        "forest regressor": (RandomForestRegressor(**forest), 30, 0, True),
        "forest, 3 classes": (RandomForestClassifier(**forest), 30, 3, True),
        "network pipeline": (make_pipeline(StandardScaler(), network), 30, 2, True),
        "SVR, 8 features": (SVR(epsilon=1), 8, 0, True),
        "logistic": (LogisticRegression(), 30, 2, True),
        "logistic, 8 features": (LogisticRegression(), 8, 2, True),
        "logistic, 100 features": (LogisticRegression(), 100, 2, True),
        "logistic, continuous": (LogisticRegression(), 30, 2, False),
        "XGBoost, continuous": (XGBRegressor(max_depth=6, **boosted), 30, 0, False),
    }


def ours(model, X, rows, discretize, threads):
    explainer = LIMEExplainer(model, discretize=discretize, n_jobs=threads)
    return explainer.fit(X).explain(rows).values


def theirs(model, X, rows, discretize, n_classes, n_rows):
    mode = "classification" if n_classes else "regression"
    explainer = LimeTabularExplainer(
        X, mode=mode, discretize_continuous=discretize, feature_selection="none", random_state=0
    )
    predict = model.predict_proba if n_classes else model.predict
    labels = range(n_classes) if n_classes > 2 else [1]
    runs = [explainer.explain_instance(row, predict, labels).local_exp for row in rows[:n_rows]]
    weights = [[[weight for _, weight in sorted(run[k])] for k in labels] for run in runs]
    return np.transpose(weights, (0, 2, 1))


def agree(our_values, their_values):
    """One run of lime is noisy, and it draws truncated normals where we draw real values."""
    return np.corrcoef(our_values[: len(their_values)].ravel(), their_values.ravel())[0, 1] > 0.95


def run(bench):
    for name, (model, n_features, n_classes, discretize) in cases(bench.threads).items():
        works = [(f"LIME, 200 rows, {name}", 200, 30), (f"LIME, one row, {name}", 1, 2)]
        if not any(bench.wants(work) for work, _, _ in works):
            continue
        X, y = correlated(5000, n_features)
        if n_classes:
            y = np.digitize(y, np.quantile(y, np.arange(1, n_classes) / n_classes))
        model.fit(X, y)
        for work, n_rows, target in works:
            rows = correlated(n_rows, n_features, seed=1)[0]
            peer = partial(theirs, model, X, rows, discretize, n_classes)
            bench.race(
                work,
                partial(ours, model, X, rows, discretize, bench.threads),
                {"lime": Peer(peer, n_rows, least=4)},
                target,
                agree,
                budget=0.5,
            )
