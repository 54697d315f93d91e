"""The contract of the explainers of texts."""

import copy
import warnings
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import TransformerMixin, is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from sklearn_xai._data.texts import TextList, Texts
from sklearn_xai._data.validation import check_count, check_option
from sklearn_xai._explainers.folds import FittedFold, TrainingSet
from sklearn_xai._explainers.meta import ModelProxy
from sklearn_xai._explainers.out_of_fold import count_held_out
from sklearn_xai._models.fitted import are_close
from sklearn_xai._models.response import Response
from sklearn_xai._models.training import learns_from_target
from sklearn_xai._models.wrappers import as_model, needs_fit
from sklearn_xai._results.explanation import column_names
from sklearn_xai._results.texts import TextExplanation, vocabulary_of
from sklearn_xai._utils.jobs import Workers
from sklearn_xai._utils.lazy import derived
from sklearn_xai._utils.types import Array
from sklearn_xai.exceptions import FallbackWarning, UnsupportedModelError
from sklearn_xai.text._model import MaskedText
from sklearn_xai.text._tokens import TokenizedText, check_tokenizer, find_spans
from sklearn_xai.text._vectorized import VectorizedModel

_IMPORTANCE_TEXTS = 1000
_IMPORTANCE_TEXTS_OF_BLACK_BOX = 200
_TEXTS_PER_TASK = 32
_KNOWN_TEXTS = 2


class TextExplainer(TransformerMixin, ModelProxy, ABC, auto_wrap_output_keys=None):
    """`fit` learns the vocabulary, and `transform` turns texts into attributions of its words.

    A method implements `_check_parameters` and `_solve`.
    """

    tokenizer: Any
    mask: str | None
    column: Any
    response_method: str
    output: Any
    batch_size: int | str
    cv: Any
    n_jobs: int | None
    random_state: Any
    progress: bool | str

    _method: ClassVar[str]
    _is_shapley: ClassVar[bool]

    _importances: Array | None

    @abstractmethod
    def _check_parameters(self) -> None:
        """Check the method's own parameters."""

    @abstractmethod
    def _solve(self, text: MaskedText) -> dict[str, Array]:
        """The fields of a text with at least one token, with `values` (n_tokens, K)."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any) -> Self:
        """Learn the vocabulary, and fit a clone of the model if it is unfitted.

        Parameters
        ----------
        X : list, array or Series of strings, or a table if there is a `column`
            The model always gets its texts in this kind of container.
        y : array-like, optional
            Needed to fit the model.
        sample_weight : array-like of shape (n_texts,), optional
            Weights the model's fit and the importances.
        **params
            `groups` for `cv`; anything else goes to the model's `fit`.

        Returns
        -------
        self
        """
        return self._fit(*self._training_set(X, y, sample_weight, params))

    def transform(self, X: Any) -> Any:
        """Turn texts into attributions over the vocabulary.

        The values of a word's occurrences are summed. Words that `fit` has not seen are left out.

        Returns
        -------
        sparse matrix of shape (n_texts, n_words * n_outputs)
        """
        return self.explain(X).to_sparse(self.vocabulary_)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any) -> Any:
        """Fit, and explain each text by a model that was trained without it.

        This equals `fit(X, y).transform(X)` if `cv` is None, or is "auto" and the model is fitted
        or unsupervised. The parameters are `fit`'s.

        Returns
        -------
        sparse matrix of shape (n_texts, n_words * n_outputs)
        """
        texts, data = self._training_set(X, y, sample_weight, params)
        is_supervised = y is not None and learns_from_target(self.estimator)
        with self._fitting() as new:
            new._fit(texts, data)
            if self.cv is None or (isinstance(self.cv, str) and not is_supervised):
                values = new.transform(X)
            else:
                values = new._out_of_fold(texts, data)
        return values

    def explain(self, X: Any) -> TextExplanation:
        """The value of each token, with its place in the text, the base values and predictions.

        Returns
        -------
        TextExplanation
        """
        explanation = self._explanation(self._conformed(X))
        return replace(explanation, index=X.index if hasattr(X, "iloc") else None)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of `transform`'s columns: the words, or `word_output` for several outputs."""
        check_is_fitted(self)
        names = column_names(list(self.vocabulary_), self._response.outputs.names)
        return np.array(names, dtype=object)

    @property
    def feature_importances_(self) -> Array:
        """Each word's mean absolute value, over a sample of `fit`'s texts and over the outputs."""
        check_is_fitted(self)
        if self._importances is None:
            values = abs(self._explanation(self._sample).to_sparse(self.vocabulary_))
            means = self._sample_weights @ values / self._sample_weights.sum()
            self._importances = means.reshape(-1, self._response.n_outputs).mean(axis=1)
        return self._importances.copy()

    def importances(self) -> pd.Series:
        """`feature_importances_` by word, the largest first."""
        scores = pd.Series(self.feature_importances_, list(self.vocabulary_), name="importance")
        return scores.sort_values(ascending=False, kind="stable")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.string, inputs.sparse, inputs.two_d_array = True, False, self.column is not None
        return tags

    def _training_set(
        self, X: Any, y: Any, sample_weight: Any, params: dict[str, Any]
    ) -> tuple[Texts, TrainingSet]:
        """Check the parameters, and the arguments of `fit`."""
        check_tokenizer(self.tokenizer)
        check_option("progress", self.progress, ["auto", True, False])
        check_count("batch_size", self.batch_size, also=["auto"])
        if not isinstance(self.mask, str | None):
            raise ValueError(f"mask must be a string, or None to remove tokens; got {self.mask!r}.")
        if isinstance(self.cv, str):
            check_option("As a string, cv", self.cv, ["auto"])
        elif self.cv is not None:
            self._check_model_can_be_trained()
        self._check_parameters()
        texts = Texts.of(X, self.column).filled()
        data = self._checked_arguments(
            self.estimator, texts.cells[:, None], y, sample_weight, params
        )
        return texts, replace(data, table=texts.rows)

    def _fit(self, texts: Texts, data: TrainingSet) -> Self:
        with self._fitting() as new:
            new._options = {
                k: v for k, v in self.get_params(deep=False).items() if k != "estimator"
            }
            new.vocabulary_ = vocabulary_of(
                text[start:end]
                for text in set(texts.strings)
                for start, end in find_spans(text, self.tokenizer)
            )
            if texts.position is not None:
                new._remember_columns(texts.rows)
            new._position, new._target_names = texts.position, data.target_names
            new._has_trained = needs_fit(self.estimator)
            new.estimator_ = self._fitted_model(texts.rows.native, data.y, dict(data.model_params))
            new._seed = int(check_random_state(self.random_state).randint(2**31))

            new._sample, new._observed = texts.take(slice(_KNOWN_TEXTS)), None
            new._observed = new._response.observed
            vectorized, new.algorithm_reason_ = new._read_model()
            new._vectorized = vectorized
            new.algorithm_ = "vectorizer" if vectorized else "black_box"
            size = _IMPORTANCE_TEXTS if vectorized else _IMPORTANCE_TEXTS_OF_BLACK_BOX
            rng = np.random.default_rng(new._seed)
            rows = rng.permutation(np.flatnonzero(data.row_weights))[:size]
            new._sample, new._sample_weights = texts.take(rows), data.row_weights[rows]
            new._sample_rows, new._importances = new._sample.rows.native, None
            new._known_predictions = new._response(new._known.rows.native)
        return self

    @derived
    def _sample(self) -> Texts:
        """The texts of `fit` that are kept, for the importances."""
        return Texts.of(self._sample_rows, self._position)

    @derived
    def _known(self) -> Texts:
        """A few texts whose stored predictions tell whether the model has changed."""
        return self._sample.take(slice(_KNOWN_TEXTS))

    @derived
    def _response(self) -> Response:
        return Response.of(
            as_model(self.estimator_),
            self._sample.rows,
            method=self._options["response_method"],
            output=self._options["output"],
            prefer_additive=self._is_shapley,
            target_names=self._target_names,
            observed=self._observed,
        )

    @derived
    def _vectorized(self) -> VectorizedModel | None:
        return self._read_model()[0]

    def _read_model(self) -> tuple[VectorizedModel | None, str]:
        """The model's vectoriser if it can be read, and `algorithm_reason_`."""
        try:
            model = VectorizedModel.of(self._response, self._sample)
        except UnsupportedModelError as error:
            return None, f"The model is asked about each masked text, because {error}."
        return model, "The model starts with a vectoriser, so each text is analysed only once."

    def _conformed(self, X: Any) -> Texts:
        """New texts in the container of `fit`, with empty ones if the model refuses gaps."""
        if not hasattr(self, "estimator_"):
            check_is_fitted(self)
        if self._position is not None:
            X = self._check_columns(Texts.of(X, self._options["column"]).rows.native).native
        texts = Texts.of(X, self._position)
        if isinstance(texts.rows, TextList):
            texts = Texts(replace(self._sample.rows, cells=texts.cells))
        elif type(texts.rows) is not type(self._sample.rows):
            texts = replace(texts, rows=self._sample.rows.conform(texts.rows))
        missing = np.flatnonzero(pd.isna(texts.cells))
        if len(missing) and not self._has_trained:
            with suppress(Exception):  # A vectoriser refuses them, each kind in its own way.
                self._response(texts.take(missing).rows.native)
                return texts
        return texts.filled()

    def _model_input(self, X: Any) -> Any:
        return self._conformed(X).rows.native

    def _explanation(self, texts: Texts) -> TextExplanation:
        workers = Workers(self.n_jobs, self.progress)
        blocks = workers.blocks(len(texts), _TEXTS_PER_TASK if self._vectorized else 1)
        tasks = (texts.take(block) for block in blocks)
        results = workers.map(
            partial(type(self)._explain_block, self),
            tasks,
            len(blocks),
            label=self._method,
            calls_model=True,
        )
        rows = list(chain.from_iterable(results))
        if problems := [row["problem"] for row in rows if row["problem"]]:
            warnings.warn(
                f"{len(problems)} of {len(rows)} texts are explained through the model's own "
                f"predictions, which is slower, because {problems[0]}.",
                FallbackWarning,
                stacklevel=3,
            )
        return self._assembled(texts, rows)

    def _assembled(self, texts: Texts, rows: list[dict[str, Any]]) -> TextExplanation:
        """Each text's fields as one explanation, which has no output axis for a single output."""
        response = self._response
        names = ["base_values", "predictions"] + ([] if self._is_shapley else ["fidelity"])
        arrays = {n: np.reshape([row[n] for row in rows], (-1, response.n_outputs)) for n in names}
        final, final_scale = None, None
        if rows:
            final, final_scale = response.after_link(texts.rows.native, arrays["predictions"])
        if final is not None:
            arrays["final_predictions"] = final
        outputs = 0 if response.n_outputs == 1 else slice(None)
        fields: dict[str, Any] = {name: array[:, outputs] for name, array in arrays.items()}
        for name in ("values", "standard_errors"):
            fields[name] = [row[name][:, outputs] for row in rows]
        return TextExplanation(
            data=texts.strings,
            tokens=[row["tokens"] for row in rows],
            spans=[row["spans"] for row in rows],
            output_names=response.outputs.names,
            scale=response.scale,
            final_scale=final_scale,
            method=self._method,
            **fields,
        )

    def _explain_block(self, texts: Texts) -> list[dict[str, Any]]:
        """Each text's fields. One call to the model gives all that must come from it."""
        options, response, model = self._options, self._response, self._vectorized
        tokenized = [
            TokenizedText(text, find_spans(text, options["tokenizer"]), options["mask"])
            for text in texts.strings
        ]
        checks = [_checked_masks(len(text), 4 if model else 2) for text in tokenized]
        written = [
            s for text, masks in zip(tokenized, checks, strict=True) for s in text.write(masks)
        ]
        owners = np.repeat(np.arange(len(texts)), len(checks[0]))
        outputs = self._checked_predictions(texts.rewritten(owners, written))
        outputs = outputs.reshape(len(texts), -1, response.n_outputs).copy()
        if len(missing := np.flatnonzero(pd.isna(texts.cells))):
            outputs[missing] = response(texts.take(missing).rows.native)[:, None]

        rows = []
        for row, (text, masks, own) in enumerate(zip(tokenized, checks, outputs, strict=True)):
            nothing, problem = np.zeros((0, response.n_outputs)), None
            fields = {"values": nothing, "standard_errors": nothing, "base_values": own[0]}
            fields["fidelity"] = np.ones(response.n_outputs)
            if len(text):
                masked = MaskedText(
                    text, texts.take(slice(row, row + 1)), response, self.batch_size
                )
                masked.ends = own[:2]
                problem = model and masked.use(model, masks, own, exact=self._is_shapley)
                fields |= self._solve(masked)
            spans = np.array(text.spans, dtype=np.intp).reshape(-1, 2)
            known = {"tokens": text.tokens, "spans": spans, "predictions": own[0]}
            rows.append(fields | known | {"problem": problem})
        return rows

    def _checked_predictions(self, texts: Texts) -> Array:
        """The model's own outputs. Some known texts go along, to show whether it has changed."""
        known, response = self._known.rows, self._response
        if isinstance(known, TextList):
            both = replace(known, cells=np.concatenate([known.cells, texts.cells]))
            found, outputs = np.split(response(both.native), [len(known)])
        else:
            found, outputs = response(known.native), response(texts.rows.native)
        if not are_close(found, self._known_predictions, outputs):
            raise ValueError(
                "The model no longer predicts what it did when this explainer was fitted: it has "
                "been refitted or changed, or its predictions are random or depend on the other "
                "texts of a batch. Fit the explainer again, on a model that is deterministic."
            )
        return outputs

    def _out_of_fold(self, texts: Texts, data: TrainingSet) -> Any:
        """`transform` of the training texts, each by the models of the folds that hold it out."""
        splits = data.splits(self.cv, is_classifier(self), self._seed, scored=False)
        counts = count_held_out(splits, len(texts), self.cv)
        left, own = np.flatnonzero(counts == 0), self._response
        parts = [self._explanation(texts.take(left)).to_sparse(self.vocabulary_)]
        for split in splits:
            fold, twin = FittedFold.of(self.estimator, data, split), copy.copy(self)
            twin.estimator, twin.response_method = FrozenEstimator(fold.model), own.method
            twin._fit(texts.take(split[0][:2]), replace(data.take(split[0][:2]), weights=None))
            explanation = twin._explanation(replace(texts, rows=fold.held_out(data).table))
            if (explanation.output_names, explanation.scale) != (own.outputs.names, own.scale):
                raise ValueError(
                    f"A fold's model has the outputs {explanation.output_names} on the scale "
                    f"{explanation.scale!r}, unlike the whole model. Use folds that each train on "
                    "every class and a response_method that all models share, or pass cv=None."
                )
            parts.append(explanation.to_sparse(self.vocabulary_))
        rows = np.concatenate([left, *(test for _, test in splits)])
        shares = 1 / np.maximum(counts, 1)[rows], (rows, np.arange(len(rows)))
        return sparse.csr_matrix(shares) @ sparse.vstack(parts, "csr")


@lru_cache(maxsize=256)
def _checked_masks(n_tokens: int, count: int) -> Array:
    """All tokens, none, and then a random half and the other half."""
    half = np.random.default_rng(0).random(n_tokens) < 0.5
    return np.array([half | True, half & False, half, ~half][:count])
