"""Evaluate the coalitions of many rows in a few large calls to the model.

Each row has a `Plan` that lists its coalitions in parts, and a `Tally` that combines the parts'
estimates. A call to a model has a fixed cost, so the parts of many rows are joined into batches,
evaluated together, and cut apart again.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from sklearn_xai._shapley.game import Game, Solution
from sklearn_xai._shapley.plan import PART_CELLS, Part, Plan, least_budget
from sklearn_xai._shapley.tally import Tally
from sklearn_xai._utils.jobs import Workers
from sklearn_xai._utils.scaling import safe_unit
from sklearn_xai._utils.types import Array

MAX_ENUMERATED = 2**30
_MIN_CHUNK = 16
_LEAST_UNIT = 2.0**-460
"""A probability may be tiny for both ends of a game and near 1 between them. In multiples of this
unit, 1 can still be squared."""


class Request(NamedTuple):
    """The arguments of one call to `Game.values`."""

    rows: Array
    references: Array
    coalitions: Array


def default_budget(n_players: int, n_references: int) -> int:
    """Coalitions per row: all up to 11 players, and else enough to beat the shap package's error.

    That package evaluates the same 2p + 2048 coalitions against every reference.
    """
    if n_players <= 11:
        return 2**n_players * n_references
    shared = (2 * n_players + 2048) * min(n_references, 8 + 0.3 * n_references)
    return int(max(shared, 2.5 * n_players * n_references)) + n_references + 1


def check_budget(n_players: int, n_references: int, budget: int | None, cost: int = 1) -> None:
    """Refuse what cannot be determined or enumerated. A coalition takes `cost` model rows."""
    if budget is None and 2**n_players * n_references * cost > MAX_ENUMERATED:
        raise ValueError(
            f"Enumerating {n_players} features takes 2^{n_players} × {n_references * cost:,} "
            "predictions for each explained row, and the limit is "
            f"2^{MAX_ENUMERATED.bit_length() - 1}. Use algorithm='auto', merge columns with "
            "feature_groups, or lower max_background."
        )
    least = least_budget(n_players, n_references)
    if budget is not None and budget < least:
        raise ValueError(
            f"max_evals is too small to determine the values of {n_players} features: it must be "
            f"at least {(least + n_references + 1) * cost:,}. Raise it, or use feature_groups."
        )


def solve(
    game: Game,
    budget: int | None,
    seed: int = 0,
    *,
    pairs: bool = False,
    workers: Workers | None = None,
) -> Solution:
    """The Shapley values of all rows, from at most `budget` coalitions each; None for all.

    The empty and the full coalition come on top. A row's result depends on its game and `seed`
    alone. With `workers`, each batch of coalitions is split among them.
    """
    evaluate = partial(_evaluate, game, workers)
    empty, full = _ends(game, evaluate)
    base_values = game.weights @ empty
    units = np.ones(game.n_rows)
    if budget is not None:  # Variances square the values, so each row is solved in a safe unit.
        units = np.maximum(list(map(safe_unit, empty, full)), _LEAST_UNIT)
    solve_parts = partial(_solve_parts, evaluate, game, empty, full, units)
    values = np.zeros((game.n_rows, *[game.n_players] * (1 + pairs), full.shape[1]))
    variances = np.zeros((game.n_rows, game.n_players, full.shape[1]))
    cells_per_row = 4 * len(game.weights) * game.n_players + (budget or 0) * full.shape[1]
    step = max(PART_CELLS // cells_per_row, 1)
    for start in range(0, game.n_rows, step):
        rows = range(start, min(start + step, game.n_rows))
        plans = {row: Plan(game.active(row), game.weights, budget, seed, pairs) for row in rows}
        pilots = ((row, part) for row in rows for part in plans[row].pilot())
        for row, part, estimates, errors in solve_parts(pilots):
            plans[row].learn(part, estimates, errors)
        tallies = {
            row: Tally(plans[row], game.weights, values[row], variances[row]) for row in rows
        }
        parts = ((row, part) for row in rows for part in plans[row].parts())
        for row, part, estimates, errors in solve_parts(parts):
            tallies[row].add(part, estimates, errors)
        for row, tally in tallies.items():
            tally.finish((full[row] - base_values[row]) / units[row])
            values[row] *= units[row]
    standard_errors = None if budget is None else units[:, None, None] * np.sqrt(variances)
    return Solution(values, base_values, full, standard_errors)


def _ends(game: Game, evaluate: Callable[[Request], Array]) -> tuple[Array, Array]:
    """The values of the empty coalition (n, references, K), and of the full one (n, K)."""
    rows, count = np.arange(game.n_rows), len(game.weights)
    width = game.n_slots or game.n_players
    full = evaluate(Request(rows, np.zeros_like(rows), np.ones((len(rows), width), dtype=bool)))
    if game.empty is not None:
        return np.broadcast_to(game.empty, (len(rows), *game.empty.shape)), full
    nobody = np.zeros((len(rows) * count, width), dtype=bool)
    empty = evaluate(Request(np.repeat(rows, count), np.tile(np.arange(count), len(rows)), nobody))
    return empty.reshape(len(rows), count, -1), full


def _solve_parts(
    evaluate: Callable[[Request], Array],
    game: Game,
    empty: Array,
    full: Array,
    units: Array,
    parts: Iterable[tuple[int, Part]],
) -> Iterator[tuple[int, Part, Array, Array]]:
    """Each row's part with its estimates and their variances, in multiples of the row's unit."""
    for batch in _batches(parts, game, full.shape[1]):
        request = _joined([request for _, _, request in batch])
        evaluated = evaluate(request) if len(request.rows) else full[:0]
        ends = np.cumsum([len(request.rows) for _, _, request in batch])
        for (row, part, _), values in zip(batch, np.split(evaluated, ends[:-1]), strict=True):
            yield row, part, *part.solve(values, empty[row], full[row], units[row])


def _batches(
    parts: Iterable[tuple[int, Part]], game: Game, n_outputs: int
) -> Iterator[list[tuple[int, Part, Request]]]:
    """Write out the coalitions of the parts, in batches of about `PART_CELLS` cells."""
    batch, n_cells, width = [], 0, game.n_slots or game.n_players
    for row, part in parts:
        coalitions = (part.by_rank() if game.n_slots else part).coalitions(width)
        references = np.repeat(part.references, len(coalitions) // len(part.references))
        batch.append((row, part, Request(np.full(len(coalitions), row), references, coalitions)))
        n_cells += len(coalitions) * (width + 8 * n_outputs)
        if n_cells > PART_CELLS:
            yield batch
            batch, n_cells = [], 0
    if batch:
        yield batch


def _joined(requests: list[Request]) -> Request:
    if len(requests) == 1:
        return requests[0]
    return Request(*map(np.concatenate, zip(*requests, strict=True)))


def _values(game: Game, request: Request) -> Array:
    return game.values(*request)


def _evaluate(game: Game, workers: Workers | None, request: Request) -> Array:
    """Evaluate a batch. Each call to a model has a cost, so every worker gets just one chunk."""
    size = len(request.rows)
    if workers is None or workers.count == 1 or size < 2 * _MIN_CHUNK:
        return _values(game, request)
    blocks = workers.blocks(size, size, least=_MIN_CHUNK)
    chunks = (Request(*(array[block] for array in request)) for block in blocks)
    parts = workers.map(partial(_values, game), chunks, len(blocks), label="SHAP", calls_model=True)
    return np.concatenate(list(parts))
