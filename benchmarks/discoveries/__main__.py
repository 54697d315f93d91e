"""Count the true and false features that sklearn_xai and its peers find, over many seeds.

The sections:

  selection    true and false selections, the false discovery rate (FDR) and the held-out score
  conditional  the level and power of conditional p-values, among features correlated at 0.8
  elimination  recursive elimination at 2,000 × 60, with the same steps and folds as probatus

A selection is false if the feature is independent of the target. A proxy, which is only correlated
with a relevant feature, is counted apart. The held-out score is the R² or ROC AUC of LightGBM on
the selected features. Times are CPU seconds on one thread, so they hold on a busy machine.

Install the peers apart from sklearn_xai. powershap pins a shap that needs NumPy 1, so it has its
own environment. A peer that is not installed is skipped.

  python -m venv ../peers
  ../peers/bin/pip install lightgbm Boruta shap-select probatus hidimstat
  python -m venv ../powershap
  ../powershap/bin/pip install lightgbm powershap "numpy<2"
  export PEERS_PYTHON=../peers/bin/python POWERSHAP_PYTHON=../powershap/bin/python

  python -m benchmarks.discoveries run selection -k friedman --methods SHAPSelector BorutaPy
  python -m benchmarks.discoveries summary

All runs of all peers take days, so choose among them or give --seconds. Each result is appended
to a file, and a run that the file already has is not repeated. After a change to the code, start a
new file.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

from benchmarks.discoveries import runs, summary
from benchmarks.discoveries.methods import METHODS
from benchmarks.discoveries.problems import problems_of
from benchmarks.harness import THREAD_VARIABLES

FIRST_SEED = 1000
"""The tests and the choice of defaults use lower seeds."""


def parse_options():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.discoveries",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    names = sorted(set().union(*METHODS.values()))
    results = Path(tempfile.gettempdir(), "discoveries.jsonl")
    add("command", choices=["run", "summary"])
    add("sections", nargs="*", default=list(METHODS), help=f"any of {', '.join(METHODS)}")
    add("-k", default="", help="only problems whose name matches this expression")
    add("--methods", nargs="+", default=names, choices=names, metavar="NAME", help="%(choices)s")
    add("--runs", type=int, default=100, help="the number of seeds (default: %(default)s)")
    add("--seconds", type=float, default=float("inf"), help="the CPU time that a method gets")
    add("--part", type=int, nargs=2, default=[1, 1], metavar=("I", "N"), help="every Nth seed")
    add("--results", type=Path, default=results, help="the results file (default: %(default)s)")
    add("--data", type=Path, help="the folder of the real tables, which problems.py names")
    add("--common-seeds", action="store_true", help="summarise the seeds that all methods have")
    for name in ("peers", "powershap"):
        variable = f"{name.upper()}_PYTHON"
        default = os.environ.get(variable, sys.executable)
        add(f"--{name}-python", default=default, help=f"the interpreter (default: ${variable})")
    add("--here", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not set(options.sections) <= set(METHODS):
        parser.error(f"The sections are {', '.join(METHODS)}.")
    if not 1 <= options.part[0] <= options.part[1]:
        parser.error("--part I N needs an I from 1 to N.")
    return options


def seeds(options):
    part, n_parts = options.part
    return range(FIRST_SEED + part - 1, FIRST_SEED + options.runs, n_parts)


def run_here(options):
    warnings.simplefilter("ignore")
    section, method = options.here
    problems = problems_of(section, options.data)
    problems = {name: make for name, make in problems.items() if re.search(options.k, name)}
    runs.run(section, method, problems, seeds(options), options.results, options.seconds)


def run_in_processes(options):
    """Give each method a process, with the interpreter that has its package and one thread."""
    interpreters = {"sklearn_xai": sys.executable, "powershap": options.powershap_python}
    environment = os.environ | dict.fromkeys(THREAD_VARIABLES, "1")
    failed = False
    for section in options.sections:
        for name, method in METHODS[section].items():
            if name not in options.methods:
                continue
            python = interpreters.get(method.package, options.peers_python)
            command = [python, "-m", __package__, *sys.argv[1:], "--here", section, name]
            try:
                failed |= subprocess.run(command, env=environment).returncode != 0
            except FileNotFoundError:
                print(f"{name} is skipped, because there is no interpreter at {python}.")
    return failed


def print_summary(options):
    records = [
        record
        for (_, problem, method, seed), record in runs.read_results(options.results).items()
        if re.search(options.k, problem) and method in options.methods and seed in seeds(options)
    ]
    if not records:
        raise SystemExit(f"{options.results} has no such runs. Make them with the run command.")
    for section in options.sections:
        if chosen := [record for record in records if record["section"] == section]:
            summary.print_section(section, chosen, options.common_seeds)


def main():
    options = parse_options()
    if options.command == "summary":
        return print_summary(options)
    return run_here(options) if options.here else run_in_processes(options)


sys.exit(main())
