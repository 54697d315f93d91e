import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from sklearn_xai import LIMEExplainer, SHAPExplainer
from sklearn_xai.metrics import deletion_score, fidelity_score, insertion_score, stability_score

SCORERS = [deletion_score, insertion_score, stability_score, fidelity_score]
X = np.random.default_rng(0).normal(size=(120, 6))
y = X @ [3, -2, 1, 0, 0, 0] + X[:, 0] * X[:, 1]


class ShuffledLIME(LIMEExplainer):
    """The right weights, each row's given to the wrong features."""

    def _surrogates(self, table, **options):
        fields = super()._surrogates(table, **options)
        rng = np.random.default_rng([self.random_state, int(abs(fields["values"]).sum() * 1e6)])
        return fields | {"values": rng.permuted(fields["values"], axis=1)}


@pytest.mark.parametrize("scorer", SCORERS)
@pytest.mark.parametrize(
    ("model", "target"),
    [
        (RandomForestRegressor(5, max_depth=4, random_state=0), y),
        (RandomForestClassifier(5, max_depth=4, random_state=0), np.digitize(y, [-1, 1])),
        (Ridge(), np.column_stack([y, X[:, 5]])),
    ],
)
def test_a_right_explanation_scores_above_a_shuffled_one(scorer, model, target):
    right, shuffled = (
        scorer(kind(model, n_samples=500).fit(X, target), X, max_rows=30)
        for kind in (LIMEExplainer, ShuffledLIME)
    )
    assert right > shuffled + 0.25


@pytest.mark.parametrize("scorer", [deletion_score, insertion_score])
def test_the_area_of_a_linear_model_has_its_closed_form(scorer):
    weights = np.array([3, -2, 1, 0.5, 0, 1])
    parts = -np.sort(-(X - X.mean(axis=0)) * weights)
    curves = np.cumsum(np.pad(parts, [(0, 0), (1, 0)]), axis=1)
    area = np.mean(np.trapezoid(curves, dx=1 / 6) - curves[:, -1] / 2) / np.std(X @ weights)
    model = Ridge(1e-9).fit(X, X @ weights)
    for explainer in SHAPExplainer(model), LIMEExplainer(model, discretize=False):
        assert scorer(explainer.fit(X), X) == pytest.approx(area, rel=0.05)


@pytest.mark.parametrize("scorer", [stability_score, fidelity_score])
def test_a_search_prefers_enough_samples(scorer):
    explainer = LIMEExplainer(FrozenEstimator(Ridge().fit(X, y)))
    search = GridSearchCV(explainer, {"n_samples": [15, 1000]}, scoring=scorer, cv=2)
    assert search.fit(X).best_params_ == {"n_samples": 1000}


@pytest.mark.parametrize("scorer", SCORERS)
def test_containers_and_pipelines_give_the_same_score(scorer):
    def score(rows, model=Ridge(solver="lsqr", tol=1e-12), before=()):  # noqa: B008
        explainer = make_pipeline(*before, LIMEExplainer(model, n_samples=200))
        return scorer(explainer.fit(rows, y), rows, max_rows=5)

    assert score(sparse.csr_array(X)) == pytest.approx(score(X))
    assert score(X, before=[StandardScaler()]) == pytest.approx(
        score(StandardScaler().fit_transform(X))
    )
    frame = pd.DataFrame({"a": X[:, 0], "b": np.where(X[:, 1] > 0, "up", "down")})
    encoder = make_column_transformer((OneHotEncoder(), ["b"]), remainder=StandardScaler())
    model = make_pipeline(encoder, Ridge())
    assert score(pl.from_pandas(frame), model) == pytest.approx(score(frame, model))


def test_what_cannot_be_scored_is_refused():
    explainer = SHAPExplainer(Ridge()).fit(X, y)
    with pytest.raises(TypeError, match="LIMEExplainer"):
        fidelity_score(explainer, X)
    with pytest.raises(TypeError, match="got Ridge"):
        deletion_score(explainer.estimator_, X)
    with pytest.raises(ValueError, match="two rows"):
        stability_score(explainer, X[:1])
