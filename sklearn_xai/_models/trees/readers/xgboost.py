"""The reader of XGBoost's models, from their binary export, and the adapter of its `Booster`."""

import json
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_dataframe
from scipy import sparse

from sklearn_xai._models import links
from sklearn_xai._models.linear import Linear
from sklearn_xai._models.reader import encode_numbers, parsing
from sklearn_xai._models.registry import is_from, register_adapter, register_model
from sklearn_xai._models.trees.ensemble import Ensemble
from sklearn_xai._models.trees.readers import building, tables, ubjson
from sklearn_xai._models.trees.readers.base import TreeReader, as_columns
from sklearn_xai._models.trees.readers.boosters import BoosterAdapter, real_names
from sklearn_xai._utils.types import Array, Rows
from sklearn_xai.exceptions import UnsupportedModelError

_LINKS: dict[str, links.Link] = {
    "binary:logistic": links.Sigmoid(),
    "reg:logistic": links.Sigmoid(),
    "binary:hinge": links.step,
    "multi:softprob": links.Softmax(),
    "multi:softmax": links.largest_output,
    "count:poisson": np.exp,
    "reg:gamma": np.exp,
    "reg:tweedie": np.exp,
    "survival:cox": np.exp,
    "survival:aft": np.exp,
}
_UNSIGNED_TYPES = (12, 14, 16)  # XGBoost's numbers for uint16, uint32 and uint64 categories.


class XGBoostAdapter(BoosterAdapter):
    def __init__(self, booster: Any) -> None:
        super().__init__(booster)
        self._settings = settings = _Settings()
        with suppress(UnsupportedModelError):
            self._settings = settings = _Settings.of(booster)
        classes = None
        if settings.objective.startswith("multi:"):
            classes = range(settings.n_outputs)
        elif settings.objective == "binary:logistic":
            classes = range(2)
        self._describe(booster.num_features(), training_columns(booster), classes)

    def _output(self, X: Rows) -> Array:
        if self._settings.objective == "multi:softmax":
            return links.Softmax()(self._predict(X, margin=True))
        return self._predict(X, margin=False)

    def _predict(self, X: Rows, margin: bool) -> Array:
        X = sparse.csr_matrix(X) if sparse.issparse(X) else X
        if self._settings.has_trees:
            return self.booster.inplace_predict(X, predict_type="margin" if margin else "value")
        matrix = sys.modules["xgboost"].DMatrix(X, enable_categorical=True)
        has_names = tables.is_frame(X)
        return self.booster.predict(matrix, output_margin=margin, validate_features=has_names)

    def _is_multilabel(self) -> bool:
        return self._settings.objective == "binary:logistic" and self._settings.n_outputs > 1


@dataclass
class _Settings:
    """With the defaults, a booster is only asked for its ordinary predictions."""

    version: tuple[int, ...] = ()
    objective: str = ""
    has_trees: bool = False
    n_features: int = 0
    n_outputs: int = 1

    @classmethod
    @parsing()
    def of(cls, booster: Any) -> "_Settings":
        config = json.loads(booster.save_config())
        learner, shape = config["learner"], config["learner"]["learner_model_param"]
        return cls(
            version=tuple(config["version"]),
            objective=learner["objective"]["name"],
            has_trees=learner["gradient_booster"]["name"] != "gblinear",
            n_features=int(shape["num_feature"]),
            n_outputs=max(int(shape["num_class"]), int(shape["num_target"])),
        )

    def link(self, classifies: bool) -> links.Link | None:
        link = _LINKS.get(self.objective)
        if self.n_outputs == 1:
            return links.BothClasses(link) if classifies else link
        if self.objective == "reg:quantileerror" and self.version >= (3, 3):
            return links.sorted_outputs
        if self.objective == "reg:expectileerror":
            return links.rising_outputs
        return links.Softmax() if classifies and self.objective == "multi:softmax" else link


class XGBoostReader(TreeReader):
    is_single_precision = True

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._settings = _Settings.of(_booster_of(model))
        self.objective = self._settings.objective
        # The tags of older wrappers do not tell scikit-learn that they classify.
        self.link = self._settings.link(classifies=hasattr(model, "predict_proba"))
        is_logit = self.objective == "binary:logitraw"
        self.scale = "log-odds" if is_logit else links.scale_of(self.link)
        self.method_scales = {"predict_proba": links.scale_of_probabilities(self.link)}
        missing = getattr(model, "missing", None)
        self._sentinel = None if missing is None or np.isnan(missing) else np.float32(missing)
        self._code_tables: dict[int, dict[Any, int]] | None = None

    def margin(self, X: Rows) -> Array:
        if isinstance(self.model, XGBoostAdapter):
            return as_columns(self.model._predict(X, margin=True))
        wrapper = sys.modules["xgboost"].XGBModel
        X = X.drop(columns="qid") if self._has_qid(X) else X
        return as_columns(wrapper.predict(self.model, X, output_margin=True))

    @parsing()
    def read_trees(self) -> Ensemble:
        stored = self._export()
        self._code_tables = _code_tables(stored)
        rounds = stored.get("iteration_indptr")
        if rounds is None:  # Before version 2.0, every round has equally many trees.
            n_parallel = int(stored["gbtree_model_param"]["num_parallel_tree"])
            rounds = range(0, len(stored["tree_info"]) + 1, n_parallel * self._settings.n_outputs)
        # The wrappers stop at the best round; a bare booster uses them all.
        n_trees = rounds[getattr(self.model, "best_iteration", len(rounds) - 2) + 1]
        if n_trees == 0:
            raise UnsupportedModelError("it has no trees")
        ensemble = _convert(stored, n_trees, self._settings.n_outputs)
        return replace(ensemble, intercept=self._intercept(ensemble, rounds[1]))

    def encode(self, X: Rows) -> Rows:
        if self._has_qid(X):
            if X.columns[-1] != "qid":
                raise UnsupportedModelError("its qid column is not the last of X")
            return np.pad(self.encode(X.iloc[:, :-1]), [(0, 0), (0, 1)])
        X = tables.check_width(X, self._settings.n_features)
        recoded = self._recode(X) if tables.is_frame(X) else {}
        floats = tables.to_floats(X, np.float32, recoded)
        if self._sentinel is not None:
            floats = tables.with_missing(floats, lambda values: values == self._sentinel)
            for position, codes in recoded.items():
                floats[:, position] = codes
        return floats

    def _has_qid(self, X: Rows) -> bool:
        return is_pandas_dataframe(X) and "qid" in X.columns and drops_qid(self.model)

    @parsing()
    def _export(self) -> dict[str, Any]:
        document = ubjson.decode(bytes(_booster_of(self.model).save_raw("ubj")))
        booster = document["learner"]["gradient_booster"]
        # Up to version 3.2, dart wraps a plain model and keeps its weights beside it.
        return booster | booster.get("gbtree", booster)["model"]

    def _intercept(self, ensemble: Ensemble, n_first_trees: int) -> Array:
        """Take the first round off a margin: each objective stores its base on its own scale."""
        row = np.full((1, self._settings.n_features), np.nan, dtype=np.float32)
        booster = _booster_of(self.model)
        margin = booster.inplace_predict(row, iteration_range=(0, 1), predict_type="margin")
        nodes = ensemble.nodes._replace(first_output=ensemble.nodes.first_output[:n_first_trees])
        return (as_columns(margin) - replace(ensemble, nodes=nodes).predict(row))[0]

    def _recode(self, frame: Rows) -> dict[int, Array]:
        """The training codes of a frame's categorical columns."""
        if self._code_tables is None:
            self._code_tables = _code_tables(self._export())
        dtypes, recoded = tables.dtypes_of(frame), {}
        tables.refuse_text(frame, dtypes, "XGBoost")
        for position, dtype in enumerate(dtypes):
            table = self._code_tables.get(position)
            if not tables.is_category(dtype):
                if table is not None:
                    raise _refusal(frame, position, "was categorical in training, and is not now")
                continue
            levels, codes = tables.levels_and_codes(tables.column_at(frame, position))
            if self._sentinel is not None:  # It is compared with the frame's own codes.
                codes = np.where(codes == self._sentinel, -1, codes)
            if not self._code_tables:  # It was trained on codes.
                table = tables.code_table(levels)
            elif table is None or (levels := _as_stored(levels, table)) - table.keys():
                raise _refusal(frame, position, "has a category that is not in the training set")
            recoded[position] = tables.recode(levels, codes, table)
        return recoded


class LinearBoosterReader(XGBoostReader):
    """XGBoost's "gblinear", to whose margin a missing value adds nothing."""

    @parsing()
    def read(self) -> Linear:
        weights = np.array(self._export()["weights"], dtype=np.float64)
        origin = np.zeros((1, self._settings.n_features))
        intercept = XGBoostAdapter(_booster_of(self.model))._predict(origin, margin=True)
        return Linear(weights.reshape(-1, self._settings.n_outputs)[:-1], as_columns(intercept)[0])

    def encode(self, X: Rows) -> Rows:
        numbers = super().encode(X).astype(np.float64)
        values = numbers.data if sparse.issparse(numbers) else numbers
        values[np.isnan(values)] = 0
        return encode_numbers(numbers)


def _find_reader(model: Any) -> XGBoostReader:
    has_trees = _Settings.of(_booster_of(model)).has_trees
    return (XGBoostReader if has_trees else LinearBoosterReader)(model)


def training_columns(model: Any) -> list[str] | None:
    return real_names(_booster_of(model).feature_names)


def drops_qid(model: Any) -> bool:
    """Whether the model takes a pandas column named "qid" for the queries, and not a feature."""
    # Rankers gained both that column and `score` in version 2.0.
    is_ranker = is_from(model, "xgboost", "XGBRanker") and hasattr(type(model), "score")
    return is_ranker and "qid" not in (training_columns(model) or [])


def _booster_of(model: Any) -> Any:
    if isinstance(model, XGBoostAdapter):
        return model.booster
    return model.get_booster() if hasattr(model, "get_booster") else model


def _cut(text: bytes, offsets: Any) -> list[bytes]:
    return [text[start:stop] for start, stop in pairwise(offsets)]


def _refusal(frame: Rows, position: int, problem: str) -> ValueError:
    return ValueError(
        f"Column {frame.columns[position]!r} {problem}, which XGBoost refuses. "
        "Give it the dtype that it had in training."
    )


def _as_stored(levels: list[Any], table: dict[Any, int]) -> list[Any]:
    """Levels in the form in which the model keeps them: text as bytes."""
    if not levels or not isinstance(levels[0], str):
        return levels
    encoded = [level.encode() for level in levels]
    if all(level in table for level in encoded):
        return encoded
    # Version 3.2 cuts the levels' bytes at offsets that count characters.
    return _cut(b"".join(encoded), [0, *accumulate(map(len, levels))])


def _code_tables(stored: dict[str, Any]) -> dict[int, dict[Any, int]]:
    columns = enumerate(stored.get("cats", {}).get("enc", []))
    return {position: _stored_levels(each) for position, each in columns if len(each["values"])}


def _stored_levels(column: dict[str, Any]) -> dict[Any, int]:
    values = np.asarray(column["values"])
    if column.get("type") in _UNSIGNED_TYPES:  # They are written as signed integers.
        values = values.view(values.dtype.str.replace("i", "u"))
    levels = _cut(values.tobytes(), column["offsets"]) if "offsets" in column else values.tolist()
    return {level: code for code, level in reversed(list(enumerate(levels)))}


def _convert(stored: dict[str, Any], n_trees: int, n_outputs: int) -> Ensemble:
    trees = stored["trees"][:n_trees]
    sizes = np.array([len(tree["split_conditions"]) for tree in trees])
    roots = building.starts(sizes)

    def gather(field: str) -> Array:
        return np.concatenate([tree[field] for tree in trees], dtype=trees[0][field].dtype.type)

    condition = gather("split_conditions")
    left, right = gather("left_children"), gather("right_children")
    widths = {int(tree["tree_param"]["size_leaf_vector"]) for tree in trees}
    if len(widths) > 1:
        raise UnsupportedModelError("it mixes trees with and without vector leaves")
    value = condition[:, None]
    if (width := max(widths)) > 1:  # A leaf's right child is its row among its tree's vectors.
        if "leaf_weights" not in trees[0]:
            raise UnsupportedModelError("XGBoost exports vector leaves in full only from 3.2")
        n_vectors = np.array([len(tree["leaf_weights"]) // width for tree in trees])
        rows = np.repeat(building.starts(n_vectors), sizes) + np.where(left < 0, right, 0)
        value = gather("leaf_weights").reshape(-1, width)[rows]
    left, right = building.number_through(left, sizes), building.number_through(right, sizes)
    if "weight_drop" in stored:
        value = value * np.repeat(stored["weight_drop"][:n_trees], sizes)[:, None]

    # XGBoost sends the listed categories right and all others left, so the children swap.
    listed = _listed_categories(trees, roots, left)
    swap, missing_left = list(listed), gather("default_left") != 0
    left[swap], right[swap], missing_left[swap] = right[swap], left[swap], ~missing_left[swap]
    return Ensemble.from_nodes(
        roots=roots,
        left=left,
        right=right,
        feature=gather("split_indices"),
        threshold=np.nextafter(condition, np.float32(-np.inf)),  # Its own rule is `<`.
        missing_left=missing_left,
        value=value,
        cover=gather("sum_hessian"),
        gain=gather("loss_changes"),
        intercept=np.zeros(n_outputs),
        first_output=np.array(stored["tree_info"][:n_trees]),
        left_categories=listed,
        absent=np.nan,
    )


def _listed_categories(trees: list[dict[str, Any]], roots: Array, left: Array) -> dict[int, Array]:
    """The bit set of each categorical split. A split that was pruned is still in the export."""
    listed = {}
    for tree, root in zip(trees, roots.tolist(), strict=True):
        fields = (tree[f"categories_{name}"].tolist() for name in ("nodes", "segments", "sizes"))
        for node, start, size in zip(*fields, strict=True):
            if left[root + node] >= 0:
                listed[root + node] = building.bit_set(tree["categories"][start : start + size])
    return listed


register_adapter("xgboost.Booster", XGBoostAdapter)
register_model(XGBoostAdapter, _find_reader)
register_model("xgboost.XGBModel", _find_reader)
