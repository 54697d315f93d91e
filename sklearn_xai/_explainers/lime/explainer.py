"""LIME: a linear model that imitates the user's model near each explained row.

This module holds the estimator, and chooses between its two algorithms. One fits the surrogate to
samples (see `_surrogate`). The other computes, from a model's trees, the limit of that fit.
"""

from numbers import Real
from typing import Any, ClassVar, Self, cast

import numpy as np

from sklearn_xai._data.background import SAMPLED_BACKGROUND_ROWS, Background
from sklearn_xai._data.table import Table
from sklearn_xai._data.validation import categorical_columns, check_count, check_option
from sklearn_xai._explainers.base import TabularExplainer
from sklearn_xai._explainers.folds import TrainingSet
from sklearn_xai._explainers.lime.exact import ExactWeights
from sklearn_xai._explainers.lime.surrogates import Surrogates
from sklearn_xai._models.black_box import on_input_rows
from sklearn_xai._models.registry import trace_steps
from sklearn_xai._results.explanation import Explanation
from sklearn_xai._results.lime import LIMEExplanation, Neighborhood
from sklearn_xai._surrogate.distribution import Distribution
from sklearn_xai._surrogate.sampling import Sample
from sklearn_xai._utils.batches import BATCH_CELLS, TASK_CELLS, batch_size, gather
from sklearn_xai._utils.lazy import derived
from sklearn_xai._utils.types import Array, Rows
from sklearn_xai.exceptions import UnsupportedModelError

_BACKGROUND_CELLS = 2**21
_MAX_SAMPLE_CELLS = 2**26
_FEWER_FEATURES = "merge columns with feature_groups, or explain a model of fewer columns"


class LIMEExplainer(TabularExplainer):
    """Explain each row by a linear surrogate that is fitted to the model around it.

    Samples take each feature from a random background row. The surrogate sees whether a
    sample's feature meets the row's condition (same quartile, same level, or also missing), and
    samples that miss m conditions weigh exp(-m / (2 kernel_width²)). A weight is how much higher
    the output is nearby when its condition holds than when it does not.

    Parameters
    ----------
    estimator : model, Pipeline, native booster or function
        An unfitted one is cloned and fitted; a fitted one is used as it is.
    n_samples : int, default=5000
        How many samples the model predicts. All rows share them.
    kernel_width : float, optional
        Smaller is more local. By default, 0.75 times the root of the number of features.
    discretize : bool, default=True
        If False, a numeric feature enters by its value, and its weight is a slope per standard
        deviation. Distances are in standard deviations too.
    max_features : int, optional
        Keep this many features for each row and output, by forward selection. The others get 0.
    categorical_features : list of names or positions, or boolean mask, optional
        Numeric columns whose values are levels. Columns of any other dtype, and those that a
        Pipeline one-hot encodes, are categorical anyway.
    algorithm : {"auto", "exact", "sampling"}, default="auto"
        "exact" gives the weights of infinitely many samples, for quartile surrogates of a tree
        ensemble on its additive scale. "auto" takes it where it can.
    response_method : str, default="auto"
        The scale that is explained: by default, probabilities if the model has them. A boosted
        classifier's trees add up on "raw".
    output : label, int or tuple, optional
        The one class or target to explain. By default, all; of two classes, the positive one.
    feature_groups : dict, "correlated" or function, optional
        Columns that are drawn together, and whose conditions must all hold.
    max_background : int, "auto" or None, default="auto"
        How many of `fit`'s rows give the quartiles and the values. By default all, up to about
        two million cells.
    cv : "auto", int, splitter or None, default="auto"
        The folds that make `fit_transform` out-of-fold. "auto" makes five shuffled ones where an
        unfitted model is trained on `y`, stratified for a classifier and keeping `groups` whole.
        With None, or a fitted model, `fit_transform` equals `fit(X, y).transform(X)`.
    n_jobs : int, optional
        The number of workers.
    random_state : int, RandomState or None, default=0
        Seeds the samples.
    progress : bool or "auto", default="auto"
        Whether to show a bar during long work.

    Attributes
    ----------
    algorithm_ : {"exact", "sampling"}
        The algorithm that is used.
    kernel_width_ : float
        The width that is used.
    feature_importances_ : ndarray of shape (n_features,)
        The mean absolute weight, over about 1,000 of `fit`'s rows.
    estimator_ : object
        The fitted model.

    References
    ----------
    .. [1] M. T. Ribeiro, S. Singh and C. Guestrin, "Why should I trust you? Explaining the
       predictions of any classifier", KDD, 2016.
    .. [2] D. Garreau and U. von Luxburg, "Looking deeper into tabular LIME", arXiv:2008.11092,
       2020.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.ensemble import RandomForestClassifier
    >>> from sklearn_xai import LIMEExplainer
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> lime = LIMEExplainer(RandomForestClassifier(10, random_state=0)).fit(X, y)
    >>> explanation = lime.explain(X[:2])
    >>> explanation.values.shape, explanation.fidelity.shape
    ((2, 4, 3), (2, 3))
    >>> explanation.conditions[0, 2]
    'petal length (cm) ≤ 1.6'
    """

    _method: ClassVar[str] = "LIME"
    _explanation_type: ClassVar[type[Explanation]] = LIMEExplanation

    def __init__(
        self,
        estimator: Any,
        *,
        n_samples: int = 5000,
        kernel_width: float | None = None,
        discretize: bool = True,
        max_features: int | None = None,
        categorical_features: Any = None,
        algorithm: str = "auto",
        response_method: str = "auto",
        output: Any = None,
        feature_groups: Any = None,
        max_background: int | str | None = "auto",
        cv: Any = "auto",
        n_jobs: int | None = None,
        random_state: Any = 0,
        progress: bool | str = "auto",
    ) -> None:
        self.estimator = estimator
        self.n_samples = n_samples
        self.kernel_width = kernel_width
        self.discretize = discretize
        self.max_features = max_features
        self.categorical_features = categorical_features
        self.algorithm = algorithm
        self.response_method = response_method
        self.output = output
        self.feature_groups = feature_groups
        self.max_background = max_background
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.progress = progress

    def explain(self, X: Rows) -> LIMEExplanation:
        """The surrogates' weights, with their conditions, intercepts, errors and fidelity.

        Returns
        -------
        LIMEExplanation
        """
        return cast(LIMEExplanation, super().explain(X))

    def neighborhood(self, x: Rows) -> Neighborhood:
        """The samples around one row, with their weights and predictions.

        With algorithm_="sampling", the row's surrogate is the weighted least-squares fit to them.

        Parameters
        ----------
        x : table of one row, Series or 1-D array

        Returns
        -------
        Neighborhood
        """
        table = self._conformed(_as_one_row(x))
        if len(table) != 1:
            raise ValueError(f"neighborhood takes one row, such as X[:1]; got {len(table)}.")
        row, sample = self._distribution.encode(table), self._verified(table)._sample
        design, weights, predictions = next(sample.around_each(table, row))
        own, samples = self.explain(table.native), sample.rows_around(table, row).native
        if self._exact is not None:  # Show the model's own rounding, and not the parsed trees'.
            predictions = self._response(samples)
        return Neighborhood(
            samples=samples,
            weights=weights / weights.max(),
            predictions=np.array(predictions[:, 0] if own.n_outputs == 1 else predictions),
            design=design.astype(np.float64),
            row=table.native,
            row_prediction=own.predictions[0],
            feature_names=list(self._names),
            output_names=own.output_names,
            scale_label=own.scale_label,
        )

    def predict_surrogate(self, X: Rows, samples: Rows) -> Array:
        """What each row's surrogate predicts for any samples, such as held-out ones.

        Parameters
        ----------
        X : table of n rows
        samples : table of m rows

        Returns
        -------
        ndarray of shape (n, m) or (n, m, K)
        """
        table, others = self._conformed(X), self._conformed(samples)
        out = np.empty((len(table), len(others), self._response.n_outputs))
        if out.size:
            fields, sample = self._surrogates(table, with_quality=False), self._sample
            # Both are encoded together, so that an unseen level gets the same code in each.
            coded = self._distribution.encode(table.stack(others))
            for row, weights in enumerate(fields["values"]):
                own, rest = coded.take(slice(row, row + 1)), coded.take(slice(len(table), None))
                out[row] = fields["base_values"][row] + sample.design(own, rest) @ weights
        return out[..., 0] if out.shape[2] == 1 else out

    def _learn(self, data: TrainingSet, rng: np.random.Generator) -> None:
        """Choose the background and the algorithm, and prepare what that algorithm needs."""
        self._check_parameters()
        self._seed = int(rng.integers(2**63))
        obstacle = self._why_not_exact()
        if obstacle and self.algorithm != "exact":
            self._check_sample_size()  # First, as cutting a very wide table's bins takes seconds.
        self.kernel_width_ = float(self.kernel_width or 0.75 * np.sqrt(len(self._groups)))
        if self.max_background == "auto":  # So many rows need no stratifying by prediction.
            size = max(_BACKGROUND_CELLS // data.table.n_columns, SAMPLED_BACKGROUND_ROWS)
            self._set_background(Background.sample(data.table, data.weights, size, rng))
        else:
            self._choose_background(data, rng)
        if len(self._distribution.continuous):
            obstacle = "continuous surrogates are always sampled"
        try:
            self.algorithm_ = "sampling" if obstacle else "exact"
            self._exact  # noqa: B018
        except UnsupportedModelError as error:
            self.algorithm_, obstacle = "sampling", str(error)
        if obstacle and self.algorithm == "exact":
            raise UnsupportedModelError(
                f"algorithm='exact' cannot explain this model: {obstacle}. 'sampling' can."
            )
        if obstacle:
            self._check_sample_size()
            self._sample  # noqa: B018

    def _why_not_exact(self) -> str | None:
        """What keeps this model from the exact algorithm, or None."""
        reader, scale = self._response.reader, self._response.scale
        if self.algorithm == "sampling":
            return "algorithm='sampling' was chosen"
        if reader and reader.link and reader.scale not in (None, scale):  # No parsing is needed.
            return "it is a sum of trees only with response_method='raw'"
        if self._model.parsed is None:
            return self._model.obstacle
        return None if self._model.parsed.offers("lime_solver") else "it is not a sum of trees"

    @derived
    def _distribution(self) -> Distribution:
        """The distribution of the samples."""
        sources = trace_steps(self._response.steps, self.n_features_in_)[1]
        return Distribution.of(
            self._background,
            self._groups,
            categorical_columns(self._options["categorical_features"], self._names),
            np.bincount(sources, minlength=self.n_features_in_),
            self._options["discretize"],
        )

    @derived
    def _exact(self) -> ExactWeights | None:
        """The exact algorithm, or None if the explainer samples."""
        model = self._model.parsed if self.algorithm_ == "exact" else None
        return ExactWeights(model, self._distribution, self.kernel_width_) if model else None

    def _check_parameters(self) -> None:
        check_count("n_samples", self.n_samples, least=2)
        check_count("max_features", self.max_features, also=[None])
        check_option("discretize", self.discretize, [True, False, np.True_, np.False_])
        check_option("algorithm", self.algorithm, ["auto", "exact", "sampling"])
        width = self.kernel_width
        if width is not None and not (isinstance(width, Real) and 1e-100 < float(width) < 1e100):
            raise ValueError(f"kernel_width must be a positive number or None; got {width!r}.")

    def _check_sample_size(self) -> None:
        """Refuse more features than the memory or the samples allow."""
        n_groups = len(self._groups)
        if n_groups**2 > _MAX_SAMPLE_CELLS:
            raise ValueError(
                f"Sampling {n_groups:,} features takes {n_groups**2:,} cells or more, and the "
                f"limit is {_MAX_SAMPLE_CELLS:,}. To get below it, {_FEWER_FEATURES}."
            )
        n_weights = min(self.max_features or n_groups, n_groups)
        if self.n_samples < n_weights + 2:
            raise ValueError(
                f"n_samples={self.n_samples} cannot determine {n_weights:,} weights. Raise it "
                "to several times as many, or set max_features or feature_groups."
            )

    @derived
    def _sample(self) -> Sample:
        """The samples that all rows share, with the model's predictions for them."""
        size, n_groups = int(self._options["n_samples"]), len(self._groups)
        n_cells = n_groups * size
        if n_cells > _MAX_SAMPLE_CELLS:
            raise ValueError(
                f"{size:,} samples of {n_groups:,} features take {n_cells:,} cells, and the "
                f"limit is {_MAX_SAMPLE_CELLS:,}. Lower n_samples to "
                f"{_MAX_SAMPLE_CELLS // n_groups:,}, {_FEWER_FEATURES}."
            )
        model = self._model.on_input_rows
        if self._exact:  # The trees are parsed already, and beat most libraries' own predictions.
            model = on_input_rows(self._exact.model, self._response, self.n_features_in_)
        arguments = self.kernel_width_, size, self._seed, self._workers
        return Sample.draw(self._distribution, model.predict_built, *arguments)

    def _verified(self, table: Table) -> Self:
        if len(self._distribution.continuous):  # Refuse an infinity by name, before the model does.
            self._distribution.encode(table)
        return super()._verified(table)

    def _attribute(self, table: Table) -> Array:
        if self._exact is None:  # The bins would take rows that the model refuses.
            self._response(table.native)
        return self._surrogates(table, with_quality=False)["values"]

    def _explain(self, table: Table) -> dict[str, Any]:
        return self._surrogates(table, with_quality=True) | {
            "predictions": self._response(table.native),
            "conditions": self._distribution.conditions(table, self._names),
        }

    def _surrogates(self, table: Table, *, with_quality: bool) -> dict[str, Array]:
        """Each row's weights and intercept; `with_quality`, also its errors and fidelity."""
        sample = self._sample if with_quality or self._exact is None else None
        max_features, workers = self._options["max_features"], self._workers
        work = Surrogates(self._distribution, self._exact, sample, max_features, with_quality)
        n_groups = len(self._groups)
        most = min(batch_size(4 * n_groups, TASK_CELLS), 256)
        if sample is not None:
            cells = len(sample) * n_groups
            if self._exact is None:  # The regression is quadratic in the features.
                cells *= 1 + n_groups // 100
            most = min(batch_size(cells / 16, BATCH_CELLS), most)
        blocks = workers.blocks(len(table), most, least=8)
        return gather(blocks, workers.map(work, map(table.take, blocks), len(blocks), label="LIME"))


def _as_one_row(x: Rows) -> Rows:
    """Turn a Series, a list of cells or a 1-D array into a table of one row."""
    if hasattr(x, "iloc") and x.ndim == 1:
        return x.to_frame().T.infer_objects()
    if isinstance(x, list | tuple) and x and np.ndim(x[0]) == 0:
        return [x]
    return x.reshape(1, -1) if getattr(x, "ndim", 2) == 1 else x
