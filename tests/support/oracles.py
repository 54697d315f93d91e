"""Shapley values by their definition, sharing no code with the package."""

from itertools import combinations
from math import factorial

import numpy as np
import pandas as pd
from scipy import sparse


def all_coalitions(n_players):
    return (np.arange(2**n_players)[:, None] >> np.arange(n_players)) & 1 == 1


def shapley_values(worth):
    """`worth[c]` is the value of the coalition whose members are the bits of c."""
    n = len(worth).bit_length() - 1
    values = np.zeros((n, *worth.shape[1:]))
    for coalition in range(2**n):
        size = coalition.bit_count()
        for i in (i for i in range(n) if not coalition >> i & 1):
            weight = factorial(size) * factorial(n - size - 1) / factorial(n)
            values[i] += weight * (worth[coalition | 1 << i] - worth[coalition])
    return values


def shapley_interactions(worth):
    n = len(worth).bit_length() - 1
    matrix = np.zeros((n, n, *worth.shape[1:]))
    for i, j in combinations(range(n), 2):
        for c in (c for c in range(2**n) if not c & (1 << i | 1 << j)):
            weight = factorial(c.bit_count()) * factorial(n - c.bit_count() - 2) / factorial(n - 1)
            change = worth[c | 1 << i | 1 << j] - worth[c | 1 << i] - worth[c | 1 << j] + worth[c]
            matrix[i, j] += weight * change / 2
        matrix[j, i] = matrix[i, j]
    matrix[range(n), range(n)] = shapley_values(worth) - matrix.sum(axis=1)
    return matrix


def column_masks(n_columns, groups=None):
    """Each coalition of `groups` as a mask of columns. Columns in no group are always present."""
    groups = [[j] for j in range(n_columns)] if groups is None else groups
    masks = np.ones((2 ** len(groups), n_columns), dtype=bool)
    for present, columns in zip(all_coalitions(len(groups)).T, groups, strict=True):
        masks[:, columns] = present[:, None]
    return masks


def marginal_worth(predict, row, background, groups=None, weights=None):
    """Perturb, predict and average, for every coalition. `row` is a table of one row."""
    masks = column_masks(row.shape[1], groups)
    n = background.shape[0]
    replacements = np.where(masks[:, None], n, np.arange(n)[:, None]).reshape(-1, row.shape[1])
    predictions = np.asarray(predict(_cells(background, row, replacements)), dtype=float)
    predictions = predictions.reshape(len(masks), n, *predictions.shape[1:])
    return np.average(predictions, axis=1, weights=weights)


def _cells(background, row, replacements):
    if sparse.issparse(row):
        pool = sparse.vstack([background, row], format="csc")
        columns = [pool[:, [j]].tocsr()[rows] for j, rows in enumerate(replacements.T)]
        return sparse.hstack(columns, format="csr")
    if isinstance(row, np.ndarray):
        return np.take_along_axis(np.vstack([background, row]), replacements, axis=0)
    if isinstance(row, pd.DataFrame):
        pool = pd.concat([background, row])
        columns = [
            pool.iloc[rows, j].reset_index(drop=True) for j, rows in enumerate(replacements.T)
        ]
        return pd.concat(columns, axis=1)
    pool = background.vstack(row)
    return type(row)([column[rows] for column, rows in zip(pool, replacements.T, strict=True)])


def tree_path_worth(tree, row, groups=None):
    """For a scikit-learn `tree_`: follow the row at present features, and else the covers."""
    masks = column_masks(len(row), groups)

    def expected(node):
        left, right = tree.children_left[node], tree.children_right[node]
        if left < 0:
            return np.tile(tree.value[node].ravel(), (len(masks), 1))
        value = np.float32(row[tree.feature[node]])
        goes_left = (
            tree.missing_go_to_left[node] if np.isnan(value) else value <= tree.threshold[node]
        )
        share = tree.weighted_n_node_samples[left] / tree.weighted_n_node_samples[node]
        share = np.where(masks[:, [tree.feature[node]]], float(goes_left), share)
        return share * expected(left) + (1 - share) * expected(right)

    return expected(0)
