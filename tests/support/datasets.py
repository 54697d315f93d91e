"""Real tables. They are not part of the repository, and tests that need them skip without."""

from pathlib import Path

import pandas as pd
import pytest

FOLDER = Path(__file__).resolve().parents[3] / "shared" / "data"

ADULT_COLUMNS = [
    "age", "workclass", "fnlwgt", "education", "education-num", "marital-status", "occupation",
    "relationship", "race", "sex", "capital-gain", "capital-loss", "hours-per-week",
    "native-country", "income",
]  # fmt: skip


def data_file(name):
    if not (FOLDER / name).exists():
        pytest.skip(f"the real table ../shared/data/{name} is not there")
    return FOLDER / name


def seoul(**options):
    table = pd.read_csv(data_file("SeoulBikeData.csv"), encoding="cp1252", **options)
    return table.drop(columns=["Date", "Rented Bike Count"]), table["Rented Bike Count"]


def adult(**options):
    path = data_file("adult.data.gz")
    table = pd.read_csv(path, names=ADULT_COLUMNS, skipinitialspace=True, na_values="?", **options)
    return table.drop(columns="income"), table["income"]


def housing(**options):
    table = pd.read_csv(data_file("housing.csv.gz"), **options)
    return table.drop(columns="median_house_value"), table["median_house_value"]


def nsl_kdd(name="KDDTrain+_20Percent.txt.gz"):
    table = pd.read_csv(data_file(name), names=data_file("KDD_columns.txt").read_text().split())
    return table.drop(columns=["label", "difficulty"]), table["label"]
