"""The three Borutas, each as a function from X and y to the mask of the confirmed features."""

from importlib.util import find_spec

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from sklearn_xai import BorutaSelector


def ours(X, y, threads):
    return BorutaSelector(n_jobs=threads).fit(X, y).support_


def boruta_py(X, y, threads):
    """With the settings that its README recommends."""
    from boruta import BorutaPy

    kind = RandomForestRegressor if y.dtype.kind == "f" else RandomForestClassifier
    forest = kind(max_depth=5, max_features="sqrt", n_jobs=threads)
    return BorutaPy(forest, n_estimators="auto", random_state=0).fit(X, y).support_


def boruta_fru(X, y, threads):
    from boruta_fru import Boruta

    target = pd.Series(y if y.dtype.kind == "f" else pd.Categorical(y.astype(str)))
    boruta = Boruta(seed=0, threads=threads)
    boruta.fit(pd.DataFrame(X).add_prefix("x"), target)
    return boruta.final_decision() == "Confirmed"


PEERS = {"BorutaPy": boruta_py}
if find_spec("boruta_fru"):  # It needs Python 3.12.
    PEERS["boruta-fru"] = boruta_fru


def tally(support, n_relevant):
    """How many relevant features were selected, and how many others."""
    return np.array([support[:n_relevant].sum(), support[n_relevant:].sum()])
