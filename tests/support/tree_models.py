"""Small fitted tree models of every supported kind, each with rows that are hard to get right.

`TREE_CASES` and `UNSUPPORTED_CASES` map a name to a function that returns `(model, X)`. Each call
fits anew. A case skips the test where its library is absent or too old. Native boosters come as
they are: `adapted` gives them `predict`.
"""

import warnings
from functools import partial

import numpy as np
import pytest
from sklearn import ensemble, tree
from sklearn.datasets import load_iris
from sklearn.linear_model import LinearRegression

from tests.support.tree_tables import N_ROWS, categorical_rows, make_target, numeric_rows

TREE_CASES = {}
UNSUPPORTED_CASES = {}


def _fitted(fit, rows, target, params):
    is_categorical = rows.startswith("cat_")
    train, shown, signal = categorical_rows(rows[4:]) if is_categorical else numeric_rows(rows)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The libraries' remarks on training are not under test.
        return fit(train, make_target(target, signal), **params), shown


def _add(name, fit, rows="plain", target="real", into=TREE_CASES, **params):
    assert name not in into
    into[name] = partial(_fitted, fit, rows, target, params)


def _need_categorical_trees():
    if "categorical_features" not in tree.DecisionTreeRegressor().get_params():
        pytest.skip("categorical splits need scikit-learn 1.10")


def _scikit(kind, **defaults):
    def fit(X, y, weighted=False, **params):
        if "categorical_features" in params and "Hist" not in kind.__name__:
            _need_categorical_trees()
        weights = 1.0 + np.arange(len(y)) % 3 if weighted else None
        return kind(random_state=0, **defaults | params).fit(X, y, sample_weight=weights)

    return fit


def _of_categorical_trees(kind, member):
    def fit(X, y, **params):
        _need_categorical_trees()
        estimator = member(max_depth=3, categorical_features=[2])
        return kind(estimator, n_estimators=4, random_state=0, **params).fit(X, y)

    return fit


def _halves(X, y):
    """Training rows, and validation rows that soon stop improving."""
    return X[:150], y[:150], X[150:], np.where(np.arange(50) % 2, y[150:], y[:50])


def _xgboost(kind, native=False):
    def fit(X, y, needs=None, **params):
        xgboost = pytest.importorskip("xgboost", minversion=needs)
        defaults = {"n_estimators": 5, "max_depth": 3, "n_jobs": 1, "enable_categorical": True}
        model, extra = getattr(xgboost, kind)(**defaults | params), {}
        if "early_stopping_rounds" in params:
            X, y, *held_out = _halves(X, y)
            extra = {"eval_set": [tuple(held_out)], "verbose": False}
        if kind == "XGBRanker":
            extra = {"qid": np.arange(N_ROWS) // 20}
        model.fit(X, y, **extra)
        return model.get_booster() if native else model

    return fit


def _lightgbm(kind, native=False):
    def fit(X, y, categorical_feature="auto", **params):
        lightgbm = pytest.importorskip("lightgbm")
        defaults = {"n_estimators": 5, "num_leaves": 7, "min_child_samples": 5, "n_jobs": 1}
        defaults |= {"verbose": -1, "min_data_per_group": 5, "cat_smooth": 1, "random_state": 0}
        model = getattr(lightgbm, kind)(**defaults | params)
        extra = {"group": [20] * 10} if kind == "LGBMRanker" else {}
        model.fit(X, y, categorical_feature=categorical_feature, **extra)
        return model.booster_ if native else model

    return fit


def _lightgbm_stopped_early(X, y):
    lightgbm = pytest.importorskip("lightgbm")
    X, y, *held_out = _halves(X, y)
    return lightgbm.train(
        {"verbose": -1, "num_threads": 1, "learning_rate": 0.4, "early_stopping_round": 3},
        lightgbm.Dataset(X, y),
        valid_sets=[lightgbm.Dataset(*held_out)],
        keep_training_booster=True,
    )


def _catboost(kind):
    def fit(X, y, scale_and_bias=None, **params):
        catboost = pytest.importorskip("catboost")
        params = {"iterations": 5, "depth": 3, "learning_rate": 0.4, "thread_count": 1} | params
        params |= {"verbose": False, "allow_writing_files": False}
        model = getattr(catboost, kind)(**{"params": params} if kind == "CatBoost" else params)
        extra = {"group_id": np.arange(N_ROWS) // 20} if kind == "CatBoostRanker" else {}
        if "early_stopping_rounds" in params:
            X, y, *held_out = _halves(X, y)
            extra = {"eval_set": tuple(held_out)}
        model.fit(X, y, **extra)
        if scale_and_bias:
            model.set_scale_and_bias(*scale_and_bias)
        return model

    return fit


def _squared_error(y, margin):
    return margin - y, np.ones_like(margin)


def _iris_forest():
    X, y = load_iris(return_X_y=True)
    return ensemble.RandomForestClassifier(10, random_state=0).fit(X, y), X


def _add_scikit_forests():
    small = {"n_estimators": 4, "max_depth": 4}
    regressor = _scikit(ensemble.RandomForestRegressor, **small)
    classifier = _scikit(ensemble.RandomForestClassifier, **small)
    extra = _scikit(ensemble.ExtraTreesClassifier, **small)
    TREE_CASES["forest_iris"] = _iris_forest
    _add("tree_regressor", _scikit(tree.DecisionTreeRegressor))
    _add("tree_classifier", _scikit(tree.DecisionTreeClassifier), "nan", "words")
    _add("tree_single_leaf", _scikit(tree.DecisionTreeRegressor), target="constant")
    _add("extra_tree", _scikit(tree.ExtraTreeRegressor, max_depth=5), "nan")
    for rows in [
        "plain",
        "nan",
        "new_nan",
        "integers",
        "csr",
        "csc",
        "nullable",
        "arrow",
        "polars",
    ]:
        _add(f"forest_{rows}", regressor, rows)
    _add("forest_weighted", regressor, "frame", weighted=True)
    _add("forest_two_reals", regressor, target="two_reals")
    _add("forest_balanced", classifier, target="rare", class_weight="balanced")
    for target in ["binary", "words", "labels", "two_targets"]:
        _add(f"forest_{target}", classifier, target=target)
    _add("extra_trees_classifier", extra, "nan", "three")
    _add("extra_trees_regressor", _scikit(ensemble.ExtraTreesRegressor, **small))
    for rows in ["codes", "strings", "reordered", "unseen", "missing_level", "polars_strings"]:
        _add(f"forest_cat_{rows}", regressor, f"cat_{rows}", categorical_features=[2])
    single = _scikit(tree.DecisionTreeClassifier, max_depth=4)
    _add("tree_cat_non_ascii", single, "cat_non_ascii", "binary", categorical_features=[2])
    _add("extra_trees_cat", extra, "cat_unseen", "three", categorical_features=[2])

    isolation = _scikit(ensemble.IsolationForest, n_estimators=4, max_samples=32)
    for rows in ["plain", "nan", "infinite", "csr"]:
        _add(f"isolation_{rows}", isolation, rows)
    _add("isolation_subsets", isolation, max_features=3)


def _add_scikit_committees():
    member = tree.DecisionTreeClassifier(max_depth=3)
    bagging = _scikit(ensemble.BaggingClassifier, estimator=member, n_estimators=4)
    regressor = _scikit(ensemble.BaggingRegressor, n_estimators=3, max_samples=30)
    _add("bagging_binary", bagging, "nan", "binary", max_features=3)
    _add("bagging_rare_class", bagging, "frame", "singleton", max_samples=40)
    _add("bagging_repeated_columns", regressor, bootstrap_features=True)
    _add("bagging_csr", regressor, "csr")
    _add("bagging_nullable", regressor, "nullable")
    categorical = _of_categorical_trees(ensemble.BaggingRegressor, tree.DecisionTreeRegressor)
    _add("bagging_cat", categorical, "cat_codes")
    _add("bagging_cat_subsets", categorical, into=UNSUPPORTED_CASES, max_features=3)
    adaboost = _scikit(ensemble.AdaBoostClassifier, n_estimators=5)
    _add("adaboost_binary", adaboost, "csr", "binary")
    _add("adaboost_words", adaboost, "frame", "words", estimator=member, learning_rate=0.5)
    _add("adaboost_perfect_fit", adaboost, target="binary", estimator=tree.DecisionTreeClassifier())
    categorical = _of_categorical_trees(ensemble.AdaBoostClassifier, tree.DecisionTreeClassifier)
    _add("adaboost_cat", categorical, "cat_known_codes", "binary")


def _add_scikit_boosting():
    regressor = _scikit(ensemble.GradientBoostingRegressor, n_estimators=5)
    classifier = _scikit(ensemble.GradientBoostingClassifier, n_estimators=4)
    _add("boosting_regressor", regressor, "frame", weighted=True, subsample=0.7)
    _add("boosting_quantile", regressor, "csr", loss="quantile")
    _add("boosting_zero_init", regressor, init="zero", loss="huber")
    _add("boosting_stopped", regressor, n_estimators=50, learning_rate=0.9, n_iter_no_change=1)
    _add("boosting_binary", classifier, target="rare")
    _add("boosting_exponential", classifier, target="rare", loss="exponential")
    _add("boosting_three", classifier, target="words")
    _add("boosting_linear_init", regressor, into=UNSUPPORTED_CASES, init=LinearRegression())

    small = {"max_iter": 4, "max_depth": 3, "min_samples_leaf": 5}
    regressor = _scikit(ensemble.HistGradientBoostingRegressor, **small)
    classifier = _scikit(ensemble.HistGradientBoostingClassifier, **small)
    for rows in ["nan", "new_nan", "infinite", "nullable", "arrow", "polars"]:
        _add(f"hist_{rows}", regressor, rows)
    for rows in ["non_ascii", "reordered", "unseen", "missing_level", "polars_enum"]:
        _add(f"hist_cat_{rows}", regressor, f"cat_{rows}")
    for rows in ["codes", "strings"]:
        _add(f"hist_cat_{rows}", regressor, f"cat_{rows}", categorical_features=[2])
    for loss in ["poisson", "gamma"]:
        _add(f"hist_{loss}", regressor, target="positive", loss=loss)
    stopping = {"max_iter": 50, "learning_rate": 0.9, "early_stopping": True, "n_iter_no_change": 1}
    _add("hist_stopped", regressor, **stopping)
    _add("hist_binary", classifier, target="rare", weighted=True)
    _add("hist_three", classifier, "cat_integer_levels", "words")


def _add_xgboost():
    regressor, classifier = _xgboost("XGBRegressor"), _xgboost("XGBClassifier")
    numeric = ["plain", "nan", "new_nan", "infinite", "integers", "csr", "csc", "sparse_nan"]
    levels = ["non_ascii", "integer_levels", "reordered", "missing_level", "polars_enum"]
    for rows in [*numeric, "nullable", "arrow", "polars", *(f"cat_{each}" for each in levels)]:
        _add(f"xgboost_{rows}", regressor, rows)
    _add("xgboost_cat_codes", regressor, "cat_codes", feature_types=list("qqcq"))
    _add("xgboost_cat_one_hot", regressor, "cat_reordered", max_cat_to_onehot=10)
    _add("xgboost_sentinel", regressor, "sentinel", missing=-999)
    _add("xgboost_sparse_sentinel", regressor, "csr", missing=0.1)
    _add("xgboost_cat_sentinel", regressor, "cat_reordered", missing=0)
    _add("xgboost_pruned", regressor, tree_method="exact", gamma=8, enable_categorical=False)
    _add("xgboost_single_leaf", regressor, target="constant")
    _add("xgboost_dart", regressor, booster="dart", rate_drop=0.5, one_drop=True)
    _add("xgboost_forest", _xgboost("XGBRFClassifier"), target="three")
    _add("xgboost_custom", regressor, objective=_squared_error)
    _add("xgboost_ranker", _xgboost("XGBRanker"), target="three")
    stopping = {"n_estimators": 40, "learning_rate": 0.6, "early_stopping_rounds": 3}
    _add("xgboost_stopped", regressor, **stopping)
    _add("xgboost_native_stopped", _xgboost("XGBRegressor", native=True), **stopping)
    for objective in [
        "count:poisson",
        "reg:gamma",
        "reg:tweedie",
        "survival:cox",
        "reg:absoluteerror",
    ]:
        _add(
            f"xgboost_{objective.split(':')[1]}", regressor, target="positive", objective=objective
        )
    _add("xgboost_logistic", regressor, target="fraction", objective="reg:logistic")
    alphas = [0.45, 0.5, 0.55]
    _add("xgboost_quantiles", regressor, objective="reg:quantileerror", quantile_alpha=alphas)
    expectiles = {"objective": "reg:expectileerror", "expectile_alpha": alphas}
    _add("xgboost_expectiles", regressor, needs="3.4", **expectiles)
    _add("xgboost_two_reals", regressor, target="two_reals")
    vector = {"multi_strategy": "multi_output_tree"}
    _add("xgboost_vector_leaves", regressor, "nan", "two_reals", **vector)
    _add("xgboost_vector_three", classifier, target="three", **vector)
    _add("xgboost_vector_cat", regressor, "cat_reordered", "two_reals", needs="3.4", **vector)
    native = _xgboost("XGBClassifier", native=True)
    for target in ["rare", "three", "labels"]:
        _add(f"xgboost_{target}", classifier, target=target)
        _add(f"xgboost_native_{target}", native, "frame", target)
    for objective in ["binary:logitraw", "binary:hinge"]:
        _add(f"xgboost_{objective[7:]}", classifier, target="rare", objective=objective)
    _add("xgboost_softmax", classifier, target="three", objective="multi:softmax")
    _add("xgboost_native_softmax", native, "csc", "three", objective="multi:softmax")
    _add("xgboost_native_cat", native, "cat_reordered", "binary")


def _add_lightgbm():
    regressor, classifier = _lightgbm("LGBMRegressor"), _lightgbm("LGBMClassifier")
    numeric = ["plain", "nan", "new_nan", "infinite", "float32", "integers", "csr", "sparse_nan"]
    levels = ["non_ascii", "integer_levels", "reordered", "unseen", "missing_level", "ordered"]
    for rows in [*numeric, "csc", "nullable", "polars", *(f"cat_{each}" for each in levels)]:
        _add(f"lightgbm_{rows}", regressor, rows)
    for rows in ["nan", "csr"]:
        _add(f"lightgbm_zero_missing_{rows}", regressor, rows, zero_as_missing=True)
    for rows in ["cat_codes", "cat_sparse_codes"]:
        _add(f"lightgbm_{rows}", regressor, rows, categorical_feature=[2])
        zero_missing = {"categorical_feature": [2], "zero_as_missing": True}
        _add(f"lightgbm_zero_missing_{rows}", regressor, rows, **zero_missing)
    _add("lightgbm_missing_unused", regressor, "nan", use_missing=False)
    _add("lightgbm_single_leaf", regressor, target="constant")
    _add("lightgbm_dart", regressor, boosting_type="dart", drop_rate=0.5, skip_drop=0)
    forest = {"boosting_type": "rf", "subsample": 0.6, "subsample_freq": 1}
    _add("lightgbm_forest", regressor, **forest)
    _add("lightgbm_forest_three", classifier, target="three", **forest)
    _add("lightgbm_ranker", _lightgbm("LGBMRanker"), target="three")
    _add("lightgbm_custom", regressor, objective=_squared_error)
    _add("lightgbm_custom_classifier", classifier, target="binary", objective=_squared_error)
    _add("lightgbm_sqrt", regressor, reg_sqrt=True)
    for objective in ["poisson", "gamma", "tweedie", "quantile"]:
        _add(f"lightgbm_{objective}", regressor, target="positive", objective=objective)
    for objective in ["cross_entropy", "cross_entropy_lambda"]:
        _add(f"lightgbm_{objective}", regressor, target="fraction", objective=objective)
    for target in ["rare", "words"]:
        _add(f"lightgbm_{target}", classifier, "frame", target)
        _add(f"lightgbm_native_{target}", _lightgbm("LGBMClassifier", True), "cat_unseen", target)
    _add("lightgbm_steep_sigmoid", classifier, target="binary", sigmoid=2.5)
    _add("lightgbm_one_against_all", classifier, target="three", objective="multiclassova")
    _add("lightgbm_native_stopped", _lightgbm_stopped_early)
    _add("lightgbm_linear_leaves", regressor, into=UNSUPPORTED_CASES, linear_tree=True)


def _add_catboost():
    regressor, classifier = _catboost("CatBoostRegressor"), _catboost("CatBoostClassifier")
    for rows in ["plain", "nan", "new_nan", "infinite", "integers", "csr", "frame", "polars"]:
        _add(f"catboost_{rows}", regressor, rows)
    _add("catboost_arrow", regressor, "arrow")
    _add("catboost_nan_is_largest", regressor, "nan", nan_mode="Max")
    one_hot = {"cat_features": [2], "one_hot_max_size": 10}
    for rows in ["strings", "non_ascii", "integer_levels", "reordered", "unseen", "polars_strings"]:
        _add(f"catboost_cat_{rows}", regressor, f"cat_{rows}", **one_hot)
    _add("catboost_cat_booleans", regressor, "nullable", **one_hot)
    _add("catboost_empty_leaves", regressor, depth=7, iterations=2)
    _add("catboost_stumps", regressor, depth=1)
    _add("catboost_rescaled", regressor, scale_and_bias=(0.5, 3.0))
    _add("catboost_depthwise", regressor, "cat_unseen", grow_policy="Depthwise", **one_hot)
    _add("catboost_lossguide", classifier, "nan", "three", grow_policy="Lossguide")
    _add("catboost_stopped", regressor, iterations=40, early_stopping_rounds=3)
    _add("catboost_ranker", _catboost("CatBoostRanker"), target="fraction")
    _add("catboost_poisson", regressor, target="positive", loss_function="Poisson")
    _add("catboost_tweedie", regressor, target="positive", objective="Tweedie:variance_power=1.5")
    _add("catboost_uncertainty", regressor, loss_function="RMSEWithUncertainty")
    _add("catboost_two_reals", regressor, target="two_reals", loss_function="MultiRMSE")
    _add("catboost_quantiles", regressor, loss_function="MultiQuantile:alpha=0.45,0.5,0.55")
    _add("catboost_one_against_all", classifier, target="three", loss_function="MultiClassOneVsAll")
    for target, loss in [("rare", "Logloss"), ("words", "MultiClass"), ("labels", "MultiLogloss")]:
        _add(f"catboost_{target}", classifier, target=target, loss_function=loss)
        _add(f"catboost_native_{target}", _catboost("CatBoost"), "frame", target, objective=loss)
    _add("catboost_native_poisson", _catboost("CatBoost"), target="positive", objective="Poisson")
    _add("catboost_target_statistics", classifier, "cat_unseen", "binary", cat_features=[2])
    unmet = {"into": UNSUPPORTED_CASES, "classes_count": 4, "loss_function": "MultiClass"}
    _add("catboost_unmet_class", classifier, target="three", **unmet)


_add_scikit_forests()
_add_scikit_committees()
_add_scikit_boosting()
_add_xgboost()
_add_lightgbm()
_add_catboost()
