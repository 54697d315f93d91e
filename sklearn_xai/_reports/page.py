"""Writing a comparison's findings as one web page, with its plots embedded."""

import re
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from io import BytesIO
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from sklearn_xai import __version__, plots
from sklearn_xai._reports.findings import CROWD, MAX_CLUSTERED_COLUMNS, Findings
from sklearn_xai._results.curves import Curves
from sklearn_xai._results.explanation import Explanation
from sklearn_xai.plots._style import PALETTE
from sklearn_xai.plots._text import format_amounts

_WIDTH, _DPI = 4.6, 150


def render(found: Findings, title: str, labels: Mapping[str, str], include_rows: bool) -> str:
    """The page as HTML. Without `include_rows`, the template gets no row that it could show."""
    environment = Environment(
        loader=PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["count"] = "{:,}".format
    environment.filters["amount"] = lambda x, like: format_amounts([x], like=np.ravel(like))[0]
    environment.filters["label"] = labels.__getitem__
    sample = found.explanations[found.ranking[0]]
    return environment.get_template("report.html").render(
        found=replace(found, explanations={}, disputed={}, disputed_keys=[], dependences=[]),
        title=title,
        version=__version__,
        colors=dict(zip(found.scores.index, PALETTE, strict=False)),
        scale=re.sub("^prediction of", "predicted", sample.scale_label),
        n_explained=len(sample),
        background_size=sample.background_size,
        sampled=[name for name, e in found.explanations.items() if e.standard_errors is not None],
        is_wide=len(labels) > MAX_CLUSTERED_COLUMNS,
        include_rows=include_rows,
        crowd=CROWD,
        curves=_curves(found, labels, include_rows),
        swarms=_swarms(found, labels) if include_rows else {},
        disputes=list(_disputes(found, labels)) if include_rows else [],
    )


def _pictures(
    plot: Callable[..., Any], results: Mapping[str, Any], height: float, shared: str = "xlim"
) -> dict[str, str]:
    """Plot each result with one axis in common, as the data URL of a PNG.

    Unlike an SVG, a PNG holds no data beyond what it shows.
    """
    axes, urls = {}, {}
    for name, result in results.items():
        figure = Figure(figsize=(_WIDTH, height), layout="constrained")
        axes[name] = plot(result, ax=figure.subplots())
    limits = [getattr(ax, f"get_{shared}")() for ax in axes.values()]
    for name, ax in axes.items():
        ax.set(**{shared: (np.min(limits), np.max(limits))})
        ax.figure.savefig(file := BytesIO(), format="png", dpi=_DPI, facecolor="white")
        urls[name] = "data:image/png;base64," + b64encode(file.getvalue()).decode()
    return urls


def _relabelled(explanation: Explanation, labels: Mapping[str, str]) -> Explanation:
    """The explanation under the features' display names."""
    return replace(explanation, feature_names=[labels[name] for name in explanation.feature_names])


def _swarms(found: Findings, labels: Mapping[str, str]) -> dict[str, str]:
    """A beeswarm picture for each model."""
    swarms = {name: _relabelled(each, labels) for name, each in found.explanations.items()}
    plot = partial(plots.beeswarm, max_features=10)
    return _pictures(plot, swarms, 1.2 + 0.3 * min(len(labels), 11))


def _curves(found: Findings, labels: Mapping[str, str], include_rows: bool) -> dict[str, str]:
    """A picture of all models' partial dependence for each leading feature."""

    def part(curves: Curves, label: str, points: Any) -> Curves:
        grid, average = curves.grid[points], curves.average[points]
        return replace(curves, feature_names=[label], grids=(grid,), average=average)

    def plot(lines: Mapping[str, Curves], ax: Any) -> Any:
        plots.partial_dependence(lines, rug=include_rows, ax=ax)
        ax.get_legend().remove()  # The page has one key for all, and names the scale in full.
        ax.yaxis.label.set_text(f"mean {next(iter(lines.values())).scale}")
        return ax

    panels = {}
    for curves, is_common in found.dependences:
        points = is_common | include_rows
        if points.sum() > 1:
            label = labels[next(iter(curves.values())).feature_names[0]]
            panels[label] = {name: part(each, label, points) for name, each in curves.items()}
    return _pictures(plot, panels, 3.2, "ylim")


def _disputes(found: Findings, labels: Mapping[str, str]) -> Iterator[dict[str, Any]]:
    """For each row on which the models differ most, their predictions and waterfalls."""
    height = 1.9 + 0.37 * min(len(labels), 7)  # Enough for names of two lines.
    for position, key in enumerate(found.disputed_keys):
        rows = {name: _relabelled(each[position], labels) for name, each in found.disputed.items()}
        yield {
            "key": key,
            "predictions": {name: row.predictions[0] for name, row in rows.items()},
            "pictures": _pictures(partial(plots.waterfall, max_features=6), rows, height),
        }
