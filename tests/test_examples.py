"""The tabular examples run, find what is known of their data, and write their files."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

from tests.support.datasets import data_file

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run a script in an empty folder, check its pictures, and return its variables."""

    def run(name, data=None, n_pictures=0):
        monkeypatch.chdir(tmp_path)
        monkeypatch.syspath_prepend(EXAMPLES)
        monkeypatch.setattr(sys, "argv", [name, *([str(data_file(data))] if data else [])])
        variables = runpy.run_path(str(EXAMPLES / name))
        pictures = [imread(path) for path in tmp_path.rglob("*.png")]
        assert [picture.std() > 0.05 for picture in pictures] == [True] * n_pictures
        return variables

    return run


def leading(scores, count):
    return scores.nlargest(count).index.tolist()


def test_quickstart(run, capsys):
    found = run("quickstart.py", n_pictures=1)
    assert set(leading(found["explanation"].importances(), 2)) == {"bmi", "triglycerides"}
    assert "attribution_1" in capsys.readouterr().out
    assert found["comparison"].best_model_ == "linear"
    assert Path("report.html").read_text("utf-8").count("<img") == 9


def test_the_first_example_of_the_readme_runs_as_it_is_pasted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    readme, found = (EXAMPLES.parent / "README.md").read_text("utf-8"), {}
    exec(readme.split("```python\n")[1].split("```")[0], found)
    assert found["contributions"].shape == found["X"].shape
    assert found["search"].best_params_ == {"shapselector__max_features": 5}
    assert "Which model" in Path("report.html").read_text("utf-8")


def test_seoul_bikes_reproduces_the_published_analysis(run):
    found = run("seoul_bikes.py", "SeoulBikeData.csv", 4)
    assert found["y"].value_counts().tolist() == [5635, 2073, 696, 61]
    assert found["forest"].score(found["X_test"], found["y_test"]) == pytest.approx(0.86, abs=0.02)
    table, weather = found["importances"], ["solar radiation", "humidity", "dew point"]
    assert leading(table["gini"], 6) == ["temperature", *weather[::-1], "wind speed", "visibility"]
    assert leading(table["permutation"], 4) == ["temperature", *weather]
    assert table["shap"].idxmax() == "temperature"
    assert set(leading(table["shap"], 5)[1:]) == {"seasons: Winter", *weather}
    for _, scores in found["whole"].items():
        assert leading(scores, 3) == ["temperature", "hour", "seasons"]
    rows = list(found["hours"].values())  # Cold makes low demand likelier, and warmth less so.
    for explanation in found["grouped"][rows], found["lime"].explain(found["rows"].iloc[rows]):
        assert np.sign(explanation.to_frame()["temperature"]).tolist() == [1, -1]
    low = found["curves"].for_output("low").average
    assert low[0] - low[-1] > 0.25


def test_cervical_cancer_has_a_small_cluster_of_long_contraceptive_use(run):
    found = run("cervical_cancer.py", "risk_factors_cervical_cancer.csv", 4)
    years, clusters = "Hormonal Contraceptives (years)", found["clusters"]
    assert found["importances"].index[0] == years
    cluster = clusters.query("reason == @years and women < 60").index[0]
    assert found["X"][years][found["labels"] == cluster].mean() > 10
    assert clusters["risk"][cluster] > 3 * clusters["risk"][0]


def test_latte_has_two_segments_under_a_flat_average(run):
    pytest.importorskip("lightgbm")
    found = run("latte.py", n_pictures=3)
    change = found["change"].mean()
    assert np.ptp(found["curves"].average) < 0.1
    assert change["commuter"] < -0.3 and change["student"] > 0.3
    single = pd.Series(found["single"].importances_mean_, found["X"].columns)
    grouped = pd.Series(found["grouped"].importances_mean_, found["grouped"].feature_groups_)
    assert grouped["temperature + feels like"] > single["temperature"] + single["feels like"]
    assert single.idxmin() == "receipt number"
    assert found["explanation"].interaction_partners("hour").index[0] == "customer"


def test_each_kind_of_intrusion_has_its_own_signs(run):
    found = run("intrusions.py", "KDDTrain+_20Percent.txt.gz", 2)
    assert found["model"].score(found["X_test"], found["y_test"]) > 0.98
    signs = {kind: leading(each.importances(), 4) for kind, each in found["explanations"].items()}
    assert {"flag", "count"} <= set(signs["denial of service"])
    assert "dst_host_diff_srv_rate" in signs["probe"] and "service" in signs["remote to local"]


def test_adult_income_from_strings_to_a_report(run):
    found = run("adult_income.py", "adult.data.gz")
    kept = set(found["best"]["select"].get_feature_names_out())
    assert {"age", "capital-gain", "marital-status"} <= kept and "fnlwgt" not in kept
    assert found["search"].score(found["X_test"], found["y_test"]) > 0.9
    reasons = pd.read_csv("output/reasons.csv", index_col=0)
    assert reasons.index.equals(found["X_test"].index) and set(reasons["feature_1"]) <= kept
    assert (found["comparison"].scores_["roc_auc"] > 0.89).all()
    assert "education level" in Path("output/report.html").read_text("utf-8")
