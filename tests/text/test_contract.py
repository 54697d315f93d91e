"""The explainers of texts as scikit-learn transformers, on the input that users have."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from joblib import parallel_config
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

from sklearn_xai import LIMEExplainer, SHAPExplainer, compare_explanations
from sklearn_xai.text import TextLIMEExplainer, TextSHAPExplainer
from tests.support.versions import need_scikit_learn
from tests.text.support import LABELS, SCORES, TEXTS, enumerated_shapley, random_text, tfidf_model

pytestmark = pytest.mark.filterwarnings("error::sklearn_xai.exceptions.FallbackWarning")
both = pytest.mark.parametrize("kind", [TextSHAPExplainer, TextLIMEExplainer])


def lengths(texts):
    return [len(text) for text in texts]


@both
def test_transform_sums_a_words_occurrences_over_the_vocabulary(kind):
    explainer = kind(tfidf_model(np.sign(SCORES))).fit(TEXTS)
    texts = ["Good good unseen bad", ""]
    values, names = explainer.explain(texts).values[0], explainer.get_feature_names_out()
    frame = pd.DataFrame(explainer.transform(texts).toarray(), columns=names)
    assert_allclose(frame.loc[0, ["good_-1", "good_0", "good_1"]], values[:2].sum(axis=0))
    assert_allclose(frame.sum(axis=1), [values[[0, 1, 3]].sum(), 0], atol=1e-12)
    assert np.count_nonzero(frame) == 6
    assert explainer.transform([]).shape == (0, len(names))


@both
def test_importances_name_words_and_survive_a_pickle(kind):
    explainer = kind(tfidf_model()).fit(TEXTS[:40])
    stored = pickle.dumps(explainer)
    assert b"sklearn_xai.text._" not in stored and b"sklearn_xai._" not in stored
    expected = abs(explainer.transform(TEXTS[:40])).toarray().mean(axis=0)
    assert_allclose(pickle.loads(stored).feature_importances_, expected)
    by_word = pickle.loads(pickle.dumps(explainer.explain(TEXTS[:40]))).importances()
    assert by_word.index[0] == explainer.importances().index[0]


@both
def test_a_text_depends_neither_on_its_batch_nor_on_the_workers(kind):
    texts = [random_text(25, 0), "good", random_text(30, 1)]
    explainer = kind(tfidf_model(ngram_range=(1, 2))).fit(TEXTS)
    alone = np.concatenate([explainer.explain([text]).values[0] for text in texts])
    assert_allclose(np.concatenate(explainer.explain(texts).values), alone, atol=1e-10)
    with parallel_config("threading"):
        together = explainer.set_params(n_jobs=2).explain(texts)
    assert_allclose(np.concatenate(together.values), alone, atol=1e-10)


def test_fit_transform_is_out_of_fold_and_feeds_a_pipeline():
    model, X, y = clone(tfidf_model()), np.array(TEXTS[:40]), LABELS[:40]
    explainer = TextSHAPExplainer(model, cv=KFold(2))
    values = explainer.fit_transform(X, y).toarray()
    held_out = TextSHAPExplainer(clone(model).fit(X[20:], y[20:])).fit(X).transform(X[:20])
    assert_allclose(values[:20], held_out.toarray())
    plain = TextSHAPExplainer(model, cv=None).fit_transform(X, y)
    assert_allclose(plain.toarray(), explainer.transform(X).toarray())
    pipeline = clone(make_pipeline(TextSHAPExplainer(model), LogisticRegression()))
    assert pipeline.fit(list(X), y).predict(["good", "bad"]).shape == (2,)


@both
@pytest.mark.parametrize(
    "wrap",
    [
        list,
        pl.Series,
        lambda texts: np.array(texts, dtype=object),
        lambda texts: pd.Series(texts, index=[3, 3, 1, 0], dtype="string"),
        lambda texts: pd.Series(texts, dtype="category"),
    ],
)
def test_containers_and_missing_texts(kind, wrap):
    model, X = tfidf_model(), wrap(["not good", None, "", "?!"])
    explanation = kind(model, response_method="predict_proba").fit(X).explain(X)
    assert explanation.tokens == [["not", "good"], [], [], []]
    assert_allclose(explanation.predictions, model.predict_proba(["not good", "", "", ""])[:, 1])
    assert_allclose(explanation.base_values[1:], explanation.predictions[1:])


def test_the_model_gets_the_container_of_fit_and_its_own_missing_texts():
    explainer = TextSHAPExplainer(lambda texts: texts.str.count("a").astype(float).fillna(7))
    explanation = explainer.fit(pd.Series(["a b"])).explain(["aa b", None])
    assert_allclose(explanation.values[0], [2, 0], atol=1e-12)
    assert_allclose(explanation.predictions, [2, 7])


@pytest.mark.parametrize(
    ("text", "tokenizer", "tokens", "written"),
    [
        ("not very good", "words", ["not", "very", "good"], {"not good", "not very", "good", ""}),
        ("ok😀no 👍🏽👩‍💻", "words", ["ok", "😀", "no", "👍🏽", "👩‍💻"], {"ok no"}),
        (" अच्छी फ़िल्म!\n", "words", ["अच्छी", "फ़िल्म"], {" फ़िल्म!\n", " !\n"}),
        ("电影很好", lambda text: ["电影", "很", "好"], ["电影", "很", "好"], {"电影好"}),
        ("That At", lambda text: ["at"], ["At"], {"That"}),
        ("abcd", lambda text: [(0, 0), (0, 1), (2, 4)], ["a", "cd"], {"b", "bcd"}),
    ],
)
def test_tokens_and_the_texts_that_the_model_sees(text, tokenizer, tokens, written):
    seen = set()

    def model(texts):
        assert type(texts) is list
        seen.update(texts)
        return lengths(texts)

    explanation = TextSHAPExplainer(model, tokenizer=tokenizer).fit([text]).explain([text])
    assert explanation.tokens[0] == tokens == [text[a:b] for a, b in explanation.spans[0]]
    assert written <= seen
    assert explanation.predictions == len(text)


@pytest.mark.parametrize("container", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(("threshold", "method"), [(0, "predict_proba"), (1, "decision_function")])
def test_a_column_is_opened_with_the_rest_of_its_row_fixed(container, threshold, method):
    if container is pl.DataFrame:
        need_scikit_learn("1.7", "Passing polars columns through, beside sparse ones")
    columns = {"shop": ["a", "b", "c"] * 50, "review": TEXTS, "price": SCORES * 0.1}
    X = container(columns)
    steps = make_column_transformer(
        (OneHotEncoder(), ["shop"]),
        (TfidfVectorizer(), "review"),
        remainder="passthrough",
        sparse_threshold=threshold,
    )
    model = make_pipeline(steps, LogisticRegression()).fit(X, LABELS)

    def predict(rows):
        return getattr(model, method)(rows).reshape(len(rows), -1)[:, -1]

    def with_texts(texts):
        return predict(
            container({"shop": ["b"] * len(texts), "review": texts, "price": [price] * len(texts)})
        )

    price = SCORES[1] * 0.1
    for explainer, algorithm in (
        (TextSHAPExplainer(model, column="review", response_method=method), "vectorizer"),
        (TextSHAPExplainer(predict, column=1), "black_box"),
    ):
        explanation = pickle.loads(pickle.dumps(explainer.fit(X).explain(X[:2])))
        assert explainer.algorithm_ == algorithm
        expected = enumerated_shapley(with_texts, TEXTS[1], explanation.spans[1])
        assert_allclose(explanation.values[1], expected, atol=1e-9)
        assert_allclose(explanation.predictions, predict(X[:2]))


@pytest.mark.parametrize("last", [LogisticRegression(), DecisionTreeClassifier(random_state=0)])
@pytest.mark.parametrize("threshold", [0, 1])
@pytest.mark.parametrize("characters", ["drop", TfidfVectorizer(analyzer="char_wb")])
def test_several_weighted_vectorisers_may_read_a_column(last, threshold, characters):
    X = pd.DataFrame({"review": TEXTS, "price": np.arange(150) % 7})
    parts = [
        ("words", TfidfVectorizer(), "review"),
        ("price", "passthrough", ["price"]),
        ("characters", characters, "review"),
    ]
    steps = ColumnTransformer(parts, sparse_threshold=threshold, transformer_weights={"words": 3})
    explainer = TextSHAPExplainer(make_pipeline(steps, last), column="review").fit(X, LABELS)
    explanation, model = explainer.explain(X[3:4]), explainer.estimator_

    def with_texts(texts):
        rows = pd.DataFrame({"review": texts, "price": 3})
        is_margin = explanation.scale == "log-odds"
        return model.decision_function(rows) if is_margin else model.predict_proba(rows)[:, 1]

    assert explainer.algorithm_ == "vectorizer"
    expected = enumerated_shapley(with_texts, TEXTS[3], explanation.spans[0])
    assert_allclose(explanation.values[0], expected, atol=1e-9)


@pytest.mark.parametrize("output", [None, 1])
def test_texts_are_found_by_label_with_their_probabilities(output):
    model, X = tfidf_model(np.sign(SCORES)), pd.Series(TEXTS[:3], index=["a", "b", "c"])
    found = TextSHAPExplainer(model, output=output).fit(X).explain(X).loc["b"].for_output(1)
    assert found.data == [TEXTS[1]] and found.final_scale == "probability"
    assert_allclose(found.final_predictions, model.predict_proba(found.data)[:, 2])
    assert f"probability {found.final_predictions[0]:.3g}" in found.to_html()


def test_a_table_of_words_sums_occurrences_and_splits_a_difference():
    model, X = tfidf_model(), pd.Series(["Good good plot", "", "bad plot"], index=[7, 8, 9])
    explainer = TextSHAPExplainer(model).fit(X)
    explanation = explainer.explain(X)
    table = explanation.to_table()
    assert_allclose(table.values, explainer.transform(X).toarray())
    assert table.top_features(1, "positive").loc[7].tolist()[:2] == ["good", 2]
    change = compare_explanations(explanation, explainer.explain(TEXTS[:9]))["difference"].sum()
    means = [model.decision_function(texts).mean() for texts in (X, TEXTS[:9])]
    assert_allclose(change, means[1] - means[0])
    with pytest.raises(ValueError, match="no tokens"):
        explanation[1].to_table()


def test_a_messy_table_trains_and_is_left_as_it_is():
    X = pd.DataFrame({"n": SCORES[:30], "review": [None, *TEXTS[1:30]]}, index=[5] * 30)
    X = X.astype({"review": "category", "n": "Int64"})
    before = X.copy()
    model = make_pipeline(
        make_column_transformer((TfidfVectorizer(), "review")), LogisticRegression()
    )
    explainer = TextSHAPExplainer(model, column="review")
    assert explainer.fit_transform(X, LABELS[:30])[0].nnz == 0
    assert pickle.loads(pickle.dumps(explainer)).explain(X[:2]).to_frame()["text"].eq(5).all()
    pd.testing.assert_frame_equal(X, before)


def test_a_refitted_model_is_refused():
    model = tfidf_model()
    explainer = TextSHAPExplainer(model).fit(TEXTS)
    model.fit(TEXTS, 1 - LABELS)
    with pytest.raises(ValueError, match="no longer predicts"):
        explainer.explain(["good"])


@pytest.mark.parametrize(
    ("options", "X", "message"),
    [
        ({}, "one text", r"Pass \[text\]"),
        ({}, pd.DataFrame({"a": ["x"]}), "column="),
        ({}, ["a", 3], "position 1 is of type int"),
        ({}, [], "0 sample"),
        ({"column": "a"}, ["x"], "needs a table"),
        ({"column": "reviw"}, pd.DataFrame({"review": ["x"]}), "Did you mean"),
        ({"tokenizer": "word"}, ["x"], "tokenizer must be"),
        ({"tokenizer": lambda text: ["##x"]}, ["x"], "positions instead"),
        ({"mask": 0}, ["x"], "mask must be"),
        ({"max_evals": 4}, ["a b c d"], "at least 8"),
    ],
)
def test_bad_input_is_named(options, X, message):
    with pytest.raises((TypeError, ValueError), match=message):
        TextSHAPExplainer(lengths, **options).fit(X).explain(X)


def test_an_unfitted_explainer_says_so():
    with pytest.raises(NotFittedError):
        TextLIMEExplainer(lengths).transform(["a"])


@pytest.mark.parametrize("kind", [SHAPExplainer, LIMEExplainer])
@pytest.mark.parametrize("wrap", [list, pd.Series, pl.Series, np.array])
def test_tabular_explainers_point_to_the_explainers_of_texts(kind, wrap):
    with pytest.raises(ValueError, match="TextSHAPExplainer"):
        kind(tfidf_model()).fit(wrap(TEXTS))
