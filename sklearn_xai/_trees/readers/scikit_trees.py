"""Readers of the scikit-learn models that are built on its `Tree` class."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble._iforest import _average_path_length
from sklearn.utils.validation import validate_data

from sklearn_xai._errors import UnsupportedModelError
from sklearn_xai._trees import links
from sklearn_xai._trees.ensemble import Ensemble
from sklearn_xai._trees.readers import building
from sklearn_xai._trees.readers.base import as_columns
from sklearn_xai._trees.readers.scikit_inputs import ScikitReader, training_levels
from sklearn_xai._typing import Array, Rows

_BATCH_NODES = 200_000  # Large forests are converted in batches, to bound the scratch space.
_BIT_SET, _HASH = 1, 2


class _Member(NamedTuple):
    """One tree's part in a model."""

    tree: Any
    value: Array
    gain: Array
    columns: Array | None = None
    """The model's column for each of the tree's, if they differ."""
    first_output: int = 0


class _ClassicReader(ScikitReader):
    @abstractmethod
    def _member(self, index: int, estimator: Any) -> _Member: ...

    def _estimators(self) -> list[Any]:
        return self.model.estimators_

    def _intercept(self, width: int) -> Array:
        return np.zeros(width)

    def margin(self, X: Rows) -> Array:
        model = self.model
        return as_columns(model.predict_proba(X) if is_classifier(model) else model.predict(X))

    def read(self) -> Ensemble:
        estimators = self._estimators()
        n_nodes = sum(estimator.tree_.node_count for estimator in estimators)
        width = self._member(0, estimators[0]).value.shape[1]
        intercept = self._intercept(width)
        parts = (self._convert(batch, intercept) for batch in self._batches(estimators))
        return building.join(parts, n_nodes, width, intercept)

    def _batches(self, estimators: list[Any]) -> Iterator[list[_Member]]:
        batch, n_nodes = [], 0
        for index, estimator in enumerate(estimators):
            batch.append(self._member(index, estimator))
            n_nodes += estimator.tree_.node_count
            if n_nodes >= _BATCH_NODES or index == len(estimators) - 1:
                yield batch
                batch, n_nodes = [], 0

    def _convert(self, members: list[_Member], intercept: Array) -> Ensemble:
        def gather(field: str) -> Array:
            return np.concatenate([getattr(member.tree, field) for member in members])

        sizes = np.array([member.tree.node_count for member in members])
        feature = np.concatenate([_model_features(member) for member in members])
        left_categories = {}
        if self._code_tables:
            kind, words = gather("split_kind"), gather("_left_cat_bitset")
            for node in np.flatnonzero(kind == _BIT_SET).tolist():
                left_categories[node] = words[node]
            for node in np.flatnonzero(kind == _HASH).tolist():
                n_levels = len(self._code_tables[feature[node]])
                left_categories[node] = _hashed_left(words[node, 0], n_levels)
        return Ensemble.from_nodes(
            roots=building.starts(sizes),
            left=building.number_through(gather("children_left"), sizes),
            right=building.number_through(gather("children_right"), sizes),
            feature=feature,
            threshold=gather("threshold"),
            missing_left=gather("missing_go_to_left"),
            value=np.concatenate([member.value for member in members]),
            cover=gather("weighted_n_node_samples"),
            gain=np.concatenate([member.gain for member in members]),
            intercept=intercept,
            first_output=np.array([member.first_output for member in members]),
            left_categories=left_categories,
        )


class ForestReader(_ClassicReader):
    """Random forests and extra trees."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.scale, self.link = "probability" if is_classifier(model) else "prediction", None

    def _member(self, index: int, estimator: Any) -> _Member:
        tree, share = estimator.tree_, 1 / len(self._estimators())
        return _Member(tree, share * _node_outputs(tree), _gain_shares(tree, share))


class SingleTreeReader(ForestReader):
    def _estimators(self) -> list[Any]:
        return [self.model]

    def _validate(self, X: Rows) -> Rows:
        return self.model._validate_X_predict(X, check_input=True)


class _CommitteeReader(_ClassicReader):
    """A meta-estimator that hands its input on to trees, each of which encodes it anew."""

    def _levels(self) -> dict[int, list[Any]]:
        return training_levels(self.model.estimators_[0])

    def _encode_plain(self, X: Rows) -> Array | None:
        return None if self._code_tables else super()._encode_plain(X)

    @cached_property
    def _allows_nan(self) -> bool:
        tags = (model.__sklearn_tags__() for model in (self.model, self.model.estimators_[0]))
        return all(tag.input_tags.allow_nan for tag in tags)

    def _validate(self, X: Rows) -> Rows:
        finite = "allow-nan" if self._allows_nan and not sparse.issparse(X) else True
        dtype = None if self._code_tables else np.float32
        X = validate_data(
            self.model, X, reset=False, accept_sparse="csr", dtype=dtype, ensure_all_finite=finite
        )
        if self._code_tables:
            return self.model.estimators_[0]._validate_X_predict(X, check_input=True)
        return X

    def read(self) -> Ensemble:
        levels, every_column = self._levels(), np.arange(self.model.n_features_in_)
        subsets = getattr(self.model, "estimators_features_", [])
        if any(training_levels(tree) != levels for tree in self.model.estimators_) or (
            levels and not all(np.array_equal(subset, every_column) for subset in subsets)
        ):
            raise UnsupportedModelError("its trees each encode the categories in their own way")
        return super().read()


class BaggingReader(_CommitteeReader, ForestReader):
    def _member(self, index: int, estimator: Any) -> _Member:
        member = super()._member(index, estimator)
        value = member.value
        if is_classifier(self.model):  # A tree may not have met every class.
            value = np.zeros((len(value), self.model.n_classes_))
            value[:, estimator.classes_] = member.value
        return member._replace(value=value, columns=self.model.estimators_features_[index])


class AdaBoostReader(_CommitteeReader):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.scale = "decision function"
        if model.n_classes_ == 2:
            self.link = links.BothClasses(links.Sigmoid())
        else:
            self.link = links.Softmax(1 / max(model.n_classes_ - 1, 1))

    def margin(self, X: Rows) -> Array:
        return as_columns(self.model.decision_function(X))

    def _member(self, index: int, estimator: Any) -> _Member:
        model, tree = self.model, estimator.tree_
        if model.n_classes_ == 1:
            raise UnsupportedModelError("it was trained on a single class")
        share = model.estimator_weights_[index] / model.estimator_weights_.sum()
        chosen = estimator.classes_[tree.value[:, 0].argmax(axis=1)]
        votes = np.where(chosen[:, None] == model.classes_, 1, -1 / (model.n_classes_ - 1))
        if model.n_classes_ == 2:
            votes = np.diff(votes, axis=1)
        return _Member(tree, share * votes, _gain_shares(tree, share))


class AdaBoostMeanReader(_CommitteeReader, ForestReader):
    """An `AdaBoostRegressor`'s splits. The model predicts its trees' median, and not this mean."""

    def _member(self, index: int, estimator: Any) -> _Member:
        tree, weights = estimator.tree_, self.model.estimator_weights_
        share = weights[index] / weights.sum()
        return _Member(tree, share * _node_outputs(tree), _gain_shares(tree, share))


class GradientBoostingReader(_ClassicReader):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        if not is_classifier(model):
            self.link = None
        elif model.n_trees_per_iteration_ > 1:
            self.link = links.Softmax()
        else:
            self.link = links.BothClasses(links.Sigmoid(2 if model.loss == "exponential" else 1))
        self.scale = links.scale_of(self.link)

    def margin(self, X: Rows) -> Array:
        model = self.model
        return as_columns(model.decision_function(X) if is_classifier(model) else model.predict(X))

    def _validate(self, X: Rows) -> Rows:
        return validate_data(self.model, X, reset=False, accept_sparse="csr", dtype=np.float32)

    def _estimators(self) -> list[Any]:
        return self.model.estimators_.ravel().tolist()

    def _intercept(self, width: int) -> Array:
        init = self.model.init_
        is_dummy = type(init) in (DummyClassifier, DummyRegressor)
        if init != "zero" and not (is_dummy and init.strategy != "stratified"):
            raise UnsupportedModelError("its `init` estimator gives each row its own start")
        return self.model._raw_predict_init(np.zeros((1, self.model.n_features_in_)))[0]

    def _member(self, index: int, estimator: Any) -> _Member:
        model, tree = self.model, estimator.tree_
        value = model.learning_rate * tree.value[:, 0]
        gain = _impurity_decrease(tree) / tree.weighted_n_node_samples[0]
        return _Member(tree, value, gain, first_output=index % model.n_trees_per_iteration_)


class IsolationForestReader(_ClassicReader):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._typical_length = float(_average_path_length([model.max_samples_])[0])
        self.scale, self.link = "path length", links.IsolationScore(self._typical_length)

    def margin(self, X: Rows) -> Array:
        return -np.log2(-as_columns(self.model.score_samples(X))) * self._typical_length

    def _validate(self, X: Rows) -> Rows:
        X = validate_data(
            self.model, X, reset=False, accept_sparse="csr", dtype="f4", ensure_all_finite=False
        )
        if sparse.issparse(X) and not hasattr(self.model.estimators_[0].tree_, "split_kind"):
            X = X.copy()  # Before version 1.10, a NaN in a sparse matrix always goes right.
            X.data[np.isnan(X.data)] = np.inf
        return X

    def _member(self, index: int, estimator: Any) -> _Member:
        model, tree = self.model, estimator.tree_
        length = model._decision_path_lengths[index] + model._average_path_length_per_tree[index]
        value = (length[:, None] - 1) / len(model.estimators_)
        # The trees' own impurities are those of a random target, and so mean nothing.
        _, gain = building.cover_and_gain(
            np.zeros(1, dtype=int),
            tree.children_left,
            tree.children_right,
            tree.weighted_n_node_samples,
            value,
        )
        is_subset = tree.n_features != model.n_features_in_
        return _Member(tree, value, gain, model.estimators_features_[index] if is_subset else None)


def _model_features(member: _Member) -> Array:
    feature = member.tree.feature
    return feature if member.columns is None else member.columns[np.maximum(feature, 0)]


def _node_outputs(tree: Any) -> Array:
    """Each node's predictions or class fractions, with several targets' side by side."""
    if tree.n_outputs == 1:
        return tree.value[:, 0]
    return tree.value[:, np.arange(tree.max_n_classes) < tree.n_classes[:, None]]


def _impurity_decrease(tree: Any) -> Array:
    total, left = tree.weighted_n_node_samples * tree.impurity, tree.children_left
    return np.where(left >= 0, total - total[left] - total[tree.children_right], 0.0)


def _gain_shares(tree: Any, share: float) -> Array:
    """Impurity decreases that sum to `share`: forests normalise each tree's importances."""
    decrease = _impurity_decrease(tree)
    total = decrease.sum()
    return decrease * (share / total) if total > 0 else decrease


def _hashed_left(seed: Array, n_levels: int) -> Array:
    """The codes that an extra tree's random split sends left: those whose hash is odd."""
    mixed = np.arange(n_levels, dtype=np.uint32) ^ seed
    mixed = (mixed ^ (mixed >> 16)) * np.uint32(0x7FEB352D)
    mixed = (mixed ^ (mixed >> 15)) * np.uint32(0x846CA68B)
    return building.bit_set(np.flatnonzero((mixed ^ (mixed >> 16)) & 1))
