"""What a comparison found, gathered from its folds."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import stats

from sklearn_xai._data.background import SAMPLED_BACKGROUND_ROWS
from sklearn_xai._explainers.dependence.axes import Axis, ordered_values
from sklearn_xai._explainers.dependence.partial import PartialDependence
from sklearn_xai._explainers.folds import TrainingSet
from sklearn_xai._reports.evaluation import N_DISPUTED, Evaluation, Outcome
from sklearn_xai._reports.folds import Fold
from sklearn_xai._results.curves import Curves
from sklearn_xai._results.explanation import Explanation
from sklearn_xai._utils.types import Array

MAX_CLUSTERED_COLUMNS = 1000
CROWD = 10
"""A value is nobody's own if this many rows share it."""
_N_CURVES, _GRID_POINTS, _MAX_LEVELS = 6, 30, 12

Outcomes = dict[str, list[Outcome]]


class Lead(NamedTuple):
    """How far the best model is ahead of the next."""

    mean: float
    margin: float
    """Half of its 95% interval."""
    n_wins: int


Dependence = tuple[dict[str, Curves], Array]
"""Each model's curve of one feature, and a mask of the grid points that tell of no individual."""


@dataclass(frozen=True)
class Findings:
    """All that the report shows. The fields are plain data and public results, and are stored."""

    scores: pd.DataFrame
    fold_scores: pd.DataFrame
    fit_times: pd.Series
    ranking: list[str]
    lead_numbers: tuple[float, float, int] | None
    importances: pd.DataFrame
    explanations: dict[str, Explanation]
    disputed: dict[str, Explanation]
    disputed_keys: list[Any]
    mean_gap: float
    """The mean distance from a held-out row's lowest prediction to its highest."""
    feature_gaps: pd.Series
    """The same for each feature's SHAP values."""
    dependences: list[Dependence]
    cluster_drops: dict[tuple[str, ...], pd.Series]
    n_rows: int
    n_folds: int
    n_held_out: int

    @property
    def lead(self) -> Lead | None:
        """None if there is only one model."""
        return None if self.lead_numbers is None else Lead(*self.lead_numbers)

    @classmethod
    def of(
        cls, evaluation: Evaluation, folds: list[Fold], results: list[dict[str, Outcome]]
    ) -> Self:
        outcomes = {name: [result[name] for result in results] for name in evaluation.models}
        data = next(iter(evaluation.data.values()))
        names, weights = data.table.names, data.weights
        weights = np.ones(len(data.table)) if weights is None else weights
        scores, fold_scores = _scores(outcomes, list(evaluation.scorings))
        first = scores.columns[0]
        ranking = scores[first].sort_values(ascending=False, kind="stable").index.tolist()

        rows, explanations, disputed_rows, disputed = _explanations(outcomes, folds, data)
        values = np.array([explanation.values for explanation in explanations.values()])
        shares = weights[rows] / weights[rows].sum()
        drops = pd.DataFrame({m: np.mean([o.drops for o in outcomes[m]], 0) for m in outcomes})
        importances = {
            ("shap", m): np.sum([o.importances for o in outcomes[m]], 0) for m in outcomes
        }
        importances |= {("permutation", m): drops[m].to_numpy()[: len(names)] for m in outcomes}
        for model, each in outcomes.items():
            if gini := [outcome.gini for outcome in each if outcome.gini is not None]:
                importances["gini", model] = np.mean(gini, axis=0)
        table = pd.DataFrame(importances, index=pd.Index(names, name="feature"))

        held_out = np.concatenate([fold.test for fold in folds])
        predictions = [np.concatenate([o.predictions for o in each]) for each in outcomes.values()]
        return cls(
            scores=scores,
            fold_scores=fold_scores,
            fit_times=pd.Series({m: sum(o.fit_time for o in outcomes[m]) for m in outcomes}),
            ranking=ranking,
            lead_numbers=_lead(fold_scores[first], scores[first], ranking, folds),
            importances=table.rename_axis(columns=["method", "model"]),
            explanations=explanations,
            disputed=disputed,
            disputed_keys=data.table.index[disputed_rows].tolist(),
            mean_gap=float(np.average(np.ptp(predictions, axis=0), weights=weights[held_out])),
            feature_gaps=pd.Series(shares @ np.ptp(values, axis=0), index=names),
            dependences=_dependences(evaluation, data, table["shap"].mean(axis=1)),
            cluster_drops={
                tuple(names[j] for j in cluster): drops.iloc[position]
                for position, cluster in enumerate(evaluation.clusters, start=len(names))
            },
            n_rows=len(data.table),
            n_folds=len(folds),
            n_held_out=len(np.unique(held_out)),
        )


def _scores(outcomes: Outcomes, scorers: list[str]) -> tuple[pd.DataFrame, pd.DataFrame]:
    by_fold = pd.DataFrame(
        {
            (scorer, model): [part[scorer] for o in each for part in o.part_scores]
            for scorer in scorers
            for model, each in outcomes.items()
        }
    ).rename_axis(index="fold", columns=["scorer", "model"])
    scores = pd.DataFrame(index=pd.Index(list(outcomes), name="model"))
    for scorer in scorers:
        scores[scorer] = [np.mean([o.scores[scorer] for o in each]) for each in outcomes.values()]
        scores[f"{scorer}_std"] = by_fold[scorer].std(ddof=0)
    return scores, by_fold


def _lead(by_fold: pd.DataFrame, means: pd.Series, ranking: list[str], folds: list[Fold]) -> Any:
    if len(ranking) < 2:
        return None
    gains = by_fold[ranking[0]] - by_fold[ranking[1]]
    margin = np.inf
    if len(gains) > 1:
        # Nadeau and Bengio's correction, for folds that share their training rows.
        overlap = np.mean([len(f.test) / len(f.train) for f in folds]) if len(folds) > 1 else 0
        margin = (
            stats.t.ppf(0.975, len(gains) - 1) * gains.std() * (1 / len(gains) + overlap) ** 0.5
        )
    return means[ranking[0]] - means[ranking[1]], margin, int((gains > 0).sum())


def _explanations(
    outcomes: Outcomes, folds: list[Fold], data: TrainingSet
) -> tuple[Array, dict[str, Explanation], Array, dict[str, Explanation]]:
    """The sample's positions and each model's explanation of it; then those of the disputed."""
    first = next(iter(outcomes.values()))
    rows = np.concatenate([outcome.rows for outcome in first])
    is_sample = [
        np.arange(len(o.rows)) < len(f.explained) for o, f in zip(first, folds, strict=True)
    ]
    joined = {name: _joined(each, rows, data) for name, each in outcomes.items()}
    sample = np.flatnonzero(np.concatenate(is_sample))
    sample = sample[np.argsort(rows[sample])]
    gaps = pd.Series(np.ptp([each.predictions for each in joined.values()], axis=0))
    worst = gaps[gaps > 0].groupby(rows[gaps > 0]).idxmax()  # Repeated folds hold a row out twice.
    disputed = gaps[worst].nlargest(N_DISPUTED).index.to_numpy()
    of_sample, of_disputed = ({m: e[at] for m, e in joined.items()} for at in (sample, disputed))
    return rows[sample], of_sample, rows[disputed], of_disputed


def _joined(outcomes: list[Outcome], rows: Array, data: TrainingSet) -> Explanation:
    parts = [outcome.explanation for outcome in outcomes]
    fields: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name in ("values", "base_values", "predictions")
    }
    if any(part.standard_errors is not None for part in parts):
        errors = [0 * p.values if p.standard_errors is None else p.standard_errors for p in parts]
        fields["standard_errors"] = np.concatenate(errors)
    size = parts[0].background_size
    return replace(
        parts[0],
        data=data.table.take(rows).native,
        background_size=size and (size[0], len(data.table)),
        **fields,
    )


def _dependences(evaluation: Evaluation, data: TrainingSet, sizes: pd.Series) -> list[Dependence]:
    """The leading features' curves, by the last fold's models and on one grid."""
    explainers = {
        name: evaluation.on_background(
            PartialDependence, model, max_background=SAMPLED_BACKGROUND_ROWS
        )
        for name, (model, _) in evaluation.last_fits.items()
    }
    table = data.table if data.weights is None else data.table.take(data.weights.nonzero()[0])
    found = []
    for feature in sizes[sizes > 0].nlargest(_N_CURVES).index:
        column = table.column(table.names.index(feature))
        count = _MAX_LEVELS if ordered_values(column) is None else _GRID_POINTS
        axis = Axis.of(column, False, count, (0.05, 0.95))
        along: dict[str, Any] = {"grids": (axis.grid,), "all_deciles": (axis.deciles,)}
        curves = {
            name: replace(explainer.curves(feature, grid=axis.values), trace=None, **along)
            for name, explainer in explainers.items()
        }
        found.append((curves, _is_common(axis, column)))
    return found


def _is_common(axis: Axis, column: pd.Series) -> Array:
    """Levels that a crowd shares, and evenly spaced numbers with a crowd on either side."""
    if axis.is_categorical:
        counts = column.value_counts().to_dict()
        sizes = [column.isna().sum() if pd.isna(x) else counts.get(x, 0) for x in axis.values]
        return np.array(sizes) >= CROWD
    values, grid = (np.asarray(ordered_values(x)) for x in (column, pd.Series(axis.values)))
    values = np.sort(values[np.isfinite(values)])
    below, up_to = (np.searchsorted(values, grid, side) for side in ("left", "right"))
    if len(np.unique(values)) < _GRID_POINTS:
        return up_to - below >= CROWD
    return np.minimum(up_to, len(values) - below) >= CROWD
