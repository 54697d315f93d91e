"""Skipping what an old release of scikit-learn lacks."""

from pathlib import Path

import pytest


def need_scikit_learn(version, for_what):
    reason = f"{for_what} needs scikit-learn {version}"
    pytest.importorskip("sklearn", minversion=version, reason=reason)


def old_file(name):
    """A file of format 1. It holds objects that earlier releases of these libraries cannot open."""
    need_scikit_learn("1.9", "A stored model")
    pytest.importorskip("pandas", minversion="3")
    return Path(__file__).parents[1] / "storage" / "format_1" / name
