"""The one place that recognises models, wrappers and steps, and decides which can be trusted.

Each kind of object is registered under its class. A class of an optional library is registered by
name, such as "xgboost.XGBModel", so that nothing has to be imported to recognise it.

An object is *trusted* if it runs the code of the class that was registered. A subclass that
replaces one of that class's methods may change a few rare rows, which no comparison of predictions
would find. It is therefore not recognised, and is asked for its own predictions like any unknown
object.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any, Literal

import numpy as np

from sklearn_xai._utils.types import Array
from sklearn_xai.exceptions import UnsupportedModelError

PREDICTION_METHODS = ("predict_proba", "decision_function", "score_samples", "predict")
_LIBRARIES = ("sklearn", "sklearn_xai", "imblearn", "xgboost", "lightgbm", "catboost")
_HARMLESS_PREFIXES = (
    *("fit", "_fit", "partial_fit", "_run_search", "_parameter_constraints", "_get_support_mask"),
    *("get_params", "_get_param_names", "set_", "get_metadata_routing", "_repr", "_abc"),
    *("_can_fit", "_estimator_type", "_more_tags", "feature_importances_", "_sklearn_auto_wrap"),
)
"""A subclass may replace these attributes, as they play no part in a fitted model's predictions."""

Use = Literal["labels", "scores", "splits"]
"""What the caller needs of a model. A classifier that only replaces `predict`, as with a threshold
of its own, keeps its scores. Every subclass of a tree model keeps its splits."""

Arithmetic = Literal["scaler", "selector", "projection", "powers"]
"""What a step computes, where a linear model that follows it can take that into its coefficients.
A scaler shifts and stretches each column, and a projection is any other affine map."""

_readers: dict[Any, list[Callable[..., Any]]] = {}
_steps: dict[Any, list[Callable[..., Any]]] = {}
_arithmetic: dict[Any, list[Callable[..., Any]]] = {}
_wrappers: dict[Any, list[Callable[..., Any]]] = {}
_adapters: dict[Any, list[Callable[..., Any]]] = {}


def register_model(cls: type | str, reader: Callable[[Any], Any]) -> None:
    """Teach every explainer to read the fitted models of a class.

    Parameters
    ----------
    cls : class or str
        The model's class, or its library and name, such as "mylibrary.MyModel". Subclasses are
        read too, unless they replace a method that takes part in predictions.
    reader : subclass of Reader, or function
        It is called with a fitted model, and returns a `Reader`, or None for a model that it
        cannot read. The latest registration for a class is tried first.
    """
    _register(_readers, cls, reader)


def register_step(cls: type | str, sources: Callable[[Any, int], Any]) -> None:
    """Declare that a transformer makes each of its output columns from a single input column.

    Models behind such a step keep their exact algorithms.

    Parameters
    ----------
    cls : class or str
        The transformer's class, or its library and name, such as "mylibrary.MyEncoder".
    sources : function
        `sources(step, n_features)` gives, for each output column of the fitted step, the position
        of the one input column behind it. It returns None if this step mixes columns.
    """
    _register(_steps, cls, sources)


def register_arithmetic(cls: type | str, arithmetic: Callable[[Any], Arithmetic | None]) -> None:
    """Declare what a transformer computes. `arithmetic(step)` is None if its settings forbid it."""
    _register(_arithmetic, cls, arithmetic)


def register_wrapper(cls: type | str, parts: Callable[[Any], Sequence[Any] | None]) -> None:
    """Declare that a class only hands rows through `parts(wrapper)`, one after another."""
    _register(_wrappers, cls, parts)


def register_adapter(cls: type | str, adapter: Callable[[Any], Any]) -> None:
    """Give a class, such as a native booster's, scikit-learn's prediction methods."""
    _register(_adapters, cls, adapter)


def adapted(model: Any) -> Any:
    """The model behind its adapter, if it needs one, and else the model itself."""
    adapter = _first_result(_adapters, model, "splits")
    return model if adapter is None else adapter


def find_reader(model: Any, use: Use = "scores") -> Any:
    """The `Reader` of a fitted model, or None."""
    try:
        return _first_result(_readers, adapted(model), use)
    except UnsupportedModelError:  # Even its settings are in an unknown format.
        return None


def unwrap(model: Any, use: Use = "scores") -> tuple[list[Any], Any]:
    """A fitted model's transformers and its final predictor, through all trusted wrappers."""
    parts = _first_result(_wrappers, model, use)
    if not parts:
        return [], adapted(model)
    unwrapped = (unwrap(part, use) for part in parts)
    *steps, predictor = (each for inner, last in unwrapped for each in (*inner, last))
    return steps, predictor


def trace_steps(steps: Sequence[Any], n_columns: int) -> tuple[int, Array]:
    """How many leading steps work column by column, and the source of each column they make."""
    sources = np.arange(n_columns)
    for count, step in enumerate(steps):
        made = step_sources(step, len(sources))
        if made is None:
            return count, sources
        sources = sources[made]
    return len(steps), sources


def step_sources(step: Any, n_columns: int) -> Array | None:
    """The input column behind each column that a step makes; None if it may mix columns."""
    if isinstance(step, str):
        return np.arange(n_columns) if step == "passthrough" else None
    inner, last = unwrap(step)
    if last is not step:
        count, sources = trace_steps([*inner, last], n_columns)
        return sources if count > len(inner) else None
    found = _first_result(_steps, step, "labels", n_columns)
    if found is None:
        return None
    sources = np.asarray(found)
    are_positions = sources.ndim == 1 and (sources.dtype.kind in "iu" or not len(sources))
    if not are_positions or ((sources < 0) | (sources >= n_columns)).any():
        raise ValueError(
            f"The function registered for {type(step).__name__} must return a position from 0 to "
            f"{n_columns - 1} for each output column; got {found!r}."
        )
    return sources.astype(np.intp)


def arithmetic_of(step: Any) -> Arithmetic | None:
    """What a trusted step computes, if that has been declared."""
    return _first_result(_arithmetic, step, "labels")


def not_recognised(part: Any, problem: str) -> UnsupportedModelError:
    """The error for a model or step that the registry did not recognise, with the reason."""
    name = type(part).__name__.replace("FunctionModel", "a function")
    for table in (_wrappers, _readers, _steps):
        for kind, _ in islice(_entries(table, part), 1):
            if method := _replaced_attribute(part, kind, "labels"):
                return UnsupportedModelError(
                    f"{name} overrides {method}, so it may not predict as a {kind.__name__} does"
                )
    return UnsupportedModelError(f"{name} {problem}")


def is_trusted(part: Any, kind: type) -> bool:
    """Whether an object is of a class, and runs that class's code."""
    return isinstance(part, kind) and not _replaced_attribute(part, kind, "labels")


def is_from(model: Any, library: str, name: str) -> bool:
    """Test for a class of an optional library without importing the library."""
    return isinstance(model, getattr(sys.modules.get(library), name, ()))


def is_keras(model: Any) -> bool:
    return is_from(model, "keras", "Model")


def is_torch_module(model: Any) -> bool:
    return is_from(model, "torch.nn", "Module")


def is_library_class(kind: type) -> bool:
    """Whether a class is from scikit-learn or from one of the libraries whose models are read."""
    return kind.__module__.partition(".")[0] in _LIBRARIES


def overrides(model: Any, method: str) -> bool:
    """Whether a library's model has had this method replaced, as by a subclass that clips it."""
    owners = [kind for kind in type(model).__mro__ if method in vars(kind)]
    is_replaced = method in getattr(model, "__dict__", ()) or not all(map(is_library_class, owners))
    return is_replaced and any(map(is_library_class, owners))


def _register(table: dict[Any, list[Any]], cls: type | str, function: Callable[..., Any]) -> None:
    if not (isinstance(cls, type | str) and callable(function)):
        raise TypeError(
            f"Register a class, or its name, and a function; got {cls!r}, {function!r}."
        )
    if isinstance(cls, str):  # Libraries move classes between their modules.
        cls = f"{cls.partition('.')[0]}.{cls.rpartition('.')[2]}"
    table.setdefault(cls, []).insert(0, function)


def _entries(table: dict[Any, list[Any]], part: Any) -> Iterator[tuple[type, Callable[..., Any]]]:
    """What is registered for an object's classes, the most specific first."""
    for kind in type(part).__mro__:
        for key in (kind, f"{kind.__module__.partition('.')[0]}.{kind.__name__}"):
            yield from ((kind, function) for function in table.get(key, ()))


def _first_result(table: dict[Any, list[Any]], part: Any, use: Use, *arguments: Any) -> Any:
    for kind, function in _entries(table, part):
        if use == "splits" or not _replaced_attribute(part, kind, use):
            result = function(part, *arguments)
            if result is not None:
                return result
    return None


def _replaced_attribute(part: Any, kind: type, use: Use) -> str | None:
    """The name of something that takes part in predictions, and is no longer that of `kind`."""
    own = getattr(part, "__dict__", {})
    patched = [name for name in (*PREDICTION_METHODS, "transform") if name in own]
    for name in (*patched, *_replaced_by_class(type(part), kind)):  # type: ignore[arg-type]
        if name != "predict" or use == "labels" or not hasattr(part, "classes_"):
            return name
    return None


@lru_cache(256)
def _replaced_by_class(subclass: type, kind: type) -> list[str]:
    added = [c for c in subclass.__mro__ if c not in kind.__mro__ and not is_library_class(c)]
    inherited = {name for c in subclass.__mro__ if c not in added for name in vars(c)}
    replaced = [name for c in added for name in vars(c) if name in inherited]
    return [
        name
        for name in replaced
        if name in ("__getattr__", "__getattribute__")
        or not (name.startswith(("__", *_HARMLESS_PREFIXES)) or name == "score")
    ]
