"""A small corpus, and values by enumeration that share no code with the package."""

from itertools import product
from math import comb

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

GOOD = ["good", "great", "café", "İyi", "ΟΔΟΣ", "don't"]
BAD = ["bad", "awful", "not", "never"]
WORDS = [*GOOD, *BAD, "the", "a", "and", "film", "plot", "very", *(f"w{i}" for i in range(30))]


def random_text(n_words, seed, words=WORDS):
    return " ".join(np.random.default_rng(seed).choice(words, n_words))


TEXTS = [random_text(3 + i % 7, i, WORDS[: 16 if i % 2 else None]) for i in range(150)]
SCORES = np.array([sum((w in GOOD) - (w in BAD) for w in text.split()) for text in TEXTS])
LABELS = (SCORES > 0).astype(int)


def tfidf_model(y=LABELS, **options):
    return make_pipeline(TfidfVectorizer(**options), LogisticRegression(C=3)).fit(TEXTS, y)


def every_text(text, spans, mask=""):
    """All masks, and the text of each, with the hidden spans cut out."""
    masks = np.array(list(product([False, True], repeat=len(spans))))
    texts = []
    for shown in masks:
        changed = text
        for (start, end), is_shown in zip(spans[::-1], shown[::-1], strict=True):
            changed = changed if is_shown else changed[:start] + mask + changed[end:]
        texts.append(" ".join(changed.split()))
    return masks, texts


def enumerated_shapley(function, text, spans, mask=""):
    masks, texts = every_text(text, spans, mask)
    outputs, n = np.asarray(function(texts), dtype=float), len(spans)
    values = []
    for token in masks.T:
        weights = [1 / (n * comb(n - 1, size)) for size in masks[~token].sum(axis=1)]
        values.append(weights @ (outputs[token] - outputs[~token]))
    return np.array(values)


def enumerated_lime(function, text, spans):
    """The limit of the lime package's weights and intercept."""
    masks, texts = every_text(text, spans)
    sizes, n = masks.sum(axis=1), len(spans)
    chances = np.array([1 / 5000 if s == n else 1 / (n * comb(n, s)) for s in sizes])
    roots = np.sqrt(chances * np.sqrt(np.exp(-((100 * (1 - np.sqrt(sizes / n))) ** 2) / 25**2)))
    design = np.column_stack([masks, np.ones(len(masks))]) * roots[:, None]
    solution = np.linalg.lstsq(design, np.asarray(function(texts)) * roots)[0]
    return solution[:-1], solution[-1]
