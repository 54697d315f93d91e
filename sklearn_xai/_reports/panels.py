"""The parts of the report that it has once for each class: performance curves and effects."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from sklearn_xai._reports.charts import Chart, Scale
from sklearn_xai._reports.findings import Findings
from sklearn_xai._results import performance
from sklearn_xai._results.curves import Curves
from sklearn_xai._results.predictions import HeldOutPredictions
from sklearn_xai._utils.types import Array
from sklearn_xai.plots._text import format_value

THRESHOLDS = np.arange(101) / 100
_DIAGONAL = [0, 1], [0, 1]


class Decisions(NamedTuple):
    """How many rows one model calls positive at each of the `THRESHOLDS`. The first takes all."""

    true_positives: list[int]
    false_positives: list[int]


def performance_panel(held_out: HeldOutPredictions, position: int) -> dict[str, Any] | None:
    """One class against the rest: its curves, their areas, and each model's `Decisions`.

    None if the held-out rows lack the class, or have no other.
    """
    held_out = replace(held_out, output=position)
    actual, models = performance.actual_values(held_out), list(held_out.predictions)
    if not np.ptp(actual):
        return None

    def chart(title: str, x: str, y: str, points: Any, top: float = 1, **options: Any) -> Chart:
        x_scale, y_scale = (Scale.around(name, np.array([0, top / 2, top])) for name in (x, y))
        return Chart.of_lines(title, x_scale, y_scale, points, **options)

    rate = np.average(actual, weights=held_out.weights)
    roc, precision, areas = {}, {}, {}
    for model in models:
        false_rates, true_rates, auc = performance.roc_points(held_out, model)
        roc[model] = false_rates, true_rates
        recall, heights, average_precision = performance.precision_recall_points(held_out, model)
        precision[model] = recall.repeat(2)[:-1], heights.repeat(2)[1:]
        areas[model] = {"ROC AUC": auc, "average precision": average_precision}
    bins = {model: performance.prediction_bins(held_out, model)[:2] for model in models}
    top = max(np.max(points, initial=0.01) for points in bins.values())

    weights = held_out.weights / held_out.weights.mean() / performance.times_held_out(held_out)
    decisions = {}
    for model, probabilities in held_out.predictions.items():
        steps = THRESHOLDS[1:].searchsorted(probabilities[:, position], side="right")
        counts = (
            np.bincount(steps, weights * side, len(THRESHOLDS)) for side in (actual, 1 - actual)
        )
        decisions[model] = Decisions(
            *(np.rint(each[::-1].cumsum()[::-1]).astype(int).tolist() for each in counts)
        )
    charts = [
        chart("ROC curve", "false positive rate", "true positive rate", roc, guide=_DIAGONAL),
        chart("Precision and recall", "recall", "precision", precision, guide=([0, 1], [rate] * 2)),
        chart(
            "Calibration", "predicted probability", "observed share", bins, top,
            has_dots=True, guide=([0, top], [0, top]),
        ),
    ]  # fmt: skip
    return {"charts": charts, "areas": areas, "decisions": decisions}


def effect_charts(
    found: Findings, label: Any, labels: Mapping[str, str], include_rows: bool
) -> Iterator[tuple[str, Chart]]:
    """Each feature's partial dependence for one class or target, all on one scale.

    Without `include_rows`, a chart has only the grid points that many rows share or pass.
    """
    shown: list[tuple[Curves, Array, dict[str, Array]]] = []
    for curves, is_common in found.dependences:
        points = is_common | include_rows
        heights = {
            model: (each if each.n_outputs == 1 else each.for_output(label)).average[points]
            for model, each in curves.items()
            if each.n_outputs == 1 or label in each.output_names
        }
        if heights and points.sum() > 1:
            shown.append((next(iter(curves.values())), points, heights))
    if not shown:
        return
    everything = np.concatenate([line for *_, heights in shown for line in heights.values()])
    scale = Scale.around(f"mean {shown[0][0].scale}", everything)
    for curve, points, heights in shown:
        feature, grid = curve.feature_names[0], curve.grid[points]
        if curve.is_categorical[0]:
            yield (
                feature,
                Chart.of_levels(labels[feature], scale, list(map(format_value, grid)), heights),
            )
            continue
        lines = {model: (grid, line) for model, line in heights.items()}
        rug = curve.deciles if include_rows else ()
        x = Scale.around("", grid)
        yield (
            feature,
            Chart.of_lines(labels[feature], x, scale, lines, has_dots=len(grid) < 8, rug=rug),
        )
