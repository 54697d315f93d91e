"""Telling the user why a model has no exact algorithm, and what would give it one."""

from sklearn_xai._models.fitted import FittedModel
from sklearn_xai._models.mixer import leaves
from sklearn_xai._models.response import Response

STRUCTURES = {
    "tree": "a sum of trees",
    "linear": "a sum of linear terms",
    "product_kernel": "a sum of RBF kernels",
}


def obstacle_and_remedy(model: FittedModel) -> tuple[str, str]:
    """For a model without exact values, a clause that names the cause, and a sentence of advice."""
    response, parsed = model.response, model.parsed
    name = type(response.predictor).__name__
    obstacle = model.obstacle or f"the {response.method} of {name} is not additive"
    if response.method != "raw" and _has_exact_margin(model):
        return obstacle, "response_method='raw' gives exact values on the additive scale."
    if parsed is not None and all(leaf.component.name in STRUCTURES for leaf in leaves(parsed)):
        return obstacle, f"A model inside the {name} has exact values on its own scale."
    if parsed is not None:
        obstacle = f"{name} is not a sum of trees, linear terms or RBF kernels"
    elif "its step" in obstacle:
        return obstacle, "Apply that step first, and explain the rest of the model on its columns."
    elif "=" in obstacle:  # It already names the setting to change.
        return obstacle, ""
    return obstacle, (
        "Pass a tree or linear model itself for exact values, or teach the library to read this "
        "one with sklearn_xai.extend.register_model."
    )


def _has_exact_margin(model: FittedModel) -> bool:
    response = model.response
    if model.parsed is None or not getattr(response.reader, "scale", None):
        return False
    margin = FittedModel(Response.of(response.model, model.probe, method="raw"), model.probe)
    margin.memory["lineage"] += model.memory["lineage"]
    return margin.parsed is not None and margin.parsed.offers("shapley_solver")
