"""SHAP and LIME of texts against the shap and lime packages: time, and error for each model call.

The reviews are synthetic, unless ../shared/data has the labelled sentences. An error is the
distance to the method's converged values, relative to their size, as a mean over three texts.
"""

import re
from pathlib import Path

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from benchmarks.harness import best_time, duration
from sklearn_xai.text import TextLIMEExplainer, TextSHAPExplainer

SENTENCES = Path(__file__).resolve().parents[3] / "shared" / "data" / "imdb_labelled.txt"
SHAP_EVALS, LIME_SAMPLES = 500, 5000  # The peers' defaults.


def reviews():
    if SENTENCES.exists():
        lines = SENTENCES.read_text(encoding="utf-8").strip().split("\n")
        texts, labels = zip(*(line.rsplit("\t", 1) for line in lines), strict=True)
        return list(texts), np.array(labels, dtype=int)
    rng = np.random.default_rng(0)
    words = rng.zipf(1.3, (1000, 15)) % 3000
    scores = rng.normal(size=3000)[words].sum(axis=1)
    return [" ".join(f"w{word}" for word in row) for row in words], scores > np.median(scores)


def run(bench):
    X, y = reviews()
    words = re.findall(r"\w+", " ".join(X))
    heading = "Ours", "Error", "Peer", "Its error", "Ratio", "Black box: error at the peer's calls"
    bench.start_table("Work", *heading)
    for name, longest in (("TF-IDF", 1), ("TF-IDF with bigrams", 2)):
        model = make_pipeline(TfidfVectorizer(ngram_range=(1, longest)), LogisticRegression())
        model.fit(X, y)
        for n_words in (10, 160):
            texts = [" ".join(words[start : start + n_words]) for start in (300, 3000, 6000)]
            for method, scale in (
                ("SHAP", "log-odds"),
                ("SHAP", "probability"),
                ("LIME", "probability"),
            ):
                if bench.wants(work := f"{method}, {name}, {n_words} words, {scale}"):
                    bench.row(work, *race(bench, method, scale, model, texts))


def race(bench, method, scale, model, texts):
    response = "predict_proba" if scale == "probability" else "decision_function"

    def function(batch):
        return getattr(model, response)(list(batch)).reshape(len(batch), -1)[:, -1]

    kind, budget, calls, peer = {
        "SHAP": (TextSHAPExplainer, "max_evals", SHAP_EVALS, shap_peer),
        "LIME": (TextLIMEExplainer, "n_samples", LIME_SAMPLES, lime_peer),
    }[method]
    converged = kind(model, response_method=response, random_state=1, **{budget: 60_000})
    truths = converged.fit(texts).explain(texts).values

    def error(values):
        pairs = zip(values, truths, strict=True)
        return f"{np.mean([np.linalg.norm(v - t) / np.linalg.norm(t) for v, t in pairs]):.1%}"

    def timed(explain):
        explain(texts[0])
        seconds, values = best_time(lambda: [explain(text) for text in texts], budget=0.5)
        return seconds / len(texts), error(values)

    ours = kind(model, response_method=response).fit(texts)
    our_time, our_error = timed(lambda text: ours.explain([text]).values[0])
    of_black_box = error(kind(function, **{budget: calls}).fit(texts).explain(texts).values)
    if not bench.with_peers:
        return duration(our_time), our_error, "", "", "", of_black_box
    peer_time, peer_error = timed(peer(function))
    ratio = f"{peer_time / our_time:.1f}×"
    return duration(our_time), our_error, duration(peer_time), peer_error, ratio, of_black_box


def shap_peer(function):
    import shap

    explainer = shap.Explainer(function, shap.maskers.Text(r"\W+"))
    return lambda text: explainer([text], max_evals=SHAP_EVALS, silent=True).values[0]


def lime_peer(function):
    from lime.lime_text import LimeTextExplainer

    options = {"bow": False, "mask_string": " ", "feature_selection": "none", "random_state": 0}
    explainer = LimeTextExplainer(**options)

    def explain(text):
        found = explainer.explain_instance(
            text, lambda batch: function(batch)[:, None], labels=[0], num_samples=LIME_SAMPLES
        )
        return np.array([weight for _, weight in sorted(found.local_exp[0])])

    return explain
