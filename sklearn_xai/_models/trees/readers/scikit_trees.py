"""Readers of the scikit-learn models that are built on its `Tree` class."""

import copy
from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.utils import get_tags
from sklearn.utils.validation import validate_data

from sklearn_xai._models import links
from sklearn_xai._models.component import Component
from sklearn_xai._models.parsed import ParsedModel
from sklearn_xai._models.reader import parsing
from sklearn_xai._models.registry import find_reader, register_model
from sklearn_xai._models.trees.ensemble import Ensemble
from sklearn_xai._models.trees.readers import building
from sklearn_xai._models.trees.readers.base import as_columns
from sklearn_xai._models.trees.readers.scikit_inputs import ScikitReader, training_levels
from sklearn_xai._utils import private
from sklearn_xai._utils.batches import CACHE_CELLS
from sklearn_xai._utils.types import Array, Rows
from sklearn_xai.exceptions import UnsupportedModelError

_BATCH_NODES = CACHE_CELLS // 4  # Forests are converted in batches that stay in the cache.
_BIT_SET, _HASH = 1, 2


class _Member(NamedTuple):
    """One tree's part in a model: it adds `share * value`."""

    tree: Any
    value: Array
    share: float
    columns: Array | None = None
    """The model's column for each of the tree's, if they differ."""
    first_output: int = 0


class _Batch(NamedTuple):
    """Some members' nodes, numbered through."""

    sizes: Array
    shares: Array
    roots: Array
    left: Array
    right: Array
    cover: Array
    impurity: Array
    value: Array

    def impurity_decrease(self) -> Array:
        total = self.cover * self.impurity
        return np.where(self.left >= 0, total - total[self.left] - total[self.right], 0.0)


class _ClassicReader(ScikitReader):
    @abstractmethod
    def _member(self, index: int, estimator: Any) -> _Member: ...

    def _estimators(self) -> list[Any]:
        return self.model.estimators_

    def _intercept(self, width: int) -> Array:
        return np.zeros(width)

    def _gains(self, batch: _Batch) -> Array:
        """Impurity decreases that sum to each tree's share, as forests normalise them."""
        decrease = batch.impurity_decrease()
        totals = np.add.reduceat(decrease, batch.roots)
        return decrease * np.repeat(batch.shares / np.where(totals > 0, totals, 1), batch.sizes)

    def margin(self, X: Rows) -> Array:
        averages_classes = self.scale == "probability"
        return as_columns(self.model.predict_proba(X) if averages_classes else super().margin(X))

    @parsing()
    def read_trees(self) -> Ensemble:
        estimators = self._estimators()
        n_nodes = sum(estimator.tree_.node_count for estimator in estimators)
        width = self._member(0, estimators[0]).value.shape[1]
        intercept = self._intercept(width)
        parts = (self._convert(batch, intercept) for batch in self._batches(estimators))
        if n_nodes < _BATCH_NODES:
            return next(parts)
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
        records = building.join_records(private.tree_nodes(member.tree) for member in members)
        sizes = np.array([member.tree.node_count for member in members])
        shares = np.array([member.share for member in members])
        values = np.concatenate([member.value for member in members])
        batch = _Batch(
            sizes=sizes,
            shares=shares,
            roots=building.starts(sizes),
            left=building.number_through(records["left_child"], sizes),
            right=building.number_through(records["right_child"], sizes),
            cover=records["weighted_n_node_samples"],
            impurity=records["impurity"],
            value=values * np.repeat(shares, sizes)[:, None],
        )
        feature = records["feature"]
        for member, root, size in zip(members, batch.roots, sizes, strict=True):
            if member.columns is not None:
                feature[root : root + size] = member.columns[np.maximum(member.tree.feature, 0)]
        return Ensemble.from_nodes(
            roots=batch.roots,
            left=batch.left,
            right=batch.right,
            feature=feature,
            # Training on missing values can leave a threshold of NaN, which sends numbers right.
            threshold=np.fmax(records["threshold"], -np.inf),
            missing_left=records["missing_go_to_left"],
            value=batch.value,
            cover=batch.cover,
            gain=self._gains(batch),
            intercept=intercept,
            first_output=np.array([member.first_output for member in members]),
            left_categories=self._left_categories(records, feature) if self._code_tables else None,
        )

    def _left_categories(self, records: Array, feature: Array) -> dict[int, Array]:
        kind, words = records["split_kind"], records["left_cat_bitset"]
        found = {node: words[node] for node in np.flatnonzero(kind == _BIT_SET).tolist()}
        for node in np.flatnonzero(kind == _HASH).tolist():
            found[node] = _hashed_left(words[node, 0], len(self._code_tables[feature[node]]))
        return found


class ForestReader(_ClassicReader):
    """Random forests and extra trees."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.scale = "probability" if is_classifier(model) else "prediction"

    def _member(self, index: int, estimator: Any) -> _Member:
        return _Member(estimator.tree_, _node_outputs(estimator.tree_), 1 / len(self._estimators()))


class SingleTreeReader(ForestReader):
    def _estimators(self) -> list[Any]:
        return [self.model]


class _CommitteeReader(_ClassicReader):
    """A meta-estimator that hands its input on to trees, each of which encodes it anew."""

    def _levels(self) -> dict[int, list[Any]]:
        return training_levels(self.model.estimators_[0])

    def _encode_plain(self, X: Rows) -> Array | None:
        return None if self._code_tables else super()._encode_plain(X)

    @cached_property
    def _allows_nan(self) -> bool:
        tags = (get_tags(model) for model in (self.model, self.model.estimators_[0]))
        return all(tag.input_tags.allow_nan for tag in tags)

    def _validate(self, X: Rows) -> Rows:
        finite = "allow-nan" if self._allows_nan and not sparse.issparse(X) else True
        dtype = None if self._code_tables else np.float32
        X = validate_data(
            self.model, X, reset=False, accept_sparse="csr", dtype=dtype, ensure_all_finite=finite
        )
        if self._code_tables:
            return private.tree_input(self.model.estimators_[0], X)
        return X

    def read_trees(self) -> Ensemble:
        levels, every_column = self._levels(), np.arange(self.model.n_features_in_)
        subsets = getattr(self.model, "estimators_features_", [])
        if any(training_levels(tree) != levels for tree in self.model.estimators_) or (
            levels and not all(np.array_equal(subset, every_column) for subset in subsets)
        ):
            raise UnsupportedModelError("its trees each encode the categories in their own way")
        return super().read_trees()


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

    def _member(self, index: int, estimator: Any) -> _Member:
        model, tree = self.model, estimator.tree_
        if model.n_classes_ == 1:
            raise UnsupportedModelError("it was trained on a single class")
        share = model.estimator_weights_[index] / model.estimator_weights_.sum()
        chosen = estimator.classes_[tree.value[:, 0].argmax(axis=1)]
        votes = np.where(chosen[:, None] == model.classes_, 1, -1 / (model.n_classes_ - 1))
        if model.n_classes_ == 2:
            votes = np.diff(votes, axis=1)
        return _Member(tree, votes, share)


class AdaBoostMeanReader(_CommitteeReader, ForestReader):
    """An `AdaBoostRegressor`'s splits. The model predicts its trees' median, and not this mean."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.scale = None

    def parse(self, method: str, n_columns: int) -> ParsedModel:
        raise UnsupportedModelError("it predicts the median of its trees, and not their sum")

    def _member(self, index: int, estimator: Any) -> _Member:
        tree, weights = estimator.tree_, self.model.estimator_weights_
        return _Member(tree, _node_outputs(tree), weights[index] / weights.sum())


class GradientBoostingReader(_ClassicReader):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        if model.n_trees_per_iteration_ > 1:
            self.link = links.Softmax()
        elif is_classifier(model):
            self.link = links.BothClasses(links.Sigmoid(2 if model.loss == "exponential" else 1))
        self.scale = links.scale_of(self.link)

    def _validate(self, X: Rows) -> Rows:
        return validate_data(self.model, X, reset=False, accept_sparse="csr", dtype=np.float32)

    def _estimators(self) -> list[Any]:
        return self.model.estimators_.ravel().tolist()

    def read_splits(self) -> Component:
        from_zero = copy.copy(self.model)
        from_zero.init_ = "zero"
        return type(self)(from_zero).read()

    def _intercept(self, width: int) -> Array:
        init = self.model.init_
        is_dummy = type(init) in (DummyClassifier, DummyRegressor)
        if init != "zero" and not (is_dummy and init.strategy != "stratified"):
            raise UnsupportedModelError("its `init` estimator gives each row its own start")
        return private.boosting_start(self.model, np.zeros((1, self.model.n_features_in_)))[0]

    def _member(self, index: int, estimator: Any) -> _Member:
        model, tree = self.model, estimator.tree_
        output = index % model.n_trees_per_iteration_
        return _Member(tree, tree.value[:, 0], model.learning_rate, first_output=output)

    def _gains(self, batch: _Batch) -> Array:
        return batch.impurity_decrease() / np.repeat(batch.cover[batch.roots], batch.sizes)


class IsolationForestReader(_ClassicReader):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._typical_length = private.typical_isolation_length(model.max_samples_)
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
        length = private.isolation_lengths(model, index)
        is_subset = tree.n_features != model.n_features_in_
        columns = model.estimators_features_[index] if is_subset else None
        return _Member(tree, length[:, None], 1 / len(model.estimators_), columns)

    def _gains(self, batch: _Batch) -> Array:
        """The trees' own impurities are those of a random target, and so mean nothing."""
        arrays = batch.roots, batch.left, batch.right, batch.cover, batch.value
        return building.cover_and_gain(*arrays)[1]


def _node_outputs(tree: Any) -> Array:
    """Each node's predictions or class fractions, with several targets' side by side."""
    if tree.n_outputs == 1:
        return tree.value[:, 0]
    return tree.value[:, np.arange(tree.max_n_classes) < tree.n_classes[:, None]]


def _hashed_left(seed: Array, n_levels: int) -> Array:
    """The codes that an extra tree's random split sends left: those whose hash is odd."""
    mixed = np.arange(n_levels, dtype=np.uint32) ^ seed
    mixed = (mixed ^ (mixed >> 16)) * np.uint32(0x7FEB352D)
    mixed = (mixed ^ (mixed >> 15)) * np.uint32(0x846CA68B)
    return building.bit_set(np.flatnonzero((mixed ^ (mixed >> 16)) & 1))


def _if_of_trees(reader: type[_ClassicReader], model: Any) -> _ClassicReader | None:
    """These ensembles call each member's own `predict`, so each must be a trusted tree."""
    members = (find_reader(member, "labels") for member in model.estimators_)
    return reader(model) if all(type(each) is SingleTreeReader for each in members) else None


for _task in ("Classifier", "Regressor"):
    register_model(f"sklearn.DecisionTree{_task}", SingleTreeReader)
    register_model(f"sklearn.GradientBoosting{_task}", GradientBoostingReader)
    register_model(f"sklearn.RandomForest{_task}", partial(_if_of_trees, ForestReader))
    register_model(f"sklearn.ExtraTrees{_task}", partial(_if_of_trees, ForestReader))
    register_model(f"sklearn.Bagging{_task}", partial(_if_of_trees, BaggingReader))
register_model("sklearn.AdaBoostClassifier", partial(_if_of_trees, AdaBoostReader))
register_model("sklearn.AdaBoostRegressor", partial(_if_of_trees, AdaBoostMeanReader))
register_model("sklearn.IsolationForest", IsolationForestReader)
