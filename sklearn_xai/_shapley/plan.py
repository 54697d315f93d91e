"""Deciding which coalitions to evaluate for one row, within its budget.

The row has a game against each reference, among the players in which the two differ. Small games
are enumerated. The others get a paired design if the budget allows it, or else random orders of the
players, and if even that is too much, only a sample of the references is used. A large budget first
spends a little on ranking the players, so that the design can favour the strongest.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sklearn_xai._shapley.designs import Chain, Design, Enumeration
from sklearn_xai._shapley.paired import paired_design
from sklearn_xai._utils.types import Array

PART_CELLS = 2**22
_MIN_SAMPLED_REFERENCES = 10
_MAX_PAIRS = 1100
_MAX_PAIRED_PLAYERS = 256
_MIN_CHAINS_FOR_PAIRED = 2
_MIN_CHAINS_FOR_PILOT = 10
_GRADES = {0.0: 0.85, 3.0: 0.6, 6.0: 0.35, 12.0: 0.2}
"""A paired design's `grade` says how strongly it favours its first players. Each grade suits games
in which about this share of the players matter."""
_ENUMERATED_AT_ONCE = 2**16


class Part(NamedTuple):
    """One design, to be evaluated against several references."""

    design: Design
    references: Array
    players: Array
    """(references, d): the player behind each of the design's columns."""

    def coalitions(self, n_players: int) -> Array:
        """All references' coalitions. Players outside the design are present, to no effect."""
        design = self.design.coalitions
        padded = np.column_stack([design, np.ones(len(design), dtype=bool)])
        columns = np.full((len(self.references), n_players), design.shape[1])
        np.put_along_axis(columns, self.players, np.arange(design.shape[1]), axis=1)
        return padded.take(columns, axis=1).transpose(1, 0, 2).reshape(-1, n_players)

    def by_rank(self) -> "Part":
        """The same, with each reference's players numbered from zero."""
        return self._replace(players=self.players.argsort(axis=1).argsort(axis=1))

    def solve(self, values: Array, empty: Array, full: Array, unit: float) -> tuple[Array, Array]:
        """Estimates and their variances in multiples of `unit`, from the `coalitions`' values.

        `empty` has the empty coalition's value for every reference, not only for this part's.
        """
        start = empty[self.references]
        gains = values.reshape(len(start), -1, len(full)) - start[:, None]
        if unit != 1:
            gains = gains / unit
        return self.design.solve(gains, (full - start) / unit)


def least_budget(n_players: int, n_references: int) -> int:
    """The least budget that works: one chain for each of enough references to tell the error."""
    return 2 * (n_players - 1) * min(n_references, _MIN_SAMPLED_REFERENCES)


class Plan:
    """The coalitions of one row, as a sequence of parts.

    References with few active players are enumerated; without a budget, all are. The others share
    the rest of the budget in proportion to their players. Its unit is a chain: the 2 (d − 1)
    coalitions that are the least from which d values follow.
    """

    def __init__(
        self, active: Array, weights: Array, budget: int | None, seed: int, pairs: bool
    ) -> None:
        self._active, self._pairs, self._rng = active, pairs, np.random.default_rng(seed)
        self._counts = active.sum(axis=1)
        if budget is not None:  # A default budget can meet a sparse row that is unusually full.
            budget = max(budget, least_budget(int(self._counts.max()), len(weights)))
        self._most_enumerated, self._n_chains = _divide_budget(self._counts, budget)
        self.repeats = np.ones(len(weights), dtype=np.intp)
        """How many designs each reference gets. `parts` fills it in as it goes."""
        self._strengths = np.zeros(active.shape)
        self.samples_references = self._n_chains < 1
        if self.samples_references:  # Draw a systematic sample of them, by their weights.
            assert budget is not None
            n_draws = budget // (2 * (self._counts.max() - 1))
            order = self._rng.permutation(len(weights))
            marks = (np.arange(n_draws) + self._rng.random()) / n_draws
            drawn = order[np.searchsorted(np.cumsum(weights[order])[:-1], marks)]
            self.repeats = np.bincount(drawn, minlength=len(weights))

    def pilot(self) -> Iterator[Part]:
        """Where the budget allows it, a chain for each reference, to `learn` who is strong."""
        if _MIN_CHAINS_FOR_PILOT <= self._n_chains < np.inf:
            self._n_chains -= 1
            for size in np.unique(self._counts[self._counts > self._most_enumerated]).tolist():
                references = np.flatnonzero(self._counts == size)
                yield from self._parts_of(Chain(size), 2 * size, references)

    def learn(self, part: Part, estimates: Array, variances: Array) -> None:
        """Note how strongly each player acted in a part of the pilot."""
        strengths = np.sqrt(np.sum(estimates**2 + variances, axis=2))
        self._strengths[part.references[:, None], part.players] = strengths

    def parts(self) -> Iterator[Part]:
        """Choose a design for each size of game, and yield its parts."""
        sizes = np.unique(self._counts[self._counts > 0]).tolist()
        n_chains, grade = self._n_chains, self._grade()
        if sum(size > self._most_enumerated for size in sizes) > 1 and n_chains > 4:
            # Round down to one of few budgets, so that rows can share the cached paired designs.
            n_chains = 2 ** (np.floor(8 * np.log2(n_chains)) / 8)
        for size in sizes:
            references = np.flatnonzero(self._counts == size)
            if self.samples_references:
                yield from self._parts_of(Chain(size), 2 * size, references)
            elif size <= self._most_enumerated:
                last = 2**size - 1
                for start in range(1, max(last, 2), _ENUMERATED_AT_ONCE):
                    stop = min(start + _ENUMERATED_AT_ONCE, last)
                    design = Enumeration(size, start, stop, self._pairs)
                    yield from self._parts_of(design, stop - start + size, references)
            elif n_chains >= _MIN_CHAINS_FOR_PAIRED and size <= _MAX_PAIRED_PLAYERS:
                n_pairs = int(n_chains * (size - 1))
                self.repeats[references] = repeats = -(-n_pairs // _MAX_PAIRS)
                n_pairs //= repeats
                parts = self._parts_of(paired_design(size, n_pairs, grade), 2 * n_pairs, references)
                yield from map(self._strongest_first, parts) if grade else parts
            else:
                yield from self._chain_parts(size, references)

    def _grade(self) -> float:
        """The one of `_GRADES` that suits the strengths from the pilot, which this also smooths."""
        known = self._strengths.any(axis=1)
        if not known.any():
            return 0.0
        strengths = self._strengths[known] / self._strengths[known].max(axis=1, keepdims=True)
        # One chain is noisy, so each reference's strengths move towards the mean over all.
        strengths += 1.5 * strengths.mean(axis=0) * self._active[known]
        self._strengths[known] = strengths
        evenness = strengths.sum(axis=1) ** 2 / (strengths**2).sum(axis=1) / self._counts[known]
        return min(_GRADES, key=lambda grade: abs(_GRADES[grade] - np.median(evenness)))

    def _strongest_first(self, part: Part) -> Part:
        """Order the players by strength. Jitter keeps references from making the same errors."""
        strengths = self._strengths[part.references[:, None], part.players]
        order = np.argsort(-strengths * self._rng.lognormal(0, 0.3, strengths.shape), kind="stable")
        return part._replace(players=np.take_along_axis(part.players, order, axis=1))

    def _chain_parts(self, size: int, references: Array) -> Iterator[Part]:
        """Share the chains evenly among the references, and the remainder at random."""
        whole, extra = divmod(int(self._n_chains * len(references)), len(references))
        self.repeats[references] = whole + (self._rng.permutation(len(references)) < extra)
        return self._parts_of(Chain(size), 2 * size, references)

    def _parts_of(self, design: Design, n_coalitions: int, references: Array) -> Iterator[Part]:
        """Parts of bounded size. A sampled design gets the players in random order."""
        references = np.repeat(references, self.repeats[references])
        step = max(PART_CELLS // (n_coalitions * self._active.shape[1]), 1)
        for start in range(0, len(references), step):
            some = references[start : start + step]
            players = np.nonzero(self._active[some])[1].reshape(len(some), -1)
            is_sampled = not isinstance(design, Enumeration)
            yield Part(design, some, self._rng.permuted(players, axis=1) if is_sampled else players)


def _divide_budget(counts: Array, budget: int | None) -> tuple[int, float]:
    """The size of the largest game to enumerate, and the number of chains for each larger one.

    `counts` holds each reference's number of active players.
    """
    if budget is not None:
        sizes, n_references = np.unique(counts[counts > 1], return_counts=True)
        for position, size in enumerate(sizes.tolist()):
            n_chains = budget / int(2 * (sizes[position:] - 1) @ n_references[position:])
            if 2 ** min(size, 62) - 2 > 2 * n_chains * (size - 1) + 1e-9:
                return size - 1, n_chains
            budget -= (2**size - 2) * int(n_references[position])
    return int(counts.max()), np.inf
