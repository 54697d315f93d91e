"""SHAP beyond trees: exact for kernel machines and pipelines, and sampled for the rest.

Errors are relative, in the Euclidean norm over all explained rows. They are measured against
exact values, or for models without any against a run with ten times the largest budget.
"""

from functools import partial

import lightshap
import numpy as np
import pandas as pd
import shap
import xgboost
from shapiq.approximator import LeverageSHAP, OddSHAP
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVR

from benchmarks.data import correlated
from benchmarks.harness import Peer, best_time, close, duration
from sklearn_xai import SHAPExplainer
from tests.support import datasets

ROUGHLY = partial(close, tolerance=0.25)


def error(values, exact):
    return np.linalg.norm(np.asarray(values) - exact) / np.linalg.norm(exact)


def kernel_shap(predict, background, rows):
    return shap.KernelExplainer(predict, background).shap_values(rows, l1_reg=False, silent=True)


def light_shap(predict, background, rows, threads=1, **options):
    options |= {"n_jobs": threads, "verbose": False, "random_state": 0}
    return lightshap.explain_any(predict, rows, background, **options).shap_values


def shapiq_values(approximator, predict, background, rows, n_coalitions):
    def game(row, coalitions):
        mixed = np.where(coalitions[:, None], row, background).reshape(-1, len(row))
        return predict(mixed).reshape(len(coalitions), -1).mean(axis=1)

    solver = approximator(rows.shape[1], random_state=0)
    return [
        solver.approximate(n_coalitions, partial(game, row)).get_n_order_values(1) for row in rows
    ]


def ours(model, background, rows, threads=1, **options):
    explainer = SHAPExplainer(model, max_background=None, n_jobs=threads, **options)
    return explainer.fit(background).transform(rows)


def black_box(name, kind):
    X, y = correlated(5000)
    n_coded = {"numeric": 0, "mixed": 15, "one-hot": 30}[kind]
    for start in range(0, n_coded, 5):
        block = X[:, start : start + 5]
        block[:] = block == block.max(axis=1, keepdims=True)
    model, n_train = {
        "boosted trees": (
            xgboost.XGBRegressor(n_estimators=100, max_depth=8, learning_rate=0.1),
            4000,
        ),
        "MLP": (MLPRegressor(hidden_layer_sizes=(64, 32), max_iter=40, random_state=0), 4000),
        "k-NN": (KNeighborsRegressor(10), 500),
    }[name]
    return model.fit(X[:n_train], y[:n_train]), X[4000:], X[-3:]


def compare_sampling(bench, name, kind, n_background):
    work = f"{name}, 30 {kind} features, {n_background} background rows"
    if not bench.wants(work):
        return
    model, X, rows = black_box(name, kind)
    background, n_coalitions = X[:n_background], 2 * 30 + 2048
    budget = n_coalitions * n_background
    exact = ours(model, background, rows, max_evals=10 * budget, random_state=1)
    sample = partial(ours, model.predict, background, rows, bench.threads)

    shap_time, shap_values = best_time(partial(kernel_shap, model.predict, background, rows))
    errors = {"shap": error(shap_values, exact)}
    if bench.threads == 1:
        for approximator in (LeverageSHAP, OddSHAP):
            values = shapiq_values(approximator, model.predict, background, rows, n_coalitions)
            errors[approximator.__name__] = error(values, exact)
        # Each of its rounds plays 2 (p - 1) coalitions.
        rounds = {
            "method": "permutation",
            "how": "sampling",
            "tol": 0,
            "max_iter": n_coalitions // 58,
        }
        errors["lightshap"] = error(light_shap(model.predict, background, rows, **rounds), exact)
        own = error(sample(max_evals=budget), exact)
        others = ", ".join(f"{peer} {value:.2g}" for peer, value in errors.items())
        ratio = f"{min(errors.values()) / own:.1f}×"
        bench.row(f"{work}: error at equal model rows", f"{own:.2g}", others, ratio, "2×")

    for max_evals in np.geomspace(budget / 32, budget, 26).astype(int).tolist():
        found = [error(sample(max_evals=max_evals, random_state=seed), exact) for seed in range(2)]
        if np.mean(found) <= errors["shap"]:
            break
    seconds = best_time(partial(sample, max_evals=max_evals))[0]
    cells = duration(seconds), f"shap {duration(shap_time)}", f"{shap_time / seconds:.1f}×"
    bench.row(f"{work}: time to shap's error", *cells, "5×")


def compare_exact_algorithms(bench):
    threads = bench.threads
    X, y = correlated(401, 13)
    svr, background, row = SVR().fit(X[:400], y[:400]), X[:100], X[400:]
    bench.race(
        "SVR, 13 features, 1 row",
        partial(ours, svr, background, row, threads),
        {"shap": partial(kernel_shap, svr.predict, background, row)},
        400,
        ROUGHLY,
    )
    X, y = correlated(100_000)
    ridge = Ridge().fit(X, y)
    bench.race(
        "Ridge, 100,000 rows",
        partial(ours, ridge, X[:100], X, threads),
        {"shap": lambda: shap.LinearExplainer(ridge, X[:100]).shap_values(X)},
    )
    booster = xgboost.XGBClassifier(max_depth=6).fit(X[:5000], y[:5000] > 0)
    bench.race(
        "XGBoost's probability, 5 rows, default budgets",
        partial(ours, booster, X[:100], X[-5:], threads, response_method="predict_proba"),
        {"shap": partial(kernel_shap, lambda X: booster.predict_proba(X)[:, 1], X[:100], X[-5:])},
        agree=ROUGHLY,
    )


def compare_pipelines(bench):
    if not (datasets.FOLDER / "adult.data.gz").exists():
        return bench.row("Adult pipelines", "skipped: the table is not there", "", "", "")
    X, y = datasets.adult()
    text = X.select_dtypes(exclude="number").columns
    encoder = make_column_transformer(
        (OneHotEncoder(sparse_output=False), text), remainder=StandardScaler()
    )
    background, rows = X[:100], X[-1000:]
    for last in (LogisticRegression(max_iter=500), HistGradientBoostingClassifier(random_state=0)):
        work = f"Adult, one-hot and {type(last).__name__}, 1,000 rows"
        if not bench.wants(work):
            continue
        model = make_pipeline(encoder, last).fit(X, y)

        def margin(cells, model=model):
            return model.decision_function(pd.DataFrame(cells, columns=X.columns))

        def by_shap(n_rows, margin=margin):
            return kernel_shap(margin, background.to_numpy(), rows[:n_rows].to_numpy())

        def by_lightshap(n_rows, model=model):
            return light_shap(model.decision_function, background, rows[:n_rows], bench.threads)

        peers = {
            "shap": Peer(by_shap, len(rows)),
            "lightshap": Peer(by_lightshap, len(rows), least=bench.threads),
        }
        bench.race(work, partial(ours, model, background, rows, bench.threads), peers, 100, ROUGHLY)
    return None


def run(bench):
    compare_exact_algorithms(bench)
    compare_pipelines(bench)
    for name in ("boosted trees", "MLP", "k-NN"):
        compare_sampling(bench, name, "numeric", 100)
    if bench.threads == 1:
        for kind, n_background in [
            ("mixed", 100),
            ("one-hot", 100),
            ("numeric", 5),
            ("numeric", 500),
        ]:
            compare_sampling(bench, "boosted trees", kind, n_background)
