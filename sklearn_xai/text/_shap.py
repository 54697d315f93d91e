"""Shapley values of a text's tokens."""

from functools import lru_cache
from typing import Any

import numpy as np

from sklearn_xai._data.validation import check_count
from sklearn_xai._shapley.masks import Coalitions
from sklearn_xai._shapley.plan import least_budget
from sklearn_xai._utils.scaling import safe_unit
from sklearn_xai._utils.types import Array
from sklearn_xai.text._base import TextExplainer
from sklearn_xai.text._model import MaskedText
from sklearn_xai.text._regression import draw_halves, from_orders, least_pairs, order_masks, regress

_MOST_ENUMERATED = 11
_MOST_PAIRED = 20
_MOST_REGRESSED = 1000
_LEAST_EVALS = 1024
_EVALS_PER_TOKEN = 6
_MOST_EVALS = 2**14


class TextSHAPExplainer(TextExplainer):
    """The Shapley values of a text's words, for any model of texts.

    They add up to the model's output minus its output with every word hidden, which is the base
    value. Each occurrence of a word has a value of its own. The values are exact for short texts,
    and at any length for a linear model on the counts or the TF-IDF of single words.

    Parameters
    ----------
    estimator : model or function
        Takes a list or a Series of strings, or a table if there is a `column`. An unfitted
        scikit-learn model is cloned and fitted.
    max_evals : int or "auto", default="auto"
        The most masked texts that are evaluated for one text. It must be at least twice the number
        of tokens. "auto" takes all for up to 11 tokens, and else 2 to 6 for each, or 1024.
    tokenizer : {"words", "sentences"} or function, default="words"
        What gets a value. Words are runs of letters and digits, and emoji. A function takes a text,
        and returns its tokens in order, as strings or as (start, end) positions.
    mask : str, optional
        What takes the place of a hidden token, such as "[MASK]". By default it is removed.
    column : str or int, optional
        For a model of a table, the column of texts. The row's other columns are held fixed.
    response_method : str, default="auto"
        The scale. By default the additive one, such as log-odds, if the model has one.
    output : class or target, optional
        Explain only this output. By default all classes, or of two the second.
    batch_size : int or "auto", default="auto"
        The most masked texts that the model gets at once.
    cv : "auto", int, splitter or None, default="auto"
        The folds of `fit_transform`, where the explainer trains the model itself.
    n_jobs : int, optional
        How many texts are explained side by side.
    random_state : int, RandomState or None, default=0
        Fixes the masks.
    progress : bool or "auto", default="auto"
        Whether to show a progress bar.

    Attributes
    ----------
    estimator_ : model or function
        The fitted model.
    vocabulary_ : dict
        The position of each token that `fit` has seen, in lower case.
    algorithm_ : {"vectorizer", "black_box"}
        Whether the model's vectoriser is read, or the model is asked about each masked text.
    algorithm_reason_ : str
        Why.

    References
    ----------
    Lundberg, S. M. and Lee, S.-I. (2017). A unified approach to interpreting model predictions.
    NeurIPS.

    Examples
    --------
    >>> from sklearn_xai.text import TextSHAPExplainer
    >>> def is_negated(texts):
    ...     return ["not" in text and "good" in text for text in texts]
    >>> texts = ["not very good"]
    >>> explanation = TextSHAPExplainer(is_negated).fit(texts).explain(texts)
    >>> explanation.tokens[0], abs(explanation.values[0]).round(3)
    (['not', 'very', 'good'], array([0.5, 0. , 0.5]))
    """

    _method = "SHAP"
    _is_shapley = True

    def __init__(
        self,
        estimator: Any,
        *,
        max_evals: int | str = "auto",
        tokenizer: Any = "words",
        mask: str | None = None,
        column: Any = None,
        response_method: str = "auto",
        output: Any = None,
        batch_size: int | str = "auto",
        cv: Any = "auto",
        n_jobs: int | None = None,
        random_state: Any = 0,
        progress: bool | str = "auto",
    ) -> None:
        self.estimator = estimator
        self.max_evals = max_evals
        self.tokenizer = tokenizer
        self.mask = mask
        self.column = column
        self.response_method = response_method
        self.output = output
        self.batch_size = batch_size
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.progress = progress

    def _check_parameters(self) -> None:
        check_count("max_evals", self.max_evals, also=["auto"], least=2)

    def _solve(self, text: MaskedText) -> dict[str, Array]:
        if text.bag is not None:
            values = text.bag.shapley_values()
            errors = np.zeros_like(values)
            return {"values": values, "standard_errors": errors, "base_values": text.ends[1]}
        n_tokens, (full, empty) = len(text), text.ends
        budget = self._budget(n_tokens)
        if n_tokens <= _MOST_PAIRED or 2**n_tokens <= budget + 2:
            design = _design(n_tokens, budget, self._seed)
            return design.solve(np.vstack([text.ends, text.predict([design.masks[2:]])]))
        if n_tokens <= _MOST_REGRESSED and budget // 2 >= least_pairs(n_tokens):
            halves = draw_halves(n_tokens, budget // 2, self._seed)
            shown, hidden = np.split(text.predict([np.vstack([halves, ~halves])]), 2)
            unit = safe_unit(shown, hidden, text.ends)
            values, errors = regress(halves, (shown - hidden) / (2 * unit), (full - empty) / unit)
        else:
            rng, n_pairs = np.random.default_rng(self._seed), budget // least_budget(n_tokens, 1)
            ranks = rng.permuted(np.tile(np.arange(n_tokens), (n_pairs, 1)), axis=1)
            ranks = np.vstack([ranks, n_tokens - 1 - ranks])
            outputs = text.predict(order_masks(ranks, text.batch_size))
            unit = safe_unit(outputs, text.ends)
            values, errors = from_orders(ranks, outputs / unit, text.ends / unit)
        return {"values": unit * values, "standard_errors": unit * errors, "base_values": empty}

    def _budget(self, n_tokens: int) -> int:
        """How many masks a text gets, beside the two that show all of it and none."""
        max_evals, least = self._options["max_evals"], least_budget(n_tokens, 1)
        if max_evals == "auto":
            if n_tokens <= _MOST_ENUMERATED:
                return 2**n_tokens - 2
            return max(min(_EVALS_PER_TOKEN * n_tokens, _MOST_EVALS), _LEAST_EVALS, least)
        if max_evals < least + 2:
            raise ValueError(
                f"max_evals={max_evals} is too few for a text of {n_tokens:,} tokens. Use at "
                f"least {least + 2:,} or 'auto', or tokenizer='sentences'."
            )
        return int(max_evals) - 2


_design = lru_cache(maxsize=16)(Coalitions)
