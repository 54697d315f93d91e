"""Any method's importances, with their spread."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from sklearn.utils.validation import check_is_fitted

from sklearn_xai._explainers.permutation.scorers import default_scoring
from sklearn_xai._models.wrappers import as_model
from sklearn_xai._results.explanation import Explanation
from sklearn_xai._results.names import renamed
from sklearn_xai._results.scores import readable
from sklearn_xai._results.texts import TextExplanation
from sklearn_xai._utils.types import Array
from sklearn_xai.plots import _style as style
from sklearn_xai.plots._marks import THICKNESS, whiskers, write_amounts
from sklearn_xai.plots._select import largest


class _Scores(NamedTuple):
    means: pd.Series
    label: str
    spreads: Any = None
    spread_name: str = "standard deviation"


def importances(
    source: Any,
    *,
    errors: Any = None,
    scoring: str | None = None,
    max_features: int | None = 15,
    display_names: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Importances as bars, largest first, with error bars where the method repeats itself.

    The error bars are one standard deviation over repeats and folds, or for `SAGEImportance` one
    standard error. A group of columns has one bar. What a selector drops is grey.

    Parameters
    ----------
    source : fitted explainer or selector, explanation, or Series
        Anything with `feature_importances_` will do. A Series is indexed by feature, and its
        name labels the axis.
    errors : Series or array of shape (n_features,), optional
        The lengths of the error bars, in place of the source's own.
    scoring : str, optional
        Which scorer to show, if a `PermutationImportance` has several; by default the first.
    max_features : int or None, default=15
        How many features to show.
    display_names : dict, list or function, optional
        Names to show in place of the features' own, as in `Explanation.rename`.
    ax : matplotlib Axes, optional
        Where to draw; a new figure by default.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn_xai import PermutationImportance, plots
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> ax = plots.importances(PermutationImportance(Ridge(), scoring="r2").fit(X, y))
    """
    scores = _read(source, scoring)
    means = scores.means.to_numpy(dtype=np.float64, na_value=np.nan)
    if not len(means) or np.isinf(means).any():
        raise ValueError("There must be at least one importance, and none may be infinite.")
    spreads = scores.spreads if errors is None else _aligned(errors, scores.means.index)
    shown = largest(means, max_features)
    is_kept = source.get_support() if hasattr(source, "get_support") else np.full(len(means), True)
    is_kept = is_kept[one_per_group(source)][shown]
    lengths = np.zeros(len(shown)) if spreads is None else np.nan_to_num(spreads[shown])

    names = renamed(scores.means.index, display_names)
    ax = style.prepare_rows(ax, [names[feature] for feature in shown])
    widths = np.nan_to_num(means[shown])
    colors = np.where(is_kept, style.BLUE, style.NEUTRAL)
    ax.barh(range(len(shown)), widths, THICKNESS, color=colors)
    if spreads is not None:
        whiskers(ax, widths, lengths)
    ax.axvline(0, color=style.MUTED, linewidth=0.8)
    write_amounts(ax, means[shown], np.maximum(widths + lengths, 0))
    style.name_axes(ax, scores.label)
    style.note(
        ax,
        f"± 1 {scores.spread_name}" * (errors is None and spreads is not None),
        "grey: not selected" * (not is_kept.all()),
        style.share(len(shown), len(means), "features"),
    )
    return ax


def input_names(source: Any, count: int) -> list[str]:
    """The names of an estimator's `count` scores: its groups', columns' or words'."""
    for attribute in ("vocabulary_", "feature_groups_", "feature_names_in_"):
        if len(names := getattr(source, attribute, ())) == count:
            return [str(name) for name in names]
    return [f"x{column}" for column in range(count)]


def one_per_group(source: Any) -> Array | slice:
    """Each group's first column, for a selector: it repeats a group's results for all members."""
    if not (hasattr(source, "ranking_") and hasattr(source, "feature_groups_")):
        return slice(None)
    return np.sort(np.unique(source.ranking_, return_index=True)[1])


def _read(source: Any, scoring: str | None) -> _Scores:
    if isinstance(source, pd.Series):
        return _Scores(source, "importance" if source.name is None else str(source.name))
    if isinstance(source, Explanation | TextExplanation):
        return _Scores(source.importances(), _unit_of(source))
    if hasattr(source, "fit"):
        check_is_fitted(source)
    if hasattr(source, "loss_name_"):
        means, label = _named(source, source.importances_mean_), f"{source.loss_name_} saved"
        return _Scores(means, f"SAGE value ({label})", source.standard_errors_, "standard error")
    if hasattr(source, "importances_mean_"):
        return _score_drops(source, scoring)
    columns = one_per_group(source)
    if hasattr(source, "importance_history_"):
        history = pd.DataFrame(np.asarray(source.importance_history_)[:, columns])
        spreads = history.std(ddof=0).to_numpy()
        return _Scores(_named(source, history.mean()), "mean importance over iterations", spreads)
    spreads = getattr(source, "importances_std_", 0)  # Zero without folds.
    spreads = np.asarray(spreads)[columns] if np.any(spreads) else None
    for attribute in ("group_importances_", "feature_importances_"):
        if hasattr(source, attribute):
            means = np.asarray(getattr(source, attribute))[columns]
            return _Scores(_named(source, means), _unit(source), spreads)
    raise TypeError(
        "This plot takes a fitted explainer or selector, or a Series such as "
        f"explanation.importances(); got {type(source).__name__}."
    )


def _score_drops(source: Any, scoring: str | None) -> _Scores:
    means, spreads = source.importances_mean_, source.importances_std_
    if not isinstance(means, dict):
        key = _score_name(source)
        means, spreads = {key: means}, {key: spreads}
    name = next(iter(means)) if scoring is None else scoring
    if name not in means:
        raise ValueError(f"scoring must be one of {list(means)}; got {scoring!r}.")
    change = "rise" if str(name).startswith("neg_") else "drop"
    label = f"{change} in {readable(str(name))} when shuffled"
    return _Scores(_named(source, means[name]), label, np.asarray(spreads[name]))


def _score_name(source: Any) -> str:
    """The name of a permutation importance's only score, or "score" if it has none."""
    scoring = getattr(source, "scoring", None)
    if scoring is None and hasattr(source, "estimator_"):
        with suppress(ValueError):  # A ranker has a default only together with its table.
            scoring = default_scoring(as_model(source.estimator_))
    return scoring if isinstance(scoring, str) else "score"


def _named(source: Any, scores: Any) -> pd.Series:
    return pd.Series(np.asarray(scores), index=input_names(source, len(scores)))


def _unit(source: Any) -> str:
    if isinstance(getattr(source, "scale_", None), str):
        return f"SHAP importance ({source.scale_})"
    # An explanation of no rows still names its method and scale.
    if hasattr(source, "background_"):
        return _unit_of(source.explain(source.background_[:0]))
    if hasattr(source, "vocabulary_") and hasattr(source, "explain"):
        return _unit_of(source._explanation(source._sample.take(slice(0))))
    return f"importance in {type(source).__name__}"


def _unit_of(explanation: Explanation | TextExplanation) -> str:
    return f"{explanation.method} importance ({explanation.scale_label})"


def _aligned(errors: Any, names: pd.Index) -> Array:
    if isinstance(errors, pd.Series) and not errors.index.equals(names):
        if len(absent := names.difference(errors.index)):
            raise ValueError(f"errors has no entry for {absent[:5].tolist()}.")
        errors = errors[names]
    lengths = np.asarray(errors, dtype=np.float64)
    if lengths.shape != (len(names),) or (lengths < 0).any():
        raise ValueError(f"errors must hold {len(names)} lengths, none negative; got {errors!r}.")
    return lengths
