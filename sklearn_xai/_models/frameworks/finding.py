"""Finding a network's framework and its layers, also if it is wrapped in a function."""

import sys
from collections.abc import Iterator, Mapping
from functools import partial
from importlib.util import find_spec
from inspect import Parameter, isfunction, ismethod, signature
from types import CodeType
from typing import Any

from sklearn_xai._models.registry import is_from, is_keras, is_torch_module
from sklearn_xai._utils.private import keras_sublayers, uncompiled

FRAMEWORKS = ("torch", "tensorflow")
_DEEPEST = 3
_JOIN_THEM = (
    "Networks are explained for one array. Put the inputs side by side in one table X, and pass a "
    "function that splits it, such as lambda x: model({})."
)


def is_network(model: Any) -> bool:
    """Whether it is a PyTorch module, or a Keras model on a backend that we can look into."""
    return _library_of(model) in FRAMEWORKS


def _library_of(model: Any) -> str | None:
    if is_keras(model):
        return sys.modules["keras"].backend.backend()
    return "torch" if is_torch_module(model) else None


def likely_frameworks(model: Any) -> list[str]:
    """The framework of a model, or those whose tensors a function may take."""
    if isinstance(model, type) or not callable(model):
        raise TypeError(
            "estimator must be a torch.nn.Module, a Keras model or a function of tensors; got "
            f"{type(model).__name__}. For other models, use SHAPExplainer or sklearn_xai.images."
        )
    if is_keras(getattr(model, "__self__", None)) and model.__name__.startswith("predict"):
        raise TypeError(f"Pass the Keras model itself. Its {model.__name__} has no gradients.")
    names = set(map(_library_of, models_in(model).values()))
    if names and names.isdisjoint(FRAMEWORKS):
        raise TypeError(
            f"This method needs the gradients of TensorFlow or PyTorch, but Keras runs on "
            f"{names.pop()}. Set KERAS_BACKEND=tensorflow or torch before importing Keras, or use "
            "SHAPExplainer or sklearn_xai.images, which work with every backend."
        )
    known = [name for name in FRAMEWORKS if name in (names or sys.modules)]
    return known or [name for name in FRAMEWORKS if find_spec(name)]


def check_one_input(model: Any, X: Any) -> None:
    """Refuse a model that takes several inputs, and an X that holds several."""
    if is_keras(model):
        names, example = _keras_inputs(model), "[x[:, :3], x[:, 3:]]"
    else:
        function = model.forward if is_torch_module(model) else model
        parameters = (
            signature(function).parameters if isfunction(function) or ismethod(function) else {}
        )
        names = [
            name
            for name, each in parameters.items()
            if each.default is Parameter.empty and each.kind <= Parameter.POSITIONAL_OR_KEYWORD
        ]
        example = "x[:, :3], x[:, 3:]"
    if len(names) > 1:
        raise TypeError(f"The model takes several inputs, {names}. {_JOIN_THEM.format(example)}")
    if isinstance(X, Mapping):
        raise TypeError(
            f"X is a {type(X).__name__} of the inputs {list(X)}, but several inputs cannot be "
            f"passed separately. {_JOIN_THEM.format(example)}"
        )
    if isinstance(X, list | tuple):
        shapes = [tuple(getattr(part, "shape", ())) for part in X]
        if len(set(shapes)) > 1 and len(X) <= 4 and len({shape[:1] for shape in shapes}) == 1:
            raise ValueError(
                f"X holds arrays of the shapes {shapes}. If they are images, give them one size. "
                f"Several inputs cannot be passed separately. {_JOIN_THEM.format(example)}"
            )


def _keras_inputs(model: Any) -> list[Any]:
    """The inputs' names. For a subclassed model, the keys or positions that it was built with."""
    if inputs := getattr(model, "inputs", None):
        return [tensor.name for tensor in inputs]
    config = model.get_build_config() or {}
    shapes = config.get("input_shape", ())
    if isinstance(shapes, Mapping):
        return list(shapes)
    return [position for position, shape in enumerate(shapes) if isinstance(shape, list | tuple)]


def has_integer_input(model: Any) -> bool:
    """Whether it is a Keras model whose `Input` has an integer dtype."""
    inputs = getattr(model, "inputs", None) if is_keras(model) else None
    return any("int" in tensor.dtype for tensor in inputs or ())


def models_in(thing: Any, name: str = "", depth: int = _DEEPEST) -> dict[str, Any]:
    """A model itself, or the models that a function refers to, by their variables' names."""
    if _library_of(thing):
        return {name: uncompiled(thing)}
    found: dict[int, tuple[str, Any]] = {}
    for key, value in _references(thing) if depth else ():
        for inner_name, model in models_in(value, key, depth - 1).items():
            found.setdefault(id(model), (inner_name, model))
    return dict(found.values())


def layer_names(model: Any) -> dict[Any, str]:
    """Each layer's path in the model. With several models, it starts with the model's name."""
    models = models_in(model)
    names: dict[Any, str] = {}
    for variable, each in models.items():
        prefix = f"{variable}." if len(models) > 1 else ""
        layers = _keras_layers(each) if is_keras(each) else each.named_modules()
        names |= {layer: prefix + name for name, layer in layers if name}
        if prefix:
            names.setdefault(each, variable)
    return names


def compute_dtypes(model: Any) -> set[str]:
    """The dtypes in which the Keras layers of a model or a function compute."""
    layers = *models_in(model).values(), *layer_names(model)
    return {layer.compute_dtype for layer in layers if is_from(layer, "keras", "Layer")}


def _keras_layers(model: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The layers of a model or of a custom layer. Keras's own layers are not opened."""
    is_custom = not type(model).__module__.startswith("keras.")
    for layer in keras_sublayers(model) if is_custom else getattr(model, "layers", ()):
        yield prefix + layer.name, layer
        yield from _keras_layers(layer, f"{prefix}{layer.name}.")


def _references(thing: Any) -> Iterator[tuple[str, Any]]:
    """The variables and attributes that a function or a callable object refers to, by name."""
    if isinstance(thing, partial):
        yield from (("model", value) for value in (thing.func, *thing.args))
        yield from thing.keywords.items()
    elif ismethod(thing):
        owner = thing.__self__
        yield from [("model", owner)] if callable(owner) else getattr(owner, "__dict__", {}).items()
    elif isfunction(thing):
        code = thing.__code__
        cells = zip(code.co_freevars, thing.__closure__ or (), strict=True)
        near = {name: cell.cell_contents for name, cell in cells if cell != type(cell)()}
        near |= {name: each.default for name, each in signature(thing).parameters.items()}
        words = _words(code)
        near |= {name: thing.__globals__[name] for name in words if name in thing.__globals__}
        for name, value in near.items():
            yield name, value
            if not callable(value) and type(value) is not type(sys):  # As in `self.model(x)`.
                members = value if isinstance(value, dict) else getattr(value, "__dict__", {})
                yield from ((word, members[word]) for word in words if word in members)
    elif callable(thing) and not isinstance(thing, type):
        yield from getattr(thing, "__dict__", {}).items()


def _words(code: CodeType) -> list[str]:
    """The global names, attributes and strings in a function and its comprehensions."""
    inner = [word for each in code.co_consts if isinstance(each, CodeType) for word in _words(each)]
    return [*code.co_names, *(each for each in code.co_consts if isinstance(each, str)), *inner]
