"""Links from a margin (n_rows, n_outputs) to what the model predicts. All can be pickled."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from sklearn_xai._utils.compile import kernel
from sklearn_xai._utils.types import Array

Link = Callable[[Array], Array]

_TIED_VOTES = 1e-12


@dataclass(frozen=True)
class Sigmoid:
    slope: float = 1.0

    def __call__(self, margin: Array) -> Array:
        return special.expit(self.slope * margin)


@dataclass(frozen=True)
class Softmax:
    slope: float = 1.0

    def __call__(self, margin: Array) -> Array:
        scores = np.multiply(margin.T, self.slope, order="C")  # NumPy is slow along short rows.
        scores -= scores.max(axis=0)
        np.exp(scores, out=scores)
        scores /= scores.sum(axis=0)
        return np.ascontiguousarray(scores.T)


@dataclass(frozen=True)
class NormalizedSigmoids:
    """Each class's probability against the rest, scaled so that they sum to one."""

    def __call__(self, margin: Array) -> Array:
        chances = special.expit(margin)
        chances[~chances.any(axis=1)] = 1
        return chances / chances.sum(axis=1, keepdims=True)


@dataclass(frozen=True)
class Posterior:
    """The softmax as naive Bayes rounds it, so that the same probabilities near one tie."""

    def __call__(self, margin: Array) -> Array:
        scores = np.ascontiguousarray(margin.T)
        best = scores.max(axis=0)
        is_best = scores == best
        others = (np.exp(scores - best) * ~is_best).sum(axis=0) + (is_best.sum(axis=0) - 1)
        return np.ascontiguousarray(np.exp(scores - (best + np.log1p(others))).T)


@dataclass(frozen=True)
class BothClasses:
    """The two columns of `predict_proba`, from the link to the positive class's."""

    positive: Link | None

    def __call__(self, margin: Array) -> Array:
        probability = margin if self.positive is None else self.positive(margin)
        return np.hstack([1 - probability, probability])


@dataclass(frozen=True)
class IsolationScore:
    """`score_samples`, from the mean path length."""

    typical_length: float

    def __call__(self, margin: Array) -> Array:
        if self.typical_length == 0:  # The trees were grown on one sample each.
            return np.full_like(margin, -0.5)
        return -np.exp2(-margin / self.typical_length)


def normalized(chances: Array) -> Array:
    """Each row scaled to sum to one, unless it is all zeros."""
    totals = chances.sum(axis=1, keepdims=True)
    return chances / np.where(totals > _TIED_VOTES, totals, 1)


def softplus(margin: Array) -> Array:
    return np.logaddexp(0, margin)


def signed_square(margin: Array) -> Array:
    return margin * np.abs(margin)


def step(margin: Array) -> Array:
    return (margin > 0).astype(np.float64)


def largest_output(margin: Array) -> Array:
    return margin.argmax(axis=1, keepdims=True).astype(np.float64)


def sorted_outputs(margin: Array) -> Array:
    return np.sort(margin, axis=1)


def rising_outputs(margin: Array) -> Array:
    """The first output as it is, and each later one a positive gap above the one before."""
    return np.hstack([margin[:, :1], softplus(margin[:, 1:]) + 1e-6]).cumsum(axis=1)


def mean_and_variance(margin: Array) -> Array:
    """From a mean and the log of a standard deviation."""
    return np.column_stack([margin[:, 0], np.exp(2 * margin[:, 1])])


def scale_of_probabilities(link: Link | None) -> str:
    """Name what a booster's `predict_proba` returns, which some objectives leave unbounded."""
    link = link.positive if isinstance(link, BothClasses) else link
    if isinstance(link, Sigmoid | Softmax):
        return "probability"
    return "predicted class" if link is step else "score"


def scale_of(link: Link | None) -> str:
    """Name the margin that a link starts from."""
    if isinstance(link, BothClasses):
        return "margin" if link.positive is None else scale_of(link.positive)
    if link in (Sigmoid(), Softmax()):
        return "log-odds"
    if link is np.exp:
        return "log of prediction"
    return "prediction" if link is None else "margin"


def best_class(scores: Array) -> Array:
    """Tied votes go to the first class, whatever rounding has made of them."""
    if scores.shape[-1] <= 2:
        lead = scores[..., 0] if scores.shape[-1] == 1 else scores[..., 1] - scores[..., 0]
        return (lead > _TIED_VOTES).astype(np.intp)
    out = np.empty(scores.shape[:-1], dtype=np.intp)
    _find_best(np.ascontiguousarray(scores).reshape(out.size, -1), out.reshape(-1))
    return out


@kernel
def _find_best(scores: Array, out: Array) -> None:
    for row in range(len(out)):
        votes = scores[row]
        best = votes[0]
        for k in range(len(votes)):
            best = max(best, votes[k])
        is_behind, first = True, 0
        for k in range(len(votes)):  # No branch, which would be mispredicted.
            is_behind &= votes[k] < best - _TIED_VOTES
            first += is_behind
        out[row] = first
