"""Every tabular method through every way in, on models and a table that nothing was tuned to.

Both sides start from the user's estimator and table. Where a peer cannot take them, it gets the
glue that its users write, and the glue is timed.
"""

import logging
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from types import SimpleNamespace

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import shap
from boruta import BorutaPy
from lime.lime_tabular import LimeTabularExplainer
from PyALE import ale
from sklearn.base import clone, is_classifier
from sklearn.datasets import make_friedman1
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import BayesianRidge, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sklearn_xai as xai
from benchmarks.harness import Peer, close, duration

WAYS = ["array", "pandas", "polars", "Pipeline", "search"]
N_ROWS, N_FEATURES, N_INTEGERS = 4000, 16, 4
X, Y = make_friedman1(N_ROWS, N_FEATURES, noise=1, random_state=0)
X[:, -N_INTEGERS:] = np.round(8 * X[:, -N_INTEGERS:])
FRAME = pd.DataFrame(X).add_prefix("x")
FRAME = FRAME.astype(dict.fromkeys(FRAME.columns[-N_INTEGERS:], int))
TABLES = {"array": X, "polars": pl.from_pandas(FRAME)}

# The "other" models are known to the library by their predictions alone.
MODELS = {
    "trees, 1 output": GradientBoostingRegressor(max_features=4, random_state=0),
    "trees, 10 outputs": lightgbm.LGBMClassifier(n_estimators=20, verbose=-1),
    "linear, 1 output": BayesianRidge(),
    "linear, 10 outputs": LogisticRegression(),
    "other, 1 output": make_pipeline(Nystroem(n_components=30, random_state=0), BayesianRidge()),
    "other, 10 outputs": OneVsRestClassifier(LogisticRegression()),
}


@dataclass
class Case:
    kind: str
    model: object
    """Fitted."""
    table: object
    y: np.ndarray
    threads: int

    @classmethod
    @cache
    def of(cls, name, way, threads):
        model, table = clone(MODELS[name]), TABLES.get(way, FRAME)
        y = Y.argsort().argsort() * 10 // N_ROWS if is_classifier(model) else Y
        if isinstance(model, lightgbm.LGBMModel):
            model.set_params(n_jobs=threads)
        if way == "Pipeline":
            model = make_pipeline(StandardScaler(), model)
        elif way == "search":
            model = GridSearchCV(model, {}, cv=2)
        return cls(name.split(",")[0], model.fit(table, y), table, y, threads)

    def ours(self, explainer, **options):
        return explainer(self.model, n_jobs=self.threads, **options)

    def encoded(self, rows):
        """What shap's fast explainers take: the last step's input, and not from polars."""
        if hasattr(self.model, "steps"):
            return self.model[0].transform(rows)
        return rows.to_numpy() if isinstance(rows, pl.DataFrame) else rows

    def bare(self, model):
        return model[-1] if hasattr(model, "steps") else getattr(model, "best_estimator_", model)

    def predict(self, array):
        """The model as a function of arrays, for lime and shap's sampling."""
        if isinstance(self.table, pd.DataFrame):
            array = pd.DataFrame(array, columns=FRAME.columns)
        elif isinstance(self.table, pl.DataFrame):
            array = pl.from_numpy(array, list(FRAME.columns))
        return getattr(self.model, "predict_proba", self.model.predict)(array)


def their_shap(case, model):
    """shap's fastest explainer for a fitted model, as a function of rows."""
    background = case.table[:100]
    if case.kind == "other":
        explainer = shap.KernelExplainer(case.predict, np.asarray(background))
        return lambda rows: explainer.shap_values(np.asarray(rows), l1_reg=False, silent=True)
    if case.kind == "linear":
        explain = shap.LinearExplainer(case.bare(model), case.encoded(background)).shap_values
    else:
        explain = partial(shap.TreeExplainer(case.bare(model)).shap_values, check_additivity=False)
    return lambda rows: explain(case.encoded(rows))


def shap_options(case):
    return {"value_function": "tree_path"} if case.kind == "trees" else {}


def shap_values(case, n_rows):
    """One row comes to an explainer that is already fitted."""
    n_rows = min(n_rows, 20) if case.kind == "other" else n_rows
    explainer = case.ours(xai.SHAPExplainer, **shap_options(case))
    fit, rows = partial(explainer.fit, case.table[:100]), case.table[:n_rows]
    agree = partial(close, tolerance=0.25 if case.kind == "other" else 1e-3)
    if n_rows == 1:
        theirs = partial(their_shap(case, case.model), rows)
        return partial(fit().transform, rows), {"shap": theirs}, agree
    least = {"trees": 50, "linear": n_rows, "other": 1}[case.kind]
    peer = Peer(lambda count: their_shap(case, case.model)(rows[:count]), n_rows, least)
    return lambda: fit().transform(rows), {"shap": peer}, agree


def lime_weights(case, n_rows):
    n_rows = min(n_rows, 50)
    rows, explainer = case.table[:n_rows], case.ours(xai.LIMEExplainer)
    labels = range(10) if is_classifier(case.model) else [1]
    mode = "classification" if is_classifier(case.model) else "regression"

    def theirs(count):
        array = np.asarray(case.table)
        peer = LimeTabularExplainer(array, mode=mode, feature_selection="none", random_state=0)
        runs = [peer.explain_instance(row, case.predict, labels) for row in array[:count]]
        return np.transpose(
            [[weight for _, weight in sorted(runs[0].local_exp[k])] for k in labels]
        )

    def agree(ours, theirs):
        return np.corrcoef(ours[0], theirs.ravel())[0, 1] > 0.9

    def ours():
        return explainer.fit(case.table).transform(rows)

    return ours, {"lime": Peer(theirs, n_rows)}, agree


def permutation_scores(case, n_rows):
    n_rows = max(n_rows, 100)
    rows, y, explainer = case.table[:n_rows], case.y[:n_rows], case.ours(xai.PermutationImportance)

    def theirs(repeats):
        found = permutation_importance(case.model, rows, y, n_repeats=repeats, random_state=0)
        return found.importances[:, :1]

    return (
        lambda: explainer.fit(rows, y).importances_[:, :1],
        {"scikit-learn": Peer(theirs, 5)},
        close,
    )


def ice_curves(case, n_rows):
    rows, grid = case.table[:n_rows], np.linspace(0.05, 0.95, 100)
    explainer = case.ours(xai.PartialDependence, max_background=None)

    def theirs(n_points):
        options = {"kind": "individual", "custom_values": {0: grid[:n_points]}}
        taken = rows.to_numpy() if isinstance(rows, pl.DataFrame) else rows
        return np.moveaxis(partial_dependence(case.model, taken, [0], **options).individual, 0, -1)

    def ours():
        return explainer.fit(rows).curves(0, grid=grid).individual

    def agree(ours, theirs):
        return close(ours[:, : theirs.shape[1]], theirs)

    return ours, {"scikit-learn": Peer(theirs, len(grid), least=8)}, agree


def local_effects(case, n_rows):
    """Of four features. PyALE takes a pandas frame, and one output at a time."""
    rows, n_outputs = case.table[: max(n_rows, 100)], 10 if is_classifier(case.model) else 1
    explainer = case.ours(xai.AccumulatedLocalEffects, max_background=None)

    def one_output(k):
        return SimpleNamespace(
            predict=lambda frame: case.predict(frame.to_numpy()).reshape(len(frame), -1)[:, k]
        )

    def ours():
        explainer.fit(rows)
        return [explainer.curves(j).average.reshape(-1, n_outputs)[:, 0] for j in range(4)]

    def theirs(count):
        frame = pd.DataFrame(np.asarray(rows), columns=FRAME.columns)
        options = {"feature_type": "continuous", "include_CI": False, "plot": False}
        effects = [
            [ale(frame, one_output(k), [name], **options)["eff"] for name in frame.columns[:4]]
            for k in range(count)
        ]
        return effects[0]

    return ours, {"PyALE": Peer(theirs, n_outputs)}, partial(close, tolerance=0.25)


def gains(case, n_rows):
    """No peer gives them by row."""
    explainer = case.ours(xai.GiniImportance)
    return lambda: explainer.fit(case.table).transform(case.table[:n_rows]), {}, close


def boruta(case, n_rows):
    """Five rounds of the user's own model, on Gini importances. Of a search, both take the best."""
    rows, y = case.table[:500], case.y[:500]
    tuned = getattr(case.model, "best_estimator_", case.model)
    selector = xai.BorutaSelector(clone(tuned), importance="gini", max_iter=5)

    def theirs():
        model = clone(case.bare(case.model))
        peer = BorutaPy(model, model.n_estimators, max_iter=6, random_state=0)
        return peer.fit(np.asarray(case.encoded(rows)), y)

    ours = partial(selector.set_params(n_jobs=case.threads).fit, rows, y)
    return ours, {"BorutaPy": Peer(theirs, is_checked=False)}, close


def selected(case, n_rows):
    """Training is included, and both average over 1,000 rows."""
    rows, y = case.table[:1000], case.y[:1000]
    selector = xai.SHAPSelector(
        clone(case.model), fdr=None, n_jobs=case.threads, **shap_options(case)
    )

    def theirs():
        values = their_shap(case, clone(case.model).fit(rows, y))(rows)
        return np.abs(values).reshape(1000, N_FEATURES, -1).mean(axis=(0, 2))

    def agree(ours, theirs):
        return np.corrcoef(ours, theirs)[0, 1] > 0.95

    return lambda: selector.fit(rows, y).feature_importances_, {"shap": theirs}, agree


METHODS = {
    "SHAP": shap_values,
    "LIME": lime_weights,
    "Permutation": permutation_scores,
    "ICE": ice_curves,
    "ALE": local_effects,
    "Gini": gains,
    "SHAPSelector": selected,
    "Boruta": boruta,
}
SELECTORS = {"SHAPSelector", "Boruta"}
SIZES = {"small": 1, "large": N_ROWS}


def run(bench):
    logging.disable()  # PyALE reports each call.
    bench.start_table("Work", "Ours, array", *WAYS)
    for method, name, size in product(METHODS, MODELS, SIZES):
        work = f"{method}, {name}, {size}"
        if method in {"Gini", *SELECTORS} and not name.startswith("trees"):
            continue
        if method in SELECTORS and size == "small":
            continue
        if bench.wants(work):
            cases = (Case.of(name, way, bench.threads) for way in WAYS)
            races = [bench.measure(*METHODS[method](c, SIZES[size]), budget=0.2) for c in cases]
            cells = (race.ratio or duration(race.our_time) for race in races)
            bench.row(work, duration(races[0].our_time), *cells)
