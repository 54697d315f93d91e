"""How time and peak memory grow with the size of the job. There are no peers."""

import tracemalloc
from dataclasses import dataclass, fields, replace
from functools import cache, partial

import numpy as np
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor

import sklearn_xai as xai
from benchmarks.data import correlated
from benchmarks.harness import best_time, duration


@dataclass(frozen=True)
class Size:
    rows: int = 2000
    features: int = 10
    trees: int = 20
    classes: int = 3
    background: int = 100


AXES = [field.name for field in fields(Size)]
EXPLAINERS = [
    xai.SHAPExplainer,
    xai.LIMEExplainer,
    xai.PermutationImportance,
    xai.PartialDependence,
    xai.AccumulatedLocalEffects,
]


def table(n_rows, size, seed=0):
    X, y = correlated(n_rows, size.features, seed)
    return X, y.argsort().argsort() * size.classes // n_rows


def forest(size):
    return RandomForestClassifier(size.trees, max_depth=5, max_features=3, random_state=0)


@cache
def fitted(kind, size):
    X, y = table(1000, size)
    if kind == "forest":
        return forest(size).fit(X, y)
    if kind == "RBF":
        return SVR().fit(X[:200], y[:200])
    linear = LogisticRegression(max_iter=20).fit(X, y)
    return linear if kind == "linear" else linear.predict_proba


def explaining(explainer, kind, share=1.0, **options):
    """A job: fit on the background, and transform a `share` of the rows."""

    def job(size, n_jobs):
        model = fitted(kind, replace(size, rows=0, background=0))
        background, X = table(size.background, size)[0], table(int(size.rows * share), size, 1)[0]
        made = partial(explainer, model, max_background=None, n_jobs=n_jobs, **options)
        return lambda: made().fit(background).transform(X)

    unused = {"forest": [], "RBF": ["trees", "classes"]}.get(kind, ["trees"])
    return job, [axis for axis in AXES if axis not in unused]


def fitting(make, share=1.0):
    """A job: fit `make(size)` on a `share` of the rows."""

    def job(size, n_jobs):
        estimator = make(size).set_params(n_jobs=n_jobs)
        return partial(estimator.fit, *table(int(size.rows * share), size, 1))

    return job, AXES[:-1]


def small_forest(size):
    return forest(size).set_params(n_estimators=size.trees // 10)


JOBS = {
    "SHAP, trees": explaining(xai.SHAPExplainer, "forest"),
    "SHAP, tree_path": explaining(xai.SHAPExplainer, "forest", value_function="tree_path"),
    "SHAP, linear": explaining(xai.SHAPExplainer, "linear", 10),
    "SHAP, RBF": explaining(xai.SHAPExplainer, "RBF", 0.005),
    "SHAP, sampled": explaining(xai.SHAPExplainer, "function", 0.002, max_evals=20_000),
    "LIME, trees": explaining(xai.LIMEExplainer, "forest", 0.05),
    "LIME, sampled": explaining(xai.LIMEExplainer, "function", 0.02),
    "Gini": explaining(xai.GiniImportance, "forest"),
    "Permutation, scores": fitting(
        lambda size: xai.PermutationImportance(fitted("forest", replace(size, rows=0)))
    ),
    "Permutation, trees": explaining(xai.PermutationImportance, "forest"),
    "Permutation, any model": explaining(xai.PermutationImportance, "function", 0.05),
    "PDP, trees": explaining(xai.PartialDependence, "forest"),
    "PDP, any model": explaining(xai.PartialDependence, "function", 0.05),
    "ALE, trees": explaining(xai.AccumulatedLocalEffects, "forest"),
    "ALE, any model": explaining(xai.AccumulatedLocalEffects, "function"),
    "SHAPSelector": fitting(lambda size: xai.SHAPSelector(small_forest(size), fdr=None)),
    "BorutaSelector": fitting(lambda size: xai.BorutaSelector(small_forest(size), max_iter=3), 0.5),
    "ModelComparison": fitting(
        lambda size: xai.ModelComparison({"a": small_forest(size), "b": small_forest(size)}, cv=2),
        0.5,
    ),
}


def cost(call):
    """Seconds, and the peak of what one more run allocates: kernels allocate nothing."""
    seconds = best_time(call, budget=0.3)[0]
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak


def describe(seconds, n_bytes):
    return f"{duration(seconds)}, {n_bytes / 1e6:,.1f} MB"


def million_rows(bench):
    X, y = correlated(1_000_000, 50)
    model = HistGradientBoostingRegressor(max_depth=6).fit(X[:20_000], y[:20_000])
    for name in ("marginal", "tree_path"):
        explainer = xai.SHAPExplainer(model, value_function=name, n_jobs=bench.threads)
        explainer.fit(X[:1000]).transform(X[:100])
        seconds, peak = cost(partial(explainer.fit_transform, X))
        beyond = describe(seconds, peak - X.nbytes) + " beyond input and output"
        bench.row(f"Tree SHAP, {name}, 1,000,000 × 50", beyond, "", "", "1,000 MB")


def wide_sparse(bench):
    rng = np.random.default_rng(0)
    X = sparse.random_array((10_000, 5000), density=0.002, format="csr", random_state=rng)
    y = X @ rng.normal(size=X.shape[1])
    ridge, tree = Ridge().fit(X, y), DecisionTreeRegressor(max_depth=6).fit(X, y)
    models = {"linear model": ridge, "tree": tree, "function": ridge.predict}

    def explain(kind, model):
        options = {"max_features": 10} if kind is xai.LIMEExplainer else {}
        return kind(model, n_jobs=bench.threads, **options).fit(X).transform(X[:10])

    def score(model):
        options = {"scoring": "r2", "n_repeats": 1, "n_jobs": bench.threads}
        return xai.PermutationImportance(model, **options).fit(X, y).importances_

    jobs = {kind.__name__: partial(explain, kind) for kind in EXPLAINERS}
    jobs["PermutationImportance, scores"] = score
    print("\nA sparse 10,000 × 5,000 table, which takes 400 MB if dense: fit, and explain 10 rows.")
    bench.start_table("Work", *models)
    for work, job in jobs.items():
        if bench.wants(f"sparse, {work}"):
            bench.row(work, *(describe(*cost(partial(job, model))) for model in models.values()))


def run(bench):
    if bench.wants("Tree SHAP, 1,000,000"):
        million_rows(bench)
    wide_sparse(bench)

    usual = Size()
    print(f"\nThe factors by which time and memory grow, from {usual}:")
    bench.start_table("Work", "Usual size", *(f"10 × {axis}" for axis in AXES))
    for work, (job, axes) in JOBS.items():
        if bench.wants(f"growth, {work}"):
            job(usual, bench.threads)()
            base, cells = cost(job(usual, bench.threads)), dict.fromkeys(AXES, "")
            for axis in axes:
                larger = replace(usual, **{axis: 10 * getattr(usual, axis)})
                factors = np.divide(cost(job(larger, bench.threads)), base)
                cells[axis] = "{:.1f}×, {:.1f}×".format(*factors)
            bench.row(work, describe(*base), *cells.values())
