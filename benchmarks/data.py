"""Simulated tables."""

import numpy as np


def correlated(n_rows, n_features=30, seed=0):
    """Correlated numeric features, and a noisy target with main effects and interactions."""
    shared, rng = np.random.default_rng(n_features), np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features))
    X += rng.normal(size=(n_rows, 5)) @ shared.normal(scale=0.4, size=(5, n_features))
    y = np.tanh(X) @ (shared.normal(size=n_features) * 0.9 ** np.arange(n_features))
    y += 0.5 * X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) * (X[:, 3] > 0)
    return X, y + 0.5 * rng.normal(size=n_rows)
