"""What a report on three models of 10,000 × 20 adds to their training, and the file's size."""

import time

from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVR

from benchmarks.data import correlated
from benchmarks.harness import duration
from sklearn_xai import ModelComparison

CLASSIFIERS = {
    "logistic, forest, LightGBM": [
        LogisticRegression(),
        RandomForestClassifier(random_state=0),
        LGBMClassifier(verbose=-1),
    ],
    "kNN, MLP, boosted": [
        KNeighborsClassifier(),
        MLPClassifier(early_stopping=True, random_state=0),
        HistGradientBoostingClassifier(random_state=0),
    ],
}
REGRESSORS = {"ridge, SVR, LightGBM": [Ridge(), SVR(), LGBMRegressor(verbose=-1)]}


def run(bench):
    X, y = correlated(10_000, 20)
    for names, models in (CLASSIFIERS | REGRESSORS).items():
        if not bench.wants(work := f"Report on {names}, 5 folds"):
            continue
        target, cv = y > 0 if names in CLASSIFIERS else y, KFold(5)
        models = dict(zip(names.split(", "), models, strict=True))
        comparison = ModelComparison(models, cv=cv, n_jobs=bench.threads, progress=False)
        clone(comparison).set_params(max_rows=10).fit(X[:300], target[:300])  # Loads the kernels.
        start = time.perf_counter()
        page = comparison.fit(X, target).to_html()
        total = time.perf_counter() - start
        training = comparison.fit_times_.sum() / min(bench.threads, cv.n_splits)
        ours = f"{duration(total - training)}, {len(page.encode()) / 1e6:.1f} MB"
        bench.row(work, ours, f"on top of {duration(training)} of training", "", "30 s, 5 MB")
