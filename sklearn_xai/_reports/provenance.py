"""What a reviewer needs in order to repeat a comparison."""

import inspect
import platform
import sys
from collections.abc import Mapping
from datetime import UTC, datetime
from numbers import Integral, Number
from typing import Any

import numpy as np

from sklearn_xai._explainers.folds import TrainingSet
from sklearn_xai._reports.folds import Fold
from sklearn_xai._reports.target import Target

_LIBRARIES = ("sklearn_xai", "sklearn", "numpy", "pandas")
_MOST_ITEMS = 30


def provenance(
    parameters: Mapping[str, Any], data: TrainingSet, target: Target, folds: list[Fold]
) -> dict[str, Any]:
    """Describe a comparison with these `parameters`, and note the versions and the date."""
    libraries = dict.fromkeys(_LIBRARIES)
    models = {name: describe(model, libraries) for name, model in parameters["estimators"].items()}
    versions = {"Python": platform.python_version()}
    for name in libraries:
        if version := getattr(sys.modules.get(name), "__version__", None):
            versions["scikit-learn" if name == "sklearn" else name] = str(version)
    sizes: Any = np.bincount(target.values, minlength=len(target.classes)) if target.classes else []
    return {
        "models": models,
        "cv": describe(parameters["cv"], {}),
        "folds": _kind_of_folds(parameters["cv"], target, "groups" in data.split_params),
        "fold_sizes": [(len(fold.train), len(fold.test)) for fold in folds],
        "seed": describe(parameters["random_state"], {}),
        "class_sizes": dict(zip(target.classes or [], map(int, sizes), strict=True)),
        "n_targets": int(np.size(data.y)) // len(data.table),
        "is_weighted": data.weights is not None,
        "versions": versions,
        "date": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
    }


def _kind_of_folds(cv: Any, target: Target, has_groups: bool) -> str:
    """What "auto", "prefit" or a count stands for. A splitter speaks for itself."""
    if not isinstance(cv, str | Integral):
        return ""
    if cv == "prefit":
        return "models that were fitted beforehand, on other rows"
    kind = "Stratified" * (target.classes is not None and target.is_alone) + "Group" * has_groups
    return f"{kind}KFold, {'shuffled' if cv == 'auto' or has_groups else 'not shuffled'}"


def describe(value: Any, libraries: dict[str, None]) -> str:
    """Like `repr`, with the parameters that are not defaults; adds the packages to `libraries`.

    A parameter may hold rows, such as initial centres or a table to look up. So arrays, nested and
    long collections, and unknown objects are only named.
    """
    kind = type(value)
    if isinstance(value, str | Number | np.generic | slice | None):
        return repr(value.item() if isinstance(value, np.generic) else value)
    if inspect.isclass(value) or inspect.isroutine(value):
        return value.__name__
    if hasattr(value, "get_params") or hasattr(value, "get_n_splits") or kind.__name__ == "Booster":
        libraries[kind.__module__.partition(".")[0]] = None
        given = (f"{name}={describe(each, libraries)}" for name, each in _changed(value).items())
        return f"{kind.__name__}({', '.join(given)})"
    if isinstance(value, Mapping) and len(value) <= _MOST_ITEMS:
        pairs = (f"{describe(k, libraries)}: {describe(v, libraries)}" for k, v in value.items())
        return "{" + ", ".join(pairs) + "}"
    is_short = isinstance(value, list | tuple) and len(value) <= _MOST_ITEMS
    if is_short and not (value and all(isinstance(item, list) for item in value)):
        items = ", ".join(describe(item, libraries) for item in value)
        return f"[{items}]" if isinstance(value, list) else f"({items})"
    size = getattr(value, "shape", [len(value)] if hasattr(value, "__len__") else [])
    return f"<{kind.__name__}{' of ' * bool(size)}{' × '.join(map(str, size))}>"


def _changed(estimator: Any) -> dict[str, Any]:
    """The parameters of a model, a native booster or a splitter that differ from their defaults."""
    signature = inspect.signature(type(estimator)).parameters
    defaults = {name: parameter.default for name, parameter in signature.items()}
    if type(estimator).__name__ == "Booster":  # LightGBM's keeps its parameters; XGBoost's may not.
        return dict(getattr(estimator, "params", {}))
    if hasattr(estimator, "get_params"):
        given = estimator.get_params(deep=False)
        return {
            name: each for name, each in given.items() if repr(each) != repr(defaults.get(name))
        }
    # A repeated splitter keeps the arguments of the one that it repeats in `cvargs`.
    given = getattr(estimator, "cvargs", {}) | vars(estimator)
    return {name: given[name] for name in defaults if given.get(name) is not None}
