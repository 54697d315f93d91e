"""The contract of every tabular explainer."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import TransformerMixin, is_classifier
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from sklearn_xai._data.background import SAMPLED_BACKGROUND_ROWS, Background
from sklearn_xai._data.groups import FeatureGroups
from sklearn_xai._data.rare import draw_with_rare, pool_size, sample_with_rare
from sklearn_xai._data.table import Table
from sklearn_xai._data.validation import check_count, check_option
from sklearn_xai._explainers.background import BackgroundMixin
from sklearn_xai._explainers.folds import FittedFold, Split, TrainingSet
from sklearn_xai._explainers.meta import ModelProxy
from sklearn_xai._explainers.out_of_fold import attribute_out_of_fold
from sklearn_xai._models.fitted import FittedModel, probe_rows
from sklearn_xai._models.inputs import conform_rows, in_training_container
from sklearn_xai._models.response import Response
from sklearn_xai._models.training import learns_from_target
from sklearn_xai._models.wrappers import as_model
from sklearn_xai._results.explanation import Explanation, column_names
from sklearn_xai._utils.batches import TASK_CELLS, batch_size, batches
from sklearn_xai._utils.jobs import Workers
from sklearn_xai._utils.lazy import derived
from sklearn_xai._utils.memory import check_fits
from sklearn_xai._utils.types import Array, Rows
from sklearn_xai.exceptions import FallbackWarning


class TabularExplainer(BackgroundMixin, TransformerMixin, ModelProxy, ABC):
    """`fit` takes the background, and `transform` turns rows into attributions.

    A method implements `_learn` and `_attribute`. It keeps what it learns from `fit`'s rows as
    plain data, which is stored. All else is `derived` from that and from `_options`, so that a
    loaded explainer makes it again when it is needed.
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
    """The method's name in an explanation."""
    _prefers_additive_scale: ClassVar[bool] = False
    """Whether `response_method="auto"` takes the margin, such as the log-odds, if there is one."""
    _is_on_model_scale: ClassVar[bool] = True
    """Whether the attributions are in the unit of the model's output."""
    _explanation_type: ClassVar[type[Explanation]] = Explanation

    _importances: Array | None
    _is_needed: Array
    """Set only on the copy that `_fallback` makes: a mask of the rows that need it."""

    @abstractmethod
    def _learn(self, data: TrainingSet, rng: np.random.Generator) -> None:
        """Check the method's own parameters, call `_choose_background`, and fix all draws."""

    @abstractmethod
    def _attribute(self, table: Table) -> Array:
        """The attributions of one or more rows, (n_rows, n_groups, n_outputs)."""

    def _explain(self, table: Table) -> dict[str, Any]:
        """The per-row fields of an explanation, each with its output axis."""
        predictions = self._response(table.native)
        base_values = np.tile(self._mean_output, (len(table), 1))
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
        return self._flat_attributions(X)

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
        uses_folds = self.cv is not None
        if isinstance(self.cv, str):
            uses_folds = y is not None and learns_from_target(self.estimator)
        with self._fitting() as new:
            if uses_folds:
                values = attribute_out_of_fold(new, data)
            else:
                values = new._fit(data)._flat_attributions(X)
        return values.reshape(len(values), -1)

    def explain(self, X: Rows) -> Explanation:
        """Attributions with their base values, predictions, names and scale.

        Returns
        -------
        Explanation
        """
        return self._explanation(X, lambda explainer, table: explainer._explain(table))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of `transform`'s columns."""
        check_is_fitted(self)
        names = self._groups.names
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
        return self._groups.per_column(np.maximum(scores, 0))

    @property
    def group_importances_(self) -> Array:
        """A score per feature or group, computed on first use."""
        check_is_fitted(self)
        if self._importances is None:
            self._importances = self._compute_importances()
        return self._importances.copy()

    @property
    def feature_groups_(self) -> dict[str, list[str]]:
        """Each explained feature or group, with its input columns."""
        check_is_fitted(self)
        return self._groups.named_members(self._names)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle keeps the importances in place of the rows that they are computed from."""
        if hasattr(self, "estimator_") and self._has_importance_pool:
            with suppress(Exception):  # A model that fails on these rows can still be saved.
                self.group_importances_  # noqa: B018
        return super().__getstate__()

    def _training_set(
        self, X: Rows, y: Any, sample_weight: Any, params: dict[str, Any]
    ) -> TrainingSet:
        """Check the parameters that all methods share, and the arguments of `fit`."""
        check_option("progress", self.progress, ["auto", True, False])
        check_count("max_background", self.max_background, also=["auto", None])
        if isinstance(self.cv, str):
            check_option("As a string, cv", self.cv, ["auto"])
        elif self.cv is not None:
            self._check_model_can_be_trained()
        return self._checked_arguments(self.estimator, X, y, sample_weight, params)

    def _fit(self, data: TrainingSet, groups: FeatureGroups | None = None) -> Self:
        """Fit on checked arguments. `groups` take the place of `feature_groups`."""
        with self._fitting() as new:
            parameters = {"response_method": self.response_method, "output": self.output}
            parameters |= self.get_params(deep=False)
            new._options = {k: v for k, v in parameters.items() if k not in ("estimator", "cv")}
            new._remember_columns(data.table)
            skipped = getattr(self, "skip_features", None)
            new._groups = groups or FeatureGroups.of(data.table, self.feature_groups, skipped)
            new._group_names, new._group_of_column = new._groups.names, new._groups.of_column
            new._target_name, new._target_names = data.target_name, data.target_names

            new.estimator_ = self._fitted_model(data.table.native, data.y, dict(data.model_params))
            table = in_training_container(as_model(new.estimator_), data.table)
            new._response = new._make_response(table.take(slice(2)))
            new._model = FittedModel(new._response, probe_rows(table), rows=table)
            new._observed, new._memory = new._response.observed, new._model.memory
            new._n_given = len(table)

            seed = check_random_state(self.random_state).randint(2**31)
            method_rng, sample_rng = np.random.default_rng(seed).spawn(2)
            new._importances = None
            new._learn(replace(data, table=table), method_rng)
            new._model.remember(new._background.table)

            # The importances are computed on first use, from more rows than a small background.
            new._importance_seed = int(sample_rng.integers(2**31))
            n_weighted = len(table) if data.weights is None else np.count_nonzero(data.weights)
            is_sampled = len(new._background) < n_weighted and new._importances is None
            new._has_importance_pool = is_sampled and data.fitted_folds is None
            if new._has_importance_pool:
                size = pool_size(table)
                new._importance_pool = sample_with_rare(table, data.weights, size, sample_rng)
        return self

    def _make_response(self, sample: Table, **changes: Any) -> Response:
        arguments = {
            "method": self._options["response_method"],
            "output": self._options["output"],
            "prefer_additive": self._prefers_additive_scale,
            "target_names": self._target_names,
        }
        return Response.of(as_model(self.estimator_), sample, **arguments | changes)

    @derived
    def _response(self) -> Response:
        """The model on the chosen scale."""
        return self._make_response(self._background.table, observed=self._observed)

    @derived
    def _model(self) -> FittedModel:
        probe = probe_rows(self._background.table)
        model = FittedModel(self._response, probe, self._memory.get("obstacle"))
        model.remember(self._background.table, stored=self._memory)
        return model

    @derived
    def _groups(self) -> FeatureGroups:
        return FeatureGroups(self._group_names, self._group_of_column)

    @derived
    def _template(self) -> Table:
        """No rows, in the container and the dtypes that the model takes."""
        return self._background.table.take(np.arange(0))

    @derived
    def _mean_output(self) -> Array:
        return self._background.weights @ self._response(self._background.table.native)

    def _verified(self, table: Table) -> Self:
        """This explainer if its parsed model is right for these rows, and else a fallback."""
        if not len(table):
            return self
        if obstacle := self._model.check(table):
            return self._fallback(obstacle, np.ones(len(table), dtype=bool))
        is_mixed, obstacle = self._model.rows_that_mix_columns(table)
        return self._fallback(obstacle, is_mixed) if obstacle else self

    def _verified_together(self, tables: list[Table]) -> Self:
        """`_verified` for one result from rows that are mixed with one another, such as a curve."""
        obstacles = (self._model.check(table) for table in tables)
        obstacle = next(filter(None, obstacles), None) or self._model.obstacle_among(tables)
        return self._fallback(obstacle, np.ones(len(tables[0]), dtype=bool)) if obstacle else self

    def _fallback(self, obstacle: str, is_needed: Array) -> Self:
        """A copy that uses the model's own predictions, for the rows in the mask `is_needed`."""
        twin = self._with_attributes(self._plain_attributes() | self._options)
        twin._model = FittedModel(self._response, self._model.probe, obstacle)
        rows = self._background
        data = TrainingSet(rows.table, None, rows.weights, fitted_folds=[])
        twin._learn(data, np.random.default_rng(0))
        twin._is_needed = is_needed
        warnings.warn(
            f"{is_needed.sum()} of {len(is_needed)} rows are explained through the model's own "
            f"predictions, which is slower, because on some of them {obstacle}.",
            FallbackWarning,
            stacklevel=6,
        )
        return twin

    def _by_row(
        self, table: Table, compute: Callable[[Self, Table], dict[str, Any]]
    ) -> tuple[Self, dict[str, Any]]:
        """Compute per-row fields, where only the rows that need it go to the fallback.

        A row's result then does not depend on the other rows. This also returns the explainer
        that describes the result: the fallback if all rows needed it, and else this one.
        """
        twin = self._verified(table)
        if twin is self or twin._is_needed.all():
            return twin, compute(twin, table)
        fields: dict[str, Any] = {}
        for explainer, rows in ((self, ~twin._is_needed), (twin, twin._is_needed)):
            for name, part in compute(explainer, table.take(np.flatnonzero(rows))).items():
                if part is not None:  # Exact values have no standard errors, so theirs are zero.
                    whole = fields.get(name, np.zeros((len(table), *part.shape[1:]), part.dtype))
                    fields[name] = whole.astype(np.result_type(whole, part), copy=False)
                    fields[name][rows] = part
        return self, fields

    def _choose_background(
        self,
        data: TrainingSet,
        rng: np.random.Generator,
        auto: int | None = SAMPLED_BACKGROUND_ROWS,
    ) -> None:
        """Set `_background`. `auto` is its size by default: None for all rows."""
        size: Any = auto if self.max_background == "auto" else self.max_background
        predict = self._response.predict_columns
        self._set_background(Background.sample(data.table, data.weights, size, rng, predict))

    def _importance_rows(self) -> int:
        """How many rows the importances are averaged over."""
        return 1000

    @derived
    def _importance_pool(self) -> Background:
        """The rows that the importances' sample is drawn from. Only `fit` can set other ones."""
        if self._has_importance_pool:
            raise ValueError(
                "The importances could not be computed when this explainer was pickled, and a "
                "pickle does not keep the rows that they need. Call fit again."
            )
        return self._background

    def _compute_importances(self) -> Array:
        pool, size = self._importance_pool, self._importance_rows()
        rng = np.random.default_rng(self._importance_seed)
        rows, weights = draw_with_rare(pool.table, pool.weights, size, rng, self._response)
        table = pool.table.take(rows)
        return self._verified(table)._mean_magnitudes(table, weights)

    def _mean_magnitudes(self, table: Table, weights: Array) -> Array:
        """Each group's weighted mean absolute attribution, over the rows and the outputs."""
        size = batch_size(len(self._groups) * self._response.n_outputs, 2 * TASK_CELLS)
        total = np.zeros(len(self._groups))
        for rows in batches(len(table), size):
            total += weights[rows] @ np.abs(self._attribute(table.take(rows))).mean(axis=2)
        return total

    def _splits_of(self, data: TrainingSet, scored: bool = False) -> list[Split]:
        """The folds of `cv`. If they are `scored`, each holds out every class where it can."""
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
        """Check the columns of new rows, and bring them into the background's container."""
        table = self._check_columns(X)  # First, as it also says if this explainer is not fitted.
        return conform_rows(self._response.model, self._template, table)

    def _model_input(self, X: Rows) -> Rows:
        return self._conformed(X).native

    def _check_size(self, n_rows: int) -> tuple[int, int, int]:
        """The shape of the attributions, or an error if they would not fit in memory."""
        shape = n_rows, len(self._groups), self._response.n_outputs
        check_fits(shape, "The attributions", "Pass fewer rows at a time, or choose one output.")
        return shape

    def _flat_attributions(self, X: Rows) -> Array:
        table = self._conformed(X)
        shape = self._check_size(len(table))
        if not len(table):
            return np.empty((0, shape[1] * shape[2]))
        _, fields = self._by_row(table, lambda explainer, rows: {"all": explainer._attribute(rows)})
        return fields["all"].reshape(len(table), shape[1] * shape[2])

    def _explanation(
        self, X: Rows, compute: Callable[[Self, Table], dict[str, Any]]
    ) -> Explanation:
        """Wrap the fields that `compute` gives for an explainer and a table."""
        table = self._conformed(X)
        self._check_size(len(table))
        if len(table):
            explainer, fields = self._by_row(table, compute)
            if self._is_on_model_scale:
                final = self._response.after_link(table.native, fields["predictions"])
                fields["final_predictions"], fields["final_scale"] = final
        else:  # A background row gives the fields' shapes, and is cut off again below.
            explainer, fields = self, compute(self, self._background.table.take(slice(1)))
        for name, array in fields.items():
            if isinstance(array, np.ndarray):
                has_outputs = name in self._explanation_type._per_output
                is_single = has_outputs and self._response.n_outputs == 1
                fields[name] = (array[..., 0] if is_single else array)[: len(table)]
        n_used = len(explainer._background)
        return self._explanation_type(
            data=X,
            feature_names=list(self._groups.names),
            output_names=self._response.outputs.names,
            scale=self._response.scale,
            method=self._method,
            background_size=(n_used, self._n_given) if n_used else None,
            target_name=self._target_name,
            members=self._groups.members,
            **fields,
        )
