"""Each row's main reasons, as a table."""

from typing import Any

import numpy as np
import pandas as pd

from sklearn_xai._data.validation import check_count, check_option, find_columns

_ROUNDING = 1e-12


def top_features(explanation: Any, k: int, direction: str, exclude: Any) -> pd.DataFrame:
    """The table that `Explanation.top_features` describes."""
    check_count("k", k)
    check_option("direction", direction, ["both", "positive", "negative"])
    excluded = (
        [] if exclude is None else find_columns(exclude, explanation.feature_names, "exclude")
    )
    shape = len(explanation), explanation.n_outputs
    rows = np.arange(len(explanation))
    highest = explanation.predictions.reshape(shape).argmax(axis=1)
    values = explanation._by_feature()[rows, :, highest]

    strengths = np.abs(values)
    if direction != "both":
        # What only rounding has moved from zero is no reason in either direction.
        base = explanation.base_values.reshape(shape)[rows, highest]
        noise = _ROUNDING * (np.nansum(strengths, axis=1) + np.abs(base))
        sign = 1 if direction == "positive" else -1
        strengths[~(sign * values > noise[:, None])] = np.nan
    strengths[:, excluded] = np.nan
    ranked = np.argsort(-strengths, axis=1, kind="stable")[:, :k]  # NaN is sorted last.

    shown, places = np.unique(ranked, return_inverse=True)
    data = explanation.feature_values(shown).to_numpy(dtype=object)
    names = np.array(explanation.feature_names, dtype=object)
    table: dict[str, Any] = {}
    if explanation.n_outputs > 1:
        table["output"] = [explanation.output_names[output] for output in highest]
    for rank, features in enumerate(ranked.T):
        is_empty = np.isnan(strengths[rows, features])
        cells = data[rows, places.reshape(ranked.shape)[:, rank]]
        table[f"feature_{rank + 1}"] = np.where(is_empty, None, names[features])
        table[f"value_{rank + 1}"] = np.where(is_empty, None, cells)
        table[f"attribution_{rank + 1}"] = np.where(is_empty, np.nan, values[rows, features])
    return pd.DataFrame(table, index=explanation._table.index).infer_objects()
