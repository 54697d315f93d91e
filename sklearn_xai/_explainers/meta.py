"""What all of the package's estimators share: how they hold, fit and stand in for a model."""

import copy
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.model_selection import GroupKFold
from sklearn.utils import Tags, TransformerTags, check_consistent_length, check_random_state
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter, MethodMapping, process_routing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from sklearn_xai._data.table import Table
from sklearn_xai._data.texts import refuse_texts
from sklearn_xai._data.validation import (
    as_table,
    as_weights,
    check_same_names,
    check_weights,
    is_spark_frame,
)
from sklearn_xai._explainers.folds import TrainingSet, query_numbers
from sklearn_xai._models.spark.frames import collect_sample
from sklearn_xai._models.spark.model import SparkModel
from sklearn_xai._models.spark.pipeline import copy_for_rows, is_spark_model
from sklearn_xai._models.training import fit_clone, groups_parameter, weight_parameter
from sklearn_xai._models.wrappers import (
    as_model,
    can_be_refitted,
    needs_fit,
    spare_copy,
    tags_of,
    unfitted_twin,
    unwrap_frozen,
)
from sklearn_xai._utils.storage import Storable
from sklearn_xai._utils.types import Array, Rows


class ModelHolder(Storable, MetaEstimatorMixin, BaseEstimator):
    """An estimator whose first parameter is a model, fitted or not."""

    estimator: Any
    __metadata_request__fit: ClassVar = {"sample_weight": True}

    def __sklearn_clone__(self) -> Self:
        """Clone an unfitted model, share one that cannot be refitted, and refuse the rest."""
        is_unfitted = needs_fit(self.estimator)
        if not is_unfitted and can_be_refitted(self.estimator):
            raise ValueError(
                f"Cannot clone this {type(self).__name__}: that would unfit its fitted "
                f"{type(self.estimator).__name__}, and another model would be explained. Pass "
                "FrozenEstimator(model) to keep the model, or clone(model) to refit it each time."
            )
        shell = copy.copy(self)
        shell.estimator = None
        twin = BaseEstimator.__sklearn_clone__(shell)
        twin.estimator = unfitted_twin(self.estimator) if is_unfitted else self.estimator
        return twin

    def __getstate__(self) -> dict[str, Any]:
        """A model that lives in Spark's JVM cannot be pickled, so its copy takes its place."""
        state = super().__getstate__()
        if is_spark_model(unwrap_frozen(state.get("estimator"))):
            state["estimator"] = as_model(self.estimator)
        return state

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters by name. Once Spark has stopped, a Spark model's copy stands in for it."""
        params = super().get_params(deep)
        model = unwrap_frozen(params.get("estimator"))
        if is_spark_model(model) and hasattr(self, "estimator_"):
            try:
                repr(model)  # Showing the parameters does this, and it asks the JVM.
            except Exception:
                params["estimator"] = as_model(model)
        return params

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        if is_spark_model(model := unwrap_frozen(getattr(self, "estimator", None))):
            memo[id(model)] = model
        return super().__deepcopy__(memo)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags = TransformerTags()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        if (model := tags_of(self.estimator)) is not None:
            for name in ("allow_nan", "sparse", "positive_only", "categorical", "string"):
                setattr(tags.input_tags, name, getattr(model.input_tags, name))
            tags.target_tags = copy.copy(model.target_tags)
            tags.target_tags.required &= needs_fit(self.estimator)
        return tags

    def get_metadata_routing(self) -> MetadataRouter:
        """Say where metadata goes: `sample_weight` stays here too, and `groups` reach `cv`."""
        router = MetadataRouter(owner=self).add_self_request(self)
        mapping, splitting = MethodMapping(), MethodMapping()
        for caller in ("fit", "fit_transform"):  # A Pipeline calls the second on its steps.
            splitting.add(caller=caller, callee="split")
            if needs_fit(self.estimator):
                mapping.add(caller=caller, callee="fit")
        if hasattr(self, "score"):
            mapping.add(caller="score", callee="score")
        router.add(estimator=unwrap_frozen(self.estimator), method_mapping=mapping)
        cv = getattr(self, "cv", None)
        if not hasattr(cv, "get_n_splits"):  # "auto" and a count keep groups whole.
            cv = GroupKFold()
        return router.add(splitter=cv, method_mapping=splitting)

    def _checked_arguments(
        self, estimator: Any, X: Rows, y: Any, sample_weight: Any, params: dict[str, Any]
    ) -> TrainingSet:
        """Check what `fit` was given. The model gets the weights as they are, never rescaled."""
        if is_spark_frame(X):
            if needs_fit(estimator):
                raise TypeError(
                    "Only a sample of a Spark DataFrame is collected, so the model must be fitted "
                    "already. To train it here, pass a pandas frame, such as X.toPandas()."
                )
            seed = check_random_state(getattr(self, "random_state", 0)).randint(2**31)
            X, y, sample_weight = collect_sample(X, as_model(estimator), y, sample_weight, seed)
        refuse_texts(X)
        table = as_table(X)
        if not len(table):
            raise ValueError("X has 0 sample(s), but fit needs at least one row.")
        if y is not None:
            y = y if hasattr(y, "shape") else np.asarray(y)
            check_consistent_length(table.native, y)
        queries = None if sample_weight is None else query_numbers(params, len(table))
        # XGBoost's ranker takes a weight for each query, which here stands for the query's rows.
        is_by_query = queries is not None and np.shape(sample_weight) == (queries.max() + 1,)
        given = check_weights(sample_weight, len(sample_weight) if is_by_query else len(table))
        weights = as_weights(np.asarray(given)[queries] if is_by_query else given, len(table))
        return TrainingSet(table, y, weights, *self._route(estimator, given, params))

    def _check_model_can_be_trained(self) -> None:
        """For an estimator that was given folds as its `cv`."""
        if not needs_fit(self.estimator):
            raise ValueError(
                "cv needs an unfitted model, to fit in each fold. Pass clone(model), or no cv."
            )

    def _route(
        self, estimator: Any, weights: Array | None, params: dict[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Split `fit`'s metadata into the model's and the splitter's."""
        weighted = {} if weights is None else {"sample_weight": weights}
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, "fit", **weighted, **params)
            return dict(routed["estimator"].get("fit", {})), dict(routed["splitter"]["split"])
        for_model = dict(params)
        groups = for_model.pop("groups", None)
        for_splitter = {} if groups is None else {"groups": groups}
        if for_splitter and needs_fit(estimator) and (name := groups_parameter(estimator)):
            for_model.setdefault(name, groups)
        if weighted and needs_fit(estimator):
            for_model[weight_parameter(estimator)] = weights
        elif for_model and not needs_fit(estimator):
            raise TypeError(f"fit got {sorted(for_model)} for the model, which is already fitted.")
        return for_model, for_splitter

    def _remember_columns(self, table: Table) -> None:
        """Record the columns of `fit`, for `_check_columns` and for scikit-learn."""
        self.n_features_in_ = table.n_columns
        self._names, self._has_labels = table.names, table.labels is not None
        if table.has_names:
            self.feature_names_in_ = np.array(table.names, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_

    def _check_columns(self, X: Rows) -> Table:
        """Refuse rows whose columns are not those of `fit`."""
        if not hasattr(self, "n_features_in_"):  # The check takes as long as explaining a row.
            check_is_fitted(self)
        refuse_texts(X)
        table = as_table(X)
        if self._has_labels and table.labels is not None:
            check_same_names(self._names, table.names)
        if table.n_columns != self.n_features_in_:
            raise ValueError(
                f"X has {table.n_columns} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return table


def _model_has(method: str) -> Callable[[Any], bool]:
    """A test for `available_if`: whether the model, fitted or not, has this method."""

    def check(self: Any) -> bool:
        try:
            return hasattr(as_model(getattr(self, "estimator_", self.estimator)), method)
        except TypeError:
            return False

    return check


class ModelProxy(ModelHolder):
    """A holder that also predicts and scores as its model does."""

    estimator_: Any
    __metadata_request__score: ClassVar = {"sample_weight": UNUSED}  # The model's request counts.

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "estimator_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if (model := tags_of(self.estimator)) is not None:
            tags.estimator_type = model.estimator_type
            tags.classifier_tags = copy.copy(model.classifier_tags)
            tags.regressor_tags = copy.copy(model.regressor_tags)
        return tags

    def _fitted_model(self, X: Rows, y: Any, params: dict[str, Any]) -> Any:
        """The model to explain: the user's own if it is fitted, and else a fitted clone."""
        if needs_fit(self.estimator):
            return fit_clone(self.estimator, X, y, params)
        model = unwrap_frozen(self.estimator)
        is_spark = is_spark_model(model) or isinstance(model, SparkModel)
        return copy_for_rows(model, X) if is_spark else model

    def _model_input(self, X: Rows) -> Rows:
        """The rows as the model takes them."""
        return X

    def _ask_model(self, method: str, X: Rows, *args: Any, **params: Any) -> Any:
        """Call one of the model's methods on a copy of the rows."""
        check_is_fitted(self)
        rows = spare_copy(self._model_input(X))
        return getattr(as_model(self.estimator_), method)(rows, *args, **params)

    @property
    def classes_(self) -> Array:
        """The model's class labels."""
        check_is_fitted(self)
        return as_model(self.estimator_).classes_

    @available_if(_model_has("predict"))
    def predict(self, X: Rows) -> Array:
        """Call the model's `predict`."""
        return self._ask_model("predict", X)

    @available_if(_model_has("predict_proba"))
    def predict_proba(self, X: Rows) -> Array:
        """Call the model's `predict_proba`."""
        return self._ask_model("predict_proba", X)

    @available_if(_model_has("decision_function"))
    def decision_function(self, X: Rows) -> Array:
        """Call the model's `decision_function`."""
        return self._ask_model("decision_function", X)

    @available_if(_model_has("score_samples"))
    def score_samples(self, X: Rows) -> Array:
        """Call the model's `score_samples`."""
        return self._ask_model("score_samples", X)

    @available_if(_model_has("score"))
    def score(self, X: Rows, y: Any = None, sample_weight: Any = None, **params: Any) -> float:
        """Call the model's `score`."""
        # A search passes weights only to a `score` that names them in its signature.
        if sample_weight is not None:
            params["sample_weight"] = sample_weight
        if get_config()["enable_metadata_routing"]:
            params = process_routing(self, "score", **params)["estimator"]["score"]
        return self._ask_model("score", X, spare_copy(y), **params)
