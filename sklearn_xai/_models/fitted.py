"""A fitted model as the explainers hold it: its response, its parsed copy, and the checks on both.

The registry decides which code can be trusted. What it cannot see is checked on rows: in `fit` on
some of the background, and in each later call on a small share of the rows that are explained.
Steps that have been probed, and not declared, are checked on every explained row.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from sklearn_xai._data.columns import same_dtype
from sklearn_xai._data.table import Table
from sklearn_xai._data.validation import as_table
from sklearn_xai._models.black_box import black_box, on_input_rows
from sklearn_xai._models.corners import spanning_rows
from sklearn_xai._models.lineage import Lineage
from sklearn_xai._models.parsed import ParsedModel
from sklearn_xai._models.reader import parse_model
from sklearn_xai._models.response import Response
from sklearn_xai._models.wrappers import Chain, runs_unknown_code
from sklearn_xai._utils.batches import BATCH_CELLS, batch_size
from sklearn_xai._utils.lazy import derived
from sklearn_xai._utils.scaling import as_float32, safe_unit
from sklearn_xai._utils.types import Array, Rows
from sklearn_xai.exceptions import UnsupportedModelError

CHECKED_ROWS = 6
"""The most model rows that checking a black box takes for each explained row."""


class FittedModel:
    """Parses a model on first use, and checks that the parsed model predicts as the model does.

    The two are compared on `probe`; see `probe_rows`. An `obstacle` is a clause that says why the
    model cannot be parsed, and giving one turns parsing off. Undeclared steps are probed on `rows`,
    which are held only until `remember` is called. `memory` is the plain data that an explainer
    stores, so that the checks still work after it has been loaded.
    """

    def __init__(
        self,
        response: Response,
        probe: Table,
        obstacle: str | None = None,
        rows: Table | None = None,
    ) -> None:
        self.response, self.probe, self.obstacle = response, probe, obstacle
        self._is_parsed = self._is_background_right = False
        self.memory: dict[str, Any] = {"lineage": []}
        self.lineage = Lineage(self.memory["lineage"], rows)
        self._known = self._background = probe.take(slice(0))
        self._has_unknown_code = runs_unknown_code(response.model)

    @derived
    def parsed(self) -> ParsedModel | None:
        """The parsed model of the explained outputs. If it is None, `obstacle` says why."""
        whole, self._is_parsed = self.parsed_with_all_outputs, True
        return whole and whole.times(*self.response.outputs.linear_map).pruned()

    @derived
    def parsed_with_all_outputs(self) -> ParsedModel | None:
        if self.obstacle:
            return None
        response = self.response
        try:
            model = self.parse_with(parse_model, response)
            if model.n_outputs != response.outputs.n_columns:
                raise UnsupportedModelError("its parsed model has different outputs from its own")
            # A wide sparse table takes no more room than some hundred dense columns do.
            model = replace(model, most_cells=max(response.observed["widest_table"], 256))
            if len(self.probe):
                if model.encode(self.probe.take(slice(2))).n_columns != len(model.sources):
                    raise UnsupportedModelError("its steps make other columns than they declare")
                expected = response.predict_columns(self.probe.native)
                self.obstacle = self._difference(model, expected, self.probe)
        except UnsupportedModelError as error:
            self.obstacle = str(error)
        return None if self.obstacle else model

    def parse_with(self, parse: Callable[..., ParsedModel], response: Response) -> ParsedModel:
        """Call `parse_model` or `parse_splits`, with the sources of any undeclared steps."""
        lineage = Lineage(self.memory["lineage"], self.lineage.rows)
        with lineage.tracing(self.probe.n_columns):
            parsed = parse(response.model, response.method, self.probe.n_columns)
        self.lineage = lineage
        return parsed

    @derived
    def black_box(self) -> ParsedModel:
        """The response through the model's own predictions."""
        return black_box(self.response, self.probe)

    @derived
    def for_predictions(self) -> ParsedModel:
        """Whichever predicts faster, the parsed copy or the model itself."""
        return self._parsed_if_faster or self.black_box

    @derived
    def on_input_rows(self) -> ParsedModel:
        """The same without encoding, for methods that build their rows in the input columns."""
        predict = self._parsed_if_faster or self.response
        return on_input_rows(predict, self.response, self.probe.n_columns)

    @property
    def _parsed_if_faster(self) -> ParsedModel | None:
        reader = self.response.reader
        return self.parsed if reader and not reader.has_fast_predict else None

    def holding(self, model: ParsedModel, n_rows: int) -> ParsedModel:
        """`model`, or the same on input rows if the encoded ones would fill the working memory."""
        width = min(len(model.sources), self.response.observed["widest_table"])
        n_columns = self.probe.n_columns
        is_too_wide = width > 2 * n_columns and n_rows > 4 * batch_size(width)
        return on_input_rows(model, self.response, n_columns) if is_too_wide else model

    def remember(self, background: Table, stored: dict[str, Any] | None = None) -> None:
        """Predict a few background rows, by which `check` can tell that the model has changed.

        `stored` is the `memory` of an earlier call, for an explainer that has been loaded.
        """
        # A model that runs unknown code may be slow, or count its calls.
        self._known = background.take(slice(4 if self._has_unknown_code else 32))
        self._background, self.lineage.rows = background, None
        self.memory |= stored or {}
        if stored is None and len(self._known):
            self.memory["predictions"] = self.response(self._known.native)
        if stored is None and self._has_unknown_code and len(self.probe) > 2:
            self._check_batches(self.probe.take(slice(-2)), self.probe.take(slice(-2, None)))

    def check(self, table: Table) -> str | None:
        """Refuse a model that has changed, or whose predictions depend on their batch.

        Return why the parsed model is wrong for some rows of `table`, or None if it is right.
        """
        is_background = table is self._background  # Every curve asks about these same rows.
        size = 64 if is_background and self._is_background_right else max(64, len(table) // 50)
        rows = table.take(slice(None, None, -(-len(table) // size)))
        parsed = self.parsed if self._is_parsed else None  # A check must not start the parsing.
        problem = None
        if parsed is not None:
            problem = self._difference(parsed, self.response(rows.native), rows)
        if is_background:
            self._is_background_right = problem is None
        if not len(self._known):
            return problem
        known: Array | None
        if self._has_unknown_code:
            self._check_widening(rows)
            known = self._check_batches(self._known, rows)
        else:
            known = self.response(self._known.native) if problem or not parsed else None
        if known is not None and not are_close(known, self.memory["predictions"]):
            self._check_batches(rows, self._known)
            raise ValueError(
                "The model no longer predicts what it did when this explainer was fitted: it has "
                "been refitted or changed, or its predictions are random. Fit the explainer again."
            )
        return problem

    def rows_that_mix_columns(self, table: Table) -> tuple[Array, str | None]:
        """The rows on which a probed step mixes columns once they meet the background, and why."""
        is_checked = table is self._background or not len(self._background)
        if is_checked or not self._relies_on_probing:
            return np.zeros(len(table), dtype=bool), None
        return self.lineage.mixed_rows(table, self._spanning)

    def obstacle_among(self, tables: Sequence[Table]) -> str | None:
        """Name a probed step that mixes columns where the rows of some tables meet one another."""
        if not self._relies_on_probing:
            return None
        rows = [self._spanning if table is self._background else table for table in tables]
        return self.lineage.obstacle_among(reduce(lambda top, bottom: top.stack(bottom), rows))

    @property
    def _relies_on_probing(self) -> bool:
        if not self.memory["lineage"]:  # A loaded explainer may not have parsed its model yet.
            return False
        return self.parsed is not None and bool(self.lineage.steps)

    @derived
    def _spanning(self) -> Table:
        return spanning_rows(self._background)

    def _difference(self, parsed: ParsedModel, expected: Array, rows: Table) -> str | None:
        """Say how far the parsed copy is from the model, if that is more than rounding."""
        is_single = parsed.is_single_precision or _fits_float32(expected)
        # Rounding follows the size of the terms, which a few predictions near zero do not show.
        size = max(np.abs(expected).max(), float(self.response.scale == "probability"))
        size = max(self.memory.setdefault("size", size), size)
        error = np.abs(parsed(rows.native) - expected).max()
        size *= parsed.rounding_gain
        if error <= size * 1e-8 + 1e-300:
            return None
        if error <= size * 3e-5 and (is_single or _may_round_to_float32(parsed, rows)):
            return None
        return f"its parsed model differs from its own predictions by up to {error:.3g}"

    def _check_widening(self, rows: Table) -> None:
        """Refuse rows whose wider dtypes would change the background's predictions in a mix."""
        probe = self.probe
        if probe.is_like(rows):
            return
        widened = probe.stack(rows).take(slice(len(probe)))
        expected = self.response(probe.native)
        # The mean counts, since rounding alone may send a few rows down another branch of a tree.
        shift = np.abs(self.response(widened.native) - expected).mean(axis=0)
        if are_close(expected + shift, expected):
            return
        columns = zip(probe.names, probe.dtypes, widened.dtypes, strict=True)
        changed = [f"{name!r} from {a} to {b}" for name, a, b in columns if not same_dtype(a, b)]
        raise ValueError(
            f"To hold the values of X, the rows given to fit would need other dtypes "
            f"({'; '.join(changed[:5])}), and that would change the model's predictions for them. "
            "Give fit and X the same dtypes: those that the model was trained on."
        )

    def _check_batches(self, others: Table, rows: Table) -> Array:
        """Refuse a model that predicts differently for `rows` in a batch with `others`.

        Return the predictions for `others`.
        """
        response, both = self.response, others.stack(rows)
        alone = response(rows.native)
        of_others, of_rows = np.split(response(both.native), [len(others)])
        if are_close(of_rows, alone, of_others):
            return of_others
        culprit = response.predictor if runs_unknown_code(response.predictor) else None
        for count in range(len(response.steps), 0, -1):
            encode = Chain(response.steps[:count])
            if not _are_same_rows(encode(both.native), encode(rows.native)):
                culprit = response.steps[count - 1]
        if culprit is not None:  # Nearest neighbours, say, may break their ties either way.
            name = type(culprit).__name__.replace("FunctionModel", "the function")
            raise ValueError(
                f"The model predicts differently for the same row when other rows are in its "
                f"batch, so a row has no single prediction to explain. The cause is {name}. Let it "
                "use only what it learnt in fit, such as stored means or ranks, and no randomness."
            )
        return of_others


def probe_rows(table: Table) -> Table:
    """Some real rows, and as many mixed from them, on which to compare two ways to predict."""
    if not len(table):
        return table
    rng = np.random.default_rng(0)
    n_rows = min(128, batch_size(table.n_columns, BATCH_CELLS, least=2))
    real = table.take(rng.permutation(len(table))[:n_rows])
    own = np.tile(np.arange(len(real)), (2, 1))  # A row mixed with itself stays as it is.
    first, second = np.hstack([own, rng.integers(len(real), size=(2, n_rows))])
    return real.mix(first, second, rng.integers(2, size=(len(first), table.n_columns), dtype=bool))


def are_close(found: Array, expected: Array, others: Array | None = None) -> bool:
    """Allow for the rounding of a network, whose sums depend on the size of its batch.

    `others` are more of the model's predictions, which help to tell their size and their spread.
    """
    usual = expected if others is None else np.vstack([expected, others])
    size = np.abs(usual).max()
    if not _fits_float32(expected):  # A large offset must not hide a change.
        size = np.clip(10 * np.ptp(usual), size / 100, size)
    # Half precision leaves the last 13 bits of a float32 at zero.
    is_half = not (as_float32(expected).view(np.uint32) & 0x1FFF).any()
    tolerance = (2e-2 if is_half else 1e-3) * size
    return bool(np.abs(found - expected).max() <= tolerance)


def _fits_float32(values: Array) -> bool:
    """Whether the values have no more digits than a model in single precision would give."""
    return bool((as_float32(values) == values / safe_unit(values)).all())


def _may_round_to_float32(parsed: ParsedModel, rows: Table) -> bool:
    """Whether the model may compute in float32 because these rows are, whatever dtype it returns.

    Trees only compare the rows with thresholds, so the rows' dtype does not round their sums.
    """
    dtypes = (getattr(dtype, "numpy_dtype", dtype) for dtype in rows.dtypes)
    has_float32 = any(isinstance(dtype, np.dtype) and dtype == np.float32 for dtype in dtypes)
    return has_float32 and not parsed.component.offers("tree_path_solver")


def _are_same_rows(both: Rows, rows: Rows) -> bool:
    """Whether the last rows of a step's output equal another of its outputs."""
    second = as_table(rows)
    first = as_table(both).take(slice(-len(second), None))
    frames = (table.to_pandas().reset_index(drop=True) for table in (first, second))
    try:
        pd.testing.assert_frame_equal(*frames, check_dtype=False)
    except AssertionError:
        return False
    return True
