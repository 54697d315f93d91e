"""A model that writes down which process unpickles it, fits it and asks it."""

import os
import time
from collections import Counter
from pathlib import Path

from sklearn.base import BaseEstimator, RegressorMixin


class Witness(RegressorMixin, BaseEstimator):
    """A fixed function of three columns. A process waits while `folder` has "hold-<pid>"."""

    def __init__(self, folder):
        self.folder = folder

    def fit(self, X, y):
        self._note("fit")
        self.mean_ = y.mean()
        return self

    def predict(self, X):
        self._note("predict")
        while Path(self.folder, f"hold-{os.getpid()}").exists():
            time.sleep(0.01)
        return self.mean_ + X[:, 0] * X[:, 1] + X[:, 2]

    def __setstate__(self, state):
        super().__setstate__(state)
        self._note("unpickle")

    def _note(self, event):
        with Path(self.folder, event).open("a") as file:
            print(os.getpid(), file=file)

    def others(self, event):
        """How often it has happened in each process but this one."""
        path = Path(self.folder, event)
        pids = map(int, path.read_text().split()) if path.exists() else []
        return Counter(pid for pid in pids if pid != os.getpid())
