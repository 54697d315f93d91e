"""Telling the user why a model has no exact algorithm, and what would give it one."""

import re

from sklearn_xai._models.fitted import FittedModel
from sklearn_xai._models.members import MetaReader
from sklearn_xai._models.mixer import leaves
from sklearn_xai._models.response import Response

EXACT_ALGORITHMS = {
    "tree": "a sum of trees",
    "linear": "a sum of linear terms",
    "product_kernel": "a sum of RBF kernels",
}


def obstacle_and_remedy(model: FittedModel, gain: str = "exact values") -> tuple[str, str]:
    """For a model without an algorithm of its own, a clause with the cause and a line of advice.

    `gain` says what the user gets by following the advice.
    """
    response, parsed = model.response, model.parsed
    name = type(response.predictor).__name__
    if name.startswith("_"):  # An adapter's name would mean nothing to the user.
        name = "the model"
    output = "margin" if response.method == "raw" else response.method
    obstacle = _with_model_name(name, model.obstacle or f"the {output} of {name} is not additive")
    has_other_margin = getattr(response.reader, "scale", None) not in (None, response.scale)
    if has_other_margin and _has_exact_margin(model):
        return obstacle, f"response_method='raw' gives {gain} on the additive scale."
    if parsed is not None:
        is_wrapper = isinstance(response.reader, MetaReader)
        if is_wrapper and all(leaf.component.offers("shapley_solver") for leaf in leaves(parsed)):
            return obstacle, f"A model inside the {name} has {gain} on its own scale."
        obstacle = f"{name} is not a sum of trees, linear terms or RBF kernels"
    elif "its step" in obstacle:
        remedy = "Apply that step first, and explain the rest of the model on its columns"
        return obstacle, remedy + (", with response_method='raw'." if has_other_margin else ".")
    elif "=" in obstacle:  # It already names the setting to change.
        return obstacle, ""
    return obstacle, (
        f"Pass a tree or linear model itself for {gain}, or teach the library to read this "
        "one with sklearn_xai.extend.register_model."
    )


def _with_model_name(name: str, obstacle: str) -> str:
    """Readers call their model "it". Name it, unless the clause is about one of its steps."""
    obstacle = re.sub(r"^(in )?its (?!step)", rf"\g<1>{name}'s ", obstacle)
    return re.sub(r"^it ", f"{name} ", obstacle)


def _has_exact_margin(model: FittedModel) -> bool:
    response = model.response
    margin = FittedModel(Response.of(response.model, model.probe, method="raw"), model.probe)
    margin.memory["lineage"] += model.memory["lineage"]
    return margin.parsed is not None and margin.parsed.offers("shapley_solver")
