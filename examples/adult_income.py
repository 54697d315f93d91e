"""Who earns over $50,000? From string columns to a tuned pipeline, each person's reasons, a report.

The data is adult.data, gzipped or not: Becker and Kohavi (1996), Adult, from the UCI Machine
Learning Repository at https://doi.org/10.24432/C5XW20 (CC BY 4.0).
"""

from tempfile import TemporaryDirectory

import pandas as pd
from _shared import arguments
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from sklearn_xai import ModelComparison, SHAPExplainer, SHAPSelector

COLUMNS = """age workclass fnlwgt education education-num marital-status occupation relationship
race sex capital-gain capital-loss hours-per-week native-country income"""

options = arguments(__doc__, "adult.data")
table = pd.read_csv(options.data, names=COLUMNS.split(), skipinitialspace=True)
X, y = table.drop(columns="income"), table["income"]
X_train, X_test, y_train, y_test = train_test_split(
    X, y, train_size=8000, test_size=4000, stratify=y, random_state=0
)


def encoded(model):
    """A model of whichever of the columns it is given."""
    levels = OneHotEncoder(handle_unknown="ignore", min_frequency=30, sparse_output=False)
    strings = make_column_selector(dtype_exclude="number")
    columns = make_column_transformer((levels, strings), remainder=StandardScaler())
    return make_pipeline(columns, model)


# Keep the best columns, turn them into SHAP values, and fit a linear model to those.
boosted = encoded(HistGradientBoostingClassifier(max_iter=50, max_depth=4, random_state=0))
with TemporaryDirectory() as cache:
    steps = {
        "select": SHAPSelector(boosted, memory=cache),
        "explain": SHAPExplainer(boosted),
        "weigh": LogisticRegression(),
    }
    grid = {"select__max_features": [3, 8], "explain__value_function": ["marginal", "tree_path"]}
    search = GridSearchCV(Pipeline(list(steps.items())), grid, scoring="roc_auc", cv=3)
    best = search.fit(X_train, y_train).best_estimator_
print(search.best_params_, f"held-out ROC AUC: {search.score(X_test, y_test):.3f}")
print("kept:", ", ".join(best["select"].get_feature_names_out()))

reasons = best["explain"].explain(best["select"].transform(X_test)).top_features(3)
reasons.to_csv(options.out / "reasons.csv")
print(reasons.iloc[:5, :6].round(2).to_string())

models = {
    "boosted": boosted,
    "forest": encoded(RandomForestClassifier(50, min_samples_leaf=10, random_state=0)),
    "logistic": encoded(LogisticRegression()),
}
comparison = ModelComparison(
    {name: model.fit(X_train, y_train) for name, model in models.items()},
    scoring=["roc_auc", "accuracy"],
    cv="prefit",
    output=">50K",
    display_names={"education-num": "education level", "fnlwgt": "census weight"},
    max_rows=200,
).fit(X_test, y_test)
print(comparison.scores_.round(3))
comparison.to_html(options.out / "report.html", title="Who earns over $50,000?")
