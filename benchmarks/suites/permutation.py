"""Permutation importance against scikit-learn, on 30 features with five repeats."""

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVR
from xgboost import XGBRegressor

from benchmarks.data import correlated
from benchmarks.harness import Peer, close
from sklearn_xai import PermutationImportance

REPEATS = 5


def with_text(X):
    frame = pd.DataFrame(X).add_prefix("x")
    for name in frame.columns[-5:]:
        frame[name] = np.array(list("abcde"))[np.digitize(frame[name], [-1.5, -0.5, 0.5, 1.5])]
    return frame


def race(bench, name, model, n_rows, target=2, *, scoring=None, n_train=1000, prepare=np.asarray):
    work = f"Permutation importance, {name}, {n_rows:,} × 30"
    if not bench.wants(work):
        return
    (X, y), (X_test, y_test) = correlated(n_train), correlated(n_rows, seed=1)
    if model.__sklearn_tags__().estimator_type == "classifier":
        y, y_test = (y > 0).astype(int), (y_test > 0).astype(int)
    model, X_test = model.fit(prepare(X), y), prepare(X_test)
    options = {"scoring": scoring, "random_state": 0}
    # Threads go to the model where it can use them, as scikit-learn's processes are slow to start.
    n_jobs = 1 if hasattr(model, "n_jobs") or n_rows < 5000 else bench.threads

    def ours():
        explainer = PermutationImportance(model, n_repeats=REPEATS, n_jobs=bench.threads, **options)
        return explainer.fit(X_test, y_test).importances_

    def theirs(repeats):
        found = permutation_importance(
            model, X_test, y_test, n_repeats=repeats, n_jobs=n_jobs, **options
        )
        return found.importances

    def agree(our_drops, their_drops):
        return close(our_drops[:, : their_drops.shape[1]], their_drops)

    peer = Peer(theirs, REPEATS, least=REPEATS if n_rows < 5000 else 1)
    bench.race(work, ours, {"scikit-learn": peer}, target, agree, budget=0.5)


def run(bench):
    threads = {"n_jobs": bench.threads}
    boosted = {"n_estimators": 300, "learning_rate": 0.05, **threads}
    race(bench, "XGBoost", XGBRegressor(max_depth=6, **boosted), 5000, 4, n_train=5000)
    race(bench, "LightGBM", LGBMRegressor(verbose=-1, **boosted), 5000, 8, n_train=5000)
    classifier = LGBMClassifier(verbose=-1, **threads)
    race(bench, "LightGBM, AUC", classifier, 5000, 8, scoring="roc_auc", n_train=5000)
    forest = RandomForestRegressor(50, max_features=0.3, random_state=0, **threads)
    race(bench, "random forest", forest, 5000, 8, n_train=6000)

    def network():
        return MLPRegressor(max_iter=20, random_state=0)

    text = [f"x{column}" for column in range(25, 30)]
    encoder = make_column_transformer((OneHotEncoder(), text), remainder=StandardScaler())
    for n_rows in (500, 50_000):
        race(bench, "ridge", Ridge(), n_rows)
        race(bench, "logistic, log loss", LogisticRegression(), n_rows, scoring="neg_log_loss")
        race(bench, "naive Bayes", GaussianNB(), n_rows)
        race(bench, "MLP", network(), n_rows)
        pipeline = make_pipeline(encoder, network())
        race(bench, "one-hot and MLP", pipeline, n_rows, prepare=with_text)
    race(bench, "SVR", SVR(), 500)
    race(bench, "nearest neighbours", KNeighborsRegressor(), 500)
