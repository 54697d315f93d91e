"""Clusters of rows and interaction partners."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.support.pictures import customers, explanation_of


def test_clusters_follow_attributions_and_are_numbered_by_size():
    rng = np.random.default_rng(0)
    kinds = rng.permutation(np.repeat([0, 1, 2], [70_000, 29_995, 5]))
    values = np.diag([1, 1, 50])[kinds] + rng.normal(0, 0.05, (100_000, 3))
    assert_array_equal(explanation_of(values).cluster(3), kinds)


def test_clusters_use_every_output():
    values = np.zeros((5, 2, 2))
    values[3:, 0, 1] = 1
    assert explanation_of(values, output_names=["a", "b"]).cluster(2).tolist() == [0, 0, 0, 1, 1]


@pytest.mark.parametrize("n_clusters", [0, 2.5, 11])
def test_impossible_cluster_counts_are_refused(n_clusters):
    with pytest.raises(ValueError, match="n_clusters must be"):
        customers(10).cluster(n_clusters)


def test_true_interactions_give_each_pairs_mean_size():
    cells = np.array([[9, -1, 2], [-1, 9, 0], [2, 0, 9]])
    partners = explanation_of([cells, -2 * cells]).interaction_partners("x0")
    assert list(partners.items()) == [("x2", 6), ("x1", 3)]


@pytest.mark.parametrize("n_rows", [150, 20_000])
def test_estimated_partners_are_not_mere_correlates(n_rows):
    own, weak, strong, noise = np.random.default_rng(0).normal(size=(4, n_rows))
    data = np.column_stack([own, own + 0.1 * noise, weak, strong])
    values = np.zeros_like(data)
    values[:, 0] = 10 * own + own * strong + 0.5 * own * weak
    assert explanation_of(values, data).interaction_partners(0).index.tolist() == ["x3", "x2", "x1"]


def test_categories_rare_flags_and_groups_can_be_partners():
    assert customers().interaction_partners("age").index[0] == "plan"
    merged = customers().merge({"deal": ["plan", "noise"]})
    assert merged.interaction_partners("age").index[0] == "deal"
    data = np.random.default_rng(0).normal(size=(2000, 3))
    data[:, 2] = data[:, 2] > 2
    values = np.column_stack([data[:, 0] * (1 + data[:, 2]), data[:, 1:]])
    assert explanation_of(values, data).interaction_partners(0).index[0] == "x2"


def test_an_additive_feature_has_no_partner():
    assert not customers().interaction_partners("noise").any()


def test_patterns_need_no_matplotlib():
    script = "import sys, sklearn_xai._results.patterns; assert 'matplotlib' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
