"""The estimators and results whose storage is tested, and what is compared after loading.

Every release must be able to run this module, so it uses only the public API. Its models are
linear, plain functions or LightGBM boosters, whose pickles outlive library versions.
"""

import lightgbm as lgb
import numpy as np
import pandas as pd
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

import sklearn_xai as xai
from sklearn_xai import images, value_functions

_rng = np.random.default_rng(0)
X = pd.DataFrame(_rng.normal(size=(60, 4)).round(2), columns=list("abcd"))
y = pd.Series(X.a * X.b + X.c + 0.3 * _rng.normal(size=60), name="price")
Y = pd.DataFrame({"price": y, "size": X.d - X.a})
LABELS = np.array(["low", "middle", "high"])[np.digitize(y, [-0.5, 0.5])]
WEIGHTS = _rng.uniform(0.5, 2, 60)
MIXED = X.assign(kind=pd.Categorical(_rng.choice(["p", "q", "r"], 60)))
IMAGES = _rng.random((12, 6, 6)).round(2)
ATTRIBUTES = (
    "background_", "background_weights_", "feature_importances_", "group_importances_",
    "expected_value_", "algorithm_", "kernel_width_", "importances_", "importances_mean_",
    "baseline_score_", "support_", "ranking_", "decision_", "importance_history_", "scale_",
    "scores_", "fold_scores_", "best_model_", "feature_names_in_", "layers_", "n_samples_",
)  # fmt: skip


def product(rows):
    return np.tanh(rows.a * rows.b * rows.d) + rows.c * (1 + (rows.get("kind") == "q"))


def double(causes):
    return 2 * np.asarray(causes)[:, 0]


def halves(batch):
    return np.tanh(batch.reshape(-1, 2, 18).sum(axis=2) - 9)


def booster():
    options = {"verbose": -1, "num_leaves": 4, "min_data_in_leaf": 5, "num_threads": 1}
    return lgb.train(options, lgb.Dataset(X, y), 3)


def estimators():
    """Each fitted estimator by name, with the rows that it is tried on."""
    trees, few, rows = booster(), {"max_background": 8}, X[:3]
    tabular = {
        "linear": xai.SHAPExplainer(Ridge(), cv=None, feature_groups={"ab": ["a", "b"]}, **few),
        "kernel": xai.SHAPExplainer(product, algorithm="kernel", max_evals=90, **few),
        "tree_path": xai.SHAPExplainer(trees, value_function="tree_path"),
        "conditional": xai.SHAPExplainer(product, value_function=value_functions.Conditional()),
        "nearest": xai.SHAPExplainer(product, value_function=value_functions.NearestBackground(3)),
        "lime": xai.LIMEExplainer(product, n_samples=50, **few),
        "gini": xai.GiniImportance(trees, **few),
        "permutation": xai.PermutationImportance(Ridge(), n_repeats=2, **few),
        "dependence": xai.PartialDependence(product, grid_resolution=5, **few),
        "effects": xai.AccumulatedLocalEffects(product, grid_resolution=4, max_background=20),
        "selector": xai.SHAPSelector(Ridge(), max_features=2),
        "boruta": xai.BorutaSelector(Ridge(), importance="shap", max_iter=8, keep_tentative=True),
    }
    found = {name: (each.fit(X, y), rows) for name, each in tabular.items()}
    found["weighted"] = xai.SHAPExplainer(LogisticRegression(), **few).fit(X, LABELS, WEIGHTS), rows
    found["targets"] = xai.SHAPExplainer(Ridge(), output="size", **few).fit(X, Y), rows
    graph = [("kind", "a"), ("b", "a"), ("a", "c")]
    flow = xai.ShapleyFlow(product, graph, mechanisms={"c": double}, algorithm="sampling", **few)
    found["flow"] = flow.set_params(max_evals=1000).fit(MIXED), MIXED[-3:]
    pipeline = make_pipeline(xai.SHAPExplainer(Ridge(), cv=None, **few), LinearRegression())
    search = GridSearchCV(pipeline, {"shapexplainer__max_background": [4, 8]}, cv=2)
    found["search"] = search.fit(X, y), rows
    models = {"weak": Ridge(100), "strong": Ridge()}
    found["report"] = xai.ModelComparison(models, cv=2, max_rows=6).fit(X[["a", "c"]], y), None
    grid = {"segmentation": "grid", "n_segments": 4}
    found["image_shap"] = images.ImageSHAPExplainer(halves, **grid).fit(IMAGES), IMAGES[:2]
    flat = LogisticRegression().fit(IMAGES.reshape(12, -1), np.arange(12) % 2)
    lime = images.ImageLIMEExplainer(flat, n_samples=10, **grid)
    found["image_lime"] = lime.fit(IMAGES), IMAGES[:2]
    return found


def of_black_boxes():
    """Explainers of models that format 1's release could not parse, and later ones can."""
    tuned = FixedThresholdClassifier(LogisticRegression(), threshold=0.3).fit(X, y > 0)
    logged = TransformedTargetRegressor(Ridge(), func=np.log, inverse_func=np.exp).fit(X, y + 9)
    cubic = make_pipeline(PolynomialFeatures(3), Ridge()).fit(X, y)
    explainers = {
        "threshold": xai.SHAPExplainer(tuned, max_background=8),
        "target": xai.SHAPExplainer(logged, response_method="raw", max_background=8),
        "sampled": xai.SHAPExplainer(cubic, max_evals=90, max_background=8),
    }
    return {name: explainer.fit(X) for name, explainer in explainers.items()}


def network_estimators():
    """The same for PyTorch models."""
    import torch
    from torch import nn

    from sklearn_xai import neural

    with torch.random.fork_rng():
        torch.manual_seed(0)
        dense = nn.Sequential(nn.Linear(4, 3), nn.Tanh(), nn.Linear(3, 2))
        cnn = nn.Sequential(nn.Conv2d(1, 2, 3), nn.ReLU(), nn.Flatten(), nn.Linear(32, 2))
    pictures = IMAGES[:, None].astype(np.float32)
    on_tables = {
        "deep_table": neural.DeepSHAPExplainer(dense, max_background=5),
        "gradient_table": neural.GradientSHAPExplainer(dense, n_samples=10, max_background=5),
    }
    on_images = {
        "gradient": neural.GradientSHAPExplainer(cnn, n_samples=6, max_background=3),
        "cam": neural.GradCAM(cnn, positive_only=False, class_names=["cat", "dog"]),
        "guided": neural.GuidedBackprop(cnn),
        "guided_cam": neural.GuidedGradCAM(cnn, layer=cnn[0], positive_only=False),
        "superpixels": images.ImageSHAPExplainer(cnn, segmentation="grid", n_segments=4),
    }
    found = {name: (each.fit(X), X[:3]) for name, each in on_tables.items()}
    return found | {name: (each.fit(pictures), pictures[:2]) for name, each in on_images.items()}


def results(fitted):
    """One result of each kind, from `estimators`."""
    explained = ["kernel", "lime", "flow", "image_shap"]
    found = {name: fitted[name][0].explain(fitted[name][1]) for name in explained}
    found["neighborhood"] = fitted["lime"][0].neighborhood(X[:1])
    dependence = xai.PartialDependence(Ridge(), grid_resolution=5, max_background=8).fit(X, Y)
    found["curves"] = dependence.curves("a").for_output("size")
    found["effects"] = fitted["effects"][0].curves("a")
    found["importances"] = xai.compare_importances(Ridge(), X, y, ["shap", "permutation"])
    return found


def large_curves():
    """Curves with so many values that the individual ones are left until they are asked for."""
    grid = [np.linspace(-2, 2, 70)] * 2
    return {
        name: xai.PartialDependence(model).fit(X, y).curves(("a", "c"), grid=grid, centered=True)
        for name, model in {"linear": Ridge(), "trees": booster()}.items()
    }


def outputs(stored, rows=None):
    """What a user can see of an estimator or a result, as nested lists."""
    if isinstance(stored, pd.DataFrame):
        seen = {"ranks": stored.ranks(), "scores": stored}
    elif isinstance(stored, GridSearchCV):
        seen = {"predictions": stored.predict(rows)}
    elif hasattr(stored, "fit"):
        seen = {name: getattr(stored, name) for name in ATTRIBUTES if hasattr(stored, name)}
        if rows is not None:
            seen |= {"values": stored.transform(rows), "names": stored.get_feature_names_out()}
        if isinstance(stored, xai.PartialDependence):
            seen |= {"curve": stored.curves("a").average, "grid": stored.curves("a").grid}
    else:
        names = "values", "data", "standard_errors", "conditions", "flows", "samples", "average"
        seen = {name: getattr(stored, name, None) for name in (*names, "individual", "scale_label")}
    return {name: np.asarray(value).tolist() for name, value in seen.items() if value is not None}
