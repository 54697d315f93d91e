"""Tables in which each feature's bearing on the target is known."""

from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from scipy.linalg import toeplitz
from sklearn.datasets import make_classification, make_friedman1

from benchmarks import planted

N_TEST_ROWS = 1000
ROLES = ("relevant", "proxy", "noise")
"""A proxy is only correlated with a relevant feature. Noise is independent of the target."""


@dataclass
class Table:
    """Training rows, held-out rows, and the role of each feature. Class labels are integers."""

    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray
    roles: np.ndarray

    @property
    def is_regression(self):
        return self.y.dtype.kind == "f"


def split(X, y, roles, n_rows, seed):
    """Hold out the rows beyond `n_rows`, after a shuffle so that no position gives a hint."""
    rng = np.random.default_rng([seed, 1])
    rows, columns = rng.permutation(len(X)), rng.permutation(X.shape[1])
    train, test = rows[:n_rows], rows[n_rows : n_rows + N_TEST_ROWS]
    X = X[:, columns]
    return Table(X[train], y[train], X[test], y[test], roles[columns])


def relevant_first(n_relevant, n_features):
    return np.where(np.arange(n_features) < n_relevant, "relevant", "noise")


def classification(n_rows, n_features, n_informative, seed, n_redundant=0, **options):
    """Clusters in the informative features. Linear combinations of those are relevant too."""
    options |= {"n_informative": n_informative, "n_redundant": n_redundant, "shuffle": False}
    X, y = make_classification(n_rows + N_TEST_ROWS, n_features, random_state=seed, **options)
    return split(X, y, relevant_first(n_informative + n_redundant, n_features), n_rows, seed)


def friedman(n_rows, n_features, seed):
    X, y = make_friedman1(n_rows + N_TEST_ROWS, n_features, noise=1, random_state=seed)
    return split(X, y, relevant_first(5, n_features), n_rows, seed)


def gaussian(n_rows, n_features, correlation, seed, is_binary=False):
    """Independent blocks of five features, in which neighbours have the given correlation.

    Half of the blocks have two relevant features each, with weights that fall from 1 to 0.2.
    """
    rng = np.random.default_rng(seed)
    covariance = np.kron(np.eye(n_features // 5), toeplitz(correlation ** np.arange(5)))
    X = rng.normal(size=(n_rows + N_TEST_ROWS, n_features)) @ np.linalg.cholesky(covariance).T
    other = "proxy" if correlation else "noise"
    block = [other, "relevant", other, "relevant", other]
    roles = np.array(block * (n_features // 10) + ["noise"] * (n_features // 2))
    relevant = X[:, roles == "relevant"]
    y = relevant @ np.linspace(1, 0.2, relevant.shape[1]) + rng.normal(size=len(X))
    return split(X, (y > 0).astype(int) if is_binary else y, roles, n_rows, seed)


def noise(n_rows, n_features, seed):
    X, y, n_relevant = planted.noise(n_rows + N_TEST_ROWS, n_features, seed)
    return split(X, y, relevant_first(n_relevant, n_features), n_rows, seed)


def adult(folder):
    frame = pd.read_csv(folder / "adult.data.gz", header=None, skipinitialspace=True)
    return frame.iloc[:, :-1], (frame.iloc[:, -1] == ">50K").astype(int)


def bikes(folder):
    frame = pd.read_csv(folder / "SeoulBikeData.csv", encoding="cp1252")
    y = frame.pop("Rented Bike Count").astype(float)
    return frame.drop(columns="Date"), y


def cervical(folder):
    frame = pd.read_csv(folder / "risk_factors_cervical_cancer.csv", na_values="?")
    return frame.drop(columns=["Biopsy", "Hinselmann", "Schiller", "Citology"]), frame["Biopsy"]


def housing(folder):
    frame = pd.read_csv(folder / "housing.csv.gz")
    y = frame.pop("median_house_value")
    return frame, y


def intrusions(folder):
    frame = pd.read_csv(folder / "KDDTrain+_20Percent.txt.gz", header=None)
    return frame.iloc[:, :41], (frame[41] != "normal").astype(int)


def with_noise_columns(read, folder, seed):
    """At most 2,000 training rows of a real table, and 20 shuffled copies of its columns.

    The truth about the table's own columns is unknown, so all of them count as relevant. Strings
    become codes and missing values become medians, since some peers take neither.
    """
    frame, y = read(folder)
    for name in frame.select_dtypes(exclude="number"):
        frame = frame.astype({name: "category"})
        frame[name] = frame[name].cat.codes
    X = frame.fillna(frame.median()).to_numpy(float)
    rng = np.random.default_rng(seed)
    copies = rng.permuted(X[:, rng.integers(X.shape[1], size=20)], axis=0)
    roles = relevant_first(X.shape[1], X.shape[1] + 20)
    return split(np.hstack([X, copies]), y.to_numpy(), roles, min(2000, len(X) * 3 // 4), seed)


def selection_problems(folder):
    """The real tables are left out unless `folder` says where they are."""
    problems = {}
    for n_rows, n_features, percent in product((1000, 5000), (20, 100, 250), (10, 33, 50)):
        n_informative = round(n_features * percent / 100)
        name = f"classification-{n_rows}x{n_features}-{percent}%"
        problems[name] = partial(classification, n_rows, n_features, n_informative)
    madelon = {"n_redundant": 15, "n_clusters_per_class": 16}
    problems["madelon-2000x500"] = partial(classification, 2000, 500, 5, **madelon)
    problems["friedman-1000x50"] = partial(friedman, 1000, 50)
    for correlation in (0, 0.5, 0.8):
        problems[f"gaussian-1000x50-{correlation}"] = partial(gaussian, 1000, 50, correlation)
    problems["noise-500x60"] = partial(noise, 500, 60)
    for read in (adult, bikes, cervical, housing, intrusions) if folder else ():
        problems[f"real-{read.__name__}"] = partial(with_noise_columns, read, folder)
    return problems


def problems_of(section, folder=None):
    """A section's problems, as {name: function of the seed}. A name starts with its kind."""
    if section == "selection":
        return selection_problems(folder)
    if section == "conditional":
        return {
            "regression-1000x20-0.8": partial(gaussian, 1000, 20, 0.8),
            "binary-1000x20-0.8": partial(gaussian, 1000, 20, 0.8, is_binary=True),
        }
    return {"classification-2000x60": partial(classification, 2000, 60, 10)}
