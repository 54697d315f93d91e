"""The values against enumeration, and the vectorisers' path against the black box."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import TruncatedSVD
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import (
    CountVectorizer,
    HashingVectorizer,
    TfidfTransformer,
    TfidfVectorizer,
)
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import FeatureUnion, make_pipeline, make_union

from sklearn_xai.exceptions import FallbackWarning
from sklearn_xai.text import TextLIMEExplainer, TextSHAPExplainer, _neighbourhood, _shap
from tests.text.support import (
    LABELS,
    SCORES,
    TEXTS,
    enumerated_lime,
    enumerated_shapley,
    random_text,
    tfidf_model,
)

pytestmark = pytest.mark.filterwarnings("error::sklearn_xai.exceptions.FallbackWarning")

SHORT = [
    "Not the good, good good film!",
    "İyi ΟΔΟΣ.a CAFÉ don\u2019t-bad don't",
    "very unseen",
    "bad",
]
READ = {
    "counts": [CountVectorizer()],
    "binary": [CountVectorizer(binary=True)],
    "tfidf": [TfidfVectorizer()],
    "sublinear l1": [TfidfVectorizer(sublinear_tf=True, norm="l1")],
    "no norm": [TfidfVectorizer(sublinear_tf=True, norm=None, use_idf=False)],
    "trigrams": [TfidfVectorizer(ngram_range=(1, 3), stop_words="english")],
    "only bigrams": [TfidfVectorizer(ngram_range=(2, 2), binary=True, min_df=2)],
    "ascii": [TfidfVectorizer(strip_accents="ascii")],
    "cased": [TfidfVectorizer(strip_accents="unicode", lowercase=False)],
    "apostrophes": [TfidfVectorizer(token_pattern=r"[a-z']+", ngram_range=(1, 2))],
    "no spaces": [CountVectorizer(token_pattern=r"\S+")],
    "char_wb": [TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4))],
    "two steps": [make_pipeline(CountVectorizer(binary=True), TfidfTransformer())],
    "hashing": [HashingVectorizer(n_features=8)],
    "binary hashing": [HashingVectorizer(n_features=4, binary=True, ngram_range=(1, 2))],
    "hashing tfidf": [HashingVectorizer(n_features=512, norm=None), TfidfTransformer()],
    "svd": [TfidfVectorizer(), TruncatedSVD(5, random_state=0)],
    "union": [make_union(TfidfVectorizer(), TfidfVectorizer(analyzer="char_wb"))],
    "weighted union": [
        FeatureUnion(
            [
                ("dropped", "drop"),
                ("tfidf", make_pipeline(CountVectorizer(ngram_range=(1, 2)), TfidfTransformer())),
                ("inner", make_union(HashingVectorizer(n_features=8), CountVectorizer())),
            ],
            transformer_weights={"tfidf": 2, "inner": 0.3},
        )
    ],
    "union and svd": [
        make_union(TfidfVectorizer(), CountVectorizer()),
        TruncatedSVD(5, random_state=0),
    ],
}
NOT_READ = {
    "svd in a union": [
        make_union(CountVectorizer(), make_pipeline(CountVectorizer(), TruncatedSVD()))
    ],
    "char": [TfidfVectorizer(analyzer="char", ngram_range=(1, 3))],
    "tokenizer": [TfidfVectorizer(tokenizer=str.split, token_pattern=None)],
    "preprocessor": [CountVectorizer(preprocessor=lambda text: text.replace("not ", "not_"))],
    "two words": [CountVectorizer(token_pattern=r"\w+\s\w+")],
    "first word": [CountVectorizer(token_pattern=r"^\w+")],
    "lookahead": [CountVectorizer(token_pattern=r"\w+(?= film)")],
}


def explain(explainer, texts):
    return explainer.fit(texts).explain(texts)


def assert_enumerated(explanation, function, mask=""):
    for text, spans, values in zip(
        explanation.data, explanation.spans, explanation.values, strict=True
    ):
        assert_allclose(values, enumerated_shapley(function, text, spans, mask), atol=1e-9)


@pytest.mark.parametrize("name", [*READ, *NOT_READ])
def test_vectorisers_give_the_values_of_enumeration(name):
    model = make_pipeline(*(READ | NOT_READ)[name], LogisticRegression()).fit(TEXTS, LABELS)
    explainer = TextSHAPExplainer(model)
    explanation = explain(explainer, SHORT)
    assert explainer.algorithm_ == ("vectorizer" if name in READ else "black_box")
    assert explanation.scale == "log-odds"
    assert_enumerated(explanation, model.decision_function)
    assert not np.concatenate(explanation.standard_errors).any()
    masked = explain(TextSHAPExplainer(model, mask="the", response_method="predict_proba"), SHORT)
    assert_enumerated(masked, lambda texts: model.predict_proba(texts)[:, 1], "the")


@pytest.mark.parametrize("last", [MultinomialNB(), RandomForestClassifier(5, random_state=0)])
def test_several_classes_in_a_search(last):
    pipeline = make_pipeline(TfidfVectorizer(), last)
    grid = {"tfidfvectorizer__ngram_range": [(1, 2)]}
    search = GridSearchCV(pipeline, grid, cv=2).fit(TEXTS, np.sign(SCORES))
    explainer = TextSHAPExplainer(search)
    assert_enumerated(explain(explainer, SHORT), search.predict_proba)
    assert explainer.algorithm_ == "vectorizer"


def test_closed_form_for_several_classes_and_the_negative_one():
    model = tfidf_model(np.sign(SCORES))
    assert_enumerated(explain(TextSHAPExplainer(model), SHORT), model.decision_function)
    model = tfidf_model()
    negative = explain(TextSHAPExplainer(model, output=0), SHORT)
    assert_enumerated(negative, lambda texts: -model.decision_function(texts))


def test_sentences_are_credited_whole():
    model, text = tfidf_model(ngram_range=(1, 2)), "Dr. Good is not. Good film! A plot, 3.5\nbad"
    explanation = explain(TextSHAPExplainer(model, tokenizer="sentences"), [text])
    assert explanation.tokens == [["Dr. Good is not.", "Good film!", "A plot, 3.5", "bad"]]
    assert_enumerated(explanation, model.decision_function)


@pytest.mark.parametrize("kind", [TextSHAPExplainer, TextLIMEExplainer])
def test_sampled_values_are_those_of_the_black_box(kind):
    model = tfidf_model(ngram_range=(1, 2), stop_words="english")
    texts = [random_text(13, 0), random_text(50, 1)]
    fast = explain(kind(model, response_method="decision_function"), texts)
    slow = explain(kind(model.decision_function), texts)
    assert_allclose(np.concatenate(fast.values), np.concatenate(slow.values), atol=1e-9)


@pytest.mark.parametrize(
    ("n_words", "max_evals"), [(14, 1000), (30, 1000), (150, 1000), (150, 320)]
)
@pytest.mark.parametrize("norm", ["l1", "l2"])
def test_sampled_values_meet_the_closed_form_within_their_errors(n_words, max_evals, norm):
    model, texts = tfidf_model(norm=norm), [random_text(n_words, 5)]
    exact = explain(TextSHAPExplainer(model), texts)
    sampled = explain(TextSHAPExplainer(model.decision_function, max_evals=max_evals), texts)
    error = np.linalg.norm(sampled.values[0] - exact.values[0])
    assert error < 0.25 * np.sqrt(1000 / max_evals) * np.linalg.norm(exact.values[0])
    assert error < 1.6 * np.linalg.norm(sampled.standard_errors[0])
    for each in (exact, sampled):
        assert_allclose(each.values[0].sum() + each.base_values, each.predictions, atol=1e-9)


@pytest.mark.parametrize("max_evals", [82, 400, "auto"])
def test_pairs_of_words_are_exact_on_any_budget(max_evals):
    calls = []

    def model(texts):
        calls.extend(texts)
        return [2 * ("w3" in t) + ("w1" in t and "w7" in t) for t in map(str.split, texts)]

    texts = [" ".join(f"w{i}" for i in range(40))]
    explainer = TextSHAPExplainer(model, max_evals=max_evals).fit(texts)
    calls.clear()
    expected = np.zeros(40)
    expected[[1, 3, 7]] = 0.5, 2, 0.5
    assert_allclose(explainer.explain(texts).values[0], expected, atol=1e-8)
    assert len(calls) <= (1024 if max_evals == "auto" else max_evals) + 4


def test_ten_thousand_words():
    texts, model = [random_text(10_000, 0)], tfidf_model(sublinear_tf=True)
    explanation = explain(TextSHAPExplainer(model), texts)
    total = explanation.values[0].sum() + explanation.base_values
    assert_allclose(total, model.decision_function(texts), atol=1e-8)


@pytest.mark.parametrize("kind", [TextSHAPExplainer, TextLIMEExplainer])
def test_a_very_long_text_is_exact_for_an_additive_black_box(kind, monkeypatch):
    monkeypatch.setattr(_shap, "_MOST_REGRESSED", 100)
    monkeypatch.setattr(_neighbourhood, "_MOST_REGRESSED", 100)
    explainer = kind(lambda texts: [1 + t.count("good") for t in texts], batch_size=50)
    explanation = explain(explainer, [random_text(200, 0)])
    assert_allclose(explanation.values[0], np.equal(explanation.tokens[0], "good"), atol=1e-9)
    assert_allclose(explanation.base_values, 1)


def test_lime_of_short_texts_is_the_limit_of_the_lime_package():
    model = tfidf_model(ngram_range=(1, 2))
    explanation = explain(TextLIMEExplainer(model), SHORT)
    for i, text in enumerate(SHORT):
        weights, intercept = enumerated_lime(
            lambda texts: model.predict_proba(texts)[:, 1], text, explanation.spans[i]
        )
        assert_allclose(explanation.values[i], weights, atol=1e-7)
        assert_allclose(explanation.base_values[i], intercept, atol=1e-7)


def test_sampled_lime_meets_enumeration_within_its_errors():
    model, texts = tfidf_model(ngram_range=(1, 2)), [random_text(12, 3)]
    exact = explain(TextLIMEExplainer(model, n_samples=2**14), texts)
    runs = [
        explain(TextLIMEExplainer(model, n_samples=500, random_state=s), texts) for s in range(9)
    ]
    scores = [(run.values[0] - exact.values[0]) / run.standard_errors[0] for run in runs]
    assert 0.6 < np.sqrt(np.mean(np.square(scores))) < 1.4
    assert_allclose(np.mean([run.base_values for run in runs]), exact.base_values, atol=0.01)
    assert np.count_nonzero(explain(TextLIMEExplainer(model, max_features=3), texts).values[0]) == 3


def test_sampled_lime_takes_out_the_interactions_of_neighbours():
    # By symmetry, a pair's interaction gives both of its words the same weight, and all other
    # words one that they share. A plain regression scatters them by about 0.018.
    def model(texts):
        return [sum(f"w{i} w{i + 1} " in text + " " for i in (10, 20, 30)) for text in texts]

    texts = [" ".join(f"w{i}" for i in range(50))]
    values = explain(TextLIMEExplainer(model), texts).values[0]
    paired = [10, 11, 20, 21, 30, 31]
    assert np.delete(values, paired).std() < 0.008 and values[paired].std() < 0.008


def test_single_changes_estimate_the_weights_of_the_regression(monkeypatch):
    model, texts = tfidf_model(), [random_text(120, 0)]
    regressed = explain(TextLIMEExplainer(model, n_samples=10_000), texts).values[0]
    monkeypatch.setattr(_neighbourhood, "_MOST_REGRESSED", 100)
    direct = explain(TextLIMEExplainer(model, n_samples=10_000), texts)
    error = np.linalg.norm(direct.values[0] - regressed)
    assert error < min(
        0.1 * np.linalg.norm(regressed), 1.5 * np.linalg.norm(direct.standard_errors)
    )


def test_a_vectoriser_that_disagrees_with_its_settings_is_asked_itself():
    model = tfidf_model()
    model[0].decode = lambda text: text.replace("film", "awful")
    with pytest.warns(FallbackWarning, match="1 of 4 texts"):
        explanation = explain(TextSHAPExplainer(model), SHORT)
    assert_enumerated(explanation, model.decision_function)
