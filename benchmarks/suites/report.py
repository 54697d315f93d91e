"""What a report on three pipelines of 10,000 × 20 adds to their training, and the file's size."""

import time

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    StackingClassifier,
)
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVR

from benchmarks.data import correlated
from benchmarks.harness import duration
from sklearn_xai import ModelComparison

FOREST, BOOSTED = RandomForestClassifier(random_state=0), LGBMClassifier(verbose=-1, n_jobs=1)
SMALL_FOREST = RandomForestClassifier(50, min_samples_leaf=5, random_state=0)
CLASSIFIERS = {
    "logistic, forest, LightGBM": [LogisticRegression(), FOREST, BOOSTED],
    "logistic, calibrated forest, stack": [
        LogisticRegression(),
        CalibratedClassifierCV(SMALL_FOREST, cv=3),
        StackingClassifier([("forest", SMALL_FOREST), ("boosted", BOOSTED)], cv=2),
    ],
    "kNN, MLP, boosted": [
        KNeighborsClassifier(),
        MLPClassifier(early_stopping=True, random_state=0),
        HistGradientBoostingClassifier(random_state=0),
    ],
}
REGRESSORS = {"ridge, SVR, LightGBM": [Ridge(), SVR(), LGBMRegressor(verbose=-1, n_jobs=1)]}


def table():
    """Sixteen numbers and four categories."""
    X, y = correlated(10_000, 20)
    X = pd.DataFrame(X).add_prefix("x")
    for name in X.columns[::5]:
        X[name] = np.array(list("abcd"))[np.digitize(X[name], [-0.7, 0, 0.7])]
    return X, y


def comparison(names, models, n_jobs=1):
    numbers = make_column_selector(dtype_include="number")
    encoder = make_column_transformer((StandardScaler(), numbers), remainder=OneHotEncoder())
    pipelines = [make_pipeline(encoder, model) for model in models]
    models = dict(zip(names.split(", "), pipelines, strict=True))
    return ModelComparison(models, n_jobs=n_jobs, progress=False)


def run(bench):
    X, y = table()
    for names, models in (CLASSIFIERS | REGRESSORS).items():
        if not bench.wants(work := f"Report on {names}, 5 folds"):
            continue
        target, report = (
            y > 0 if names in CLASSIFIERS else y,
            comparison(names, models, bench.threads),
        )
        clone(report).fit(X[:3000], target[:3000]).to_html()  # This loads the kernels.
        start = time.perf_counter()
        page = report.fit(X, target).to_html()
        total = time.perf_counter() - start
        training = report.fit_times_.sum() / min(bench.threads, 5)
        ours = f"{duration(total - training)}, {len(page.encode()) / 1e6:.1f} MB"
        bench.row(work, ours, f"on top of {duration(training)} of training", "", "10 s, 3 MB")
