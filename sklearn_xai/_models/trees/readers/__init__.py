"""One reader per tree library, and what the boosting libraries ask of their input's columns.

Importing a reader registers it. None of them imports a boosting library.
"""

from types import ModuleType
from typing import Any

import narwhals as nw

from sklearn_xai._models.registry import is_from
from sklearn_xai._models.trees.readers import catboost, lightgbm, xgboost
from sklearn_xai._models.trees.readers import scikit_hist as scikit_hist
from sklearn_xai._models.trees.readers import scikit_trees as scikit_trees


def is_booster(model: Any) -> bool:
    """Whether a model is from XGBoost, LightGBM or CatBoost."""
    return _library_of(model) is not None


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


def looks_up_categories(model: Any) -> bool:
    """Whether a LightGBM model was trained on pandas' categories, which it then finds by value."""
    booster = getattr(model, "booster_", getattr(model, "booster", None))
    return is_booster(model) and bool(getattr(booster, "pandas_categorical", None))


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
