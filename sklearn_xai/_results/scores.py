"""Scores under the names that people use, for the plots and the report."""

_WORDS = {
    "roc": "ROC", "auc": "AUC", "r2": "R²", "d2": "D²", "f1": "F1", "brier": "Brier",
    "ovr": "(one against the rest)", "ovo": "(one against one)", "matthews": "Matthews",
    "corrcoef": "correlation", "poisson": "Poisson", "jaccard": "Jaccard",
}  # fmt: skip


def readable(name: str) -> str:
    """A scorer's name in words, without its sign: "mean absolute error"."""
    return " ".join(_WORDS.get(word, word) for word in name.removeprefix("neg_").split("_"))
