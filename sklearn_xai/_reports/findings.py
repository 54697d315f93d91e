"""What a comparison found, gathered from its folds."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from statistics import fmean
from typing import Any, Self

import numpy as np
import pandas as pd

from sklearn_xai._explainers.folds import TrainingSet
from sklearn_xai._reports import leads
from sklearn_xai._reports.checks.finding import Finding, as_frame
from sklearn_xai._reports.checks.run import run_checks
from sklearn_xai._reports.checks.scores import no_gain, overfitting
from sklearn_xai._reports.dependences import Dependence, dependences
from sklearn_xai._reports.disputes import disputed
from sklearn_xai._reports.evaluation import Evaluation, FoldResult, Outcome
from sklearn_xai._reports.folds import Fold
from sklearn_xai._reports.scores import OF_PROBABILITIES, OF_REGRESSORS, measure
from sklearn_xai._reports.segments import Segment, named_segments, weakest_segments
from sklearn_xai._results.explanation import Explanation
from sklearn_xai._results.performance import actual_values
from sklearn_xai._results.predictions import HeldOutPredictions
from sklearn_xai._utils.types import Array

MAX_CLUSTERED_COLUMNS = 1000

Outcomes = dict[str, list[Outcome]]
"""Each model's outcome in each fold."""


@dataclass(frozen=True)
class Findings:
    """All that the report shows. The fields are plain data and public results, and are stored.

    A comparison that release 0.1.0 saved lacks the fields that have a default.
    """

    scores: pd.DataFrame
    fold_scores: pd.DataFrame
    fit_times: pd.Series
    ranking: list[str]
    lead_numbers: tuple[float, float, int] | None
    rivals: list[str]
    """The models that are not clearly behind the best."""
    importance_scorer: str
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

    negated: list[str] = field(default_factory=list)
    """The scorers that are losses with their sign turned."""
    is_averaged: bool = False
    """Whether the areas under curves are means over the classes."""
    baseline_scores: pd.Series | None = None
    training_scores: pd.DataFrame | None = None
    predict_times: pd.Series | None = None
    held_out: HeldOutPredictions | None = None
    class_importances: dict[int, pd.DataFrame] = field(default_factory=dict)
    """The mean absolute SHAP values (features × models), by the position of the class."""
    loss_gaps: pd.DataFrame | None = None
    losses: pd.Series | None = None
    """Each model's mean of the loss that `loss_gaps` splits."""
    disputed_outcomes: list[Any] = field(default_factory=list)
    segment_scores: pd.DataFrame | None = None
    weakest_segments: pd.DataFrame | None = None
    checks: pd.DataFrame | None = None
    """In a message, "{feature}" stands for the feature's display name."""
    provenance: dict[str, Any] = field(default_factory=dict)

    @property
    def lead(self) -> leads.Lead | None:
        """The lead over the first rival, or else the second best; None if there is one model."""
        return None if self.lead_numbers is None else leads.Lead(*self.lead_numbers)

    def checks_with(self, labels: Mapping[str, str]) -> pd.DataFrame | None:
        """The checks' findings, with these names for the features in their messages."""
        if self.checks is None:
            return None
        pairs = zip(self.checks["message"], self.checks["feature"], strict=True)
        messages = [
            text if name is None else text.replace("{feature}", labels[name], 1)
            for text, name in pairs
        ]
        return self.checks.assign(message=pd.Series(messages, dtype=object))

    @classmethod
    def of(
        cls,
        evaluation: Evaluation,
        folds: list[Fold],
        results: list[FoldResult],
        segments: list[int],
        provenance: dict[str, Any],
    ) -> Self:
        """`segments` are the positions of the columns by which the user wants scores."""
        outcomes = {m: [result.outcomes[m] for result in results] for m in evaluation.models}
        data, seed = evaluation.rows, evaluation.seed
        held_out = _held_out(evaluation, folds, outcomes)
        scores, score_checks = _score_fields(evaluation, folds, results, outcomes)
        best = scores["ranking"][0]
        importances = _importance_fields(evaluation, outcomes, best)
        explained = _explanation_fields(evaluation, folds, results, outcomes)

        shap = reduce(pd.DataFrame.add, importances["class_importances"].values())
        splits = [(fold.train, fold.test) for fold in folds]
        checks = run_checks(data, held_out, splits, explained["explanations"], shap, seed)
        of_class = [each[:, held_out.output] for each in held_out.predictions.values()]
        groups, positive = data.split_params.get("groups"), evaluation.scoring.positive
        named = named_segments(data.table, held_out, segments)
        weakest = weakest_segments(data.table, held_out, best, seed, groups)
        # A stored comparison must name no private class.
        weakest["conditions"] = [tuple(map(tuple, each)) for each in weakest["conditions"]]
        return cls(
            **scores,
            **importances,
            **explained,
            held_out=held_out,
            mean_gap=float(np.average(np.ptp(of_class, axis=0), weights=held_out.weights)),
            dependences=dependences(evaluation, shap.mean(axis=1)),
            segment_scores=_segment_scores(named, held_out, positive),
            weakest_segments=weakest.drop(columns="positions"),
            checks=as_frame(checks + score_checks),
            provenance=provenance,
            n_rows=len(data.table),
            n_folds=len(folds),
            n_held_out=len(np.unique(held_out.rows)),
        )


def _held_out(evaluation: Evaluation, folds: list[Fold], outcomes: Outcomes) -> HeldOutPredictions:
    rows, target = np.concatenate([fold.test for fold in folds]), evaluation.target
    return HeldOutPredictions(
        rows=rows,
        folds=np.arange(len(folds)).repeat([len(fold.test) for fold in folds]),
        weights=evaluation.rows.row_weights[rows],
        y=target.values[rows],
        predictions={
            model: np.concatenate([outcome.performance.predictions for outcome in each])
            for model, each in outcomes.items()
        },
        classes=target.classes,
        output=target.positive,
        target_name=target.name,
    )


def _score_fields(
    evaluation: Evaluation, folds: list[Fold], results: list[FoldResult], outcomes: Outcomes
) -> tuple[dict[str, Any], list[Finding]]:
    """The scores, times and ranking, and the findings of the checks that rest on them.

    A score that a fold leaves undefined, for lack of a class, is NaN there and skipped in means.
    """
    scoring, models = evaluation.scoring, pd.Index(list(outcomes), name="model")
    scorers, first = list(scoring.scorings), next(iter(scoring.scorings))
    of = {model: [outcome.performance for outcome in each] for model, each in outcomes.items()}
    by_fold = pd.DataFrame(
        {
            (scorer, model): [part[scorer] for fold in of[model] for part in fold.part_scores]
            for scorer in scorers
            for model in models
        }
    ).rename_axis(index="fold", columns=["scorer", "model"])
    means, training = (
        pd.DataFrame(
            [pd.DataFrame([getattr(f, name) for f in of[m]]).mean() for m in models], models
        )
        for name in ("scores", "training_scores")
    )
    scores = pd.DataFrame(index=models)
    for scorer in scorers:
        scores[scorer], scores[f"{scorer}_std"] = means[scorer], by_fold[scorer].std(ddof=0)

    overlap = fmean(len(f.test) / len(f.train) for f in folds) if len(folds) > 1 else 0.0
    behind = leads.leads(by_fold[first], means[first], overlap)
    parts = [part for result in results for part in result.baseline[1:] or result.baseline]
    skills = {model: np.array([fold.skills for fold in of[model]]) for model in models}
    fitted, unseen = (pd.DataFrame({m: skills[m][:, side] for m in models}) for side in (0, 1))
    perfect = 0 if first in scoring.negated else 1
    rivals = [model for model, lead in behind.items() if not lead.mean > lead.margin]
    checks = [
        *no_gain(by_fold[first], pd.DataFrame(parts)[first], perfect, overlap),
        *overfitting(fitted, unseen, evaluation.target.classes is not None, overlap),
    ]
    return {
        "scores": scores,
        "fold_scores": by_fold,
        "training_scores": training.reindex(columns=scorers).astype(float),
        "baseline_scores": pd.DataFrame([result.baseline[0] for result in results]).mean(),
        "negated": scoring.negated,
        "is_averaged": scoring.positive is None,
        "ranking": leads.ranked(means[first]).index.tolist(),
        "lead_numbers": next((tuple(behind[model]) for model in rivals or behind), None),
        "rivals": rivals,
        "fit_times": pd.Series({m: sum(o.fit_time for o in outcomes[m]) for m in models}),
        "predict_times": pd.Series({m: sum(f.predict_time for f in of[m]) for m in models}),
    }, checks


def _segment_scores(
    segments: list[Segment], held_out: HeldOutPredictions, positive: int | None
) -> pd.DataFrame:
    """Each segment's size, mean outcome and default scores, with the folds pooled."""
    rows, actual = [], actual_values(held_out)
    for segment in segments:
        y, weights = held_out.y[segment.positions], held_out.weights[segment.positions]
        row = {
            ("n_rows", ""): segment.n_rows,
            ("mean_outcome", ""): np.average(actual[segment.positions], weights=weights),
        }
        for scorer in OF_REGRESSORS if held_out.classes is None else OF_PROBABILITIES:
            for model, each in held_out.predictions.items():
                row[scorer, model] = measure(scorer, y, each[segment.positions], weights, positive)
        rows.append(row)
    names = [tuple(segment.conditions[0]) for segment in segments]
    index = pd.MultiIndex.from_tuples(names, names=["feature", "segment"])
    columns = pd.MultiIndex.from_tuples(rows[0] if rows else [], names=["scorer", "model"])
    return pd.DataFrame([list(row.values()) for row in rows], index, columns)


def _importance_fields(evaluation: Evaluation, outcomes: Outcomes, best: str) -> dict[str, Any]:
    features = pd.Index(evaluation.rows.table.names, name="feature")
    by_class: dict[int, pd.DataFrame] = {}
    for model, each in outcomes.items():
        for outcome in each:
            for position, part in outcome.importances.items():
                table = by_class.setdefault(position, pd.DataFrame(0.0, features, list(outcomes)))
                table[model] += part
    drops = pd.DataFrame(
        {model: pd.DataFrame([o.drops for o in each]).mean() for model, each in outcomes.items()}
    )
    sage = {model: [outcome.sage for outcome in each] for model, each in outcomes.items()}
    sage = {model: each for model, each in sage.items() if each[0] is not None}
    gini = {m: [o.gini for o in each if o.gini is not None] for m, each in outcomes.items()}
    methods = {
        "shap": by_class[evaluation.target.positive],
        "permutation": drops[: len(features)].set_axis(features),
        "sage": {m: np.mean([f.weights @ f.values for f in sage[m]], axis=0) for m in sage},
        "gini": {model: np.mean(each, axis=0) for model, each in gini.items() if each},
    }
    columns = {(name, m): table[m] for name, table in methods.items() for m in table}
    return {
        "importances": pd.DataFrame(columns, features).rename_axis(columns=["method", "model"]),
        "importance_scorer": evaluation.scoring.of_importances[0],
        "class_importances": by_class,
        "cluster_drops": {
            tuple(features[cluster]): drops.iloc[position]
            for position, cluster in enumerate(evaluation.clusters, start=len(features))
        },
        "losses": pd.Series({m: np.mean([f.model_loss for f in sage[m]]) for m in sage}),
        "loss_gaps": _loss_gaps(sage, best, features) if sage else None,
    }


def _loss_gaps(sage: dict[str, list[Any]], best: str, features: pd.Index) -> pd.DataFrame:
    """How much more loss the best model saves through each feature than each other model does.

    The models share their rows and draws, so the standard errors are those of paired differences.
    """
    columns = {}
    for model in (model for model in sage if model != best):
        gaps, variances = [], []
        for own, other in zip(sage[best], sage[model], strict=True):
            differences = own.values - other.values
            gaps.append(own.weights @ differences)
            variances.append(own.weights**2 @ (differences - gaps[-1]) ** 2)
        columns["gap", model] = np.mean(gaps, axis=0)
        columns["standard_error", model] = np.sqrt(np.sum(variances, axis=0)) / len(gaps)
    return pd.DataFrame(columns, features)


def _explanation_fields(
    evaluation: Evaluation, folds: list[Fold], results: list[FoldResult], outcomes: Outcomes
) -> dict[str, Any]:
    """Each model's explanation of the sample of rows, and of those on which they differ most."""
    data, target = evaluation.rows, evaluation.target
    rows = np.concatenate([result.rows for result in results])
    is_sample = [
        np.arange(len(result.rows)) < len(fold.explained)
        for result, fold in zip(results, folds, strict=True)
    ]
    joined = {name: _joined(each, rows, data) for name, each in outcomes.items()}
    sample = np.flatnonzero(np.concatenate(is_sample))
    sample = sample[np.argsort(rows[sample])]
    gaps = np.ptp([each.predictions for each in joined.values()], axis=0)
    worst = disputed(data.table, rows, gaps)

    values = np.array([each.values[sample] for each in joined.values()])
    shares = data.row_weights[rows[sample]] / data.row_weights[rows[sample]].sum()
    outcomes_of_worst = target.values[rows[worst]].tolist()
    return {
        "explanations": {model: each[sample] for model, each in joined.items()},
        "feature_gaps": pd.Series(shares @ np.ptp(values, axis=0), index=data.table.names),
        "disputed": {model: each[worst] for model, each in joined.items()},
        "disputed_keys": data.table.index[rows[worst]].tolist(),
        "disputed_outcomes": [
            target.classes[y] if target.classes else y for y in outcomes_of_worst
        ],
    }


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
        final_predictions=None,
        final_scale=None,
        **fields,
    )
