"""Which risk factors does a forest tie to a positive biopsy, and for whom?

The data is risk_factors_cervical_cancer.csv: Fernandes, Cardoso and Fernandes (2017), from the UCI
Machine Learning Repository at https://doi.org/10.24432/C5Z310 (CC BY 4.0). With 55 positive cases
the model is weak, so the plots describe the model and are no medical finding.
"""

import pandas as pd
from _shared import arguments, new_axes
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score

from sklearn_xai import SHAPExplainer, plots

options = arguments(__doc__, "risk_factors_cervical_cancer.csv")
table = pd.read_csv(options.data, na_values="?")
X = table.drop(columns=["Biopsy", "Hinselmann", "Schiller", "Citology"])  # All four are outcomes.
y = table["Biopsy"].map({0: "negative", 1: "positive"})
forest = RandomForestClassifier(min_samples_leaf=5, oob_score=True, random_state=0).fit(X, y)
print(f"out-of-bag ROC AUC: {roc_auc_score(y, forest.oob_decision_function_[:, 1]):.2f}")

explainer = SHAPExplainer(forest).fit(X, y)
explanation = explainer.explain(X)
importances = explanation.importances().nlargest(5)
print(importances.round(4).to_string())
plots.beeswarm(explanation).figure.savefig(options.out / "beeswarm.png")

risk, (top, bottom) = explanation.predictions, new_axes(2, 1)
top.figure.set_size_inches(10, 5.5)
plots.force(explanation[risk.argmin()], ax=top).set_title("The lowest risk")
plots.force(explanation[risk.argmax()], ax=bottom).set_title("The highest risk")
top.figure.savefig(options.out / "two_women.png")
plots.force(explanation).figure.savefig(options.out / "all_women.png")

# The pair's exact interaction values choose the colour.
feature = "Hormonal Contraceptives (years)"
partners = explainer.interactions(X[:200]).interaction_partners(feature)
print(f"{feature} interacts most with {partners.index[0]}")
ax = plots.dependence(explanation, feature, color=partners.index[0])
ax.figure.savefig(options.out / "dependence.png")

# Women whose risk has the same reasons.
labels = explanation.cluster(4)
reasons = explanation.to_frame().abs().groupby(labels).mean().idxmax(axis=1)
clusters = pd.Series(risk).groupby(labels).agg(women="size", risk="mean").assign(reason=reasons)
print(clusters.round(3).to_string())
