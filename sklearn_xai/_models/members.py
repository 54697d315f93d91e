"""What the readers of meta-estimators share: looking at the models that they hold."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from sklearn_xai._models.parsed import ParsedModel
from sklearn_xai._models.reader import METHOD_OF_SCALE, Reader, parse_model
from sklearn_xai._models.registry import find_reader, register_wrapper, unwrap
from sklearn_xai._models.wrappers import Chain
from sklearn_xai._utils.types import Rows
from sklearn_xai.exceptions import UnsupportedModelError


@dataclass(frozen=True)
class Margin:
    """What `response_method="raw"` means for a model."""

    scale: str
    method: str
    """The name under which it is parsed."""
    predict: Callable[[Rows], Any]


def find_margin(model: Any) -> Margin | None:
    """None for a classifier that has neither an additive scale nor a decision function."""
    steps, predictor = unwrap(model)
    reader = find_reader(predictor)
    if reader and reader.scale in METHOD_OF_SCALE:
        method = METHOD_OF_SCALE[reader.scale]
        return Margin(reader.scale, method, getattr(model, method))
    if reader and reader.scale:
        return Margin(reader.scale, "raw", Chain(steps, reader.margin))
    if hasattr(model, "decision_function"):
        return Margin("decision function", "decision_function", model.decision_function)
    return None if hasattr(model, "classes_") else Margin("prediction", "predict", model.predict)


class MetaReader(Reader):
    """Reads a model that hands its rows on to other models, its members.

    Steps that mix columns are handed on too, as a linear member can absorb some of them.
    """

    def parse(self, method: str, n_columns: int) -> ParsedModel:
        return self._combine(MemberParser([], n_columns), method)

    def absorb(self, steps: list[Any], method: str, n_columns: int) -> ParsedModel | None:
        try:
            return self._combine(MemberParser(steps, n_columns), method)
        except UnsupportedModelError:
            return None

    def _combine(self, parser: "MemberParser", method: str) -> ParsedModel:
        """Write out the method from the parsed members."""
        raise NotImplementedError


@dataclass(frozen=True)
class MemberParser:
    """Parses members that take what `steps` make of so many columns."""

    steps: list[Any]
    n_columns: int

    def parse(self, member: Any, method: str, role: str | None = None) -> ParsedModel:
        """With a `role`, an error says which part of the meta-estimator is at fault."""
        try:
            return parse_model(_Parts([*self.steps, member]), method, self.n_columns)
        except UnsupportedModelError as error:
            if role is None:
                raise
            raise UnsupportedModelError(f"in its {role}, {error}") from error


@dataclass(frozen=True)
class _Parts:
    """Fitted steps and a model, which are parsed as a pipeline of them would be."""

    parts: list[Any]


def readers_of(models: Iterable[Any]) -> list[Any]:
    """The `Reader` of each model's final predictor, or None."""
    return [find_reader(unwrap(model)[1]) for model in models]


def with_steps_outside(wrapper: Any, attribute: str) -> list[Any] | None:
    """The steps of the one model that a wrapper holds, and then the wrapper around the rest.

    The steps are then treated like those of a pipeline around the wrapper.
    """
    inner = getattr(wrapper, attribute, None)
    steps, predictor = unwrap(inner)
    if predictor is inner:
        return None
    rest = copy.copy(wrapper)
    setattr(rest, attribute, predictor)
    return [*steps, rest]


register_wrapper(_Parts, lambda chain: chain.parts)
