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
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from sklearn_xai import __version__, plots
from sklearn_xai._reports import charts, panels
from sklearn_xai._reports.findings import MAX_CLUSTERED_COLUMNS, Findings
from sklearn_xai._reports.leads import ranked
from sklearn_xai._reports.scores import readable
from sklearn_xai._reports.summary import summarize
from sklearn_xai._results.performance import LEAST_SHARED
from sklearn_xai.plots._style import PALETTE
from sklearn_xai.plots._text import fit, format_amounts, format_value

_WIDTH = 4.6
_MAX_BYTES = 2_800_000
_N_REASONS = 6


def render(found: Findings, title: str, labels: Mapping[str, str], include_rows: bool) -> str:
    """The page as HTML. Without `include_rows`, the template gets no row that it could show."""
    environment = _environment(found, labels)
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
        background_size=sample.background_size,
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
    while True:  # The curves of the least important features give way if the page is too large.
        page = write(effects=effects, features_with_curves=features)
        size = len(page.encode())
        if size <= _MAX_BYTES or len(features) <= 1:
            return page
        features = features[: int(len(features) * min(_MAX_BYTES / size, 0.9))]


def _environment(found: Findings, labels: Mapping[str, str]) -> Environment:
    """Templates that escape all text, and know how to write this comparison's names and numbers."""
    environment = Environment(
        loader=PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )

    def amount(number: float, like: Any = None, signed: bool = False) -> str:
        like = number if like is None else like
        return (
            "–"
            if pd.isna(number)
            else format_amounts([number], like=np.ravel(like), signed=signed)[0]
        )

    def sign(scorer: str) -> int:
        return -1 if scorer.startswith("neg_") or scorer in found.negated else 1

    sizes = {scorer: _size(found.scores[scorer]) for scorer in found.scores.columns[::2]}
    environment.tests["finite"] = np.isfinite
    environment.filters.update(
        score=lambda number, scorer: amount(sign(scorer) * number, sizes[scorer]),
        gap=lambda number, scorer: amount(number, sizes[scorer]),
        count="{:,}".format,
        amount=amount,
        duration=_duration,
        value=format_value,
        label=labels.__getitem__,
        short=lambda text: fit(str(text), width=28),
        readable=readable,
        sign=sign,
    )
    environment.globals.update(
        # From the best model to the worst, each with the number of its colour.
        models={name: found.scores.index.get_loc(name) for name in found.ranking},
        palette=PALETTE,
        chart_size=charts.SIZE,
        least_shared=LEAST_SHARED,
        version=__version__,
    )
    return environment


def _size(scores: pd.Series) -> float:
    """The size of number that gets three digits when these scores are written.

    It is that of the best score, or up to 100 times less if that tells it from the second best.
    """
    best, *others = ranked(scores.dropna()).unique().tolist() or [1.0]
    size = 0.5 if best in (0, 1) else abs(best)
    if best == 0 and others:
        return abs(others[0])
    return float(np.clip(200 * (best - others[0]), size / 100, size)) if others else size


def _duration(seconds: float) -> str:
    return f"{seconds:,.1f} s" if seconds >= 1 else f"{float(f'{1000 * seconds:.2g}'):g} ms"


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
    axes, urls, dpi = {}, {}, 150 if len(results) <= 4 else 100
    for name, result in results.items():
        figure = Figure(figsize=size, layout="constrained")
        axes[name] = plot(result, ax=figure.subplots())
    for limit in (f"{axis}lim" for axis in shared):
        ends = [getattr(ax, f"get_{limit}")() for ax in axes.values()]
        for ax in axes.values():
            ax.set(**{limit: (np.min(ends), np.max(ends))})
    for name, ax in axes.items():
        ax.figure.savefig(file := BytesIO(), format="png", dpi=dpi, facecolor="white")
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
