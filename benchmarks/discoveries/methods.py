"""Our methods and the peers', each as a function of a table, a LightGBM model and a seed.

A selector returns {"support": mask}, and a test returns {"pvalues": array}. Each function imports
its own library, because no environment has them all.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.model_selection import KFold, StratifiedKFold, train_test_split

FDR = 0.1
STEP = 0.2


class Method(NamedTuple):
    package: str
    call: Callable
    takes_fitted_model: bool = False
    """Whether the model is trained before the clock starts."""


def folds(table, seed):
    kind = KFold if table.is_regression else StratifiedKFold
    return kind(5, shuffle=True, random_state=seed)


def scoring(table):
    return "r2" if table.is_regression else "roc_auc"


def as_frame(X):
    return pd.DataFrame(X).add_prefix("x")


def shap_selector(table, model, seed):
    from sklearn_xai import SHAPSelector

    selector = SHAPSelector(model, fdr=FDR, random_state=seed)
    return {"support": selector.fit(table.X, table.y).get_support()}


def boruta_selector(table, model, seed):
    """With its default forest."""
    from sklearn_xai import BorutaSelector

    return {"support": BorutaSelector(random_state=seed).fit(table.X, table.y).get_support()}


def shap_rfecv(table, model, seed):
    from sklearn_xai import SHAPRFECV

    options = {"step": STEP, "cv": folds(table, seed), "scoring": scoring(table)}
    selector = SHAPRFECV(model, random_state=seed, **options).fit(table.X, table.y)
    return {"support": selector.support_, "sizes": selector.cv_results_["n_features"]}


def boruta_py(table, model, seed):
    """With the forest that its README recommends."""
    from boruta import BorutaPy

    kind = RandomForestRegressor if table.is_regression else RandomForestClassifier
    selector = BorutaPy(kind(max_depth=5, max_features="sqrt"), "auto", random_state=seed)
    return {"support": selector.fit(table.X, table.y).support_}


def power_shap(table, model, seed):
    """With its default CatBoost model, but on one thread and with no log files."""
    from catboost import CatBoostClassifier, CatBoostRegressor
    from powershap import PowerShap

    kind = CatBoostRegressor if table.is_regression else CatBoostClassifier
    defaults = {"n_estimators": 250, "od_type": "Iter", "od_wait": 25, "use_best_model": True}
    catboost = kind(verbose=0, thread_count=1, allow_writing_files=False, **defaults)
    selector = PowerShap(catboost, show_progress=False).fit(as_frame(table.X), table.y)
    return {"support": selector.get_support()}


def shap_select(table, model, seed):
    """It tests on a validation set, for which a quarter of the training rows is set aside."""
    from shap_select import shap_select

    X, y = as_frame(table.X), pd.Series(table.y)
    if table.is_regression:
        y = y - y.mean()  # Its regression of the target on SHAP values has no intercept.
    X_train, X_valid, y_train, y_valid = train_test_split(X, y, random_state=seed)
    task = "regression" if table.is_regression else "binary"
    report = shap_select(model.fit(X_train, y_train), X_valid, y_valid, task=task)
    return {"support": X.columns.isin(report.loc[report["selected"] == 1, "feature name"])}


def probatus(table, model, seed):
    """It keeps the smallest set within one standard error of the best, as SHAPRFECV does."""
    from probatus.feature_elimination import ShapRFECV

    cv = folds(table, seed)
    selector = ShapRFECV(model, STEP, cv=cv, scoring=scoring(table), n_jobs=1, random_state=seed)
    # shap's check of additivity fails on some of these models, which would end the run.
    report = selector.fit_compute(as_frame(table.X), pd.Series(table.y), check_additivity=False)
    # The threshold counts standard deviations of the folds' scores, whatever its name says.
    threshold = cv.get_n_splits() ** -0.5
    support = selector.get_reduced_features_set("best_parsimonious", threshold, "support")
    return {"support": support, "sizes": report["num_features"]}


def permutation_importance(model, table, seed, **options):
    from sklearn_xai import PermutationImportance

    loss = "neg_mean_squared_error" if table.is_regression else "neg_log_loss"
    return PermutationImportance(
        model, conditional=True, scoring=loss, random_state=seed, **options
    )


def permutation_held_out(table, model, seed):
    explainer = permutation_importance(model, table, seed)
    return {"pvalues": explainer.fit(table.X_test, table.y_test).pvalues_}


def permutation_folds(table, model, seed):
    explainer = permutation_importance(model, table, seed, cv=folds(table, seed))
    return {"pvalues": explainer.fit(table.X, table.y).pvalues_}


def hidimstat_loss(table):
    if table.is_regression:
        return {"method": "predict", "loss": mean_squared_error}
    return {"method": "predict_proba", "loss": log_loss}


def hidimstat_held_out(table, model, seed):
    from hidimstat import CFI

    test = CFI(model, random_state=seed, **hidimstat_loss(table)).fit(table.X, table.y)
    test.importance(table.X_test, table.y_test)
    return {"pvalues": test.pvalues_}


def hidimstat_folds(table, model, seed, **options):
    from hidimstat import CFICV

    test = CFICV(model, folds(table, seed), random_state=seed, **hidimstat_loss(table), **options)
    test.fit_importance(table.X, table.y)
    # A feature that no tree uses has no p-value.
    test.pvalues_ = np.nan_to_num(test.pvalues_, nan=1.0)
    return {"pvalues": test.pvalues_, "support": test.fdr_selection(FDR)}


ELIMINATION = {
    "SHAPRFECV": Method("sklearn_xai", shap_rfecv),
    "probatus": Method("probatus", probatus),
}
SELECTION = {
    "SHAPSelector": Method("sklearn_xai", shap_selector),
    "BorutaSelector": Method("sklearn_xai", boruta_selector),
    **ELIMINATION,
    "BorutaPy": Method("boruta", boruta_py),
    "powershap": Method("powershap", power_shap),
    "shap-select": Method("shap_select", shap_select),
    "hidimstat": Method("hidimstat", hidimstat_folds),
}
CONDITIONAL = {
    "ours-held-out": Method("sklearn_xai", permutation_held_out, takes_fitted_model=True),
    "hidimstat-held-out": Method("hidimstat", hidimstat_held_out, takes_fitted_model=True),
    "ours-folds": Method("sklearn_xai", permutation_folds),
    "hidimstat-folds": Method("hidimstat", hidimstat_folds),
    # Its default is 50 permutations and ours is 5, so this one compares equal work.
    "hidimstat-folds-5": Method("hidimstat", partial(hidimstat_folds, n_permutations=5)),
}
METHODS = {"selection": SELECTION, "conditional": CONDITIONAL, "elimination": ELIMINATION}
