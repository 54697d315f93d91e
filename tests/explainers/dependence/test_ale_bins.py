"""ALE of an additive model is its centred term, also where the term acts on few rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklearn_xai import AccumulatedLocalEffects

RNG, N = np.random.default_rng(0), 4000
MOSTLY_ZERO = np.where(RNG.random(N) < 0.04, RNG.uniform(-50, 50, N), 0)
SKEWED = RNG.lognormal(size=N)


@pytest.mark.parametrize(
    ("column", "term"),
    [
        (np.abs(MOSTLY_ZERO), lambda x: 10 * np.sin(np.pi * x / 50)),
        (MOSTLY_ZERO, lambda x: 10.0 * (x != 0)),
        (SKEWED, lambda x: 10.0 * (x > np.quantile(SKEWED, 0.995))),
        (-SKEWED, lambda x: 10 * np.exp(-np.square((x + 12) / 4))),
        (np.where(np.arange(N) < 3, -999, RNG.normal(size=N)), lambda x: 10.0 * (x == -999)),
    ],
    ids=["hump", "flag", "step in a tail", "hump in a tail", "sentinel"],
)
def test_what_is_rare_and_large_keeps_its_effect(column, term):
    X = np.column_stack([column, np.arange(N)])
    found = AccumulatedLocalEffects(lambda Z: term(Z[:, 0])).fit(X).transform(X)[:, 0]
    expected = term(column) - term(column).mean()
    assert_allclose(np.abs(found).mean(), np.abs(expected).mean(), rtol=0.2)
    assert np.corrcoef(found, expected)[0, 1] > 0.93
