"""Value functions that draw the absent features given the present ones."""

from typing import Any

import numpy as np

from sklearn_xai._data.groups import FeatureGroups
from sklearn_xai._data.validation import (
    categorical_columns,
    check_count,
    check_option,
    find_columns,
)
from sklearn_xai._explainers.shap.base import Algorithm, Problem
from sklearn_xai._explainers.shap.custom import ValueFunction
from sklearn_xai._utils.types import Array
from sklearn_xai.value_functions._distribution import Distribution
from sklearn_xai.value_functions._drawing import DrawingAlgorithm
from sklearn_xai.value_functions._mixture import Ordering


class Conditional(ValueFunction):
    """Absent features are drawn from their distribution given the present ones.

    A feature then gets credit for what it tells about the others, even if the model ignores it.

    Parameters
    ----------
    method : {"auto", "gaussian", "copula", "mixed"}, default="auto"
        The model of the data. "gaussian" is one multivariate normal. "copula" gives the ranks
        that dependence, and draws only values that the background has. "mixed" is a copula whose
        centre depends on the categories. "auto" is "mixed" if a column is categorical, has two
        values or has gaps; else "gaussian" if all columns look normal; else "copula".
    categorical_features : list of names or positions, or mask, default=None
        Numeric columns that hold codes of categories.
    n_samples : "auto" or int, default="auto"
        The count of draws, rounded down to a multiple of 16. "auto" follows `max_evals`.

    References
    ----------
    K. Aas, M. Jullum and A. Løland, "Explaining individual predictions when features are
    dependent: More accurate approximations to Shapley values", Artificial Intelligence 298, 2021.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_xai import SHAPExplainer
    >>> from sklearn_xai.value_functions import Conditional
    >>> X = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 5000)
    >>> explainer = SHAPExplainer(lambda X: X[:, 0], value_function=Conditional()).fit(X)
    >>> explainer.transform([[1.0, 1.0]]).round(1)
    array([[0.6, 0.4]])
    """

    def __init__(
        self,
        method: str = "auto",
        *,
        categorical_features: Any = None,
        n_samples: int | str = "auto",
    ) -> None:
        self.method = method
        self.categorical_features = categorical_features
        self.n_samples = n_samples

    def _algorithm(self, problem: Problem, names: list[str]) -> Algorithm:
        """Within a single component, setting a feature is the same as observing it."""
        causal = Causal([...], method=self.method, n_samples=self.n_samples)
        causal.categorical_features = self.categorical_features
        return causal._algorithm(problem, names)


class Causal(ValueFunction):
    """Present features are set by intervention: they change their effects, but not their causes.

    Parameters
    ----------
    order : list of lists of names or positions
        The components, causes first. Each column is in one; `...` is a component of all that
        are not named.
    confounded : bool or list of bool, default=False
        For all components or for each: whether its features depend on each other through a
        hidden common cause, so that setting one leaves the others alone. If not, they interact.
    asymmetric : bool, default=False
        Count only the orders in which causes join before their effects. A cause then gets all
        the credit for what it does through them, instead of a share.
    method, categorical_features, n_samples
        As in `Conditional`.

    References
    ----------
    T. Heskes, E. Sijben, I. G. Bucur and T. Claassen, "Causal Shapley Values: Exploiting Causal
    Knowledge to Explain Individual Predictions of Complex Models", NeurIPS, 2020.

    C. Frye, C. Rowat and I. Feige, "Asymmetric Shapley values: incorporating causal knowledge into
    model-agnostic explainability", NeurIPS, 2020.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_xai import SHAPExplainer
    >>> from sklearn_xai.value_functions import Causal
    >>> X = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 5000)
    >>> causal = Causal([[0], [1]], asymmetric=True)
    >>> explainer = SHAPExplainer(lambda X: X[:, 1], value_function=causal).fit(X)
    >>> explainer.transform([[1.0, 1.0]]).round(1)
    array([[0.8, 0.2]])
    """

    def __init__(
        self,
        order: Any,
        *,
        confounded: Any = False,
        asymmetric: bool = False,
        method: str = "auto",
        categorical_features: Any = None,
        n_samples: int | str = "auto",
    ) -> None:
        self.order = order
        self.confounded = confounded
        self.asymmetric = asymmetric
        self.method = method
        self.categorical_features = categorical_features
        self.n_samples = n_samples

    def _algorithm(self, problem: Problem, names: list[str]) -> Algorithm:
        check_option("method", self.method, ["auto", "gaussian", "copula", "mixed"])
        check_count("n_samples", self.n_samples, also=["auto"], least=16)
        check_option("asymmetric", self.asymmetric, [False, True, np.False_, np.True_])
        components = _components(self.order, names)
        confounded = np.asarray(self.confounded)
        if confounded.dtype != bool or confounded.shape not in ((), (len(self.order),)):
            raise ValueError(
                f"confounded must be True, False, or one of them for each of order's "
                f"{len(self.order)} components; got {self.confounded!r}."
            )
        stages = _stages(problem.groups, components * self.asymmetric)
        categorical = categorical_columns(self.categorical_features, names)
        rng = np.random.default_rng(problem.seed)
        distribution = Distribution(problem.background, self.method, categorical, rng)
        confounded = np.full(len(self.order), confounded)
        ordering = Ordering.of(components[distribution.columns], confounded)
        return DrawingAlgorithm(problem, distribution, ordering, stages, self.n_samples)


def _components(order: Any, names: list[str]) -> Array:
    """Each column's place in the order."""
    if not isinstance(order, list | tuple | np.ndarray):
        raise ValueError(f"order must be a list of lists of columns, causes first; got {order!r}.")
    components, rest = np.full(len(names), -1), -1
    for place, members in enumerate(order):
        if members is ...:
            rest = place
            continue
        for column in find_columns(members, names, "order"):
            if components[column] >= 0:
                raise ValueError(f"order names {names[column]!r} twice. Give it one place.")
            components[column] = place
    if rest < 0 and (left := [names[j] for j in np.flatnonzero(components < 0)]):
        raise ValueError(
            f"order leaves out {left[:20]}. Name every column, or put ... where the rest belong."
        )
    return np.where(components < 0, rest, components)


def _stages(groups: FeatureGroups, components: Array) -> list[Array]:
    """The groups of each component, causes first."""
    for name, members in zip(groups.names, groups.members, strict=True):
        if np.ptp(components[members]):
            raise ValueError(
                f"The group {name!r} spans several components of order, so it has no place in an "
                "asymmetric order. Put its columns in one component."
            )
    places = components[[members[0] for members in groups.members]]
    return [np.flatnonzero(places == place) for place in np.unique(places)]
