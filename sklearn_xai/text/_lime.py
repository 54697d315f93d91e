"""LIME over a text's tokens."""

from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils import check_scalar

from sklearn_xai._data.validation import check_count
from sklearn_xai._utils.types import Array
from sklearn_xai.text._base import TextExplainer
from sklearn_xai.text._model import MaskedText
from sklearn_xai.text._neighbourhood import fit_text_surrogate, least_samples

_LEAST_SAMPLES = 2048
_SAMPLES_PER_TOKEN = 8
_MOST_SAMPLES = 2**13


class TextLIMEExplainer(TextExplainer):
    """The weights of a linear model of which words are shown, for any model of texts.

    As in the lime package, every number of hidden words is equally likely, and a sample counts the
    more, the more of the text it shows. Each occurrence of a word has a weight of its own.

    Parameters
    ----------
    estimator : model or function
        Takes a list or a Series of strings, or a table if there is a `column`. An unfitted
        scikit-learn model is cloned and fitted.
    n_samples : int or "auto", default="auto"
        How many masked texts are evaluated for one text. If there are no more masks than that, each
        is used once, and the weights are exact. "auto" takes 2048, and more beyond 256 tokens.
    kernel_width : float, default=0.25
        The width of the samples' Gaussian weight, on the cosine distance between masks.
    max_features : int, optional
        Keep only this many tokens, by forward selection.
    tokenizer : {"words", "sentences"} or function, default="words"
        What gets a value. Words are runs of letters and digits, and emoji. A function takes a text,
        and returns its tokens in order, as strings or as (start, end) positions.
    mask : str, optional
        What takes the place of a hidden token, such as "[MASK]". By default it is removed.
    column : str or int, optional
        For a model of a table, the column of texts. The row's other columns are held fixed.
    response_method : str, default="auto"
        The scale. By default the probability, or else the first that the model has.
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
    Ribeiro, M. T., Singh, S. and Guestrin, C. (2016). "Why should I trust you?": Explaining the
    predictions of any classifier. KDD.

    Examples
    --------
    >>> from sklearn_xai.text import TextLIMEExplainer
    >>> def praise(texts):
    ...     return [text.count("good") for text in texts]
    >>> texts = ["a good film"]
    >>> abs(TextLIMEExplainer(praise).fit(texts).explain(texts).values[0]).round(3)
    array([0., 1., 0.])
    """

    _method = "LIME"
    _is_shapley = False

    def __init__(
        self,
        estimator: Any,
        *,
        n_samples: int | str = "auto",
        kernel_width: float = 0.25,
        max_features: int | None = None,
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
        self.n_samples = n_samples
        self.kernel_width = kernel_width
        self.max_features = max_features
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
        check_count("n_samples", self.n_samples, also=["auto"], least=2)
        check_count("max_features", self.max_features, also=[None])
        check_scalar(self.kernel_width, "kernel_width", Real, min_val=0.02)

    def _solve(self, text: MaskedText) -> dict[str, Array]:
        options, least = self._options, least_samples(len(text))
        n_samples = options["n_samples"]
        if n_samples == "auto":
            usual = np.clip(_SAMPLES_PER_TOKEN * len(text), _LEAST_SAMPLES, _MOST_SAMPLES)
            n_samples = max(int(usual), least)
        elif n_samples < least:
            raise ValueError(
                f"n_samples={n_samples} is too few for a text of {len(text):,} tokens. Use at "
                f"least {least:,} or 'auto', or tokenizer='sentences'."
            )
        width, max_features = options["kernel_width"], options["max_features"]
        return fit_text_surrogate(text, n_samples, width, max_features, self._seed)
