"""The reader of LightGBM's models, from their text export, and the adapter of its `Booster`."""

import copy
import re
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, Self

import numpy as np
from narwhals.dependencies import is_pandas_dataframe
from scipy import sparse

from sklearn_xai._models import links
from sklearn_xai._models.reader import parsing
from sklearn_xai._models.registry import register_adapter, register_model
from sklearn_xai._models.trees.ensemble import Ensemble
from sklearn_xai._models.trees.readers import building, tables
from sklearn_xai._models.trees.readers.base import TreeReader, as_columns
from sklearn_xai._models.trees.readers.boosters import BoosterAdapter, real_names
from sklearn_xai._utils.types import Array, Rows
from sklearn_xai.exceptions import UnsupportedModelError

_ZERO = float(np.float32(1e-35))  # LightGBM reads magnitudes up to this as zero.
_NOTHING_MISSING, _ZERO_MISSING, _NAN_MISSING = range(3)


class LightGBMAdapter(BoosterAdapter):
    def __init__(self, booster: Any) -> None:
        super().__init__(booster)
        classes = None
        with suppress(UnsupportedModelError):
            if _header(booster).objective[0] in ("binary", "multiclass", "multiclassova"):
                classes = range(max(booster.num_model_per_iteration(), 2))
        self._describe(booster.num_feature(), training_columns(booster), classes)

    def _output(self, X: Rows) -> Array:
        return self.booster.predict(X)

    def for_target(self, y: Array) -> Self:
        """A binary booster keeps no labels. In training, those above zero were positive."""
        is_binary = hasattr(self, "classes_") and self.booster.num_model_per_iteration() == 1
        if not is_binary or y.dtype.kind not in "if":
            return self
        adapter, negative, positive = copy.copy(self), y[y <= 0], y[y > 0]
        if len(negative):
            adapter.classes_ = np.array([negative[0], positive[0] if len(positive) else 1])
        return adapter


class _Header(NamedTuple):
    objective: list[str]
    """The objective's name, then its options."""
    averages: bool


class _InputRules(NamedTuple):
    """What the splits ask of `encode`."""

    zero_is_missing: bool
    categorical: Array


class LightGBMReader(TreeReader):
    has_fast_predict = False

    @parsing()
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        booster = _booster_of(model)
        header = _header(booster)
        self._n_features, self._n_outputs = booster.num_feature(), booster.num_model_per_iteration()
        n_rounds = booster.current_iteration()
        if booster.best_iteration > 0:
            n_rounds = min(n_rounds, booster.best_iteration)
        self._divisor = n_rounds if header.averages else 1
        self._code_tables = [tables.code_table(each) for each in booster.pandas_categorical or []]
        self._rules: _InputRules | None = None
        self.objective = header.objective[0]
        self.link = _link(*header.objective)
        classifies = hasattr(model, "predict_proba")
        # With a custom objective, `predict_proba` gives the margin.
        gives_margin = classifies and header.objective == ["custom"]
        if classifies and self._n_outputs == 1 and not gives_margin:
            self.link = links.BothClasses(self.link)
        self.scale = "margin" if gives_margin else links.scale_of(self.link)
        self.method_scales = {"predict_proba": links.scale_of_probabilities(self.link)}
        if header.averages:  # Its `decision_function` adds up the trees that the margin averages.
            self.method_scales["decision_function"] = "decision function"

    def margin(self, X: Rows) -> Array:
        if isinstance(self.model, LightGBMAdapter):
            total = self.model.booster.predict(X, raw_score=True)
        else:
            total = sys.modules["lightgbm"].LGBMModel.predict(self.model, X, raw_score=True)
        return as_columns(total) / self._divisor

    @parsing()
    def read_trees(self) -> Ensemble:
        settings = self.model.get_params()  # The wrappers pass these on to every prediction.
        if str(settings.get("pred_early_stop")).lower() in ("true", "1", "+"):
            raise UnsupportedModelError("with pred_early_stop it skips trees on confident rows")
        trees = _Trees(_booster_of(self.model))
        self._rules = trees.input_rules()
        return trees.convert(self._n_outputs, self._divisor)

    def encode(self, X: Rows) -> Rows:
        if self._rules is None:
            self._rules = _Trees(_booster_of(self.model)).input_rules()
        floats = self._to_floats(tables.check_width(X, self._n_features))
        if len(self._rules.categorical):
            floats = self._whole_codes(floats, self._rules.categorical)
        if self._rules.zero_is_missing:
            floats = tables.with_missing(floats, lambda values: np.abs(values) <= _ZERO)
        return floats

    def _to_floats(self, X: Rows) -> Rows:
        if not tables.is_frame(X):
            is_converted = X.dtype == object and not isinstance(self.model, LightGBMAdapter)
            return tables.to_floats(X, "f8" if X.dtype == np.float64 or is_converted else "f4")
        dtypes = tables.dtypes_of(X)
        tables.refuse_text(X, dtypes, "LightGBM")
        positions = [position for position, dtype in enumerate(dtypes) if tables.is_category(dtype)]
        if not is_pandas_dataframe(X):
            if positions:
                raise ValueError("LightGBM takes categorical columns only in pandas frames.")
            return tables.to_floats(X, np.float64)
        columns = [tables.levels_and_codes(tables.column_at(X, each)) for each in positions]
        code_tables = self._code_tables
        if _booster_of(self.model).pandas_categorical is None:  # It was trained on an array.
            code_tables = [tables.code_table(levels) for levels, _ in columns]
        if len(positions) != len(code_tables):
            raise ValueError(
                f"X has {len(positions)} categorical columns, but LightGBM was trained with "
                f"{len(code_tables)}. Give the columns the dtypes that they had in training."
            )
        recoded = {
            position: tables.recode(*column, table)
            for position, column, table in zip(positions, columns, code_tables, strict=True)
        }
        # LightGBM picks a float type that holds every column, so a frame is never rounded.
        return tables.to_floats(X, np.float64, recoded)

    @staticmethod
    def _whole_codes(floats: Rows, categorical: Array) -> Rows:
        """Truncate codes as LightGBM does, and make NaN the unknown code that it is there."""
        floats = floats.copy()
        is_sparse = sparse.issparse(floats)
        values = floats.data if is_sparse else floats
        where = np.isin(floats.indices, categorical) if is_sparse else np.s_[:, categorical]
        values[where] = np.fmax(np.trunc(values[where]), -1)
        return floats


class _Trees:
    """The trees of LightGBM's text format, with each field joined over all of them."""

    @parsing()
    def __init__(self, booster: Any) -> None:
        text = _export(booster)
        self._lines: dict[bytes, list[bytes]] = {}
        for line in text[text.find(b"\nTree=") : text.find(b"\nend of trees")].split(b"\n"):
            field, _, numbers = line.partition(b"=")
            self._lines.setdefault(field, []).append(numbers)
        decision = self._field("decision_type", int)
        self._feature = self._field("split_feature", int)
        self._is_categorical, self._default_left = decision & 1 != 0, decision & 2 != 0
        self._missing_type = np.where(self._is_categorical, _NOTHING_MISSING, decision >> 2 & 3)

    def _field(self, name: str, dtype: type = float) -> Array:
        text = b" ".join(filter(None, self._lines.get(name.encode(), [])))
        return np.fromstring(text, dtype=dtype, sep=" ")

    def input_rules(self) -> _InputRules:
        zero_is_missing = bool((self._missing_type == _ZERO_MISSING).any())
        return _InputRules(zero_is_missing, np.unique(self._feature[self._is_categorical]))

    def convert(self, n_outputs: int, divisor: int) -> Ensemble:
        """Number all trees' splits first, and all their leaves after them."""
        n_leaves, rules = self._field("num_leaves", int), self.input_rules()
        self._check(n_leaves, rules)
        n_splits = n_leaves - 1
        first_split, first_leaf = building.starts(n_splits), building.starts(n_leaves)
        first_leaf += n_splits.sum()
        tree = np.repeat(np.arange(len(n_leaves)), n_splits)

        def padded(splits: Array, fill: int = 0) -> Array:
            return np.concatenate([splits, np.full(n_leaves.sum(), fill, dtype=splits.dtype)])

        def children(field: str) -> Array:
            child = self._field(field, int)
            numbers = np.where(child < 0, first_leaf[tree] + ~child, first_split[tree] + child)
            return padded(numbers, -1)

        threshold = self._field("threshold")
        bit_sets = self._bit_sets(threshold, tree)
        missing_left = np.where(self._missing_type, self._default_left, threshold >= 0)
        # `encode` leaves NaN in a categorical column only where it stands for the code zero.
        missing_left[list(bit_sets)] = [words[0] & 1 for words in bit_sets.values()]
        around_zero = np.where(threshold < 0, np.nextafter(-_ZERO, -1), _ZERO)
        leaf_value = self._field("leaf_value") / divisor
        counts = b" ".join(line or b"0" for line in self._lines[b"leaf_count"])
        leaf_counts = np.fromstring(counts, dtype=int, sep=" ")
        return Ensemble.from_nodes(
            roots=np.where(n_splits > 0, first_split, first_leaf),
            left=children("left_child"),
            right=children("right_child"),
            feature=padded(self._feature),
            threshold=padded(np.where(np.abs(threshold) <= _ZERO, around_zero, threshold)),
            missing_left=padded(missing_left),
            value=np.concatenate([np.zeros(len(tree)), leaf_value])[:, None],
            cover=np.concatenate([self._field("internal_count", int), leaf_counts]),
            gain=padded(self._field("split_gain")),
            intercept=np.zeros(n_outputs),
            first_output=np.arange(len(n_leaves)) % n_outputs,
            left_categories=bit_sets,
            absent=np.nan if rules.zero_is_missing else 0.0,
        )

    def _check(self, n_leaves: Array, rules: _InputRules) -> None:
        if not len(n_leaves):
            raise UnsupportedModelError("it has no trees")
        if self._field("is_linear", int).any():
            raise UnsupportedModelError("its leaves are linear models")
        if rules.zero_is_missing and (self._missing_type == _NAN_MISSING).any():
            raise UnsupportedModelError("only some of its trees read zero as missing")
        if np.isin(self._feature[~self._is_categorical], rules.categorical).any():
            raise UnsupportedModelError("it reads a column both as numbers and as categories")

    def _bit_sets(self, threshold: Array, tree: Array) -> dict[int, Array]:
        """A categorical split's threshold is the number of its bit set within its tree."""
        n_words = np.diff(self._field("cat_boundaries", int))
        bounds = np.append(0, np.cumsum(n_words[n_words > 0]))  # They fall back at each new tree.
        words = self._field("cat_threshold", np.uint32)
        splits = np.flatnonzero(self._is_categorical)
        first_set = building.starts(self._field("num_cat", int))
        sets = first_set[tree[splits]] + threshold[splits].astype(int)
        spans = zip(splits.tolist(), bounds[sets].tolist(), bounds[sets + 1].tolist(), strict=True)
        return {split: words[start:stop] for split, start, stop in spans}


def training_columns(model: Any) -> list[str] | None:
    return real_names(real_names(_booster_of(model).feature_name(), prefix="Column_"))


def stored_name(name: str) -> str:
    """A column's name as LightGBM keeps it."""
    return name.replace(" ", "_")


def _booster_of(model: Any) -> Any:
    if isinstance(model, LightGBMAdapter):
        return model.booster
    return getattr(model, "booster_", model)


def _export(booster: Any) -> bytes:
    """`model_to_string` would format a model twice if it is longer than a megabyte."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.txt")
        booster.save_model(str(path))
        return path.read_bytes()


@parsing()
def _header(booster: Any) -> _Header:
    text = booster.model_to_string(num_iteration=1).partition("\nfeature_names=")[0]
    objective = re.search("^objective=(.+)", text, re.MULTILINE)
    return _Header(objective[1].split() if objective else ["custom"], "\naverage_output" in text)


def _refuse_folds(boosters: Any) -> None:
    raise TypeError(
        "A lightgbm.CVBooster holds one model for each fold. Explain one of its `boosters`, "
        "or their mean as a function: lambda X: np.mean(cv_booster.predict(X), axis=0)."
    )


def _link(objective: str, *options: str) -> links.Link | None:
    if objective in ("binary", "multiclassova"):
        return links.Sigmoid(float(dict(option.split(":") for option in options)["sigmoid"]))
    known: dict[str, links.Link] = {
        "multiclass": links.Softmax(),
        "cross_entropy": links.Sigmoid(),
        "cross_entropy_lambda": links.softplus,
        "poisson": np.exp,
        "gamma": np.exp,
        "tweedie": np.exp,
    }
    return known.get(objective, links.signed_square if "sqrt" in options else None)


register_adapter("lightgbm.Booster", LightGBMAdapter)
register_adapter("lightgbm.CVBooster", _refuse_folds)
register_model(LightGBMAdapter, LightGBMReader)
register_model("lightgbm.LGBMModel", LightGBMReader)
