"""What reports, selectors and metrics may do with an explainer, beyond its public methods.

They hold arguments that are already checked, and work on tables and feature groups, which users
never see. Outside `_explainers`, they reach an explainer's private names only through this module.
"""

import copy
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
from sklearn.frozen import FrozenEstimator

from sklearn_xai._data.background import Background
from sklearn_xai._data.groups import FeatureGroups
from sklearn_xai._data.table import Table
from sklearn_xai._explainers.base import TabularExplainer
from sklearn_xai._explainers.dependence.axes import Axis
from sklearn_xai._explainers.dependence.partial import PartialDependence
from sklearn_xai._explainers.folds import TrainingSet
from sklearn_xai._explainers.lime.explainer import LIMEExplainer
from sklearn_xai._explainers.sage.losses import RowLoss
from sklearn_xai._explainers.sage.values import LossAttributions, attribute_loss
from sklearn_xai._explainers.shap.explainer import SHAPExplainer
from sklearn_xai._models.fitted import FittedModel
from sklearn_xai._models.parsed import ParsedModel
from sklearn_xai._models.response import Response
from sklearn_xai._results.curves import Curves
from sklearn_xai._utils.jobs import Workers
from sklearn_xai._utils.types import Array, Rows

Explainer = TypeVar("Explainer", bound=TabularExplainer)


def training_set(
    explainer: TabularExplainer, X: Rows, y: Any, sample_weight: Any, params: dict[str, Any]
) -> TrainingSet:
    """Check the arguments of `fit`, and sort its metadata into the model's and the splitter's."""
    return explainer._checked_arguments(explainer.estimator, X, y, sample_weight, params)


def fit_on(
    explainer: Explainer, data: TrainingSet, groups: FeatureGroups | None = None
) -> Explainer:
    """Fit on checked arguments. `groups` take the place of the explainer's `feature_groups`."""
    return explainer._fit(data, groups)


def rough_shap(model: Any, n_matched: int, **options: Any) -> SHAPExplainer:
    """An unfitted SHAP explainer that gives up precision to start sooner (`Problem.is_rough`).

    An algorithm whose cost grows with the background takes `n_matched` of its rows.
    """
    explainer = SHAPExplainer(model, **options)
    explainer._is_rough, explainer._n_matched = True, n_matched
    return explainer


def with_model(explainer: Explainer, model: Any) -> Explainer:
    """A copy of the explainer whose `fit` takes this model as it is, and never trains it."""
    twin = copy.copy(explainer)
    twin.estimator = FrozenEstimator(model)
    return twin


def with_background(
    explainer: Explainer, data: TrainingSet, rng: np.random.Generator, **options: Any
) -> Explainer:
    """A fitted explainer for another background and options, which shares the parsed model."""
    twin = explainer._with_attributes(explainer._plain_attributes() | options)
    twin._options = explainer._options | options
    twin._response, twin._model = explainer._response, explainer._model
    twin._learn(TrainingSet(conform(explainer, data.table.native), data.y, data.weights), rng)
    return twin


def for_one_worker(explainer: Any) -> Any:
    """A copy that only has to `transform`, on one core of a cluster that has others to run."""
    twin = copy.copy(explainer)
    twin.n_jobs, twin.progress = 1, False
    twin._has_importance_pool = False  # Or else pickling it would compute the importances.
    return twin


def conform(explainer: TabularExplainer, X: Rows) -> Table:
    """Check the columns of new rows, and bring them into the container that the model takes."""
    return explainer._conformed(X)


def groups_of(explainer: TabularExplainer) -> FeatureGroups:
    """The features or groups that get an attribution."""
    return explainer._groups


def response_of(explainer: TabularExplainer) -> Response:
    """The function from conformed rows to the explained outputs, with its scale."""
    return explainer._response


def fastest_model(explainer: TabularExplainer, table: Table) -> ParsedModel:
    """The same function for many perturbed rows, after a check that it is right on `table`."""
    return explainer._verified(table)._model.for_predictions


def importances_on(explainer: TabularExplainer, data: TrainingSet) -> Array:
    """Each group's importance over other rows than those of `fit`, such as held-out ones."""
    twin = copy.copy(explainer)
    twin._importance_pool = Background.of(conform(explainer, data.table.native), data.weights)
    return twin._compute_importances()


def mean_curves(explainer: PartialDependence, axes: Mapping[int, Axis]) -> list[Curves]:
    """The partial dependence along each of many columns, without individual curves."""
    return explainer._mean_curves(axes)


def surrogate_features(lime: LIMEExplainer, table: Table) -> Array:
    """The values (n_rows, n_groups) that each row itself has in its own surrogate."""
    coded = lime._distribution.encode(table)
    rows = (coded.take(slice(row, row + 1)) for row in range(len(table)))
    return np.vstack([lime._sample.design(row, row) for row in rows])


def loss_attributions(
    explainer: SHAPExplainer, data: TrainingSet, *, max_evals: int, seed: int
) -> LossAttributions:
    """SAGE values of the explainer's model on held-out rows, which are also the background.

    The loss is the log loss of all classes for probabilities, and else the squared error. Of
    several targets, only the explained one counts. The rows and draws do not depend on the model,
    so two models' `values` can be subtracted row by row. No feature may be skipped.
    """
    table = conform(explainer, data.table.native)
    model = explainer._verified(table)._model
    if len(classes := model.response.observed["classes"]) == 1 and len(classes[0]) > 2:
        response = explainer._make_response(table, output=None, observed=model.response.observed)
        explained, model = model, FittedModel(response, model.probe, model.obstacle)
        model.parsed_with_all_outputs = explained.parsed_with_all_outputs
    loss = RowLoss.of("auto", model.response, data.y, is_fold=True)
    arguments = model, explainer._groups, table, data.row_weights, None, loss
    return attribute_loss(*arguments, budgets=(max_evals, max_evals), seed=seed, workers=Workers(1))
