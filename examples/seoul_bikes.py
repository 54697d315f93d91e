"""What fills Seoul's rental bikes? One forest, explained by every method.

The data is SeoulBikeData.csv: Seoul Bike Sharing Demand (2020), from the UCI Machine Learning
Repository at https://doi.org/10.24432/C5F62R (CC BY 4.0).
"""

import pandas as pd
from _shared import arguments, new_axes
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split

from sklearn_xai import LIMEExplainer, PartialDependence, SHAPExplainer, compare_importances, plots

options = arguments(__doc__, "SeoulBikeData.csv")
table = pd.read_csv(options.data, encoding="cp1252").query("`Functioning Day` == 'Yes'")
table.columns = table.columns.str.replace(r" *\(.*| temperature.*", "", regex=True).str.lower()
y = pd.cut(table["rented bike count"], 4, labels=["low", "medium", "high", "peak"])
y = y.astype(str).rename("demand")
X = table.drop(columns=["date", "rented bike count", "functioning day"])
X = pd.get_dummies(X, columns=["hour", "seasons", "holiday"], prefix_sep=": ", dtype=float)
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.3, random_state=0)
forest = RandomForestClassifier(random_state=0).fit(X_train, y_train)
print(y.value_counts().to_dict(), f"accuracy: {forest.score(X_test, y_test):.3f}")

# Every method's ranking of the encoded columns. Grouped permutation shuffles a feature whole.
groups = {name: list(X.filter(like=f"{name}: ")) for name in ("hour", "seasons", "holiday")}
methods = {
    "shap": {"value_function": "tree_path"},
    "lime": {},
    "permutation": {},
    "grouped_permutation": {"feature_groups": groups},
    "gini": {},
    "boruta": {"max_iter": 20},
}
importances = compare_importances(forest, X_test, y_test, methods, scoring="accuracy")
print(importances.ranks().nsmallest(8, "gini").to_string())
print(importances.agreement().round(2).to_string())
plots.importance_comparison(importances).figure.savefig(options.out / "importances.png")

# Hour and season as single features: summed afterwards, or as one player from the start.
rows, truth = X_test[:200], y_test[:200]
by_column = SHAPExplainer(forest, output="low").fit(X_train, y_train)
by_group = SHAPExplainer(forest, output="low", feature_groups=groups).fit(X_train, y_train)
merged, grouped = by_column.explain(rows).merge(groups), by_group.explain(rows)
whole = pd.DataFrame({"merged": merged.importances(), "grouped": grouped.importances()})
print(whole.nlargest(4, "grouped").round(3))

# LIME against SHAP, for the coldest of these hours and for one at 24 °C.
lime = LIMEExplainer(forest, output="low", feature_groups=groups).fit(X_train, y_train)
hours = {"cold": rows["temperature"].argmin(), "warm": (rows["temperature"] - 24).abs().argmin()}
axes = new_axes(2, 2)
for (name, row), (left, right) in zip(hours.items(), axes, strict=True):
    plots.waterfall(grouped[row], ax=left).set_title(f"A {name} hour, by SHAP")
    plots.lime(lime.explain(rows.iloc[[row]]), ax=right).set_title(f"A {name} hour, by LIME")
axes[0, 0].figure.savefig(options.out / "lime_and_shap.png")

is_wrong = (forest.predict(rows) != truth).to_numpy()
ax = plots.decision(grouped, highlight=is_wrong, highlight_label="misclassified", order="clustered")
ax.figure.savefig(options.out / "misclassified.png")

curves = PartialDependence(forest, grid_resolution=40).fit(rows, truth).curves("temperature")
plots.partial_dependence(curves).figure.savefig(options.out / "temperature.png")
