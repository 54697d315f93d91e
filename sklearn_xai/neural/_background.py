"""What Deep SHAP and Gradient SHAP share: a background, and tables beside images."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from sklearn_xai._data.arrays import DenseTable
from sklearn_xai._data.background import SAMPLED_BACKGROUND_ROWS, Background
from sklearn_xai._data.images import from_tensor
from sklearn_xai._data.validation import as_table, check_count
from sklearn_xai._explainers.background import BackgroundMixin
from sklearn_xai._models.classes import ClassChoice
from sklearn_xai._models.frameworks.finding import check_one_input
from sklearn_xai._models.wrappers import unwrap_frozen
from sklearn_xai._utils.lazy import derived
from sklearn_xai._utils.storage import fields_of
from sklearn_xai._utils.types import Array
from sklearn_xai.neural._averaging import Average
from sklearn_xai.neural._base import NetworkExplainer
from sklearn_xai.neural._continuity import GradientCheck
from sklearn_xai.neural._embeddings import EmbeddedAverage, Lookup, code_cells, find_lookups
from sklearn_xai.neural._padding import MaskedAverage, find_mask_value
from sklearn_xai.neural._tables import NetworkTables, as_network_input, as_numbers

_CANDIDATES_PER_IMAGE = 4


class BackgroundExplainer(BackgroundMixin, NetworkExplainer):
    """Explains against a background. For a table, a `NetworkTables` keeps the tabular contract."""

    feature_groups: Any
    max_background: Any
    random_state: Any

    _table_state: dict[str, Any] | None
    """The plain attributes of `_tables`; None for images."""

    @abstractmethod
    def _draw_terms(self, weights: Array, rng: np.random.Generator) -> dict[str, Array]:
        """Check the method's own parameters, and draw the `_terms` of its average."""

    @abstractmethod
    def _average_over(self, references: Array) -> Average:
        """The method's average of `_terms`, for this background."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any) -> Self:
        """Take the background.

        Parameters
        ----------
        X : array, tensor or frame of shape (n_rows, n_features) or (n_images, image_shape)
            The background, as the model takes it.
        y : array-like, optional
            Names the target, and tells whether a network with one output classifies.
        sample_weight : array-like of shape (n_rows,), optional
            Weights the background and the importances.

        Returns
        -------
        self
        """
        check_count("max_background", self.max_background, also=["auto", None])
        with self._fitting() as new:
            for name in ("feature_names_in_", "image_shape_", "channel_axis_"):
                new.__dict__.pop(name, None)
            if _is_table(X):
                new._fit_table(X, y, sample_weight, params)
            else:
                NetworkExplainer.fit(new, X, y, sample_weight, **params)
        return self

    def transform(self, X: Any) -> Array:
        """Turn rows or images into attributions.

        Returns
        -------
        ndarray of shape (n_rows, n_values)
            The `values` of `explain`, flattened.
        """
        if tables := self._for_tables():
            return tables._flat_attributions(self._rows(X))
        return self._flat_values(X)

    def explain(self, X: Any) -> Any:
        """Attributions with their base values, predictions and scale.

        Returns
        -------
        Explanation or ImageExplanation
            For a table and for images respectively.
        """
        tables = self._for_tables()
        return tables.explain(self._rows(X)) if tables else super().explain(X)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of `transform`'s columns."""
        if tables := self._for_tables():
            return tables.get_feature_names_out(input_features)
        return super().get_feature_names_out(input_features)

    @property
    def feature_importances_(self) -> Array:
        """For a table, the mean absolute value of each input column, or of its group."""
        return self._of_table("feature_importances_")

    @property
    def group_importances_(self) -> Array:
        """For a table, the mean absolute value of each feature or group."""
        return self._of_table("group_importances_")

    @property
    def feature_groups_(self) -> dict[str, list[str]]:
        """For a table, each explained feature or group, with its input columns."""
        return self._of_table("feature_groups_")

    @property
    def expected_value_(self) -> Any:
        """The background's mean output: for each of the model's classes, or the chosen ones."""
        check_is_fitted(self)
        means = self._means[self._choice.fixed or slice(None)]
        return float(means[0]) if len(means) == 1 else means.copy()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """A pickle keeps a table's importances in place of the rows that they come from."""
        if hasattr(self, "estimator_") and self._tables is not None:
            self._table_state = self._tables.plain_state()
        return super().__getstate__()

    @derived
    def _average(self) -> Average | EmbeddedAverage | MaskedAverage:
        rows = self._background_rows
        return self._make_average(rows if self._table_state is None else as_numbers(rows))

    @derived
    def _gradient_check(self) -> GradientCheck:
        return GradientCheck(self._network, **self._check_fields)

    @derived
    def _tables(self) -> NetworkTables | None:
        if self._table_state is None:
            return None
        tables = NetworkTables.around(self, self._network, self._choice)
        tables.__dict__.update(self._table_state, estimator_=tables.estimator)
        tables.average, tables.gradient_check = self._average, self._gradient_check
        return tables

    def _prepare(self, images: Array, weights: Array | None, rng: np.random.Generator) -> None:
        if self.feature_groups is not None:
            raise ValueError("feature_groups is for tables. For regions, use ImageSHAPExplainer.")
        size = SAMPLED_BACKGROUND_ROWS if self.max_background == "auto" else self.max_background
        # Stratifying takes a prediction for each candidate, which is costly for images.
        few = Background.sample(
            DenseTable(images), weights, size and size * _CANDIDATES_PER_IMAGE, rng
        )
        background = Background.sample(few.table, few.weights, size, rng, self._network.predict)
        self._table_state, self._n_given = None, len(images)
        self._use(background, background.table.native, rng)
        self._watch_gradients(images)
        self._gradient_check.check_images(self.background_[0], self.background_)
        self._gradient_check.check_padding(self.background_[0], self.background_)

    def _explain(self, images: Array) -> dict[str, Any]:
        if self._gradient_check.operations:
            # `fit` could not test the cells in which the background is constant.
            first = self.background_[0]
            if ((self.background_ == first).all(axis=0) & (images != first).any(axis=0)).any():
                self._gradient_check.check_images(first, images)
            self._gradient_check.check_padding(first, images)
        predictions = self._network.predict(images)
        columns = self._choice.columns(predictions)
        return {
            **self._average(images, columns, self._workers, self._method),
            **self._choice.fields(predictions, columns),
            "base_values": self._means[columns],
            "background_size": (len(self._background), self._n_given),
        }

    def _fit_table(self, X: Any, y: Any, sample_weight: Any, params: dict[str, Any]) -> None:
        check_count("batch_size", self.batch_size, also=["auto"])
        if self.top_k is not None:
            raise ValueError("top_k is for images. A table has every output, or those in `output`.")
        check_one_input(unwrap_frozen(self.estimator), X)
        table = as_table(from_tensor(X))
        if not len(table):
            raise ValueError("X has 0 sample(s), but fit needs at least one row.")
        sample = as_numbers(table.take(slice(2)).native)
        self._load_network(X, sample, y)
        network = self._network
        labels = network.labels
        is_binary = network.is_binary or (len(labels) == 2 and network.is_distribution)
        output = self.output if self.output is not None else labels[is_binary:]
        names = self.class_names
        if names is None and len(getattr(y, "columns", ())) == len(labels):
            names = y.columns
        self._choice = ClassChoice.of(labels, names, output, None)

        tables = NetworkTables.around(self, network, self._choice)
        tables.fit(table.native, from_tensor(y), sample_weight, **params)
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        references = as_numbers(tables.background_)
        self._use(tables._background, references, rng)
        self._watch_gradients(references)
        self._gradient_check.check_columns(references, table.names, range(table.n_columns))
        tables.average, tables.gradient_check = self._average, self._gradient_check
        self._tables, self._table_state = tables, {}  # The state is filled in when it is stored.
        self._remember_columns(table)

    def _use(self, background: Background, references: Array, rng: np.random.Generator) -> None:
        self._set_background(background)
        self._means = background.weights @ self._network.predict(references)
        self._terms = self._draw_terms(background.weights, rng)
        self._lookup_fields = [vars(each) for each in find_lookups(self._network, references)]
        self._average = self._make_average(references)
        self._average.rehearse()

    @property
    def _lookups(self) -> list[Lookup]:
        return [Lookup(**fields) for fields in self._lookup_fields]

    def _make_average(self, references: Array) -> Average | EmbeddedAverage | MaskedAverage:
        average, weights = self._average_over(references), self._background.weights
        if self._lookups:
            return EmbeddedAverage.around(average, self._lookups, weights)
        mask_value = find_mask_value(self._network, references)
        return average if mask_value is None else MaskedAverage(average, weights, mask_value)

    def _watch_gradients(self, sample: Array) -> None:
        check = GradientCheck.of(self._network, self._choice.fixed, sample)
        if isinstance(self._average, MaskedAverage):  # It has made the check, apart from its mask.
            check = replace(check, operations=[])
        self._check_fields = fields_of(replace(check, codes=code_cells(self._lookups)), "network")

    def _for_tables(self) -> NetworkTables | None:
        check_is_fitted(self)
        if self._tables is not None:
            self._tables.n_jobs, self._tables.progress = self.n_jobs, self.progress
        return self._tables

    def _rows(self, X: Any) -> Any:
        self._check_columns(X := from_tensor(X))
        return X

    def _of_table(self, attribute: str) -> Any:
        if not (tables := self._for_tables()):
            raise AttributeError(f"{attribute} exists for tables, not for images.")
        return getattr(tables, attribute)

    def _model_input(self, X: Any) -> Any:
        if tables := self._for_tables():
            return as_network_input(tables._model_input(self._rows(X)))
        return X


def _is_table(X: Any) -> bool:
    if isinstance(X, list | tuple):
        first = X[0] if X else ()
        if isinstance(first, list | tuple):  # It may be a pair of an image and its label.
            return not any(np.ndim(from_tensor(cell)) for cell in first)
        return np.ndim(from_tensor(first)) < 2
    return len(getattr(X, "shape", ())) < 3
