"""Results to draw, and checks on what was drawn."""

import io
from itertools import combinations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

from sklearn_xai import Explanation


def explanation_of(values, data=None, base=1.0, **fields):
    """An additive explanation with the given values."""
    values = np.asarray(values, dtype=float)
    if data is None:
        data = np.random.default_rng(1).normal(size=values.shape[:2])
    has_outputs = len(fields.get("output_names", [0])) > 1
    sums = values.sum(axis=tuple(range(1, values.ndim - has_outputs)))
    names = [str(name) for name in getattr(data, "columns", [])]
    defaults = {
        "base_values": np.full(sums.shape, base),
        "predictions": base + sums,
        "feature_names": names or [f"x{j}" for j in range(values.shape[1])],
        "scale": "log-odds",
        "output_names": ["churn"],
    }
    return Explanation(values=values, data=data, **defaults | fields)


def customers(n=200):
    """Age acts together with the plan, and income, which has gaps, alone."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {
            "noise": rng.normal(size=n),
            "age": rng.uniform(20, 70, n),
            "plan": rng.choice(["basic", "plus", "pro"], n),
            "income": np.where(np.arange(n) % 10 == 3, np.nan, rng.lognormal(10, 0.5, n)),
        }
    )
    plan = data["plan"].map({"basic": 1.0, "plus": -1.0, "pro": 0.1}).to_numpy(dtype=float)
    income = np.nan_to_num(np.log(data["income"]) - 10, nan=0.7) / 2
    values = [0.01 * data["noise"], (data["age"] - 45) / 8 * (1 + plan / 2), plan, income]
    return explanation_of(np.column_stack(values), data)


def new_axes(width=7.5, height=5):
    return Figure(figsize=(width, height)).subplots()


def row_names(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def column_names(ax):
    return [label.get_text() for label in ax.get_xticklabels()]


def legend_names(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def drawn_texts(figure):
    """The texts that saving the figure really draws, each with its box."""
    found, draw = {}, Text.draw

    def record(text, renderer):
        draw(text, renderer)
        if text.get_visible() and text.get_text().strip():
            found[text] = Text.get_window_extent(text, renderer)

    Text.draw = record
    try:
        figure.savefig(io.BytesIO(), format="raw")
    finally:
        Text.draw = draw
    return found


def words(ax: Axes):
    return "\n".join(text.get_text().replace("\n", " ") for text in drawn_texts(ax.figure))


def assert_legible(figure):
    """No text leaves the picture, and no two overlap, but for the boxes of slanted ones."""
    boxes = drawn_texts(figure)
    page = figure.bbox.padded(1)
    outside = [t for t, b in boxes.items() if not (page.contains(*b.min) and page.contains(*b.max))]
    assert not outside, outside
    level = [(text, box.padded(-1)) for text, box in boxes.items() if text.get_rotation() % 90 == 0]
    clashes = [(a, b) for (a, one), (b, other) in combinations(level, 2) if one.overlaps(other)]
    assert not clashes, clashes
