"""One reader per tree library. None of them imports a boosting library."""

from contextlib import suppress
from types import ModuleType
from typing import Any

import narwhals as nw
from sklearn import ensemble
from sklearn.tree import BaseDecisionTree

from sklearn_xai._errors import UnsupportedModelError
from sklearn_xai._trees.readers import catboost, lightgbm, scikit_hist, scikit_trees, xgboost
from sklearn_xai._trees.readers.base import TreeReader, is_from

__all__ = [
    "TreeReader",
    "as_estimator",
    "booster_reader",
    "find_reader",
    "is_booster",
    "is_fitted",
    "is_linear_booster",
    "names_match",
    "needs_pandas",
    "query_column",
    "training_columns",
]

_SCIKIT_READERS: dict[type, type[TreeReader]] = {
    BaseDecisionTree: scikit_trees.SingleTreeReader,
    ensemble.RandomForestClassifier: scikit_trees.ForestReader,
    ensemble.RandomForestRegressor: scikit_trees.ForestReader,
    ensemble.ExtraTreesClassifier: scikit_trees.ForestReader,
    ensemble.ExtraTreesRegressor: scikit_trees.ForestReader,
    ensemble.GradientBoostingClassifier: scikit_trees.GradientBoostingReader,
    ensemble.GradientBoostingRegressor: scikit_trees.GradientBoostingReader,
    ensemble.HistGradientBoostingClassifier: scikit_hist.HistGradientBoostingReader,
    ensemble.HistGradientBoostingRegressor: scikit_hist.HistGradientBoostingReader,
    ensemble.IsolationForest: scikit_trees.IsolationForestReader,
}
_COMMITTEE_READERS: dict[type, type[TreeReader]] = {
    ensemble.BaggingClassifier: scikit_trees.BaggingReader,
    ensemble.BaggingRegressor: scikit_trees.BaggingReader,
    ensemble.AdaBoostClassifier: scikit_trees.AdaBoostReader,
}


def find_reader(model: Any) -> TreeReader | None:
    """The reader of a fitted model, or None if it is not a sum of trees."""
    for kind, reader in _SCIKIT_READERS.items():
        if isinstance(model, kind):
            return reader(model)
    for kind, reader in _COMMITTEE_READERS.items():
        if isinstance(model, kind):
            members = model.estimators_  # type: ignore[attr-defined]
            is_of_trees = all(isinstance(member, BaseDecisionTree) for member in members)
            return reader(model) if is_of_trees else None
    found = booster_reader(as_estimator(model))
    return found if getattr(found, "has_trees", True) else None


def booster_reader(model: Any) -> TreeReader | None:
    """The reader of a boosting library's model, unless its settings are in an unknown format."""
    library = _library_of(model)
    with suppress(UnsupportedModelError):
        if library is xgboost:
            return xgboost.XGBoostReader(model)
        if library is lightgbm:
            return lightgbm.LightGBMReader(model)
        if library is catboost:
            return catboost.CatBoostReader(model)
    return None


def as_estimator(model: Any) -> Any:
    """Give a native booster scikit-learn's prediction interface. Other models stay as they are."""
    if is_from(model, "xgboost", "Booster"):
        return xgboost.XGBoostAdapter(model)
    if is_from(model, "lightgbm", "Booster"):
        return lightgbm.LightGBMAdapter(model)
    if is_from(model, "lightgbm", "CVBooster"):
        raise TypeError(
            "A lightgbm.CVBooster holds one model for each fold. Explain one of its `boosters`, "
            "or their mean as a function: lambda X: np.mean(cv_booster.predict(X), axis=0)."
        )
    wrappers = ("CatBoostClassifier", "CatBoostRegressor", "CatBoostRanker")
    if is_fitted(model) and not any(is_from(model, "catboost", name) for name in wrappers):
        return catboost.CatBoostAdapter(model)
    return model


def is_booster(model: Any) -> bool:
    """Whether a model is from XGBoost, LightGBM or CatBoost."""
    return _library_of(model) is not None


def is_linear_booster(model: Any) -> bool:
    """Whether a fitted model is XGBoost's "gblinear"."""
    return _library_of(model) is xgboost and not getattr(booster_reader(model), "has_trees", True)


def is_fitted(model: Any) -> bool | None:
    """Whether a CatBoost model is fitted; None for others, where `check_is_fitted` can tell."""
    return model.is_fitted() if is_from(model, "catboost", "CatBoost") else None


def training_columns(model: Any) -> list[str] | None:
    """The column names that a fitted boosting library's model was trained with, as it keeps them.

    None if its columns were only numbered, and for all other models.
    """
    library = _library_of(model)
    return None if library is None else library.training_columns(model)


def names_match(model: Any, names: list[str]) -> bool:
    """Whether these are the `training_columns`, in order. True if there are none."""
    expected, given = training_columns(model), [str(name) for name in names]
    if (query := query_column(model, given)) is not None:
        del given[query]
    if _library_of(model) is lightgbm:
        given = [lightgbm.stored_name(name) for name in given]
    return expected is None or given == expected


def query_column(model: Any, names: list[str]) -> int | None:
    """The position of the column in which an `XGBRanker` finds each row's query, if any."""
    return names.index("qid") if "qid" in names and xgboost.drops_qid(model) else None


def needs_pandas(model: Any, X: Any) -> bool:
    """Whether `X` has columns that this boosting library can read only from a pandas frame."""
    library = _library_of(model)
    if library is None or not nw.dependencies.is_into_dataframe(X):
        return False
    kinds = (nw.Categorical, nw.Enum) if library is lightgbm else nw.Categorical
    if nw.dependencies.is_pandas_dataframe(X):
        return False
    schema = nw.from_native(X).collect_schema()
    has_categories = any(isinstance(dtype, kinds) for dtype in schema.dtypes())
    return has_categories or query_column(model, schema.names()) is not None


def _library_of(model: Any) -> ModuleType | None:
    """The module that reads a boosting library's wrapper, booster or adapter."""
    for module, adapter, library, names in (
        (xgboost, xgboost.XGBoostAdapter, "xgboost", ("XGBModel", "Booster")),
        (lightgbm, lightgbm.LightGBMAdapter, "lightgbm", ("LGBMModel", "Booster")),
        (catboost, catboost.CatBoostAdapter, "catboost", ("CatBoost",)),
    ):
        if isinstance(model, adapter) or any(is_from(model, library, name) for name in names):
            return module
    return None
