"""One summer evening's bike rentals in Seoul, explained under each meaning of "absent".

The data is SeoulBikeData.csv: Seoul Bike Sharing Demand (2020), UCI Machine Learning Repository,
doi:10.24432/C5F62R.
"""

import argparse

import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor

from sklearn_xai import SHAPExplainer, ShapleyFlow, plots
from sklearn_xai.value_functions import Causal, Conditional

COLUMNS = {
    "Seasons": "season",
    "Temperature(°C)": "temperature",
    "Dew point temperature(°C)": "dew point",
    "Hour": "hour",
}
ORDER = [["season", "hour"], ["temperature"], ["dew point"]]
GRAPH = {"season": ["temperature", "dew point"], "temperature": ["dew point"]}
VALUE_FUNCTIONS = {
    "marginal": "marginal",
    "conditional": Conditional(),
    "causal": Causal(ORDER),
    "asymmetric": Causal(ORDER, asymmetric=True),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", help="the path of SeoulBikeData.csv")
parser.add_argument("--out", default="seoul_flow.png", help="where to save the flow plot")
arguments = parser.parse_args()

table = pd.read_csv(arguments.data, encoding="cp1252")
X = table[list(COLUMNS)].rename(columns=COLUMNS).astype({"season": "category"})
model = HistGradientBoostingRegressor(random_state=0).fit(X, table["Rented Bike Count"])
row = X[(table["Date"] == "20/06/2018") & (table["Hour"] == 18)]

explainers = {
    name: SHAPExplainer(model, value_function=function, max_background=None)
    for name, function in VALUE_FUNCTIONS.items()
}
explainers["flow"] = ShapleyFlow(model, GRAPH, max_background=1000)
results = {name: explainer.fit(X).explain(row) for name, explainer in explainers.items()}

print(row.to_string(index=False), f"\nprediction: {model.predict(row)[0]:.0f}")
values = pd.DataFrame({name: result.values[0] for name, result in results.items()}, X.columns)
print(values.T.round().astype(int))
errors = [r.standard_errors.max() for r in results.values() if r.standard_errors is not None]
print(f"largest standard error: {max(errors):.0f}")
plots.flow(results["flow"]).figure.savefig(arguments.out, dpi=110)
