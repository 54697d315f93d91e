"""Writing a comparison's findings as one web page that needs no network."""

import hashlib
import re
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from io import BytesIO
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

from sklearn_xai import plots
from sklearn_xai._reports import panels
from sklearn_xai._reports.environment import template_environment
from sklearn_xai._reports.findings import MAX_CLUSTERED_COLUMNS, Findings
from sklearn_xai._reports.summary import summarize

_WIDTH = 4.6
_MAX_BYTES = 2_800_000
_N_REASONS = 6


def render(found: Findings, title: str, labels: Mapping[str, str], include_rows: bool) -> str:
    """The page as HTML. Without `include_rows`, the template gets no row that it could show."""
    environment = template_environment(found, labels)
    sample, held_out = found.explanations[found.ranking[0]], found.held_out
    script = environment.get_template("report.js").render()
    classes = _classes(found)
    shap = sum(found.class_importances.values()) if found.is_averaged else found.importances["shap"]
    write = partial(
        environment.get_template("report.html").render,
        found=replace(
            found, explanations={}, disputed={}, disputed_keys=[], disputed_outcomes=[],
            dependences=[], held_out=None,
        ),
        title=title,
        script=script,
        script_hash=b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        scale=re.sub("^prediction of", "predicted", sample.scale_label),
        classifies=sample.scale == "probability",
        classes=classes,
        n_explained=len(sample),
        n_predictions=0 if held_out is None else len(held_out.rows),
        background_sizes=[each.background_size for each in found.explanations.values()],
        sampled=[name for name, e in found.explanations.items() if e.standard_errors is not None],
        is_wide=len(labels) > MAX_CLUSTERED_COLUMNS,
        include_rows=include_rows,
        shap=shap,
        summary=summarize(found, shap, labels),
        performance={
            position: panels.performance_panel(held_out, position)
            for position in classes
            if held_out and held_out.classes
        },
        pictures=_performance_pictures(found, include_rows),
        swarms=_swarms(found, labels) if include_rows else {},
        disputes=list(_disputes(found)) if include_rows else [],
    )  # fmt: skip
    effects = {
        position: dict(panels.effect_charts(found, label, labels, include_rows))
        for position, label in classes.items()
    }
    features = list(next(iter(effects.values())))
    n_for_others = len(features) if len(classes) > 1 else 0
    while True:
        page = write(effects=effects, features_with_curves=features, n_for_others=n_for_others)
        share = min(_MAX_BYTES / len(page.encode()), 1)
        if share == 1 or (len(features) <= 1 and not n_for_others):
            return page
        # The curves of the least important features give way, those of the explained class last.
        if n_for_others:
            n_for_others = int(n_for_others * min(share, 0.75))
        else:
            features = features[: int(len(features) * min(share, 0.9))]


def _classes(found: Findings) -> dict[int, Any]:
    """The classes that the reader can choose from, by position, with the explained one first."""
    held_out = found.held_out
    if held_out is None or held_out.classes is None:
        return {0: found.explanations[found.ranking[0]].output_names[0]}
    return {k: held_out.classes[k] for k in [held_out.output, *sorted(found.class_importances)]}


def _pictures(
    plot: Callable[..., Any], results: Mapping[str, Any], size: tuple[float, float], shared: str
) -> dict[str, str]:
    """Plot each result as the data URL of a PNG. The `shared` axes, "x" or "xy", have one range.

    Unlike an SVG, a PNG holds no data beyond what it shows, and does not grow with the rows.
    """
    axes, urls, are_many = {}, {}, len(results) > 4
    for name, result in results.items():
        figure = Figure(figsize=size, layout="constrained")
        axes[name] = plot(result, ax=figure.subplots())
    for limit in (f"{axis}lim" for axis in shared):
        ends = [getattr(ax, f"get_{limit}")() for ax in axes.values()]
        for ax in axes.values():
            ax.set(**{limit: (np.min(ends), np.max(ends))})
    for name, ax in axes.items():
        file, options = BytesIO(), {"dpi": 100 if are_many else 150, "facecolor": "white"}
        if are_many:  # With a palette, a picture takes a third of the space.
            ax.figure.savefig(draft := BytesIO(), format="tiff", **options)
            Image.open(draft).convert("RGB").quantize(128).save(file, format="png")
        else:
            ax.figure.savefig(file, format="png", **options)
        urls[name] = "data:image/png;base64," + b64encode(file.getvalue()).decode()
    return urls


def _performance_pictures(found: Findings, include_rows: bool) -> dict[str, dict[str, str]]:
    """For regressors, two pictures of each. For many classes, the best model's confusion matrix."""
    held_out, best = found.held_out, found.ranking[0]
    if held_out is None or len(held_out.classes or ()) == 2:
        return {}
    if held_out.classes:
        side = min(_WIDTH + 0.25 * len(held_out.classes), 10)
        plot = partial(plots.confusion_matrix, model=best)
        return {"confusion": _pictures(plot, {best: held_out}, (side, side), "")}

    def draw(plot: Callable[..., Any], model: str, ax: Any) -> Any:
        plot(held_out, model=model, include_rows=include_rows, ax=ax)
        if legend := ax.get_legend():  # The page explains the marks once for all models.
            legend.remove()
        return ax

    names = {model: model for model in found.ranking}
    return {
        plot.__name__: _pictures(partial(draw, plot), names, (_WIDTH, 3.6), "xy")
        for plot in (plots.predicted_vs_actual, plots.residuals)
    }


def _swarms(found: Findings, labels: Mapping[str, str]) -> dict[str, str]:
    """A beeswarm picture for each model."""
    swarms = {model: found.explanations[model] for model in found.ranking}
    plot = partial(plots.beeswarm, max_features=10, display_names=labels)
    cells = swarms[found.ranking[0]].feature_values(
        found.importances["shap"].mean(axis=1).nlargest(10).index.tolist()
    )
    n_categories = cells.infer_objects().select_dtypes(exclude="number").shape[1]
    height = 1.4 + 0.3 * min(len(labels), 11) + 0.35 * n_categories  # Levels' names need room.
    return _pictures(plot, swarms, (_WIDTH, height), "x")


def _disputes(found: Findings) -> Iterator[dict[str, Any]]:
    """For each row on which the models differ most, the features that they most disagree on."""
    for position, key in enumerate(found.disputed_keys):
        rows = {model: each[position] for model, each in found.disputed.items()}
        first = rows[found.ranking[0]]
        values = pd.DataFrame({m: row.values[0] for m, row in rows.items()}, first.feature_names)
        leading = (values.max(axis=1) - values.min(axis=1)).nlargest(_N_REASONS).index.tolist()
        cells = first.feature_values(leading)
        yield {
            "key": key,
            "outcome": found.disputed_outcomes[position : position + 1],
            "cells": {feature: cells[feature].iloc[0] for feature in leading},
            "values": values,
            "rest": values.drop(index=leading).sum() if len(values) > len(leading) else None,
            "base_values": {model: row.base_values[0] for model, row in rows.items()},
            "predictions": {model: row.predictions[0] for model, row in rows.items()},
        }
