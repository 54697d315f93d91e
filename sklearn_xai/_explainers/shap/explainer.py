"""Shapley values of any model."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from sklearn_xai._data.background import Background
from sklearn_xai._data.table import Table
from sklearn_xai._data.validation import check_count, check_option
from sklearn_xai._explainers.base import TabularExplainer
from sklearn_xai._explainers.folds import TrainingSet
from sklearn_xai._explainers.shap.additive import algorithm_name
from sklearn_xai._explainers.shap.background import default_background
from sklearn_xai._explainers.shap.base import Algorithm, Problem
from sklearn_xai._explainers.shap.custom import ValueFunction, function_algorithm
from sklearn_xai._explainers.shap.marginal import choose_algorithm
from sklearn_xai._results.explanation import Explanation
from sklearn_xai._utils.lazy import derived
from sklearn_xai._utils.memory import check_fits
from sklearn_xai._utils.types import Array, Rows
from sklearn_xai.exceptions import UnsupportedModelError

_STRUCTURAL = ("tree", "linear", "product_kernel")


class SHAPExplainer(TabularExplainer):
    """Shapley values of any model: exact where its structure allows, and else with errors.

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
        `{"name": [columns]}` makes each group one group. A function maps a column's name to
        its group's.
    skip_features : list of names or positions, default=None
        Features that are always present and get no column.
    max_background : "auto", int or None, default="auto"
        The most background rows to use. "auto" is all of them for a linear model, as many as
        take about a second for shallow trees, and else 100, stratified by prediction; for an
        object as `value_function`, up to 20,000.
    max_evals : "auto" or int, default="auto"
        The most model rows per explained row, where the algorithm is "exact" or "kernel".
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
    expected_value_ : float or ndarray of shape (n_outputs,)
        The background's mean output; for "tree_path", the leaves' mean by cover.
    background_ : array, sparse matrix or frame
        The background rows that are used. "tree_path" uses none.
    feature_importances_ : ndarray of shape (n_features,)
        The mean absolute value over a sample of `fit`'s rows, and over the outputs.
    group_importances_ : ndarray of shape (n_groups,)
        The same for each feature or group.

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

    def interactions(self, X: Rows) -> Explanation:
        """Split each Shapley value into a main effect and half of each pair's interaction.

        Returns
        -------
        Explanation
            Its values have shape (n_rows, p, p) or (n_rows, p, p, n_outputs), with the main
            effects on the diagonal. A feature's row sums to its Shapley value.
        """
        n_rows = len(self._check_columns(X))
        if not self._algorithm.is_exact:
            raise ValueError(
                "Interactions need an exact algorithm, but this explainer samples "
                "(algorithm_='kernel'). Use the model's additive scale, or algorithm='exact' "
                "with few features or groups."
            )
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
        return self._algorithm.solve(table, self._workers, pairs)._asdict()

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
            self._set_background(default_background(self._model, self._groups, data, rng))
        else:
            self._choose_background(data, rng)
        self._seed = int(rng.integers(2**31))
        self.algorithm_ = self._algorithm.name

    @derived
    def _algorithm(self) -> Algorithm:
        options, function = self._options, self._options["value_function"]
        max_evals = None if options["max_evals"] == "auto" else options["max_evals"]
        problem = Problem(
            self._model,
            self._groups,
            self._background,
            options["algorithm"],
            max_evals,
            self._seed,
        )
        if isinstance(function, ValueFunction):
            return function._algorithm(problem, self._names)
        return (
            function_algorithm(problem, function)
            if callable(function)
            else choose_algorithm(problem)
        )

    def _check_parameters(self) -> None:
        check_option("algorithm", self.algorithm, ["auto", *_STRUCTURAL, "exact", "kernel"])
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
        if not follows_paths and self.algorithm not in _STRUCTURAL:
            return
        model = self._model.parsed if isinstance(self.value_function, str) else None
        exact = algorithm_name(model) if model and model.offers("shapley_solver") else None
        if model is None:
            obstacle = self._model.obstacle or "value_function needs the model's predictions"
        elif exact is not None:
            obstacle = f"its exact algorithm is {exact!r}"
        elif model.link is not None and getattr(self._response.reader, "scale", None):
            obstacle = f"its {self._response.method} is not additive; its margin, 'raw', is"
        else:
            obstacle = "it is not a sum of trees, linear terms or RBF kernels"
        if follows_paths and not (model and model.offers("tree_path_solver")):
            raise UnsupportedModelError(
                f"value_function='tree_path' needs a sum of trees, but for this model: "
                f"{obstacle}. Use value_function='marginal'."
            )
        if follows_paths and self.algorithm not in ("auto", "tree"):
            raise ValueError("value_function='tree_path' needs algorithm='auto' or 'tree'.")
        if self.algorithm in _STRUCTURAL and self.algorithm != exact:
            raise UnsupportedModelError(
                f"algorithm={self.algorithm!r} cannot explain this model: {obstacle}. "
                "Use algorithm='auto'."
            )
