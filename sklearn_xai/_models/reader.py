"""How a model family turns a fitted model into a component, and names its additive scale."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from sklearn_xai._data.validation import plain_numbers
from sklearn_xai._models.component import Component
from sklearn_xai._models.lineage import Place
from sklearn_xai._models.links import Link
from sklearn_xai._models.parsed import ParsedModel
from sklearn_xai._models.registry import find_reader, not_recognised, unwrap
from sklearn_xai._models.wrappers import Chain
from sklearn_xai._utils.types import Array, Rows
from sklearn_xai.exceptions import UnsupportedModelError

METHOD_OF_SCALE = {"prediction": "predict", "probability": "predict_proba"}
"""Margins on these scales are what one of the model's own methods returns."""


class Reader:
    """Reads one fitted model as `link(component.predict(encode(X)))`.

    A subclass must implement `read`. Making a reader must be cheap, and must not change the model.

    Parameters
    ----------
    model : object
        The fitted model.

    Attributes
    ----------
    scale : str or None
        The name of the margin, which is what the component predicts: "prediction" for a regressor
        without a link, or a name such as "log-odds". With None, the margin is not offered to users
        as `response_method="raw"`.
    link : function or None
        From margins, (n_rows, n_outputs), to a classifier's `predict_proba`, an outlier detector's
        `score_samples` or another model's `predict`. None if they are the margin itself.
    """

    scale: str | None = "prediction"
    link: Link | None = None
    has_fast_predict = False
    """Whether the model's own library predicts at least as fast as the component does."""
    is_margin_default = True
    """Whether `response_method="auto"` is the margin, for the explainers that prefer one."""
    is_single_precision = False
    """Whether the model adds up in float32."""
    predicts_best_class = True
    """False for a classifier whose `predict` is not always the class with the highest score."""
    method_scales: Mapping[str, str] = MappingProxyType({})
    """Names for the scales of those of the model's methods that do not return what is usual."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def read(self) -> Component:
        """The component. Raise `UnsupportedModelError`, with the reason, if there is none."""
        raise NotImplementedError

    def encode(self, X: Rows) -> Rows:
        """The matrix that the component takes, with one column for each column of `X`.

        It must round, recode and refuse values as the model does. By default, it gives finite
        float64 numbers, and a sparse matrix stays sparse.
        """
        return encode_numbers(X)

    def margin(self, X: Rows) -> Array:
        """The model's own prediction on the additive scale."""
        is_classifier = hasattr(self.model, "classes_")
        return self.model.decision_function(X) if is_classifier else self.model.predict(X)

    def after_link(self, margin: Array) -> Array | None:
        """The model's probabilities or predictions for these margins; None if it has no link."""
        return None if self.link is None else self.link(margin)

    def read_splits(self) -> Component | None:
        """For Gini importance: the model's trees, even if its predictions are not their sum."""
        return None

    def absorb(self, steps: list[Any], method: str, n_columns: int) -> ParsedModel | None:
        """Optional: `parse` the model together with steps of which the first mixes columns."""
        return None

    def parse(self, method: str, n_columns: int) -> ParsedModel:
        """Write out what the model's method of that name, or "raw", computes."""
        is_margin = self.scale is not None and (
            method == "raw"
            or (method == "decision_function" and hasattr(self.model, "classes_"))
            or method == METHOD_OF_SCALE.get(self.scale)
        )
        names = ("predict_proba", "score_samples", "predict")
        if not is_margin and method != next(name for name in names if hasattr(self.model, name)):
            remedy = ", although its 'raw' output is" if self.scale else ""
            raise UnsupportedModelError(f"its {method} is not additive{remedy}")
        return ParsedModel(
            Chain([], self.encode),
            np.arange(n_columns),
            self.read(),
            link=None if is_margin else self.link,
            is_single_precision=self.is_single_precision,
        )


@contextmanager
def parsing() -> Iterator[None]:
    """Turn a failure to export or parse a model into `UnsupportedModelError`.

    The libraries change their formats between releases, and the model can still predict.
    """
    try:
        yield
    except (UnsupportedModelError, MemoryError):
        raise
    except Exception as error:
        raise UnsupportedModelError(
            f"this version of its library stores it in an unknown format ({error!r:.100})"
        ) from error


def parse_model(model: Any, method: str, n_columns: int) -> ParsedModel:
    """Write out a method of any fitted model, or raise `UnsupportedModelError` with the reason."""
    steps, predictor = unwrap(model)
    if (reader := find_reader(predictor)) is None:
        raise not_recognised(predictor, "is not a model that can be read")
    start, sources = Place.current(n_columns), np.arange(n_columns)
    for count, step in enumerate(steps):
        place = start.after(steps[:count], sources)
        try:
            sources = sources[place.trace([step])]
        except UnsupportedModelError:
            with place.entered():
                parsed = reader.absorb(steps[count:], method, len(sources))
            if parsed is None:
                raise
            return parsed.behind(steps[:count], sources)
    place = start.after(steps, sources)
    if hasattr(predictor, "estimators_features_"):  # Its members take other rows than it does.
        place = replace(place, lineage=None)
    with place.entered():
        return reader.parse(method, len(sources)).behind(steps, sources)


def parse_splits(model: Any, method: str, n_columns: int) -> ParsedModel:
    """Write out a model's trees, also if it is a subclass or does not predict their sum."""
    steps, predictor = unwrap(model, "splits")
    reader = find_reader(predictor, "splits")
    if (trees := reader and reader.read_splits()) is None:
        return parse_model(model, method, n_columns)
    return ParsedModel(Chain(steps, reader.encode), Place.current(n_columns).trace(steps), trees)


def encode_numbers(X: Rows) -> Rows:
    numbers = plain_numbers(X)  # scikit-learn's check takes far longer than explaining a row.
    if numbers is not None and np.isfinite(numbers).all():
        return numbers.astype(np.float64, copy=False)
    return check_array(X, accept_sparse="csr", dtype=np.float64, input_name="X")


def dense(matrix: Any) -> Array:
    return np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix, dtype=np.float64)


def columns_by_group(rows: Rows, group_of: Array, n_groups: int) -> list[tuple[Array, Rows]]:
    """Each group's column positions and their values. A sparse matrix is searched once for all."""
    wanted = np.flatnonzero(group_of >= 0)
    places = [np.flatnonzero(group_of[wanted] == group) for group in range(n_groups)]
    if not sparse.issparse(rows):
        return [(wanted[at], np.ascontiguousarray(rows[:, wanted[at]])) for at in places]
    stored = rows[:, wanted].tocsc()
    parts = (stored[:, at] for at in places)
    values = (dense(part) if part.shape[1] <= 4 else part.tocsr() for part in parts)
    return [(wanted[at], part) for at, part in zip(places, values, strict=True)]


def partial_product(rows: Rows, weights: Array, is_chosen: Array) -> Array:
    """What the chosen columns add to `rows @ weights`."""
    columns = np.flatnonzero(is_chosen)
    return rows[:, columns].dot(weights[columns])  # `@` is slow on a single column.
