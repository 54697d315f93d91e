"""Migrate an estimator from format 1, in which it stored its private objects whole.

Parameters, public results and plain private attributes are taken over as they are. `_ATTRIBUTES`
says how each attribute of today follows from the old state, in which the private objects are
stand-ins. What format 1 did not record is then found by calling the model, in `_FINISHING`.

To give a new attribute a value in old files, add a line to `_ATTRIBUTES`. A new parameter gets its
default without one. The tables know classes by name, so that none needs PyTorch to be installed.
"""

import warnings
from collections.abc import Callable, Mapping
from inspect import signature
from types import SimpleNamespace
from typing import Any

import numpy as np

from sklearn_xai._data.background import Background
from sklearn_xai._data.validation import as_table, find_columns
from sklearn_xai._explainers.folds import TrainingSet
from sklearn_xai._models.fitted import CHECKED_ROWS, FittedModel, probe_rows
from sklearn_xai._storage.stand_ins import StandIn
from sklearn_xai._utils.lazy import DERIVED
from sklearn_xai._utils.storage import fields_of
from sklearn_xai.value_functions._graph import Mechanism, as_plain_data

_DROPPED = {
    "_average", "_averages", "_background", "_batch", "_centres", "_chosen_route", "_credits",
    "_draws", "_effects", "_exact", "_importance_sample", "_is_additive", "_law", "_maps",
    "_masked_model", "_max_features", "_mean", "_network", "_overwriter", "_players", "_prepared",
    "_references", "_response", "_sample", "_splits", "_system", "_tables", "_template", "_unit",
    "mechanisms_",
}  # fmt: skip
"""The attributes that are now derived, or are gone."""
_STILL_SAMPLED = "an earlier release saved it with algorithm_='kernel', which holds until a refit"


def migrate(estimator: Any, state: dict[str, Any]) -> None:
    """Give an empty estimator the attributes that stand for an old `state`."""
    for name, parameter in signature(type(estimator)).parameters.items():
        if parameter.default is not parameter.empty:
            vars(estimator)[name] = parameter.default
    vars(estimator).update({name: state[name] for name in state if name not in _DROPPED})
    if "estimator_" not in state and "_findings" not in state:  # Unfitted, or a selector.
        return
    old = SimpleNamespace(**state)
    kinds = [kind.__name__ for kind in reversed(type(estimator).__mro__)]
    for kind in kinds:
        for name, convert in _ATTRIBUTES.get(kind, {}).items():
            vars(estimator)[name] = convert(old)
        if kind in _CONVERSIONS:
            _CONVERSIONS[kind](estimator, old)
    try:
        for kind in kinds:
            if kind in _FINISHING:
                _FINISHING[kind](estimator, old)
    except Exception as error:  # The model and the results must not be lost with the file.
        warnings.warn(
            f"This {type(estimator).__name__} was loaded with its model and its results, but must "
            f"be fitted again before it explains rows. {type(error).__name__}: {error}",
            stacklevel=3,
        )


def _rows(background: Any) -> Any:
    """A table was pickled as a call of its class on the array or frame."""
    return background.table.arguments[0]


def _target_names(old: Any) -> list[Any] | None:
    """The names of the targets that are explained, with positions for the others."""
    outputs, names = old._response.outputs, {}
    count = outputs.n_columns
    for name, column, _, _, key in (output.arguments for output in outputs.chosen):
        if key is None:
            names[column] = name
        elif isinstance(key, tuple):  # A class of one of several targets.
            names[key[0]] = name[0] if isinstance(name, tuple) else name
            classes = old.estimator_.classes_
            count = len(classes) if np.ndim(classes[0]) else count
    return [names.get(target, target) for target in range(count)] if names else None


def _shap_seed(old: Any) -> int:
    """Each algorithm kept the seed in a place of its own, and the exact ones need none."""
    algorithm = vars(old._chosen_route)
    problem = algorithm.get("problem") or algorithm.get("_problem")
    return problem.seed if problem else algorithm.get("_seed", 0)


def _findings(old: Any) -> dict[str, Any]:
    found = old._findings
    lead = found.lead and found.lead.arguments
    return fields_of(found, "lead") | {
        "lead_numbers": lead,
        "rivals": found.ranking[1:2] if lead and not lead[0] > lead[1] else [],
        "importance_scorer": found.scores.columns[0],
        "dependences": [dependence.arguments for dependence in found.dependences],
    }


def _network_fields(old: Any) -> dict[str, Any] | None:
    """A superpixel explainer held its network only as the owner of a bound `predict`."""
    network = getattr(old, "_network", None) or getattr(old._masked_model.predict, "owner", None)
    return None if network is None else fields_of(network, "model")


def _layer_fields(old: Any) -> list[dict[str, Any]]:
    """A layout was the user's function, or a partial of `movedim` or of a function for tokens."""
    layers = []
    for layer in old._maps.layers:
        layout = old.reshape or layer.arrange.args or layer.arrange.keywords["source"]
        layers.append({"name": layer.name, "call": layer.call, "layout": layout})
    return layers


_ATTRIBUTES: dict[str, dict[str, Callable[[Any], Any]]] = {
    "BackgroundMixin": {
        "_background_rows": lambda old: _rows(old._background),
        "_background_weights": lambda old: old._background.weights,
    },
    "TabularExplainer": {
        "_group_names": lambda old: old._players.names,
        "_group_of_column": lambda old: old._players.of_column,
        "_target_names": _target_names,
        "_importances": lambda old: next(iter(old._importances._values), None),
        "_importance_seed": lambda old: 0,
        "_observed": lambda old: None,
        "_memory": lambda old: None,
    },
    "SHAPExplainer": {"_seed": _shap_seed},
    "PermutationImportance": {"_errors": lambda old: None},
    "LIMEExplainer": {"_seed": lambda old: old._draws[1]},
    "PartialDependence": {
        "_known_axes": lambda old: [tuple(vars(axis).values()) for axis in old._known_axes],
    },
    "ShapleyFlow": {"_edges": lambda old: old._system.graph.edges},
    "ModelComparison": {"_findings": _findings},
    "ImageExplainer": {
        "_choice": lambda old: vars(old._choice),
        "_network_fields": _network_fields,
    },
    "SuperpixelExplainer": {
        "_segmenter": lambda old: vars(old._segmenter),
        "_filler": lambda old: vars(old._filler),
    },
    "GradCAM": {
        "_layer_fields": _layer_fields,
        "_map_fields": lambda old: fields_of(old._maps, "network", "choice", "layers"),
    },
    "BackgroundExplainer": {
        "_terms": lambda old: fields_of(old._average, "network", "references"),
        # Format 1 did not test gradients. With no operations to watch, the test does nothing.
        "_check_fields": lambda old: {"outputs": [], "operations": [], "tolerated": 0.02},
        "_lookup_fields": lambda old: [],
        "_table_state": lambda old: None if old._tables is None else {},
    },
}


def _convert_tabular(explainer: Any, old: Any) -> None:
    """Importances that are not known yet come from the old sample, on first use or when saved."""
    parameters = {"response_method": explainer.response_method, "output": explainer.output}
    parameters |= explainer.get_params(deep=False)
    explainer._options = {k: v for k, v in parameters.items() if k not in ("estimator", "cv")}
    if drops := getattr(old, "_drops", None):
        explainer._importances = next(iter(drops.values())).mean(axis=1)
    explainer._has_importance_pool = explainer._importances is None
    if explainer._has_importance_pool:
        sample = old._importance_sample
        explainer._importance_pool = Background(as_table(_rows(sample)), sample.weights)


def _convert_shap(explainer: Any, old: Any) -> None:
    """Keep the same coalitions. Format 1 spent none of `max_evals` on checking the model.

    It also evaluated every row of the background, as an explicit `max_background` does today.
    """
    if old.algorithm_ in ("exact", "kernel"):
        explainer._options["max_background"] = None
    if old.algorithm_ != "kernel" or old.max_evals == "auto":
        return
    if type(old._chosen_route).__name__ in ("GameRoute", "_NearestRoute"):
        cost = len(old._background.weights) if callable(old.value_function) else 1
        explainer._options["max_evals"] += CHECKED_ROWS * cost


def _convert_flow(flow: Any, old: Any) -> None:
    cells, mechanisms = old._system.cells, {}
    for node, made in old._system.mechanisms.items():
        model = made.model
        if isinstance(model, StandIn):  # An adapter around the user's function or native booster.
            model = _given_mechanism(old, node)
        means = cells.means[made.inputs]
        mechanisms[node] = Mechanism(
            made._name, made.columns, made.inputs, made._labels, model, made._is_encoded, means,
            made._common,
        )  # fmt: skip
    flow._mechanism_fields, flow._cell_fields = as_plain_data(mechanisms, cells)


def _given_mechanism(old: Any, node: int) -> Any:
    given = old.mechanisms
    if not isinstance(given, Mapping):
        return given
    nodes = find_columns(given, old._players.names, "mechanisms")
    return list(given.values())[nodes.index(node)]


def _convert_network_tables(explainer: Any, old: Any) -> None:
    if old._tables is not None:
        tables = explainer._tables
        migrate(tables, vars(old._tables) | vars(tables))


_CONVERSIONS: dict[str, Callable[[Any, Any], None]] = {
    "ModelComparison": lambda comparison, old: comparison._publish(comparison._findings),
    "TabularExplainer": _convert_tabular,
    "SHAPExplainer": _convert_shap,
    "ShapleyFlow": _convert_flow,
    "BackgroundExplainer": _convert_network_tables,
}
"""For attributes that are set together, after the class's own `_ATTRIBUTES`."""


def _observe_tabular(explainer: Any, old: Any) -> None:
    """Call the model on the old sample, as `fit` does on its rows."""
    table = as_table(_rows(old._importance_sample))
    response = explainer._make_response(table.take(slice(2)))
    if old._response.method not in (response.method, "raw"):
        # "auto" and "raw" now find the margin of more models, but the stored scale must hold.
        explainer._options["response_method"] = old._response.method
        response = explainer._make_response(table.take(slice(2)))
    explainer._response = response
    model = FittedModel(response, probe_rows(table))
    model.remember(explainer._background.table)
    explainer._model = model
    explainer._observed, explainer._memory = response.observed, model.memory

    before = old._response.scale, [output.arguments[0] for output in old._response.outputs.chosen]
    now = response.scale, response.outputs.names
    if now != before:
        warnings.warn(
            f"This {type(explainer).__name__} was saved with the scale and outputs {before}, but "
            f"this release explains its model as {now}. Fit it again to renew its importances.",
            stacklevel=4,
        )


def _keep_estimates(explainer: Any, old: Any) -> None:
    """Go on sampling the model's own predictions, where its trees or terms can now be read."""
    if old.algorithm_ == "kernel" and old.value_function == "marginal":
        had_read_trees = old._chosen_route._make_game.func.__name__ == "_MixedMargins"
        parsed = None if had_read_trees else explainer._model.parsed
        if parsed and (parsed.offers("shapley_solver") or parsed.component.name == "tree"):
            explainer._memory["obstacle"] = _STILL_SAMPLED
            del vars(explainer)[DERIVED]["_model"]
    explainer.algorithm_ = explainer._algorithm.name


def _sum_gains(explainer: Any, old: Any) -> None:
    """Gini importances come from the trees alone, and are computed in `fit`."""
    rows = explainer._background
    data = TrainingSet(rows.table, None, rows.weights, {}, {}, [])
    explainer._learn(data, np.random.default_rng(0))
    explainer._set_background(rows)
    explainer._has_importance_pool = False


def _observe_images(explainer: Any, old: Any) -> None:
    """No image was stored, so the model is shown zeros and ones, which suit every dtype."""
    if explainer._network_fields is None:
        pixels = np.random.default_rng(0).integers(2, size=(2, *old.image_shape_))
        explainer._observe(pixels.astype(old._dtype))


_FINISHING: dict[str, Callable[[Any, Any], None]] = {
    "TabularExplainer": _observe_tabular,
    "SHAPExplainer": _keep_estimates,
    "GiniImportance": _sum_gains,
    "SuperpixelExplainer": _observe_images,
}
"""The steps that need a working model."""
