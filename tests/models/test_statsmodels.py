"""The results of statsmodels' linear models and GLMs can be passed as the estimator."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sklearn_xai import PermutationImportance, SHAPExplainer
from sklearn_xai.exceptions import UnsupportedModelError
from tests.support.exactness import assert_exact_shap, assert_same_perturbations
from tests.support.oracles import marginal_worth, shapley_values

sm = pytest.importorskip("statsmodels.api")
smf = pytest.importorskip("statsmodels.formula.api")

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.uniform(1, 2, (150, 3)), columns=list("abc"))
DESIGN = sm.add_constant(X)
y = X.a * X.b + X.c + rng.uniform(size=150)
binary, counts = rng.uniform(3, 6, 150) < y, rng.negative_binomial(3, 3 / (3 + y))
FRAME = X.assign(g=rng.choice(list("uvw"), 150), h=rng.integers(3, size=150))
TRAINING = FRAME.assign(y=y, counts=counts)
families, links = sm.families, sm.families.links

LINEAR = {
    "ols": lambda: sm.OLS(y, DESIGN).fit(),
    "lasso": lambda: sm.OLS(y, DESIGN).fit_regularized(alpha=0.01),
    "wls": lambda: sm.WLS(y, DESIGN, X.a).fit(),
    "gls": lambda: sm.GLS(y, DESIGN, X.a.to_numpy()).fit(),
    "rlm": lambda: sm.RLM(y, DESIGN).fit(),
    "quantile": lambda: sm.QuantReg(y, DESIGN).fit(),
    "mixed": lambda: sm.MixedLM(y + FRAME.h, DESIGN, FRAME.h).fit(),
    "gaussian": lambda: sm.GLM(y, DESIGN).fit(),
}
LINKED = {
    "logit": lambda: sm.Logit(binary, DESIGN).fit(disp=0),
    "probit": lambda: sm.Probit(binary, DESIGN).fit(disp=0),
    "multinomial": lambda: sm.MNLogit(FRAME.h, DESIGN).fit(disp=0),
    "poisson": lambda: sm.Poisson(counts, DESIGN, exposure=X.a).fit(disp=0),
    "negative binomial": lambda: sm.NegativeBinomial(counts, DESIGN).fit(disp=0),
    "binomial": lambda: sm.GLM(binary, DESIGN, families.Binomial()).fit(),
    "cloglog": lambda: sm.GLM(binary, DESIGN, families.Binomial(links.CLogLog())).fit(),
    "inverse": lambda: sm.GLM(y, DESIGN, families.Gaussian(links.InversePower())).fit(),
    "gee": lambda: sm.GEE(counts, DESIGN, FRAME.h, family=families.Poisson()).fit(),
}


@pytest.mark.parametrize("name", LINEAR)
def test_linear_models(name):
    results = LINEAR[name]()
    assert_exact_shap(results, results.predict, DESIGN[:20], DESIGN[-1:])


@pytest.mark.parametrize("name", LINKED)
def test_models_with_a_link(name):
    results = LINKED[name]()

    def margin(rows):
        return results.predict(np.asarray(rows), which="linear")

    assert_exact_shap(results, margin, DESIGN[:20], DESIGN[-1:])
    explainer = SHAPExplainer(results, response_method="predict").fit(DESIGN[:8])
    assert explainer._model.parsed.link is not None
    expected = shapley_values(marginal_worth(results.predict, DESIGN[-1:], DESIGN[:8]))
    assert_allclose(explainer.explain(DESIGN[-1:]).values[0], expected, atol=1e-10)


@pytest.mark.parametrize(
    ("name", "scale"),
    [
        ("logit", "log-odds"),
        ("poisson", "log of prediction"),
        ("probit", "linear predictor"),
        ("inverse", "prediction"),
    ],
)
def test_the_default_scale(name, scale):
    assert SHAPExplainer(LINKED[name]()).fit(X[:9]).explain(X[:1]).scale == scale


def test_rows_may_leave_out_the_constant_but_nothing_else():
    results = sm.OLS(y, sm.add_constant(X, prepend=False)).fit()
    expected = (X - X.mean()) * results.params[:3]
    for rows in (X, X.to_numpy()):
        assert_allclose(SHAPExplainer(results).fit(rows).transform(rows), expected)
    assert_same_perturbations(results, X[:40], y[:40])
    with pytest.raises(ValueError, match="X has 2 features, but the model takes 4"):
        SHAPExplainer(results).fit(X[["a", "b"]])
    with pytest.raises(ValueError, match="same order"):
        SHAPExplainer(results).fit(X[["b", "a", "c"]])


def test_results_without_their_training_data():
    results = sm.OLS(y.to_numpy(), DESIGN.to_numpy()).fit()
    results.remove_data()
    assert_allclose(SHAPExplainer(results).fit(X).transform(X), (X - X.mean()) * results.params[1:])


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ np.log(c) + center(a) + I(a**2) + bs(b, 4) + g",
        "y ~ a * g * C(h, Sum) + b:c + a:I(a**2) - 1",
        "y ~ bs(b, 3):g + c",
    ],
)
def test_formulas(formula):
    results = smf.ols(formula, TRAINING).fit()
    assert_exact_shap(results, results.predict, FRAME[:30], FRAME[-1:])


def test_a_formula_with_a_link_and_columns_in_any_order():
    results = smf.glm("counts ~ a * g + C(h):g", TRAINING, family=families.Poisson()).fit()
    rows = FRAME[["h", "g", "c", "a"]]
    assert_exact_shap(results, lambda X: np.log(results.predict(X)), rows[:30], rows[-1:])
    assert_same_perturbations(results, rows[:40], counts[:40])
    with pytest.raises(ValueError, match="Pass a data frame"):
        SHAPExplainer(results).fit(X.to_numpy())


def test_a_factor_of_several_columns_is_explained_through_predictions():
    results = smf.ols("y ~ I(a / b) + c", TRAINING).fit()
    with pytest.raises(UnsupportedModelError, match="makes a column from several"):
        SHAPExplainer(results, algorithm="linear").fit(X)
    expected = shapley_values(marginal_worth(results.predict, X[-1:], X[:8]))
    assert_allclose(SHAPExplainer(results).fit(X[:8]).transform(X[-1:])[0], expected)


def test_formulas_read_by_formulaic(monkeypatch):
    pytest.importorskip("formulaic")
    options = pytest.importorskip("statsmodels.formula").options
    monkeypatch.setattr(options, "formula_engine", "formulaic")
    results = smf.ols("y ~ np.log(a) + b + g", TRAINING).fit()
    values = SHAPExplainer(results, algorithm="linear").fit(FRAME).transform(FRAME[:1])
    expected = shapley_values(marginal_worth(results.predict, FRAME[:1], FRAME))
    assert_allclose(values[0], expected, atol=1e-10)


def test_quantile_regression_asks_for_a_score():
    for results in (sm.QuantReg(y, X).fit(0.9), smf.quantreg("y ~ a", TRAINING).fit(0.9)):
        with pytest.raises(ValueError, match="d2_pinball_score"):
            PermutationImportance(results).fit(X, y)


def test_a_model_in_place_of_its_results_is_refused():
    with pytest.raises(TypeError, match="OLS of statsmodels holds no coefficients"):
        SHAPExplainer(sm.OLS(y, X)).fit(X)
