"""Tables whose relevant features are known. Each function gives X, y and how many come first."""

import numpy as np


def linear(n_rows, n_features, seed=0):
    """Regression on six features, whose weights fall from 1 to 0.3."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features))
    return X, X[:, :6] @ np.linspace(1, 0.3, 6) + rng.normal(size=n_rows), 6


def xor(n_rows, n_features, seed=0):
    """The class depends on two features together, and on neither alone."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features))
    return X, ((X[:, 0] * X[:, 1] > 0) ^ (rng.random(n_rows) < 0.05)).astype(int), 2


def redundant(n_rows, n_features, seed=0):
    """Three features, an exact copy of each, and a noisy copy of each."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features))
    X[:, 3:6], X[:, 6:9] = X[:, :3], X[:, :3] + 0.5 * X[:, 6:9]
    return X, (X[:, :3].sum(axis=1) + rng.normal(size=n_rows) > 0).astype(int), 9


def many_valued(n_rows, n_features, seed=0):
    """Binary features, three of them relevant, and noise with a value of its own in every row."""
    rng = np.random.default_rng(seed)
    X = rng.integers(2, size=(n_rows, n_features)).astype(float)
    X[:, -1] = rng.permutation(n_rows)
    return X, (X[:, :3].sum(axis=1) + rng.normal(size=n_rows) > 1.5).astype(int), 3


def noise(n_rows, n_features, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n_rows, n_features)), rng.integers(2, size=n_rows), 0


def clusters(n_rows, n_features, seed=0):
    """Two classes of two clusters each, in ten features and five combinations of those."""
    from sklearn.datasets import make_classification

    options = {"n_informative": 10, "n_redundant": 5, "shuffle": False, "random_state": seed}
    X, y = make_classification(n_rows, n_features, **options)
    return X, y, 15
