"""The reader of scikit-learn's histogram gradient boosting."""

from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from sklearn_xai._models import links
from sklearn_xai._models.reader import parsing
from sklearn_xai._models.registry import register_model
from sklearn_xai._models.trees.ensemble import Ensemble
from sklearn_xai._models.trees.readers import building
from sklearn_xai._models.trees.readers.base import as_columns
from sklearn_xai._models.trees.readers.scikit_inputs import ScikitReader
from sklearn_xai._utils import private
from sklearn_xai._utils.types import Array, Rows


class HistGradientBoostingReader(ScikitReader):
    dtype = np.float64
    has_fast_predict = False

    @parsing()
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        known: dict[str, links.Link | None] = {
            "IdentityLink": None,
            "LogLink": np.exp,
            "LogitLink": links.Sigmoid(),
            "MultinomialLogit": links.Softmax(),
        }
        link = private.hist_link(model)
        self.link = known.get(type(link).__name__, link.inverse)
        if is_classifier(model) and model.n_trees_per_iteration_ == 1:
            self.link = links.BothClasses(self.link)
        self.scale = links.scale_of(self.link)

    def margin(self, X: Rows) -> Array:
        return as_columns(private.hist_margin(self.model, X))

    @parsing()
    def read_trees(self) -> Ensemble:
        model = self.model
        trees, start = private.hist_trees(model)
        sizes = np.array([len(tree.nodes) for tree in trees])
        roots = building.starts(sizes)
        nodes = building.join_records(tree.nodes for tree in trees)
        is_split, offset = nodes["is_leaf"] == 0, np.repeat(roots, sizes)
        categorical = np.flatnonzero(is_split & (nodes["is_categorical"] != 0))
        owners = np.searchsorted(roots, categorical, side="right") - 1
        rows = nodes["bitset_idx"][categorical]
        return Ensemble.from_nodes(
            roots=roots,
            left=np.where(is_split, nodes["left"] + offset, -1),
            right=nodes["right"] + offset,
            feature=self._input_columns[nodes["feature_idx"]],
            threshold=nodes["num_threshold"],
            missing_left=nodes["missing_go_to_left"],
            value=nodes["value"][:, None],
            cover=nodes["count"],
            gain=nodes["gain"],
            intercept=start,
            first_output=np.arange(len(trees)) % model.n_trees_per_iteration_,
            left_categories={
                node: trees[owner].raw_left_cat_bitsets[row]
                for node, owner, row in zip(categorical.tolist(), owners, rows, strict=True)
            },
        )

    @cached_property
    def _input_columns(self) -> Array:
        """The input column behind each of the model's own, which put the categorical ones first."""
        if self.model.is_categorical_ is None:
            return np.arange(self.model.n_features_in_)
        return np.argsort(~self.model.is_categorical_, kind="stable")

    def _accepts(self, floats: Array) -> bool:
        return True

    def _validate(self, X: Rows) -> Rows:
        floats = private.hist_input(self.model, X)
        return floats[:, np.argsort(self._input_columns)] if self._code_tables else floats


register_model("sklearn.HistGradientBoostingClassifier", HistGradientBoostingReader)
register_model("sklearn.HistGradientBoostingRegressor", HistGradientBoostingReader)
