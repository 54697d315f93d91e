"""Tables of the recorded runs. A cell is the mean over the runs ± its standard error."""

import numpy as np
import pandas as pd

from benchmarks.discoveries.methods import METHODS
from benchmarks.discoveries.problems import ROLES
from benchmarks.harness import Bench

ALPHA = 0.05


def selection_measures(run):
    roles, support = np.array(run.roles), np.array(run.support, dtype=bool)
    true, proxies, false = (np.sum(roles[support] == role) for role in ROLES)
    n_selected = max(support.sum(), 1)
    return {
        "Relevant": np.sum(roles == "relevant"),
        "True": true,
        "Proxies": proxies,
        "False": false,
        "FDR": false / n_selected,
        "FDR with proxies": (false + proxies) / n_selected,
        "Held-out score": run.score,
        "CPU seconds": run.seconds,
    }


def conditional_measures(run):
    """Given the other features, proxies are null as well as noise."""
    roles, is_rejected = np.array(run.roles), np.array(run.pvalues) < ALPHA
    return {
        f"Null below {ALPHA}": is_rejected[roles != "relevant"].mean(),
        f"Proxies below {ALPHA}": is_rejected[roles == "proxy"].mean(),
        "Power": is_rejected[roles == "relevant"].mean(),
        "CPU seconds": run.seconds,
    }


def cell(values):
    mean = f"{values.mean():.3g}"
    return mean if values.nunique() == 1 else f"{mean} ± {values.sem():.2g}"


def print_table(measures, groups, methods):
    """Print a row for each group of runs and each method."""
    bench = Bench(threads=1)
    bench.start_table("Problem", "Method", "Runs", *measures.columns)
    for (group, method), runs in measures.groupby([groups, methods], observed=True):
        bench.row(group, method, str(len(runs)), *(cell(runs[name]) for name in runs))


def print_section(section, runs, common_seeds):
    """With `common_seeds`, a run counts only if all of its problem's methods have that seed."""
    print(f"\n## {section}")
    runs = pd.DataFrame(runs)
    if "error" in runs:
        for (problem, method, error), failed in runs.groupby(["problem", "method", "error"]):
            print(f"\n{method} failed in {len(failed)} run(s) of {problem}: {error}")
        runs = runs[runs["error"].isna()]
    same_table = runs.groupby(["problem", "seed"])
    if not np.allclose(runs["checksum"], same_table["checksum"].transform("first")):
        raise SystemExit(
            "The methods got different tables from the same seed. Install the same versions of "
            "NumPy and scikit-learn in all environments, and start a new results file."
        )
    if common_seeds:
        n_methods = runs.groupby("problem")["method"].transform("nunique")
        runs = runs[same_table["method"].transform("nunique") == n_methods]
    if runs.empty:
        return

    measures_of = conditional_measures if section == "conditional" else selection_measures
    measures = pd.DataFrame(map(measures_of, runs.itertuples()), index=runs.index)
    methods = runs["method"].astype(pd.CategoricalDtype(list(METHODS[section])))
    print_table(measures, runs["problem"], methods)
    if section == "selection":
        print("\nEach kind of problem, pooled. Without --common-seeds, the mix differs by method.")
        pooled = measures[["FDR", "FDR with proxies"]].copy()
        pooled["Share found"] = (measures["True"] / measures["Relevant"]).fillna(0)
        print_table(pooled, runs["problem"].str.split("-").str[0], methods)
    if section == "elimination":
        for run in runs.drop_duplicates("method").itertuples():
            print(f"\n{run.method} scored sets of {sorted(run.sizes, reverse=True)} features.")
