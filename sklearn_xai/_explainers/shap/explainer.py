"""Shapley values of any model."""

import textwrap
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from sklearn_xai._data.background import SAMPLED_BACKGROUND_ROWS, Background, large_background_size
from sklearn_xai._data.table import Table
from sklearn_xai._data.validation import check_count, check_option
from sklearn_xai._explainers.base import TabularExplainer
from sklearn_xai._explainers.folds import TrainingSet
from sklearn_xai._explainers.shap.additive import algorithm_name
from sklearn_xai._explainers.shap.background import default_background
from sklearn_xai._explainers.shap.base import Algorithm, Problem
from sklearn_xai._explainers.shap.custom import ValueFunction, function_algorithm
from sklearn_xai._explainers.shap.marginal import (
    choose_algorithm,
    model_to_sample,
    on_small_background,
)
from sklearn_xai._explainers.shap.reasons import EXACT_ALGORITHMS, obstacle_and_remedy
from sklearn_xai._explainers.shap.stratified import StratifiedAlgorithm, is_too_wide
from sklearn_xai._models.mixer import leaves
from sklearn_xai._results.explanation import Explanation
from sklearn_xai._utils.lazy import derived
from sklearn_xai._utils.memory import check_fits
from sklearn_xai._utils.types import Array, Rows
from sklearn_xai.exceptions import UnsupportedModelError


class SHAPExplainer(TabularExplainer):
    """Shapley values of any model: exact where that is possible, and else with standard errors.

    Parameters
    ----------
    estimator : estimator, Pipeline, native booster or function
        The model. An unfitted one is cloned and fitted in `fit`; any other is used as it is.
    value_function : {"marginal", "tree_path"}, object or function, default="marginal"
        What it means for a feature to be absent. "marginal" gives it the values of the
        background's rows, and "tree_path" follows both branches of a tree by their cover. The
        objects are in `sklearn_xai.value_functions`. A function is called as
        `f(row, coalitions, predict, background)`, and returns a value for each coalition.
    algorithm : {"auto", "tree", "linear", "product_kernel", "exact", "kernel"}, default="auto"
        How the values are computed; never what they mean. "auto" takes the fastest exact algorithm,
        and samples only where there is none.
    response_method : str, default="auto"
        The scale: "raw" (the margin before the link), "predict", "predict_proba",
        "decision_function" or "score_samples". "auto" is the model's additive scale if it has
        one, and else the first that it has of the last three and "predict".
    output : label, int or (target, label), default=None
        The one class or target to explain. By default all, but of a binary target only the
        positive class.
    feature_groups : dict, "correlated" or function, default=None
        `{"name": [columns]}` gives each group one value. A function maps a column's name to
        its group's.
    skip_features : list of names or positions, default=None
        Features that are always present and get no column.
    max_background : "auto", int or None, default="auto"
        The most background rows to use. "auto" is all of them for a linear model, and as many as
        take about a second for shallow trees. Deep trees and RBF kernels get 100 rows that are
        matched to the table. Sampling, and an object as `value_function`, draw on up to 20,000.
    max_evals : "auto" or int, default="auto"
        The most predictions to spend on each explained row, if the algorithm is "exact" or
        "kernel". On the default background, "auto" stops at an error of about 3.5%, or else at
        10,000 predictions (300 for each feature, if that is more).
    cv : "auto", int, splitter or None, default="auto"
        The folds that make `fit_transform` out-of-fold. "auto" makes five shuffled ones where an
        unfitted model is trained on `y`, stratified for a classifier and keeping `groups` whole.
        With None, or a fitted model, `fit_transform` equals `fit(X, y).transform(X)`.
    n_jobs : int, default=None
        The count of workers, as in joblib.
    random_state : int, RandomState or None, default=0
        Seeds the background's sample and the coalitions.
    progress : "auto" or bool, default="auto"
        "auto" shows a bar in a terminal or notebook once the work takes two seconds.

    Attributes
    ----------
    estimator_ : object
        The explained model.
    algorithm_ : str
        The algorithm that was taken.
    algorithm_reason_ : str
        Why, and what would make it exact or faster.
    expected_value_ : float or ndarray of shape (n_outputs,)
        The background's mean output; for "tree_path", the leaves' mean by cover.
    background_ : array, sparse matrix or frame
        The background rows that are used. "tree_path" uses none.
    feature_importances_ : ndarray of shape (n_features,)
        The mean absolute value over a sample of `fit`'s rows, and over the outputs.
    group_importances_ : ndarray of shape (n_groups,)
        The same for each feature or group.

    References
    ----------
    - Lundberg and Lee (2017), "A unified approach to interpreting model predictions".
    - Lundberg et al. (2020), "From local explanations to global understanding with explainable AI
      for trees".
    - Mitchell et al. (2022), "Sampling permutations for Shapley value estimation".

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.ensemble import RandomForestRegressor
    >>> from sklearn_xai import SHAPExplainer
    >>> X, y = load_diabetes(return_X_y=True)
    >>> explainer = SHAPExplainer(RandomForestRegressor(20)).fit(X, y)
    >>> values = explainer.transform(X[:5])
    >>> np.allclose(explainer.expected_value_ + values.sum(axis=1), explainer.predict(X[:5]))
    True
    """

    _method = "SHAP"
    _prefers_additive_scale = True

    _is_rough = False
    _n_matched = SAMPLED_BACKGROUND_ROWS

    def __init__(
        self,
        estimator: Any,
        *,
        value_function: Any = "marginal",
        algorithm: str = "auto",
        response_method: str = "auto",
        output: Any = None,
        feature_groups: Any = None,
        skip_features: Any = None,
        max_background: int | str | None = "auto",
        max_evals: int | str = "auto",
        cv: Any = "auto",
        n_jobs: int | None = None,
        random_state: Any = 0,
        progress: bool | str = "auto",
    ) -> None:
        self.estimator = estimator
        self.value_function = value_function
        self.algorithm = algorithm
        self.response_method = response_method
        self.output = output
        self.feature_groups = feature_groups
        self.skip_features = skip_features
        self.max_background = max_background
        self.max_evals = max_evals
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.progress = progress

    @property
    def expected_value_(self) -> Any:
        """The background's mean output."""
        check_is_fitted(self)
        if (mean := self._algorithm.mean_output()) is None:
            mean = self._mean_output
        return float(mean[0]) if len(mean) == 1 else mean.copy()

    @property
    def algorithm_reason_(self) -> str:
        """Why this algorithm was taken, and what would make it exact or faster."""
        check_is_fitted(self)
        options, n_used = self._options, len(self._background)
        if self.algorithm_ not in ("exact", "kernel"):
            form = EXACT_ALGORITHMS.get(self.algorithm_, "of a family with its own algorithm")
            reason = f"The values are exact, because the model is {form}."
            if 0 < n_used < self._n_given and options["max_background"] == "auto":
                reason += f" They use {n_used:,} background rows; max_background=None takes all."
            return reason
        is_enumerated = self.algorithm_ == "exact"
        action = "computed from all feature subsets" if is_enumerated else "sampled"
        if self._is_forced_to_predict and is_enumerated:
            cause, remedy = obstacle_and_remedy(self._model, gain="a faster algorithm")
        elif self._is_forced_to_predict:
            cause, remedy = self._obstacle_and_remedy
        elif options["algorithm"] != "auto":
            cause = f"algorithm={options['algorithm']!r} asks for it"
            remedy = "algorithm='auto' takes the fastest exact algorithm, if there is one."
        else:
            cause = "this value_function needs the model's predictions"
            remedy = "'marginal' and 'tree_path' have faster algorithms for many models."
        return f"The values are {action}, because {cause}. {remedy}".strip()

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        """A fitted explainer that has to sample says why, in a comment."""
        text = super().__repr__(N_CHAR_MAX)
        if getattr(self, "algorithm_", None) != "kernel":
            return text
        reason = textwrap.wrap(self.algorithm_reason_, 98, break_on_hyphens=False)
        return "\n# ".join([text, *reason])

    def interactions(self, X: Rows) -> Explanation:
        """Split each Shapley value into a main effect and half of each pair's interaction.

        Where the values are sampled, this needs at most 11 features or groups. The pairs are then
        enumerated against 100 of the background's rows.

        Returns
        -------
        Explanation
            Its values have shape (n_rows, p, p) or (n_rows, p, p, n_outputs), with the main
            effects on the diagonal. A feature's row sums to its Shapley value.
        """
        n_rows = len(self._check_columns(X))
        n_groups = len(self._groups)
        shape = n_rows, n_groups, n_groups, self._response.n_outputs
        check_fits(shape, "The interactions", "Pass fewer rows at a time, or use feature_groups.")
        return self._explanation(X, lambda explainer, table: explainer._explain(table, pairs=True))

    def _attribute(self, table: Table) -> Array:
        return self._algorithm.values(table, self._workers)

    def _explain(self, table: Table, pairs: bool = False) -> dict[str, Any]:
        if not len(table):  # "tree_path" has no background row that could stand in for none.
            sums = np.empty((0, self._response.n_outputs))
            values = np.empty((0, *[len(self._groups)] * (1 + pairs), sums.shape[1]))
            return {"values": values, "base_values": sums, "predictions": sums}
        algorithm = self._pair_algorithm if pairs else self._algorithm
        if pairs and not algorithm.is_exact:  # This may be the fallback for only some of the rows.
            raise ValueError(
                "Interactions need an exact algorithm, such as algorithm='exact' with few features "
                f"or groups. {self.algorithm_reason_}"
            )
        solution = algorithm.solve(table, self._workers, pairs)
        if algorithm is not self._algorithm:
            # The pairs had a smaller background. Shift the main effects, so that each feature's
            # interactions still sum to the value that `explain` gives.
            sampled = self._algorithm.solve(table, self._workers)
            diagonal = range(len(self._groups))
            solution.values[:, diagonal, diagonal] += sampled.values - solution.values.sum(axis=2)
            solution = solution._replace(base_values=sampled.base_values)
        return solution._asdict()

    def _importance_rows(self) -> int:
        return 100 if self.algorithm_ in ("exact", "kernel") else super()._importance_rows()

    def _learn(self, data: TrainingSet, rng: np.random.Generator) -> None:
        self._check_parameters()
        self._check_algorithm()
        if self.value_function == "tree_path":
            self._set_background(Background(data.table.take(np.arange(0)), np.zeros(0)))
        elif isinstance(self.value_function, ValueFunction):
            self._choose_background(data, rng, self.value_function._default_background(data.table))
        elif self.value_function == "marginal" and self.max_background == "auto":
            self._set_background(self._default_background(data, rng))
        else:
            self._choose_background(data, rng)
        self._seed = int(rng.integers(2**31))
        self.algorithm_ = self._algorithm.name

    @property
    def _problem(self) -> Problem:
        options = self._options
        return Problem(
            self._model,
            self._groups,
            self._background,
            options["algorithm"],
            None if options["max_evals"] == "auto" else options["max_evals"],
            self._seed,
            self._n_given if options["max_background"] == "auto" else None,
            self._is_rough,
        )

    @derived
    def _algorithm(self) -> Algorithm:
        function = self._options["value_function"]
        if isinstance(function, ValueFunction):
            return function._algorithm(self._problem, self._names)
        if callable(function):
            return function_algorithm(self._problem, function)
        algorithm = choose_algorithm(self._problem)
        if self._is_forced_to_predict and not self._is_rough:  # The reason costs a second parse.
            algorithm.label = f"SHAP ({self._obstacle_and_remedy[0]})"
        return algorithm

    @derived
    def _pair_algorithm(self) -> Algorithm:
        """Interactions are not sampled. They are enumerated against a smaller background."""
        if not isinstance(self._algorithm, StratifiedAlgorithm):
            return self._algorithm
        return on_small_background(self._problem)

    @property
    def _is_forced_to_predict(self) -> bool:
        """Whether the model, and no choice of the user's, rules out an algorithm that reads it."""
        options = self._options
        is_default = options["value_function"] == "marginal" and options["algorithm"] == "auto"
        return is_default and model_to_sample(self._model, "auto") is not None

    @derived
    def _obstacle_and_remedy(self) -> tuple[str, str]:
        return obstacle_and_remedy(self._model)

    def _default_background(self, data: TrainingSet, rng: np.random.Generator) -> Background:
        """Sampling draws on the whole table, up to a size beyond which more rows hardly matter."""
        model = model_to_sample(self._model, self.algorithm)
        if model is None or self.algorithm == "exact" or is_too_wide(data.table, len(self._groups)):
            return default_background(self._model, data, rng, self._n_matched)
        n_cells = sum(leaf.cells_per_row for leaf in leaves(model))
        size = large_background_size(data.table, n_cells)
        predict = self._response.predict_columns
        return Background.sample(data.table, data.weights, size, rng, predict)

    def _check_parameters(self) -> None:
        check_option("algorithm", self.algorithm, ["auto", *EXACT_ALGORITHMS, "exact", "kernel"])
        check_count("max_evals", self.max_evals, also=["auto"])
        function = self.value_function
        is_named = isinstance(function, str) and function in ("marginal", "tree_path")
        is_function = callable(function) and not isinstance(function, type)
        if not (is_named or is_function or isinstance(function, ValueFunction)):
            raise ValueError(
                "value_function must be 'marginal', 'tree_path', an object from "
                f"sklearn_xai.value_functions or a function; got {function!r}."
            )

    def _check_algorithm(self) -> None:
        """Refuse a value function or an algorithm that needs a kind of model that this is not."""
        follows_paths = self.value_function == "tree_path"
        if not follows_paths and self.algorithm not in EXACT_ALGORITHMS:
            return
        model = self._model.parsed if isinstance(self.value_function, str) else None
        exact = algorithm_name(model) if model and model.offers("shapley_solver") else None
        if not isinstance(self.value_function, str):
            obstacle, remedy = "value_function needs the model's predictions", ""
        elif exact is not None:
            obstacle, remedy = f"its exact algorithm is {exact!r}", ""
        else:
            obstacle, remedy = obstacle_and_remedy(self._model)
        if follows_paths and not (model and model.offers("tree_path_solver")):
            raise UnsupportedModelError(
                f"value_function='tree_path' needs a sum of trees, but for this model: "
                f"{obstacle}. Use value_function='marginal'. {remedy}".strip()
            )
        if follows_paths and (untraced := self._model.lineage.untraced):
            raise UnsupportedModelError(
                "value_function='tree_path' must know which input column is behind each encoded "
                f"one, but {untraced}. Give fit the training rows, or use "
                "value_function='marginal'."
            )
        if follows_paths and self.algorithm not in ("auto", "tree"):
            raise ValueError("value_function='tree_path' needs algorithm='auto' or 'tree'.")
        if self.algorithm in EXACT_ALGORITHMS and self.algorithm != exact:
            raise UnsupportedModelError(
                f"algorithm={self.algorithm!r} cannot explain this model: {obstacle}. "
                f"Use algorithm='auto'. {remedy}".strip()
            )
