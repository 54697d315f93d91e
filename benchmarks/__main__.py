"""Run sklearn_xai and its peers in turn, check that they agree, and print the ratios."""

import argparse
import os
import pkgutil
import subprocess
import sys
import warnings
from importlib import import_module

from benchmarks import suites
from benchmarks.harness import THREAD_VARIABLES, Bench

SUITES = [module.name for module in pkgutil.iter_modules(suites.__path__)]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", default=SUITES, help=f"any of {', '.join(SUITES)}")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("-k", default="", help="only work whose name matches this expression")
    parser.add_argument("--no-peers", action="store_true", help="time sklearn_xai alone")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        warnings.simplefilter("ignore")
        bench = Bench(options.threads[0], options.k, not options.no_peers)
        import_module(f"benchmarks.suites.{options.suites[0]}").run(bench)
        return bench.disagreements

    failed = False
    for suite in options.suites:
        for threads in map(str, options.threads):
            print(f"\n## {suite}, {threads} thread(s)", flush=True)
            # Thread pools read these variables once, so each count gets a process of its own.
            environment = os.environ | dict.fromkeys(THREAD_VARIABLES, threads)
            command = [sys.executable, "-m", "benchmarks", suite, "--here", "--threads", threads]
            command += ["-k", options.k] + ["--no-peers"] * options.no_peers
            failed |= subprocess.run(command, env=environment).returncode != 0
    return failed


sys.exit(main())
