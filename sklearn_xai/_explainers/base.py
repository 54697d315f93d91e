"""The contract of every tabular explainer."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from sklearn_xai._data.background import Background
from sklearn_xai._data.players import Players
from sklearn_xai._data.table import Table
from sklearn_xai._data.validation import check_count, check_option
from sklearn_xai._explainers.folds import TrainingSet
from sklearn_xai._explainers.meta import ModelProxy
from sklearn_xai._lazy import Lazy
from sklearn_xai._memory import check_fits
from sklearn_xai._models.inputs import conform_rows, in_training_container
from sklearn_xai._models.outputs import class_keys
from sklearn_xai._models.response import Response
from sklearn_xai._models.wrappers import as_model, needs_fit
from sklearn_xai._parallel import Workers
from sklearn_xai._results.explanation import Explanation, column_names
from sklearn_xai._typing import Array, Rows

SAMPLED_BACKGROUND_ROWS = 100
_IMPORTANCE_CELLS = 2**21
_FEWER_VALUES = "Pass fewer rows at a time, or choose one output."


class BackgroundMixin:
    """Shows the background that `fit` has chosen."""

    _background: Background

    @property
    def background_(self) -> Rows:
        """Exactly the background rows that are used."""
        check_is_fitted(self)
        return self._background.table.native

    @property
    def background_weights_(self) -> Array:
        """The weights of `background_`, which sum to one."""
        check_is_fitted(self)
        return self._background.weights


class TabularExplainer(BackgroundMixin, TransformerMixin, ModelProxy, ABC):
    """`fit` takes the background, and `transform` turns rows into attributions.

    A method implements `_prepare` and `_attribute`. By then `_response` is the model on the
    chosen scale, `_players` are the features or groups, and tables are in the model's container.
    """

    response_method: str
    output: Any
    feature_groups: Any
    max_background: int | str | None
    cv: Any
    n_jobs: int | None
    random_state: Any
    progress: bool | str

    _method: ClassVar[str]
    _prefers_additive_scale: ClassVar[bool] = False
    _explanation_type: ClassVar[type[Explanation]] = Explanation

    _players: Players
    _response: Response
    _template: Table
    _target_name: str | None
    _n_given: int
    _importance_sample: Background
    _importances: Lazy[Array]
    _mean: Lazy[Array]

    @abstractmethod
    def _prepare(self, data: TrainingSet, rng: np.random.Generator) -> None:
        """Check the method's own parameters, call `_choose_background`, and fix all draws."""

    @abstractmethod
    def _attribute(self, table: Table) -> Array:
        """The attributions of one or more rows, (n_rows, n_players, n_outputs)."""

    def _explain(self, table: Table) -> dict[str, Any]:
        """The per-row fields of an explanation, each with its output axis."""
        predictions = self._response(table.native)
        base_values = np.tile(self._mean_output(), (len(table), 1))
        values = self._attribute(table)
        return {"values": values, "base_values": base_values, "predictions": predictions}

    def fit(self, X: Rows, y: Any = None, sample_weight: Any = None, **params: Any) -> Self:
        """Take the background, and fit a clone of the model if it is unfitted.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_rows, n_features)
            The background, and an unfitted model's training rows.
        y : array-like, optional
            Needed to fit the model or to score it.
        sample_weight : array-like of shape (n_rows,), optional
            Weights the model's fit, the background, the scores and the importances.
        **params
            `groups` for `cv`; anything else goes to the model's `fit`.

        Returns
        -------
        self
        """
        return self._fit(self._training_set(X, y, sample_weight, params))

    def transform(self, X: Rows) -> Array:
        """Turn rows into attributions.

        Returns
        -------
        ndarray of shape (n_rows, n_features * n_outputs)
            Feature-major, with a group as one feature.
        """
        return self._flat_attributions(self._conformed(X))

    def fit_transform(
        self, X: Rows, y: Any = None, sample_weight: Any = None, **params: Any
    ) -> Array:
        """Fit and transform. With `cv`, each row is explained by a model that has not seen it."""
        data = self._training_set(X, y, sample_weight, params)
        if not self._cross_fits():
            return self._fit(data)._flat_attributions(self._conformed(X))
        splits = data.splits(self.cv, self)
        counts = np.bincount(
            np.concatenate([test for _, test in splits]), minlength=len(data.table)
        )
        if not counts.all():
            raise ValueError(
                f"cv leaves {np.count_nonzero(counts == 0)} rows out of all test folds, so they "
                "would get no attributions. Use a splitter that covers every row, such as KFold."
            )
        self._fit(data)
        total = np.zeros((len(data.table), len(self._players), self._response.n_outputs))
        for train, test in splits:
            total[test] += self._attribute_held_out(data.take(train), data.table.take(test))
        return total.reshape(len(total), -1) / counts[:, None]

    def explain(self, X: Rows) -> Explanation:
        """Attributions with their base values, predictions, names and scale.

        Returns
        -------
        Explanation
        """
        return self._explanation(X, self._explain)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of `transform`'s columns."""
        check_is_fitted(self)
        names = self._players.names
        if input_features is not None:
            given = [str(name) for name in input_features]
            if len(given) != self.n_features_in_:
                raise ValueError(
                    "input_features should have length equal to number of features "
                    f"({self.n_features_in_}), got {len(given)}."
                )
            if hasattr(self, "feature_names_in_") and given != self._names:
                raise ValueError("input_features is not equal to feature_names_in_.")
            renamed = dict(zip(self._names, given, strict=True))
            names = [renamed.get(name, name) for name in names]
        return np.array(column_names(names, self._response.outputs.names), dtype=object)

    @property
    def feature_importances_(self) -> Array:
        """A non-negative score per input column. A group's members repeat its score."""
        scores = self.group_importances_
        return self._players.per_column(np.maximum(scores, 0))

    @property
    def group_importances_(self) -> Array:
        """A score per feature or group, computed on first use."""
        check_is_fitted(self)
        return self._importances.get(self._compute_importances).copy()

    @property
    def feature_groups_(self) -> dict[str, list[str]]:
        """Each explained feature or group, with its input columns."""
        check_is_fitted(self)
        return self._players.named_members(self._names)

    def _training_set(
        self, X: Rows, y: Any, sample_weight: Any, params: dict[str, Any]
    ) -> TrainingSet:
        check_option("progress", self.progress, ["auto", True, False])
        check_count("max_background", self.max_background, also=["auto", None])
        if self.cv is not None and self.cv != "auto" and not needs_fit(self.estimator):
            raise ValueError(
                "cv needs an unfitted model, to fit in each fold. Pass clone(model), or no cv."
            )
        return self._checked_arguments(self.estimator, X, y, sample_weight, params)

    def _fit(self, data: TrainingSet, players: Players | None = None) -> Self:
        """Fit a copy and take over its state, so that a failure leaves this explainer as it was."""
        new = copy.copy(self)
        new._remember_columns(data.table)
        skipped = getattr(self, "skip_features", None)
        new._players = players or Players.of(data.table, self.feature_groups, skipped)
        new.estimator_ = self._fitted_model(data.table.native, data.y, dict(data.model_params))
        model = as_model(new.estimator_)
        table = in_training_container(model, data.table)
        new._template = table.take(np.arange(0))
        new._target_name = data.target_name
        new._response = Response.of(
            model,
            table.take(slice(2)),
            method=self.response_method,
            output=self.output,
            prefer_additive=self._prefers_additive_scale,
            target_names=data.target_names,
        )
        new._n_given = len(table)
        new._importances, new._mean = Lazy(), Lazy()
        seed = check_random_state(self.random_state).randint(2**31)
        method_rng, sample_rng = np.random.default_rng(seed).spawn(2)
        new._prepare(replace(data, table=table), method_rng)
        size = new._importance_rows()
        new._importance_sample = Background.sample(table, data.weights, size, sample_rng)
        self.__dict__ = new.__dict__
        return self

    def _choose_background(
        self,
        data: TrainingSet,
        rng: np.random.Generator,
        auto: int | None = SAMPLED_BACKGROUND_ROWS,
    ) -> None:
        """Set `_background`. `auto` is its size by default: None for all rows."""
        size: Any = auto if self.max_background == "auto" else self.max_background
        predict = self._response.predict_columns
        self._background = Background.sample(data.table, data.weights, size, rng, predict)

    def _importance_rows(self) -> int:
        """How many rows the importances are averaged over."""
        return 1000

    def _compute_importances(self) -> Array:
        sample = self._importance_sample
        most = _IMPORTANCE_CELLS // (len(self._players) * self._response.n_outputs)
        total = np.zeros(len(self._players))
        for rows in Workers(1).blocks(len(sample), most):
            values = self._attribute(sample.table.take(rows))
            total += sample.weights[rows] @ np.abs(values).mean(axis=2)
        return total

    def _mean_output(self) -> Array:
        background = self._background
        return self._mean.get(lambda: background.weights @ self._response(background.table.native))

    def _cross_fits(self) -> bool:
        """Whether `fit_transform` is out-of-fold."""
        return self.cv is not None

    @property
    def _workers(self) -> Workers:
        return Workers(self.n_jobs, self.progress)

    def _conformed(self, X: Rows) -> Table:
        return conform_rows(self._response.model, self._template, self._check_columns(X))

    def _model_input(self, X: Rows) -> Rows:
        return self._conformed(X).native

    def _flat_attributions(self, table: Table) -> Array:
        width = len(self._players) * self._response.n_outputs
        check_fits((len(table), width), "The attributions", _FEWER_VALUES)
        return self._attribute(table).reshape(-1, width) if len(table) else np.empty((0, width))

    def _explanation(self, X: Rows, compute: Callable[[Table], dict[str, Any]]) -> Explanation:
        """Wrap the fields that `compute` gives for a table."""
        table = self._conformed(X)
        shape = len(table), len(self._players), self._response.n_outputs
        check_fits(shape, "The attributions", _FEWER_VALUES)
        fields = compute(table if len(table) else self._importance_sample.table.take(slice(1)))
        for name, array in fields.items():
            if isinstance(array, np.ndarray):
                has_outputs = name in self._explanation_type._per_output
                is_single = has_outputs and self._response.n_outputs == 1
                fields[name] = (array[..., 0] if is_single else array)[: len(table)]
        n_used = len(self._background)
        return self._explanation_type(
            data=X,
            feature_names=list(self._players.names),
            output_names=self._response.outputs.names,
            scale=self._response.scale,
            method=self._method,
            background_size=(n_used, self._n_given) if n_used else None,
            target_name=self._target_name,
            members=self._players.members,
            **fields,
        )

    def _attribute_held_out(self, train: TrainingSet, test: Table) -> Array:
        """Refit on `train`, and explain `test` under this explainer's players and outputs."""
        model = self._fitted_model(train.table.native, train.y, dict(train.model_params))
        fold = copy.copy(self)
        fold.estimator = model

        def attribute(output: Any) -> Array:
            fold.output = output
            return fold._fit(train, self._players)._attribute(fold._template.conform(test))

        known, all_classes = (class_keys(fitted) for fitted in (model, self.estimator_))
        if known == all_classes:
            return attribute(self.output)
        # The fold lacks a class. Its model never predicts that one, whatever the features are.
        values = np.zeros((len(test), len(self._players), self._response.n_outputs))
        for position, output in enumerate(self._response.outputs.chosen):
            if output.key in known:
                values[..., position] = attribute(output.key)[..., 0]
        return values
