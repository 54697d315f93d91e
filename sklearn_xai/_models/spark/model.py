"""A Spark ML model as plain data, which predicts without the JVM, and its reader."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse, special
from sklearn.base import BaseEstimator
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from sklearn.utils.metaestimators import available_if

from sklearn_xai._data.table import Table
from sklearn_xai._data.validation import as_table, plain_numbers
from sklearn_xai._models import links
from sklearn_xai._models.component import Component
from sklearn_xai._models.linear import Linear
from sklearn_xai._models.parsed import ParsedModel
from sklearn_xai._models.reader import Reader
from sklearn_xai._models.registry import register_model
from sklearn_xai._models.spark.features import Feature, assemble, entry_names
from sklearn_xai._models.trees.component import Trees
from sklearn_xai._models.trees.ensemble import Ensemble
from sklearn_xai._utils.lazy import derived
from sklearn_xai._utils.storage import Storable, exported_by
from sklearn_xai._utils.types import Array, Rows
from sklearn_xai.exceptions import UnsupportedModelError

_LEAST_MEAN = 1e-16
"""Spark raises a generalised linear model's prediction to this, unless its family is Gaussian."""


@dataclass(frozen=True)
class _InversePower:
    power: float
    is_positive: bool

    def __call__(self, margin: Array) -> Array:
        mean = margin ** (1 / self.power)
        return np.maximum(mean, _LEAST_MEAN) if self.is_positive else mean


def _inverse_cloglog(margin: Array) -> Array:
    return -np.expm1(-np.exp(margin))


_SCALES_AND_LINKS: dict[str, tuple[str, links.Link | None]] = {
    "identity": ("prediction", None),
    "log": ("log of prediction", np.exp),
    "logit": ("log-odds", links.Sigmoid()),
    "probit": ("linear predictor", special.ndtr),
    "cloglog": ("linear predictor", _inverse_cloglog),
    "votes": ("probability", None),
    "binomial": ("log-odds", links.BothClasses(links.Sigmoid())),
    "multinomial": ("log-odds", links.Softmax()),
    "hinge": ("decision function", None),
}


@exported_by("sklearn_xai.spark")
class SparkModel(Storable, BaseEstimator):
    """A copy of a fitted Spark ML model that predicts for local rows, and needs no JVM.

    An explainer makes it in `fit`, and keeps it as `estimator_`.

    Parameters
    ----------
    description : dict
        The model's stages and its trees or coefficients. Its layout is private.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        A classifier's class indices, as in Spark's prediction column.
    feature_names_in_ : ndarray of shape (n_features,)
        A pipeline's input columns. A bare model takes the entries of its feature vector.
    """

    def __init__(self, description: dict[str, Any]) -> None:
        self.description = description

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return f"<SparkModel: a copy of a {self.description['name']}>"

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Report no parameters: none can be tuned, and `repr` would print every tree."""
        return {}

    @property
    def classes_(self) -> Array:
        if "classes" not in self.description:
            raise AttributeError("A regressor has no classes_.")
        return self.description["classes"]

    @property
    def feature_names_in_(self) -> Array:
        if "columns" not in self.description:
            raise AttributeError("A model without a pipeline has no feature_names_in_.")
        return np.array(self.description["columns"], dtype=object)

    @property
    def n_features_in_(self) -> int:
        return len(self.description.get("columns", ())) or self.description["width"]

    def fit(self, X: Rows, y: Any = None) -> Self:
        """Leave the model as it is."""
        return self

    def predict(self, X: Rows) -> Array:
        """Spark's prediction column, with the model's thresholds."""
        if not hasattr(self, "classes_"):
            return self._output(X)[:, 0]
        scores, thresholds = self._output(X), self.description.get("thresholds")
        if self.description["link"] == "hinge":
            return self.classes_[(scores[:, 0] > self.description["threshold"]).astype(np.intp)]
        if thresholds is not None:
            scores = scores / np.maximum(thresholds, 1e-300)
        return self.classes_[links.best_class(scores)]

    @available_if(lambda self: self.description["link"] in ("votes", "binomial", "multinomial"))
    def predict_proba(self, X: Rows) -> Array:
        """Spark's probability column."""
        return self._output(X)

    @available_if(lambda self: self.description["link"] in ("hinge", "binomial", "multinomial"))
    def decision_function(self, X: Rows) -> Array:
        """The log-odds, or a support vector machine's margin."""
        margin = self._margin(X)
        return margin[:, 0] if margin.shape[1] == 1 else margin

    def for_target(self, y: Array) -> Self:
        """The model whose classes are the labels of `y`, in sorted order as scorers expect.

        Where the pipeline indexes its target, `y` may hold the labels from before that stage.
        """
        if not hasattr(self, "classes_"):
            return self
        parts, found = dict(self.description), pd.Series(pd.unique(np.ravel(y)))
        labels = parts.pop("labels", ())
        if (Feature("", labels=labels).indices(found) == len(labels)).any():  # They are indices.
            if unknown := found[~found.isin(self.classes_)].tolist():
                raise ValueError(
                    f"y has the label {unknown[0]!r}, but this Spark model's classes are "
                    f"{list(labels) or self.classes_.tolist()}. Pass y as it was in training."
                )
            return self
        is_text = isinstance(found[0], str)
        names = list(labels) if is_text else [_as_number(label) for label in labels]
        # With handleInvalid="keep", the indexer adds a class for unknown labels.
        names += ["__unknown" if is_text else max(names) + 1] * (len(self.classes_) - len(names))
        order = np.argsort(names)
        parts["classes"] = np.array(names)[order]
        sign = -1 if order[0] else 1  # One margin stands for two classes.
        for name in ("weights", "intercept", "thresholds"):
            if (array := parts.get(name)) is not None:
                parts[name] = array[..., order] if array.shape[-1] > 1 else sign * array
        parts["threshold"] = sign * parts.get("threshold", 0)
        return type(self)(parts)

    def __sklearn_clone__(self) -> Self:
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        if hasattr(self, "classes_"):
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        else:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        return tags

    @derived
    def _features(self) -> list[Feature]:
        return [Feature(**fields) for fields in self.description.get("features", ())]

    @derived
    def _positions(self) -> list[int]:
        """The position of each feature's input column."""
        position_of = {name: j for j, name in enumerate(self.description.get("columns", ()))}
        return [position_of[feature.column] for feature in self._features]

    @derived
    def _component(self) -> Component:
        parts = self.description
        if "trees" not in parts:
            return Linear(parts["weights"], parts["intercept"])
        trees = {"value": parts["weights"], "intercept": parts["intercept"], **parts["trees"]}
        return Trees(Ensemble.from_nodes(**trees))

    @property
    def _scale_and_link(self) -> tuple[str, links.Link | None]:
        parts = self.description
        if parts["link"] == "power":
            return "linear predictor", _InversePower(parts["power"], parts["is_positive"])
        return _SCALES_AND_LINKS[parts["link"]]

    def _for_columns(self, table: Table) -> Self:
        """The pipeline that takes this table's columns in their order, and vectors by entry."""
        if not self._features or not table.has_names:
            return self
        names, features = set(table.names), []
        for fields in self.description["features"]:
            column = fields["column"]
            is_plain = column in names or fields["indexer"] or fields["encoder"]
            entries = [] if is_plain else entry_names(column, names)
            features += [fields | {"column": name} for name in entries or [column]]
        model = type(self)(self.description | {"features": features, "columns": table.names})
        model._input_columns(table.take(slice(0)))  # This raises if one is missing.
        return model

    def _input_columns(self, table: Table) -> list[pd.Series]:
        """Each feature's column, which a frame holds under its name and an array by position."""
        if not table.has_names:
            self._check_width(table)
            return [table.column(position) for position in self._positions]
        position_of = {name: position for position, name in enumerate(table.names)}
        if missing := [f.column for f in self._features if f.column not in position_of]:
            raise ValueError(
                f"X lacks the columns {missing[:10]}, which the Spark pipeline reads. Pass the "
                "table as it is before the first stage."
            )
        return [table.column(position_of[feature.column]) for feature in self._features]

    def _check_width(self, table: Table) -> None:
        if table.n_columns != self.n_features_in_:
            vector = self.description["vector"]
            wanted = self.description.get("columns") or (
                "one for each entry of its feature vector, as in "
                f"np.array([vector.toArray() for vector in X[{vector!r}]])"
            )
            raise ValueError(
                f"X has {table.n_columns} columns, but the Spark model takes "
                f"{self.n_features_in_}: {wanted}."
            )

    def _check_assembled_width(self) -> None:
        parts, width = self.description, sum(feature.width for feature in self._features)
        if width != parts["width"]:
            raise UnsupportedModelError(
                f"The pipeline's {parts['name']} takes {parts['width']} features, but its stages "
                f"make {width} from X. Pass columns of vectors in a Spark DataFrame, or else one "
                "column for each entry, as 'v_0', 'v_1' and so on for the vector 'v'."
            )

    def _encode(self, X: Rows) -> Rows:
        """The feature vectors, in double precision as in Spark."""
        table = as_table(X)
        if self._features:
            self._check_assembled_width()
            vectors = assemble(self._features, self._input_columns(table))
        else:
            self._check_width(table)
            vectors = table.native if table.is_sparse else plain_numbers(table.native, np.float64)
            if vectors is None:
                columns = [table.column(position) for position in range(table.n_columns)]
                vectors = assemble([Feature(name) for name in table.names], columns)
            vectors = vectors.astype(np.float64, copy=False)
        cells = vectors.data if sparse.issparse(vectors) else vectors
        if "trees" not in self.description:
            if not np.isfinite(cells).all():
                raise ValueError(
                    "X holds missing or infinite numbers, for which a linear model of Spark's "
                    "predicts no number. Fill them in, or leave out those rows."
                )
        elif len(categorical := self.description["categorical"]):
            vectors = _without_fractions(vectors, categorical)
        return vectors

    def _skips(self, X: Rows) -> Array:
        """Which rows Spark leaves out, because of a stage with `handleInvalid="skip"`."""
        table = as_table(X)
        is_skipped = np.zeros(len(table), dtype=bool)
        if any("skip" in (feature.indexer, feature.assembler) for feature in self._features):
            for feature, cells in zip(self._features, self._input_columns(table), strict=True):
                for is_invalid, _, handling in feature.numbers(cells)[1]:
                    is_skipped |= is_invalid & (handling == "skip")
        return is_skipped

    def _margin(self, X: Rows) -> Array:
        return self._component.predict(self._encode(X))

    def _output(self, X: Rows) -> Array:
        link = self._scale_and_link[1]
        return self._margin(X) if link is None else link(self._margin(X))


def _as_number(label: str) -> float:
    return float(label == "true") if label in ("true", "false") else float(label)


def _without_fractions(vectors: Rows, categorical: Array) -> Rows:
    """Replace a code such as 1.5 by -1. Spark finds it in no category, but our trees truncate."""
    if sparse.issparse(vectors):
        is_fraction = np.isin(vectors.indices, categorical) & (vectors.data % 1 > 0)
        vectors = vectors.copy()
        vectors.data[is_fraction] = -1
        return vectors
    codes = vectors[:, categorical]
    if (is_fraction := np.floor(codes) < codes).any():
        vectors = vectors.copy()
        vectors[:, categorical] = np.where(is_fraction, -1, codes)
    return vectors


class _SparkReader(Reader):
    def __init__(self, model: SparkModel) -> None:
        super().__init__(model)
        parts = model.description
        self.scale, self.link = model._scale_and_link
        self.objective = "survival" if parts["name"].startswith("AFT") else ""
        self.predicts_best_class = parts.get("thresholds") is None and not parts.get("threshold")
        # Under an inverse link, what raises the margin lowers the prediction.
        self.is_margin_default = parts.get("power", 1) > 0

    def read(self) -> Component:
        return self.model._component

    def encode(self, X: Rows) -> Rows:
        return self.model._encode(X)

    def margin(self, X: Rows) -> Array:
        return self.model._margin(X)

    def parse(self, method: str, n_columns: int) -> ParsedModel:
        parsed = super().parse(method, n_columns)
        if not (widths := [feature.width for feature in self.model._features]):
            return parsed
        return replace(parsed, sources=np.repeat(self.model._positions, widths))


register_model(SparkModel, _SparkReader)
