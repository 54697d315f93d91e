"""Skipping what an old release of scikit-learn lacks."""

import pytest


def need_scikit_learn(version, for_what):
    reason = f"{for_what} needs scikit-learn {version}"
    pytest.importorskip("sklearn", minversion=version, reason=reason)
