"""Who buys a latte? On simulated customers, ICE curves show two segments that the PDP hides.

Needs LightGBM.
"""

import numpy as np
import pandas as pd
from _shared import arguments, new_axes
from lightgbm import LGBMClassifier
from scipy.special import expit
from sklearn.model_selection import train_test_split

from sklearn_xai import PartialDependence, PermutationImportance, SHAPExplainer, plots

options = arguments(__doc__)
rng, n = np.random.default_rng(0), 8000
X = pd.DataFrame(
    {
        "hour": rng.uniform(7, 19, n),
        "customer": pd.Categorical(rng.choice(["commuter", "student"], n)),
        "temperature": rng.normal(15, 8, n),
        "past visits": rng.poisson(4, n),
        "receipt number": rng.permutation(n),
    }
)
X["feels like"] = X["temperature"] + rng.normal(0, 0.5, n)
# Commuters want their latte early and students late, and everyone wants it in the cold.
slope = np.where(X["customer"] == "student", 0.4, -0.4)
cold = 15 - (X["temperature"] + X["feels like"]) / 2
odds = slope * (X["hour"] - 13) + 0.1 * cold + 0.2 * (X["past visits"] - 4)
y = pd.Series(np.where(rng.random(n) < expit(odds), "latte", "other"), name="order")
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
model = LGBMClassifier(n_estimators=150, learning_rate=0.05, num_leaves=8, verbose=-1)
model.fit(X_train, y_train)

# Either thermometer stands in for the other, so only shuffling both shows what the weather does.
single = PermutationImportance(model, scoring="roc_auc").fit(X_test, y_test)
grouped = PermutationImportance(model, scoring="roc_auc", feature_groups="correlated")
grouped.fit(X_test, y_test)
left, right = new_axes(1, 2)
plots.importances(single, ax=left).set_title("One at a time")
plots.importances(grouped, ax=right).set_title("Correlated features together")
left.figure.savefig(options.out / "permutation.png")
print(pd.Series(grouped.importances_mean_, grouped.feature_groups_).round(3).to_string())

explanation = SHAPExplainer(model, output="latte").fit(X_train, y_train).explain(X_test)
left, right = new_axes(1, 2)
plots.beeswarm(explanation, ax=left)
plots.dependence(explanation, "hour", ax=right)
left.figure.savefig(options.out / "shap.png")

dependence = PartialDependence(model, output="latte", grid_resolution=40).fit(X_test, y_test)
curves = dependence.curves("hour", X_test, centered=True)
left, right = new_axes(1, 2)
plots.partial_dependence(curves, ax=left).set_title("The average is flat, but nobody is average")
plots.partial_dependence(dependence.curves(("hour", "customer")), ax=right).set_title("By segment")
left.figure.savefig(options.out / "hour.png")
change = pd.Series(curves.individual[:, -1], X_test.index).groupby(
    X_test["customer"], observed=True
)
print(f"From morning to evening, the chance of a latte changes by {curves.average[-1]:+.2f}:")
print(change.mean().round(2).to_string())
