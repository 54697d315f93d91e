"""Explain a model, and compare it with others in a report. The data ships with scikit-learn."""

from sklearn.datasets import load_diabetes
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import train_test_split

from sklearn_xai import ModelComparison, SHAPExplainer, plots

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
X = X.rename(columns={"bp": "blood pressure", "s1": "cholesterol", "s2": "LDL", "s3": "HDL"})
X = X.rename(columns={"s4": "cholesterol / HDL", "s5": "triglycerides", "s6": "glucose"})
y = y.rename("progression")
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
forest = RandomForestRegressor(50, max_depth=5, random_state=0)

explanation = SHAPExplainer(forest).fit(X_train, y_train).explain(X_test)
print(explanation.top_features(2).head().round(1).to_string())
plots.beeswarm(explanation).figure.savefig("beeswarm.png")

boosted = GradientBoostingRegressor(random_state=0)
models = {"linear": LinearRegression(), "forest": forest, "boosted": boosted}
comparison = ModelComparison(models).fit(X, y)
print(comparison.scores_.round(3))
comparison.to_html("report.html", title="Diabetes progression after one year")
print("Wrote beeswarm.png and report.html")
