"""Credit on the edges of a causal graph."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from sklearn_xai._results.explanation import Explanation, column_names
from sklearn_xai._utils.storage import exported_by
from sklearn_xai._utils.types import Array

if TYPE_CHECKING:
    import pandas as pd


@exported_by("sklearn_xai.value_functions")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FlowExplanation(Explanation):
    """An `Explanation` whose `values` are the credit that starts at each feature.

    At each feature, its value and the `flows` into it add up to its `direct` credit and the
    `flows` out of it.

    Attributes
    ----------
    edges : list of (str, str)
        The graph's E edges, as (cause, effect).
    flows : ndarray of shape (n, E) or (n, E, K)
        The credit on each edge.
    direct : ndarray shaped like `values`
        The credit on each feature's edge into the model.
    flow_errors, direct_errors : ndarray or None
        Their standard errors; None where they are exact.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn_xai import ShapleyFlow
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> X = X[["bmi", "bp"]]
    >>> explanation = ShapleyFlow(Ridge(), [("bmi", "bp")]).fit(X, y).explain(X[:3])
    >>> list(explanation.edge_frame())
    ['bmi → bp', 'bmi → model', 'bp → model']
    """

    edges: list[tuple[str, str]]
    flows: Array
    direct: Array
    flow_errors: Array | None = None
    direct_errors: Array | None = None

    _per_output: ClassVar[tuple[str, ...]] = (
        *Explanation._per_output, "flows", "direct", "flow_errors", "direct_errors",
    )  # fmt: skip

    def edge_frame(self) -> "pd.DataFrame":
        """`flows` and `direct` under the input's index, with a column per edge and output."""
        import pandas as pd

        edges = [*self.edges, *((name, "model") for name in self.feature_names)]
        columns = column_names([" → ".join(edge) for edge in edges], self.output_names)
        credit = np.concatenate([self.flows, self.direct], axis=1).reshape(len(self), len(columns))
        return pd.DataFrame(credit, index=self._table.index, columns=columns)

    def _renamed(self, mapping: Mapping[str, str]) -> Self:
        edges = [(mapping.get(u, u), mapping.get(v, v)) for u, v in self.edges]
        return replace(super()._renamed(mapping), edges=edges)
