"""The filters with which the report's templates write names and numbers."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from sklearn_xai import __version__
from sklearn_xai._reports import charts
from sklearn_xai._reports.findings import Findings
from sklearn_xai._reports.leads import ranked
from sklearn_xai._results.performance import LEAST_SHARED
from sklearn_xai._results.scores import readable
from sklearn_xai.plots._style import PALETTE
from sklearn_xai.plots._text import fit, format_amounts, format_value

_JOINTS = re.compile(r"(?<=[_/])(?=[^\W_])|(?<=[a-z])(?=[A-Z][a-z])")
"""Where a long name, such as "total_day_calls" or "GradientBoosting", may go on to a new line."""
_HEAD_LETTERS = 9
"""A longer word is cut at its joints in a column's head."""


def template_environment(found: Findings, labels: Mapping[str, str]) -> Environment:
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

    def compact(number: float, like: float) -> str:
        """Squared errors run to many digits, so they are written in millions or billions."""
        for unit, suffix in ((1e9, "B"), (1e6, "M")):
            if unit <= like < 1e12 and not pd.isna(number):
                return amount(number / unit, like / unit) + suffix
        return amount(number, like)

    def sign(scorer: str) -> int:
        return -1 if scorer.startswith("neg_") or scorer in found.negated else 1

    sizes = {scorer: _size(found.scores[scorer]) for scorer in found.scores.columns[::2]}
    environment.tests.update(finite=math.isfinite)
    environment.filters.update(
        score=lambda number, scorer: amount(sign(scorer) * number, sizes[scorer]),
        gap=lambda number, scorer: amount(number, sizes[scorer]),
        count="{:,}".format,
        amount=amount,
        duration=_duration,
        value=format_value,
        compact=compact,
        breakable=_breakable,
        label=labels.__getitem__,
        short=lambda text: fit(str(text), width=28),
        readable=readable,
        sign=sign,
    )
    environment.globals.update(
        # From the best model to the worst, each with the number of its colour.
        models={name: found.scores.index.get_loc(name) for name in found.ranking},
        column_width=_column_width(found.ranking),
        head_letters=_HEAD_LETTERS,
        palette=PALETTE,
        chart_size=charts.SIZE,
        least_shared=LEAST_SHARED,
        version=__version__,
    )
    return environment


def _breakable(name: Any, letters: int = 15, joint: str = Markup("<wbr>")) -> str:
    """A name that wraps at its joints, if it has a word of more than so many letters."""
    is_long = any(len(word) > letters for word in str(name).split())
    return joint.join(_JOINTS.split(str(name))) if is_long else str(name)


def _column_width(models: list[str]) -> int:
    """The pixels that a table's column needs for a number, and for any word of a model's name."""
    words = re.split(r"[\s-]", " ".join(_breakable(name, _HEAD_LETTERS, " ") for name in models))
    return int(np.clip(8 * max(map(len, words)) + 10, 74, 130))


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
