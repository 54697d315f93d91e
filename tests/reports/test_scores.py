"""A comparison's default scores, baselines and leads, and the checks that rest on them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.cluster import KMeans
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import RandomForestClassifier, StackingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import make_scorer
from sklearn.model_selection import KFold, cross_val_predict, cross_val_score, cross_validate
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from sklearn_xai import ModelComparison, PermutationImportance, compare_importances, plots
from sklearn_xai._reports.leads import leads

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(600, 3)), columns=list("abc"))
y = 2 * X.a + X.b + 2 * rng.normal(size=600)
CHURN = np.where(y > 2, "Yes", "No")
LEVELS = np.array(["low", "mid", "top"])[np.digitize(y, [-1, 2])]
CV = KFold(3)
CLASSIFIERS = {"linear": LogisticRegression(), "tree": DecisionTreeClassifier(random_state=0)}


def compare(models, target, rows=X, **options):
    return ModelComparison(models, **{"cv": CV, "max_rows": 30} | options).fit(rows, target)


@pytest.fixture(scope="module")
def churn():
    return compare(CLASSIFIERS, CHURN, segments="a")


def test_classifiers_get_five_scores_and_a_baseline(churn):
    names = ["roc_auc", "average_precision", "neg_log_loss", "neg_brier_score", "accuracy"]
    assert churn.scores_.columns[::2].tolist() == names
    for name, model in CLASSIFIERS.items():
        found = cross_validate(
            model, X, CHURN == "Yes", cv=CV, scoring=names, return_train_score=True
        )
        for scorer in names:
            assert_allclose(churn.fold_scores_[scorer, name], found[f"test_{scorer}"], atol=1e-12)
            training = found[f"train_{scorer}"].mean()
            assert_allclose(churn.training_scores_[scorer][name], training, atol=1e-12)
    found = cross_validate(DummyClassifier(), X, CHURN == "Yes", cv=CV, scoring=names)
    assert_allclose(churn.baseline_scores_, [found[f"test_{name}"].mean() for name in names])
    assert (churn.predict_times_ > 0).all()


def test_regressors_get_three_scores_and_a_baseline():
    found = compare({"linear": LinearRegression()}, y)
    assert len(found.baseline_scores_) == 3
    for scorer in ("r2", "neg_root_mean_squared_error", "neg_mean_absolute_error"):
        own, plain = (
            cross_val_score(model, X, y, cv=CV, scoring=scorer).mean()
            for model in (LinearRegression(), DummyRegressor())
        )
        assert_allclose(
            [found.scores_[scorer]["linear"], found.baseline_scores_[scorer]], [own, plain]
        )


@pytest.mark.parametrize(("target", "label"), [(CHURN, "No"), (CHURN, "Yes"), (LEVELS, "mid")])
def test_output_is_the_positive_class_of_every_scorer(target, label):
    scoring = {name: name for name in ("f1", "recall", "average_precision", "neg_brier_score")}
    scoring["f2"] = make_scorer(metrics.fbeta_score, beta=2)
    scoring["own"] = make_scorer(
        metrics.recall_score, labels=[target[0]], average="macro", pos_label=None
    )
    found = compare({"m": LogisticRegression()}, target, scoring=scoring, output=label)
    labels = cross_val_predict(LogisticRegression(), X, target, cv=CV)
    chances = cross_val_predict(LogisticRegression(), X, target, cv=CV, method="predict_proba")
    chances = chances[:, sorted(set(target)).index(label)]
    for fold, (_, test) in enumerate(CV.split(X)):
        true, said = target[test] == label, labels[test] == label
        expected = [
            metrics.f1_score(true, said),
            metrics.recall_score(true, said),
            metrics.average_precision_score(true, chances[test]),
            -metrics.brier_score_loss(true, chances[test]),
            metrics.fbeta_score(true, said, beta=2),
            metrics.recall_score(target[test] == target[0], labels[test] == target[0]),
        ]
        assert_allclose(found.fold_scores_.loc[fold], expected)


def test_many_classes_are_ranked_by_their_mean_auc():
    found = compare(CLASSIFIERS, LEVELS, max_rows=None)
    for ours, theirs in {"roc_auc": "roc_auc_ovr", "neg_log_loss": "neg_log_loss"}.items():
        expected = cross_val_score(LogisticRegression(), X, LEVELS, cv=CV, scoring=theirs)
        assert_allclose(found.fold_scores_[ours, "linear"], expected)
    for position, label in enumerate(["low", "mid"]):
        named = compare(CLASSIFIERS, LEVELS, output=label, max_rows=None).importances_[
            "shap", "tree"
        ]
        assert_allclose(found._findings.class_importances[position]["tree"], named, atol=1e-12)


def test_rare_classes_cost_no_folds_and_are_not_explained_by_default():
    target = np.append(LEVELS[:-3], ["very rare", "very rare", "zany"])
    found = compare(CLASSIFIERS, target, cv="auto")
    assert len(found.fold_scores_) == 5 and found.fold_scores_.notna().all().all()
    assert found.explanations_["tree"].output_names == ["top"]
    assert "zany" in found.to_html()


def test_a_fold_with_one_class_has_no_auc():
    order = np.argsort(np.where(np.arange(600) < 400, CHURN == "Yes", 0.5), kind="stable")
    rows, target = X.iloc[order], np.where(np.arange(600) < 200, "No", CHURN[order])
    found = compare(CLASSIFIERS, target, rows)
    assert found.fold_scores_["roc_auc", "linear"].isna().tolist() == [True, False, False]
    assert found.scores_.notna().all().all() and found.importances_.notna().all().all()
    assert "nan" not in found.to_html().split("<body>")[1].split("<img")[0].replace('v="nan', "")


def test_importances_use_a_score_that_can_move():
    target = X.a + X.b + rng.normal(size=600) > 3.8
    model = LogisticRegression(C=0.01)  # It predicts the frequent class for every row.
    expected = PermutationImportance(model, scoring="roc_auc").fit(X, target).importances_mean_
    assert (expected[:2] > 0.05).all()
    assert_allclose(compare_importances(model, X, target, ["permutation"])["permutation"], expected)
    for scoring in (None, "accuracy"):
        drops = compare({"m": model}, target, scoring=scoring).importances_["permutation", "m"]
        assert_allclose(drops, expected, atol=0.06)


@pytest.mark.parametrize("model", [LogisticRegression(), LinearSVC()])
def test_importances_of_many_classes_follow_the_mean_auc(model):
    found = compare_importances(model.fit(X, LEVELS), X, LEVELS, ["permutation"])["permutation"]

    def mean_auc(model, X, y):
        scores = getattr(model, "predict_proba", model.decision_function)(X)
        return metrics.roc_auc_score(y[:, None] == model.classes_, scores)

    expected = PermutationImportance(model, scoring=mean_auc).fit(X, LEVELS).importances_mean_
    assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize("n_models", [2, 3, 10])
def test_equal_models_seldom_get_a_clear_lead(n_models):
    rng, n_clear = np.random.default_rng(n_models), 0
    for _ in range(200):
        by_fold = pd.DataFrame(rng.normal(size=(5, n_models)) + rng.normal(size=(5, 1)))
        n_clear += all(
            lead.mean > lead.margin for lead in leads(by_fold, by_fold.mean(), 0).values()
        )
    assert n_clear <= 10


def test_the_gap_between_models_goes_to_the_feature_that_only_one_can_use():
    target = X.a + 2 * np.abs(X.b)
    models = {"linear": LinearRegression(), "tree": DecisionTreeRegressor(random_state=0)}
    found = compare(models, target, scoring="neg_mean_squared_error")
    gaps, errors = found.loss_gaps_["gap", "linear"], found.loss_gaps_["standard_error", "linear"]
    assert found.best_model_ == "tree" and gaps.idxmax() == "b" and gaps["b"] > 5 * errors["b"]
    whole = np.diff(found.scores_["neg_mean_squared_error"])[0]
    assert_allclose(gaps.sum(), whole, rtol=0.02)  # The rest is in the mean predictions.
    assert "gets more out of <b>b</b>" in found.to_html()


def test_named_segments_are_scored_on_their_held_out_rows():
    rows = X.assign(kind=np.arange(600) % 2)
    found = compare(CLASSIFIERS, CHURN, rows, segments=["kind"]).segment_scores_
    chances = cross_val_predict(LogisticRegression(), rows, CHURN, cv=CV, method="predict_proba")
    expected = [metrics.roc_auc_score(CHURN[k::2], chances[k::2, 1]) for k in (0, 1)]
    assert_allclose(found["roc_auc", "linear"], expected)
    assert found["n_rows"].tolist() == [300, 300]


def test_disputed_rows_are_no_near_copies_and_show_their_outcome():
    far = np.array([[9, 9, 0]] * 6) + 0.01 * rng.normal(size=(6, 3))
    rows = pd.DataFrame(np.vstack([X, far]), columns=X.columns)
    models = {"linear": LinearRegression().fit(X, y), "tree": DecisionTreeRegressor().fit(X, y)}
    found = compare(models, np.append(y, [7.25] * 6), rows, cv="prefit")
    keys = found._findings.disputed_keys
    assert len(keys) == 3 and keys[0] >= 600 > max(keys[1:])
    assert "True outcome: <b>7.25</b>" in found.to_html()


def test_a_tree_that_learns_noise_is_found_overfitted(churn):
    found = churn.checks_.set_index("check")["model"]
    assert found[["overfitting"]].tolist() == ["tree"] and "no_gain" not in found
    page = churn.to_html()
    assert page.index("Overfitting") < page.index("<h2>Scores")


def test_a_forest_that_predicts_well_is_not_found_overfitted():
    forest = RandomForestClassifier(20, random_state=0)
    found = compare({"forest": forest}, X.a + 0.5 * rng.normal(size=600) > 0)
    assert found.training_scores_["roc_auc"]["forest"] > 0.999
    assert "overfitting" not in found.checks_["check"].tolist()


def test_models_of_noise_have_no_gain():
    found = compare(CLASSIFIERS, np.random.default_rng(1).permutation(CHURN), cv=5).checks_
    assert found.query("check == 'no_gain'")["model"].tolist() == ["linear", "tree"]


def test_a_leak_is_named_by_its_display_name_on_the_page_only():
    rows = X.assign(refund=1.0 * (CHURN == "Yes"))
    found = compare(CLASSIFIERS, CHURN, rows, display_names={"refund": "Refund paid"})
    assert found.checks_.loc[0, ["check", "feature"]].tolist() == ["leakage", "refund"]
    assert found.checks_["message"][0].startswith("refund may leak")
    assert "Refund paid may leak" in found.to_html()


def test_the_performance_plots_take_a_comparison(churn):
    chances = cross_val_predict(LogisticRegression(), X, CHURN, cv=CV, method="predict_proba")
    legend = " ".join(text.get_text() for text in plots.roc(churn).get_legend().get_texts())
    assert f"{metrics.roc_auc_score(CHURN, chances[:, 1]):.3f}" in legend


def test_a_stack_with_the_default_final_model_is_a_classifier():
    stack = StackingClassifier([("linear", LogisticRegression())], cv=2)
    expected = cross_val_score(stack, X, CHURN, cv=CV, scoring="roc_auc")
    assert_allclose(compare({"stack": stack}, CHURN).fold_scores_["roc_auc", "stack"], expected)


def test_one_of_several_labels_is_scored():
    targets = pd.DataFrame({"low": y < -1, "top": y > 2}).astype(int)
    tree = DecisionTreeClassifier(max_depth=2, random_state=0)
    found = compare({"tree": tree}, targets, output="top")
    chances = cross_val_predict(tree, X, targets, cv=CV, method="predict_proba")[1][:200, 1]
    expected = metrics.roc_auc_score(targets["top"][:200], chances)
    assert_allclose(found.fold_scores_["roc_auc", "tree"][0], expected)
    assert found.importances_["permutation", "tree"].idxmax() == "a" and "ROC" in found.to_html()


class Cox(LinearRegression):
    def __init__(self, objective="survival:cox"):
        super().__init__()
        self.objective = objective


@pytest.mark.parametrize(
    ("model", "target", "message"),
    [
        (Cox(), y, "survival times"),
        (LinearRegression(), np.rec.fromarrays([y > 0, y], names="event,time"), "survival times"),
        (KMeans(2), y, "unsupervised"),
        (LinearRegression(), CHURN, "finite numbers"),
        (LinearRegression(), y.where(y > -5), "lacks .* values"),
        (LogisticRegression(), np.where(y > -5, CHURN, None), "lacks .* values"),
    ],
)
def test_targets_that_cannot_be_compared_are_refused(model, target, message):
    with pytest.raises(ValueError, match=message):
        compare({"m": model}, target)
