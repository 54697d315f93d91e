"""The reader of CatBoost's models."""

import copy
import json
import sys
from contextlib import suppress
from numbers import Integral
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
from scipy import sparse

from sklearn_xai._models import links
from sklearn_xai._models.reader import parsing
from sklearn_xai._models.registry import is_from, register_adapter, register_model
from sklearn_xai._models.trees.ensemble import Ensemble
from sklearn_xai._models.trees.readers import catboost_trees, tables
from sklearn_xai._models.trees.readers.base import TreeReader, as_columns
from sklearn_xai._models.trees.readers.boosters import BoosterAdapter, real_names
from sklearn_xai._utils import private
from sklearn_xai._utils.lazy import derived
from sklearn_xai._utils.types import Array, Rows
from sklearn_xai.exceptions import UnsupportedModelError

_BINARY_LOSSES = ("Logloss", "CrossEntropy", "Focal")
_MULTILABEL_LOSSES = ("MultiLogloss", "MultiCrossEntropy")
_MULTICLASS_LOSSES = ("MultiClass", "MultiClassOneVsAll")


class CatBoostAdapter(BoosterAdapter):
    _prediction_type = "RawFormulaVal"

    def __init__(self, booster: Any) -> None:
        super().__init__(booster)
        self._loss, classes = "", None
        with suppress(UnsupportedModelError):
            self._loss = _loss(booster)
        if self._loss in _BINARY_LOSSES + _MULTICLASS_LOSSES + _MULTILABEL_LOSSES:
            classes = booster.classes_ if len(booster.classes_) else range(2)
        self._describe(len(booster.feature_names_), training_columns(booster), classes)

    def _output(self, X: Rows) -> Array:
        kind = "Probability" if hasattr(self, "classes_") else self._prediction_type
        return self.booster.predict(X, prediction_type=kind)

    def for_target(self, y: Array) -> Self:
        """Under these losses the booster predicts the log of the target by default."""
        adapter = copy.copy(self)
        if self._loss in ("Poisson", "Tweedie"):
            adapter._prediction_type = "Exponent"
        return adapter

    def _is_multilabel(self) -> bool:
        return self._loss in _MULTILABEL_LOSSES


class CatBoostReader(TreeReader):
    @parsing()
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        booster = _booster_of(model)
        self.objective, self.link = _loss(booster), _link(model)
        self.scale = links.scale_of(self.link)
        self.predicts_best_class = "binclass_probability_threshold" not in booster.get_metadata()
        self._n_features = len(booster.feature_names_)
        self._categorical: list[int] = booster.get_cat_feature_indices()
        self._codes: dict[int, dict[int, int]] | None = None
        self._hashes: dict[str, int] = {}

    def margin(self, X: Rows) -> Array:
        predict = sys.modules["catboost"].CatBoost.predict
        return as_columns(predict(_booster_of(self.model), X, prediction_type="RawFormulaVal"))

    @parsing()
    def read_trees(self) -> Ensemble:
        booster = _booster_of(self.model)
        if booster.get_text_feature_indices() or booster.get_embedding_feature_indices():
            raise UnsupportedModelError("it has text or embedding features")
        stored = _export(booster)
        self._codes = catboost_trees.level_codes(stored)
        ensemble = catboost_trees.convert(stored)
        if self.link == links.Softmax() and ensemble.n_outputs < len(booster.classes_):
            raise UnsupportedModelError("it has classes that it never met in training")
        return ensemble

    def encode(self, X: Rows) -> Rows:
        if self._categorical and not hasattr(X, "shape"):
            X = np.array(X, dtype=object)
        X = tables.check_width(X, self._n_features)
        if self._categorical and sparse.issparse(X):
            return self._encode_sparse(X.tocsr())
        recoded = {j: self._recode(tables.column_at(X, j), j) for j in self._categorical}
        return tables.to_floats(X, np.float32, recoded)

    def _encode_sparse(self, X: Rows) -> Rows:
        """An absent entry is the level 0, so the categorical columns alone are made dense."""
        levels = X[:, self._categorical].toarray().T
        codes = np.column_stack(list(map(self._recode, levels, self._categorical)))
        columns = np.arange(self._n_features)
        columns[self._categorical] = self._n_features + np.arange(len(levels))
        both = sparse.hstack([X, sparse.csr_array(codes)], format="csr", dtype=np.float32)
        return both[:, columns]

    def _recode(self, column: Any, position: int) -> Array:
        """Number the levels that the splits know. All others become NaN."""
        levels, codes = tables.levels_and_codes(column)
        if (codes < 0).any() or not all(
            isinstance(each, str | bytes | Integral) for each in levels
        ):
            raise ValueError(
                f"Column {position} is categorical, where CatBoost takes only strings and "
                "integers. Convert floats and missing values to strings, as in training."
            )
        if self._codes is None:
            self._codes = catboost_trees.level_codes(_export(_booster_of(self.model)))
        if position not in self._codes:
            return np.full(len(codes), np.nan)
        hashes = self._hash([_as_text(level) for level in levels])
        return tables.recode(hashes, codes, self._codes[position])

    @parsing()
    def _hash(self, levels: list[str]) -> list[int]:
        """A model holds only its levels' hashes, which CatBoost reveals only in an export."""
        if new := [level for level in levels if level not in self._hashes]:
            rows = np.zeros((len(new), self._n_features), dtype=object)
            rows[:, self._categorical[0]] = new
            pool = sys.modules["catboost"].Pool(rows, cat_features=self._categorical)
            listed = _export(self._stump, pool)["features_info"]["cat_features_hash"]
            self._hashes.update({entry["value"]: entry["hash"] for entry in listed})
        return [self._hashes[level] for level in levels]

    @derived
    def _stump(self) -> Any:
        """A copy of the model with one tree, whose export takes little time."""
        stump = _booster_of(self.model).copy()
        with suppress(sys.modules["catboost"].CatBoostError):  # Only symmetric trees can be cut.
            stump.shrink(1)
        return stump


def training_columns(model: Any) -> list[str] | None:
    return real_names(_booster_of(model).feature_names_)


def _booster_of(model: Any) -> Any:
    return model.booster if isinstance(model, CatBoostAdapter) else model


def _as_text(level: Any) -> str:
    if isinstance(level, Integral):
        return str(int(level))  # Booleans too count as "0" and "1".
    return level.decode() if isinstance(level, bytes) else level


def _export(booster: Any, pool: Any = None) -> dict[str, Any]:
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        booster.save_model(str(path), format="json", pool=pool)
        return json.loads(path.read_bytes())


@parsing()
def _loss(booster: Any) -> str:
    metadata = booster.get_metadata()
    settings = json.loads(metadata["params"]) if "params" in metadata else {}
    return settings.get("loss_function", {}).get("type", "")


def _link(model: Any) -> links.Link | None:
    known: dict[str, links.Link] = {
        "Exponent": np.exp,
        "RMSEWithUncertainty": links.mean_and_variance,
    }
    if is_from(model, "catboost", "CatBoostRegressor"):
        return known.get(private.catboost_prediction_type(model))
    if not hasattr(model, "predict_proba"):
        return known.get(model._prediction_type) if isinstance(model, CatBoostAdapter) else None
    booster = _booster_of(model)
    loss = _loss(booster)
    if loss in (*_MULTILABEL_LOSSES, "MultiClassOneVsAll"):
        return links.Sigmoid()
    if loss == "MultiClass" or np.size(booster.get_scale_and_bias()[1]) > 1:
        return links.Softmax()
    return links.BothClasses(links.Sigmoid())


def _adapt(model: Any) -> CatBoostAdapter | None:
    """The wrappers are subclasses of the native model, and need no adapter."""
    wrappers = ("CatBoostClassifier", "CatBoostRegressor", "CatBoostRanker")
    is_native = model.is_fitted() and not any(is_from(model, "catboost", name) for name in wrappers)
    return CatBoostAdapter(model) if is_native else None


register_adapter("catboost.CatBoost", _adapt)
register_model(CatBoostAdapter, CatBoostReader)
register_model("catboost.CatBoost", CatBoostReader)
