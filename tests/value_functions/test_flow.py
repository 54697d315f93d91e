"""Shapley flow against a plain simulation of its definition, closed forms and marginal SHAP."""

from itertools import combinations, permutations

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

from sklearn_xai import SHAPExplainer, ShapleyFlow, plots

X = np.random.default_rng(0).normal(size=(30, 4)) @ np.triu(np.ones((4, 4)))
DIAMOND = [(0, 1), (0, 2), (1, 3), (2, 3)]


def model(rows):
    return rows[:, 0] * rows[:, 1] + np.tanh(rows[:, 2]) * rows[:, -1] * rows[:, 1]


def simulate(children, functions, start, end):
    """Every depth-first history, one edge at a time. Nodes are names, and "start" has the noise."""
    credit = dict.fromkeys([(u, v) for u in children for v in children[u]], 0.0)

    def value(node, seen):
        return functions[node]({u: x for (u, v), x in seen.items() if v == node})

    def tell(path, seen, chance):
        *_, (u, v) = path
        before = value("model", seen)
        seen = seen | {(u, v): end[v] if u == "start" else value(u, seen)}
        if v != "model":
            return visit(v, path, seen, chance)
        for edge in path:
            credit[edge] += chance * (value("model", seen) - before)
        return seen

    def visit(node, path, seen, chance):
        orders = list(permutations(children[node]))
        for order in orders:
            after = seen
            for child in order:
                after = tell([*path, (node, child)], after, chance / len(orders))
        return after

    seen = {}
    for u, v in credit:
        seen[u, v] = start[v] if u == "start" else value(u, seen)
    visit("start", [], seen, 1.0)
    return credit


def test_exact_flow_equals_the_mean_over_all_histories():
    children = {"start": "abc", "a": ["b", "c", "model"], "b": ["c", "model"], "c": ["model"]}
    functions = {
        "a": lambda seen: seen["start"],
        "b": lambda seen: seen["start"] + seen["a"] ** 2,
        "c": lambda seen: seen["start"] + seen["a"] * seen["b"],
        "model": lambda seen: model(np.array([[seen[name] for name in "abc"]]))[0],
    }
    table = pd.DataFrame(X[:2, :3], columns=list("abc"))
    noise = table.assign(b=table.b - table.a**2, c=table.c - table.a * table.b)
    expected = simulate(children, functions, noise.iloc[0], noise.iloc[1])
    mechanisms = {"b": lambda causes: causes["a"] ** 2, "c": lambda causes: causes.prod(axis=1)}
    flow = ShapleyFlow(
        lambda rows: model(rows.to_numpy()), {"a": ["b", "c"], "b": "c"}, mechanisms=mechanisms
    )
    found = flow.fit(table[:1]).explain(table[1:])
    np.testing.assert_allclose(found.values[0], [expected["start", name] for name in "abc"])
    for name, credit in found.edge_frame().iloc[0].items():
        assert credit == pytest.approx(expected[tuple(name.split(" → "))])
    assert found.standard_errors is None


def test_a_linear_chain_carries_the_products_of_its_slopes():
    found = (
        ShapleyFlow(lambda rows: 2 * rows[:, 2], [(0, 1), (1, 2)]).fit(X[:, :3]).explain(X[:, :3])
    )
    first, second = np.polyfit(X[:, 0], X[:, 1], 1)[0], np.polyfit(X[:, 1], X[:, 2], 1)[0]
    expected = 2 * (X - X.mean(axis=0))[:, :2] * [first * second, second]
    np.testing.assert_allclose(found.flows, expected)


@pytest.mark.parametrize(
    "options", [{}, {"feature_groups": {"ends": [0, 3]}}, {"skip_features": [1]}]
)
def test_without_edges_it_is_marginal_shap(options):
    weights = np.arange(len(X)) % 3
    flow, shap = (
        kind(model, **options).fit(X, sample_weight=weights).explain(X[:3])
        for kind in (ShapleyFlow, SHAPExplainer)
    )
    np.testing.assert_allclose(flow.values, shap.values)
    np.testing.assert_allclose(flow.direct, shap.values)
    np.testing.assert_allclose(flow.base_values, shap.base_values)


def assert_conserved(found, base_value):
    balance = found.values - found.direct
    for (cause, effect), credit in zip(found.edges, found.flows.swapaxes(0, 1), strict=True):
        balance[:, found.feature_names.index(cause)] -= credit
        balance[:, found.feature_names.index(effect)] += credit
    np.testing.assert_allclose(balance, 0, atol=1e-9)
    np.testing.assert_allclose(found.direct.sum(axis=1), found.predictions - base_value, atol=1e-9)


@pytest.mark.parametrize("algorithm", ["exact", "sampling"])
@pytest.mark.parametrize(
    ("graph", "groups"), [(DIAMOND, None), ([(0, "middle"), ("middle", "x3")], {"middle": [1, 2]})]
)
def test_flow_is_conserved_for_every_class(algorithm, graph, groups):
    options = {"algorithm": algorithm, "feature_groups": groups, "max_evals": 20_000}
    flow = ShapleyFlow(LogisticRegression(), graph, response_method="predict_proba", **options)
    flow.set_params(mechanisms=DecisionTreeRegressor(max_depth=3)).fit(X, X.argmax(axis=1))
    found = flow.explain(X[:3] + 0.1)
    assert_conserved(found, flow.expected_value_)
    np.testing.assert_allclose(flow.explain(X[2:3] + 0.1).flows, found[2].flows, atol=1e-12)


def test_sampled_flow_is_within_its_standard_errors():
    exact = ShapleyFlow(model, DIAMOND).fit(X).explain(X[:2])
    scores = []
    for seed in range(15):
        flow = ShapleyFlow(model, DIAMOND, algorithm="sampling", max_evals=5000, random_state=seed)
        found = flow.fit(X).explain(X[:2])
        scores.append((found.flows - exact.flows) / found.flow_errors)
        scores.append((found.values - exact.values) / found.standard_errors)
    assert np.mean(np.abs(scores) < 2) > 0.88 and np.std(scores) > 0.7


def test_a_large_graph_is_sampled():
    wide = np.random.default_rng(0).normal(size=(20, 25)).cumsum(axis=1)
    flow = ShapleyFlow(model, [(j // 2, j) for j in range(1, 25)]).fit(wide)
    assert flow.algorithm_ == "sampling"
    assert_conserved(flow.explain(wide[:2]), flow.expected_value_)
    with pytest.raises(ValueError, match="fewer edges"):
        flow.set_params(graph=list(combinations(range(25), 2))).fit(wide)


def table_with_gaps():
    season = pd.Categorical(np.where(X[:, 0] > 0, "summer", "winter"))
    table = pd.DataFrame({"season": season, "heat": X[:, 1], "riders": (9 * X[:, 2]).astype(int)})
    table.loc[::4, "heat"] = np.nan
    return table


def test_categories_gaps_and_integers_flow_in_the_models_dtypes():
    table = table_with_gaps()
    fitted = HistGradientBoostingRegressor(max_iter=5, min_samples_leaf=2).fit(table, X[:, 2])

    def predict(rows):
        assert rows.dtypes.equals(table.dtypes)
        return fitted.predict(rows)

    encoder = make_column_transformer((OneHotEncoder(), ["season"]))
    results = []
    for mechanisms in (None, {"heat": make_pipeline(encoder, LinearRegression())}):
        flow = ShapleyFlow(predict, [("season", "heat"), ("heat", "riders")], mechanisms=mechanisms)
        results.append(flow.fit(table).explain(table[:5]))
        assert_conserved(results[-1], flow.expected_value_)
    assert np.abs(results[0].flows).max(axis=0).min() > 0.05
    np.testing.assert_allclose(results[0].flows, results[1].flows)


@pytest.mark.parametrize(
    ("graph", "options", "message"),
    [
        ([("heat", "riders"), ("riders", "heat")], {}, "cycle: heat → riders → heat"),
        ([("heat", "heat")], {}, "cycle: heat → heat"),
        ({"haet": []}, {}, "'haet'.*Did you mean 'heat'"),
        (["heat", "riders"], {}, "pairs"),
        ([], {"mechanisms": {"heat": np.sum}}, r"\['heat'\], which have no causes"),
        ([], {"max_evals": 10}, "at least 240"),
    ],
)
def test_a_bad_graph_is_refused_by_name(graph, options, message):
    with pytest.raises(ValueError, match=message):
        ShapleyFlow(lambda rows: rows["riders"], graph, **options).fit(table_with_gaps())


def test_the_plot_shows_each_edges_credit_and_names_as_they_are():
    table = pd.DataFrame(X, columns=["$a$", "b", "c", "d"])
    found = ShapleyFlow(lambda rows: model(rows.to_numpy()), DIAMOND).fit(table).explain(table[:3])
    for rows, summary in ((found[0], lambda v: v[0]), (found, lambda v: np.abs(v).mean(axis=0))):
        ax = plots.flow(rows, ax=Figure().subplots())
        texts = [text.get_text().replace("−", "-") for text in ax.texts]
        written = sorted(float(text) for text in texts if " " not in text)
        credit = summary(np.hstack([rows.values, rows.direct, rows.flows]))
        np.testing.assert_allclose(written, np.sort(credit), atol=0.005 * np.abs(credit).max())
        assert ax.get_yticklabels()[0].get_text().startswith("$a$")
    assert len(plots.flow(found, max_features=2, ax=Figure().subplots()).get_yticks()) == 2
