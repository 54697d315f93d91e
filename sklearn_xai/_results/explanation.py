"""Attributions together with everything needed to read them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from narwhals.dependencies import is_pandas_dataframe

from sklearn_xai._data.groups import FeatureGroups
from sklearn_xai._data.table import Table
from sklearn_xai._data.validation import as_table, find_columns
from sklearn_xai._results.labels import RowsByLabel, as_levels, row_positions
from sklearn_xai._results.names import as_mapping, renamed
from sklearn_xai._utils.storage import exported_by
from sklearn_xai._utils.types import Array, Rows

if TYPE_CHECKING:
    import pandas as pd

UNATTRIBUTED = "not attributed"
"""The name of what a method's values leave of the way from the base value to the prediction."""


@exported_by("sklearn_xai")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Explanation:
    """Attributions of rows, on a named scale.

    With a single output there is no output axis K. `explanation[rows]` selects rows by
    position, slice or mask, and always keeps the row axis. A mask that is a pandas Series is
    aligned with the rows by label. `explanation.loc[labels]` selects by index label.

    Attributes
    ----------
    values : ndarray of shape (n, p) or (n, p, K)
        The attributions. Interactions have shape (n, p, p) or (n, p, p, K).
    base_values : ndarray of shape (n,) or (n, K)
        What the attributions start from.
    predictions : ndarray of shape (n,) or (n, K)
        The model's output on `scale`.
    data : array, sparse matrix or frame
        The rows, as they were given.
    feature_names : list of str
        The p features or groups.
    output_names : list
        The K classes or targets.
    scale : str
        The unit of the values, such as "log-odds" or "probability".
    standard_errors : ndarray shaped like `values`, or None
        The sampling error of each value; None where the values are exact.
    method : str
        The method that gave the values, such as "SHAP".
    background_size : (int, int) or None
        How many background rows were used, of how many given.
    target_name : str or None
        The name of `y`, if it had one.
    members : list of lists of int, or None
        The columns of `data` behind each feature; None if they correspond one to one.
    input_names : list of str, or None
        The names that `rename` has given to the columns of `data`.
    final_predictions : ndarray shaped like `predictions`, or None
        Where `scale` is a margin, such as log-odds, the model's output after its link function.
    final_scale : str or None
        Their unit: "probability", or "prediction" for the target's own units.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn_xai import SHAPExplainer
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> explanation = SHAPExplainer(Ridge()).fit(X, y).explain(X)
    >>> explanation[:5].values.shape
    (5, 10)
    >>> explanation.importances().idxmax()
    'bmi'
    """

    values: Array
    base_values: Array
    predictions: Array
    data: Rows
    feature_names: list[str]
    output_names: list[Any] = field(default_factory=lambda: ["prediction"])
    scale: str = "prediction"
    standard_errors: Array | None = None
    method: str = "SHAP"
    background_size: tuple[int, int] | None = None
    target_name: str | None = None
    members: list[list[int]] | None = None
    input_names: list[str] | None = None
    final_predictions: Array | None = None
    final_scale: str | None = None

    _per_row: ClassVar[tuple[str, ...]] = ()
    """A subclass's arrays with a row axis only."""
    _per_output: ClassVar[tuple[str, ...]] = (
        "values",
        "base_values",
        "predictions",
        "standard_errors",
        "final_predictions",
    )
    """The arrays with a row axis first and, if there are several outputs, their axis last."""

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> Self:
        positions = row_positions(rows, len(self), self._row_labels)
        arrays = self._index(self._per_row + self._per_output, positions)
        return replace(self, data=self._table.take(positions).native, **arrays)

    @property
    def loc(self) -> RowsByLabel[Self]:
        """Rows by index label, as in pandas: `explanation.loc["C-1042"]`. The row axis stays."""
        return RowsByLabel(self.__getitem__, self._table.index)

    @property
    def n_outputs(self) -> int:
        return len(self.output_names)

    @property
    def has_interactions(self) -> bool:
        """Whether `values` holds a feature-by-feature matrix for each row."""
        return self.values.ndim - self.base_values.ndim == 2

    @property
    def scale_label(self) -> str:
        """The scale in words, for an axis: "log-odds of churn"."""
        return describe_scale(self.scale, self.output_names, self.target_name)

    def for_output(self, label: Any) -> Self:
        """The explanation of one class or target, without an output axis."""
        position = find_output(label, self.output_names)
        if self.n_outputs == 1:
            return self
        arrays = self._index(self._per_output, (..., position))
        return replace(self, output_names=[self.output_names[position]], **arrays)

    def rename(self, names: Any) -> Self:
        """The same explanation under other feature names, which its tables and plots then use.

        Parameters
        ----------
        names : list, dict or function
            A name for each column, as for an array or a sparse matrix; a dict from some present
            names, or an array's positions, to new ones; a vectoriser's `vocabulary_`; or a function
            from a present name to the new one.
        """
        mapping = as_mapping(names, self._input_names, self.feature_names)
        known = [*self.feature_names, *self._input_names]
        find_columns(mapping, list(dict.fromkeys(known)), "rename")
        return self._renamed(mapping)

    def importances(self) -> "pd.Series":
        """Each feature's mean absolute value over rows and outputs, in the features' order."""
        import pandas as pd

        sizes = np.abs(self._by_feature()).mean(axis=(0, 2))
        return pd.Series(sizes, index=self.feature_names, name="importance")

    def merge(self, groups: Any) -> "Explanation":
        """Sum columns, such as one-hot ones. The other features keep their values.

        Parameters
        ----------
        groups : dict or function
            `{"name": [features]}`, or a function from a feature's name to its group's.

        Notes
        -----
        A sum of Shapley values is not the Shapley value of the group as a whole: for that,
        give the explainer `feature_groups`. The standard errors of a sum are the sums of its
        parts', which is an upper bound whatever their correlation.
        """
        merged = FeatureGroups.from_names(self.feature_names, groups)
        order = np.argsort(merged.of_column, kind="stable")
        starts = np.searchsorted(merged.of_column[order], np.arange(len(merged)))

        def summed(array: Array) -> Array:
            for axis in (1, 2) if self.has_interactions else (1,):
                array = np.add.reduceat(array.take(order, axis), starts, axis)
            return array

        shared = {name: getattr(self, name) for name in Explanation.__dataclass_fields__}
        shared = {name: value for name, value in shared.items() if not name.startswith("_")}
        columns = self._members
        shared.update(
            values=summed(self.values),
            standard_errors=None if self.standard_errors is None else summed(self.standard_errors),
            feature_names=merged.names,
            members=[[j for part in parts for j in columns[part]] for parts in merged.members],
        )
        return Explanation(**shared)

    def feature_values(self, features: Any = None) -> "pd.DataFrame":
        """The data with one column per feature, or per name or position in `features`.

        A group of one-hot columns shows the name of the one that is set; other groups are NaN.
        """
        import pandas as pd

        table, members, names = self._table, self._members, self.feature_names
        inputs = self._input_names
        positions = find_columns(names if features is None else features, names, "features")
        columns = {names[i]: _group_value(table, members[i], inputs) for i in positions}
        return pd.DataFrame(columns).set_axis(table.index)

    def top_features(
        self, k: int = 3, direction: str = "both", *, exclude: Any = None
    ) -> "pd.DataFrame":
        """Each row's main reasons, largest magnitude first, under the input's index.

        Parameters
        ----------
        k : int, default=3
            How many reasons to give, up to the number of features.
        direction : {"both", "positive", "negative"}, default="both"
            "positive" gives only features that raise the output, and "negative" only those that
            lower it. If a row has too few, its remaining slots hold missing values.
        exclude : feature or list of features, optional
            Names or positions that are never given as a reason.

        Returns
        -------
        DataFrame
            The columns are `feature_1`, `value_1`, `attribution_1`, `feature_2` and so on. With
            several outputs, a row's reasons are for its highest one, which `output` names.
        """
        from sklearn_xai._results.reasons import top_features

        return top_features(self, k, direction, exclude)

    def cluster(self, n_clusters: int) -> Array:
        """Group the rows that are explained alike, by k-means on their attributions.

        Returns a label per row, shape (n,); 0 is the largest cluster. The centres are fitted to
        a fixed sample of 10,000 rows where there are more.
        """
        from sklearn_xai._results.patterns import cluster_labels

        width = len(self.feature_names) * self.n_outputs
        return cluster_labels(self._by_feature().reshape(len(self), width), n_clusters)

    def interaction_partners(self, feature: str | int) -> "pd.Series":
        """The other features by how strongly they interact with this one, strongest first.

        With interaction values, a strength is the pair's mean absolute value. Otherwise it is
        an estimate, good for ranking: the spread of this feature's attributions that the
        partner's data accounts for among rows with a like value of the feature.
        """
        from sklearn_xai._results.patterns import rank_partners

        return rank_partners(self, feature)

    def to_frame(self) -> "pd.DataFrame":
        """The values under the input's index, with the columns that `transform` gives."""
        import pandas as pd

        names = self.feature_names
        if self.has_interactions:
            names = [f"{first} × {second}" for first in names for second in names]
        columns = column_names(names, self.output_names)
        flat = self.values.reshape(len(self), len(columns))
        return pd.DataFrame(flat, index=self._table.index, columns=columns)

    def to_shap(self) -> Any:
        """The same as a `shap.Explanation`, for that package's plots. Needs shap."""
        import shap

        labels = [output_label(output) for output in self.output_names]
        return shap.Explanation(
            self.values,
            base_values=self.base_values,
            data=as_table(self.feature_values()).to_numpy(),
            feature_names=self.feature_names,
            output_names=labels if self.n_outputs > 1 else None,
            error_std=self.standard_errors,
        )

    def __repr__(self) -> str:
        kind = "interactions" if self.has_interactions else "values"
        rows = "1 row" if len(self) == 1 else f"{len(self):,} rows"
        shape = f"{rows} × {len(self.feature_names):,} features"
        if self.n_outputs > 1:
            shape += f" × {self.n_outputs} outputs"
        lines = [f"{type(self).__name__}: {self.method} {kind}, {shape}"]
        lines.append(f"  scale: {self.scale_label}")
        if self.background_size is not None:
            lines.append("  {:,} of {:,} background rows".format(*self.background_size))
        if len(self):
            if self.standard_errors is not None:
                lines.append(f"  mean standard error: {self.standard_errors.mean():.3g}")
            largest = self.importances().nlargest(5).items()
            lines.append("  mean |value|: " + ", ".join(f"{n} {v:.3g}" for n, v in largest))
        return "\n".join(lines)

    @property
    def _table(self) -> Table:
        return as_table(self.data)

    @property
    def _row_labels(self) -> "pd.Index | None":
        return self.data.index if is_pandas_dataframe(self.data) else None

    @property
    def _members(self) -> list[list[int]]:
        return self.members or [[column] for column in range(len(self.feature_names))]

    @property
    def _input_names(self) -> list[str]:
        return self.input_names or self._table.names

    def _renamed(self, mapping: Mapping[str, str]) -> Self:
        """Rename features and columns. A subclass also renames them in its own fields."""
        features, inputs = renamed(self.feature_names, mapping), renamed(self._input_names, mapping)
        return replace(self, feature_names=features, input_names=inputs)

    def _by_feature(self) -> Array:
        """The values as (n, p, K)."""
        values = self.values.sum(axis=2) if self.has_interactions else self.values
        return values.reshape(len(self), len(self.feature_names), self.n_outputs)

    def _index(self, names: tuple[str, ...], key: Any) -> Mapping[str, Any]:
        arrays = {name: getattr(self, name) for name in names}
        return {name: array[key] for name, array in arrays.items() if array is not None}


def output_label(output: Any) -> str:
    return "_".join(map(str, output)) if isinstance(output, tuple) else str(output)


def find_output(label: Any, outputs: list[Any]) -> int:
    for position, output in enumerate(outputs):
        is_equal = output == label  # NumPy compares a number with each part of a tuple.
        if isinstance(is_equal, bool | np.bool_) and is_equal:
            return position
    raise ValueError(
        f"There is no output {label!r}; the outputs are {outputs}. "
        "For the other class of a binary model, give the explainer `output=`."
    )


def describe_scale(scale: str, outputs: list[Any], target_name: str | None) -> str:
    if scale.startswith("share of"):  # Gini shares describe the trees, and not an output.
        return scale
    output = outputs[0] if len(outputs) == 1 else None
    if output is None or output == "prediction":
        subject = target_name
    elif target_name in (None, output):
        kind = "class" if scale in ("probability", "log-odds") else "output"
        subject = output if isinstance(output, str) else f"{kind} {output_label(output)}"
    else:
        subject = f"{target_name} = {output_label(output)}"
    return scale if subject is None else f"{scale} of {subject}"


def column_names(features: list[str], outputs: list[Any]) -> list[str]:
    """The names of flattened attributions: feature-major, and `feature_output` if need be."""
    if len(outputs) == 1:
        return list(features)
    return [f"{feature}_{output_label(output)}" for feature in features for output in outputs]


def _group_value(table: Table, columns: list[int], names: list[str]) -> "pd.Series":
    import pandas as pd

    if len(columns) == 1:
        return table.column(columns[0])
    parts = pd.concat([as_levels(table.column(j)) for j in columns], axis=1)
    if parts.isin([0, 1]).all(axis=None) and (parts.sum(axis=1) <= 1).all():
        flags = parts.to_numpy(dtype=bool)
        codes = np.where(flags.any(axis=1), flags.argmax(axis=1), -1)
        return pd.Series(pd.Categorical.from_codes(codes, [names[j] for j in columns]))
    return pd.Series(np.full(len(table), np.nan))
