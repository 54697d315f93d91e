"""The default background of the algorithms that evaluate each of its rows."""

import numpy as np

from sklearn_xai._data.background import SAMPLED_BACKGROUND_ROWS, Background
from sklearn_xai._data.matching import matched_background
from sklearn_xai._explainers.folds import TrainingSet
from sklearn_xai._models.fitted import FittedModel


def default_background(
    model: FittedModel,
    data: TrainingSet,
    rng: np.random.Generator,
    n_matched: int = SAMPLED_BACKGROUND_ROWS,
) -> Background:
    """A large sample where rows are cheap, and else a few rows that are matched to the table."""
    size = _default_size(model, len(data.table))
    predict = model.response.predict_columns
    if size > SAMPLED_BACKGROUND_ROWS:
        return Background.sample(data.table, data.weights, size, rng, predict)
    return matched_background(data.table, data.weights, n_matched, rng, predict)


def _default_size(model: FittedModel, n_given: int) -> int:
    """The most rows that the exact solver takes at little cost, whichever output is chosen."""
    parsed = model.parsed_with_all_outputs if n_given > SAMPLED_BACKGROUND_ROWS else None
    if parsed is None or not parsed.offers("shapley_solver"):
        return SAMPLED_BACKGROUND_ROWS
    sizes = [member.component.background_size(member.sources) for member in parsed.members]
    return int(np.clip(min(sizes), SAMPLED_BACKGROUND_ROWS, n_given))
