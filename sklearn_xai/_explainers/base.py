"""The contract of every tabular explainer."""

import copy
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import TransformerMixin, is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from sklearn_xai._data.background import Background
from sklearn_xai._data.players import Players
from sklearn_xai._data.rare import draw_with_rare, pool_size, sample_with_rare
from sklearn_xai._data.table import Table
from sklearn_xai._data.validation import check_count, check_option
from sklearn_xai._explainers.folds import FittedFold, Split, TrainingSet
from sklearn_xai._explainers.meta import ModelProxy
from sklearn_xai._lazy import Lazy
from sklearn_xai._memory import check_fits
from sklearn_xai._models.inputs import conform_rows, in_training_container
from sklearn_xai._models.outputs import class_keys
from sklearn_xai._models.response import Response
from sklearn_xai._models.training import learns_from_target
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
    _is_on_model_scale: ClassVar[bool] = True
    _explanation_type: ClassVar[type[Explanation]] = Explanation

    _players: Players
    _response: Response
    _template: Table
    _target_name: str | None
    _n_given: int
    _importance_sample: Background | None
    """The rows that the importances' sample is drawn from on first use. A pickle has none."""
    _importance_seed: int = 0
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
        """Fit, and explain each row by a model that was trained without it.

        A model's attributions on its own training rows carry their target, which would mislead
        the next step of a Pipeline. So this differs from `fit(X, y).transform(X)`, unless `cv` is
        None, or is "auto" and the model is fitted or unsupervised. The parameters are `fit`'s.

        Returns
        -------
        ndarray of shape (n_rows, n_features * n_outputs)
        """
        data = self._training_set(X, y, sample_weight, params)
        is_auto = isinstance(self.cv, str)
        if self.cv is None or (is_auto and (y is None or not learns_from_target(self.estimator))):
            return self._fit(data)._flat_attributions(self._conformed(X))
        splits, counts = self._splits_of(data), np.zeros(len(data.table))
        for _, test in splits:
            np.add.at(counts, test, 1)
        left = np.flatnonzero(counts == 0)
        if len(left) and not is_auto and not isinstance(self.cv, Integral):
            raise ValueError(
                f"cv leaves {len(left)} rows out of all test folds, so they would get no "
                "attributions. Use a splitter that covers every row, such as KFold, or call fit "
                "and then transform."
            )
        if not splits and len(data.table) > 1:
            raise ValueError(
                "No rows can be held out, which takes two rows of positive weight and, with "
                "groups, two of them. Pass cv=None, or a fitted model."
            )

        new = copy.copy(self)  # A failure leaves this explainer as it was.
        folds = new._fit_with_folds(data, splits)
        shape = len(data.table), len(new._players), new._response.n_outputs
        check_fits(shape, "The attributions", _FEWER_VALUES)
        total = np.zeros(shape)
        for fold in folds:
            total[fold.split[1]] += new._attribute_held_out(data, fold)
        if len(left):  # These are the only rows of their class, which no model can do without.
            total[left] = new._attribute(new._conformed(data.table.take(left).native))
        if len(left) > max(len(total) / 5, 1):
            warnings.warn(
                f"{len(left)} of {len(total)} rows are explained by a model that has seen them, as "
                "their group holds all the rows of a class. Pass finer groups.",
                stacklevel=3,
            )
        self.__dict__ = new.__dict__
        return total.reshape(len(total), -1) / np.maximum(counts, 1)[:, None]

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

    def __getstate__(self) -> dict[str, Any]:
        """A pickle keeps the importances in place of the rows that they are computed from."""
        state = dict(super().__getstate__())
        sample = state.get("_importance_sample")
        if sample is not None and sample is not self._background:
            with suppress(Exception):  # A model that fails on these rows can still be saved.
                self._importances.get(self._compute_importances)
            state["_importance_sample"] = None
        return state

    # Copies stay in this process, so they keep the rows and compute nothing.
    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__dict__.update(copy.deepcopy(self.__dict__, memo))
        return twin

    def _training_set(
        self, X: Rows, y: Any, sample_weight: Any, params: dict[str, Any]
    ) -> TrainingSet:
        check_option("progress", self.progress, ["auto", True, False])
        check_count("max_background", self.max_background, also=["auto", None])
        if isinstance(self.cv, str):
            check_option("As a string, cv", self.cv, ["auto"])
        elif self.cv is not None and not needs_fit(self.estimator):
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
        new._importance_seed = int(sample_rng.integers(2**31))
        new._importance_sample = new._background
        n_weighted = len(table) if data.weights is None else np.count_nonzero(data.weights)
        if len(new._background) < n_weighted and new._samples_importances(data):
            new._importance_sample = sample_with_rare(
                table, data.weights, pool_size(table), sample_rng
            )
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

    def _samples_importances(self, data: TrainingSet) -> bool:
        """Whether rows must be kept for the importances. Those of a fold are never asked for."""
        return data.fitted_folds is None

    def _draw_importance_rows(self) -> Background:
        if (pool := self._importance_sample) is None:
            raise ValueError(
                "The importances could not be computed when this explainer was pickled, and a "
                "pickle does not keep the rows that they need. Call fit again."
            )
        rng, size = np.random.default_rng(self._importance_seed), self._importance_rows()
        rows, weights = draw_with_rare(pool.table, pool.weights, size, rng, self._response)
        return Background(pool.table.take(rows), weights)

    def _compute_importances(self) -> Array:
        sample = self._draw_importance_rows()
        most = _IMPORTANCE_CELLS // (len(self._players) * self._response.n_outputs)
        total = np.zeros(len(self._players))
        for rows in Workers(1).blocks(len(sample), most):
            values = self._attribute(sample.table.take(rows))
            total += sample.weights[rows] @ np.abs(values).mean(axis=2)
        return total

    def _mean_output(self) -> Array:
        background = self._background
        return self._mean.get(lambda: background.weights @ self._response(background.table.native))

    def _splits_of(self, data: TrainingSet, scored: bool = False) -> list[Split]:
        seed = check_random_state(self.random_state).randint(2**31)
        return data.splits(self.cv, is_classifier(self), seed, scored=scored)

    def _fit_with_folds(self, data: TrainingSet, splits: list[Split]) -> Iterable[FittedFold]:
        """Fit on all rows, and return the folds, whose models are trained as they are needed."""
        self._fit(data)
        return (FittedFold.of(self.estimator, data, split) for split in splits)

    @property
    def _workers(self) -> Workers:
        return Workers(self.n_jobs, self.progress)

    def _conformed(self, X: Rows) -> Table:
        table = self._check_columns(X)  # First, as it also says if this explainer is not fitted.
        return conform_rows(self._response.model, self._template, table)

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
        fields = compute(table if len(table) else self._background.table.take(slice(1)))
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

    def _attribute_held_out(self, data: TrainingSet, fold: FittedFold) -> Array:
        """Explain a fold's held-out rows by its model, in this explainer's features and outputs."""
        train = replace(data.take(fold.split[0]), fitted_folds=[])
        test, own = fold.held_out(data).table, self._response
        twin = copy.copy(self)
        # As frozen, the model is not trained again even if it cannot be told that it is fitted.
        twin.estimator, twin.response_method = FrozenEstimator(fold.model), own.method

        def attribute(output: Any) -> Array:
            twin.output = output
            return twin._fit(train, self._players)._attribute(twin._conformed(test.native))

        known, all_classes = (class_keys(model) for model in (fold.model, self.estimator_))
        if known == all_classes:
            values = attribute(self.output)
            if self._is_on_model_scale and twin._response.scale != own.scale:
                raise ValueError(
                    f"The model is explained on the scale {own.scale!r}, but a fold's model on "
                    f"{twin._response.scale!r}. Set a response_method that all candidates share."
                )
        else:
            # The fold lacks a class. Its model never predicts that one, whatever the features are.
            values = np.zeros((len(test), len(self._players), own.n_outputs))
            for position, output in enumerate(own.outputs.chosen):
                if output.key in known and len(known) > 1:
                    values[..., position] = attribute(output.key)[..., 0]
            if self._is_on_model_scale and len(known) == 2 and own.scale == "log-odds":
                row = self._conformed(data.table.take(slice(1)).native).native
                margins = own.predict_columns(row)
                if np.allclose(softmax(margins, axis=1), self.predict_proba(row), atol=1e-5):
                    values /= 2  # In a softmax, each of two classes has half of the log-odds.
        for column, (rows, _) in fold.unknown.items():
            feature = self._players.of_column[column]
            if feature >= 0 and len(self._players.members[feature]) == 1:
                values[rows, feature] = 0  # A category that the model has not seen tells nothing.
        return values
