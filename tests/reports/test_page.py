"""The report as a file."""

import re
from html import unescape
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from matplotlib.figure import Figure
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from sklearn_xai import ModelComparison
from tests.support.pictures import assert_legible

MARKUP = '"><b id="user">{{ 7 }} & $x^$'
LONG = "a_very_long_name_" * 6


@pytest.fixture(scope="module")
def comparison():
    rng, n = np.random.default_rng(0), 200
    X = pd.DataFrame(
        {
            MARKUP: rng.normal(size=n),
            "town": ["Hermitage"] * 3 + ["Port"] * 100 + ["Hill"] * 97,
            "windfall": np.append(np.zeros(n - 4), [96, 97, 98, 99]),
            "twin": rng.normal(size=n),
        },
        index=[f"person <{number}>" for number in range(n)],
    )
    X[LONG] = X["twin"] + 0.01 * rng.normal(size=n)
    y = 5 * X[MARKUP] + 3 * (X["town"] == "Port") + X["twin"] + rng.normal(size=n)
    encoder = OneHotEncoder(handle_unknown="ignore")
    columns = make_column_transformer((encoder, ["town"]), remainder="passthrough")
    models = {MARKUP: Ridge(), LONG: DecisionTreeRegressor(max_depth=2, random_state=0)}
    models = {name: make_pipeline(columns, model) for name, model in models.items()}
    return ModelComparison(models, max_rows=150, display_names={"town": "Home town"}).fit(X, y)


@pytest.fixture(scope="module")
def page(comparison):
    return comparison.to_html(title=MARKUP)


@pytest.fixture
def small():
    X = np.arange(40.0).reshape(20, 2)
    return ModelComparison({"a": DummyRegressor(), "b": DummyRegressor()}, cv=2).fit(X, X[:, 0])


def drawn(comparison, monkeypatch, **options):
    """The page, and the figures in it."""
    figures, save = [], Figure.savefig
    with monkeypatch.context() as patch:
        patch.setattr(Figure, "savefig", lambda f, *a, **k: (figures.append(f), save(f, *a, **k)))
        for name, value in options.items():
            patch.setattr(comparison, name, value)
        return comparison.to_html(), figures


def text_of(page):
    body = re.sub("<script>.*</script>", "", page.split("<body>")[1], flags=re.S)
    return " ".join(unescape(re.sub("<.*?>", "", body)).split())


def test_the_page_opens_with_the_findings(comparison, page):
    text, scores = text_of(page), comparison.scores_.loc[MARKUP]
    assert f"Which model {MARKUP} It has the best R², {scores['r2']:.3f}, where" in text
    assert f"mean absolute error is {-scores['neg_mean_absolute_error']:.3f}, against" in text
    assert "How sure A clear lead" in text and f"Why {MARKUP} It moves" in text
    assert "150 of 200 held-out rows" in text and "200 of 200 background rows" in text
    assert "Home town" in text and f"twin, {LONG}" in text and "Row person <" in text
    assert "neg_" not in text and not re.search(r"−0\.0*(?![.\d])", text)


def test_the_page_says_how_it_was_made(comparison, page):
    text = text_of(page)
    assert "DecisionTreeRegressor(max_depth=2, random_state=0)" in text
    assert "KFold, shuffled" in text and "random_state=0" in text
    assert f"scikit-learn {sklearn.__version__}" in text and comparison.provenance_["date"] in text


def test_users_text_stays_text_and_nothing_is_fetched(page):
    assert '<b id="user">' not in page and "person <" not in page
    assert {url[:15] for url in re.findall('(?:src|href)="(.*?)"', page)} == {"data:image/png;"}
    assert not re.search(r"<link|url\(|@import", page)
    [script] = re.findall("<script>(.*?)</script>", page, re.S)
    assert (
        script
        == files("sklearn_xai._reports").joinpath("templates/report.js").read_text("utf-8").strip()
    )


def test_the_pictures_are_legible(comparison, monkeypatch):
    _, figures = drawn(comparison, monkeypatch)
    assert len(figures) == 2 * 3
    for figure in figures:
        assert_legible(figure)


def test_without_rows_no_individual_is_shown(comparison, page, monkeypatch):
    assert "Hermitage" in page and "<figcaption>windfall" in page and 'class="rug"' in page
    page, figures = drawn(comparison, monkeypatch, include_rows=False)
    assert "Port" in page and "<figcaption>windfall" not in page and 'class="rug"' not in page
    assert not re.search("person|Hermitage", re.sub('src=".*?"', "", page))
    assert len(figures) == page.count("<img") == 4
    marks = [each for figure in figures for each in figure.axes[0].collections]
    assert all(len(each.get_offsets()) <= 200 / 10 for each in marks)  # Bins, and no rows.


def test_rows_in_a_models_parameters_are_not_shown():
    X = np.arange(40.0).reshape(20, 2) + 0.123456
    models = {
        name: make_pipeline(KMeans(2, init=start), Ridge(alpha=3))
        for name, start in {"array": X[:2], "list": X[:2].tolist()}.items()
    }
    page = ModelComparison(models, cv=2, include_rows=False).fit(X, X[:, 0]).to_html()
    assert "123456" not in page and "Ridge(alpha=3)" in page


def test_the_least_important_curves_give_way_to_the_size_limit(comparison, page, monkeypatch):
    monkeypatch.setattr("sklearn_xai._reports.page._MAX_BYTES", len(page.encode()) - 100)
    smaller = comparison.to_html(title=MARKUP)
    assert page.count("data-feature=") == 5 and smaller.count("data-feature=") == 4
    assert "There are curves for 4 of the 5 features" in smaller


def test_the_explained_class_keeps_its_curves_longest(monkeypatch):
    X = np.random.default_rng(0).normal(size=(90, 4))
    models = {"tree": DecisionTreeClassifier(random_state=0)}
    comparison = ModelComparison(models, cv=2, include_rows=False).fit(X, X[:, :3].argmax(axis=1))
    limit = len(comparison.to_html().encode()) - 100
    monkeypatch.setattr("sklearn_xai._reports.page._MAX_BYTES", limit)
    panels = comparison.to_html().split('id="effects"')[1].split("<details data-class")[1:]
    assert [panel.count("data-feature=") for panel in panels] == [4, 3, 3]


def test_models_that_use_nothing_still_get_a_report(small):
    page = small.to_html()
    assert "A tie" in page and "No feature moves" in page and "<h3>Row" not in page


def test_a_failed_write_leaves_the_earlier_file(small, tmp_path, monkeypatch):
    def fill_disk(path, text, encoding):
        path.write_bytes(text[:10].encode())
        raise OSError("No space left on device")

    (file := tmp_path / "report.html").write_text("earlier")
    file.chmod(0o600)
    mode = file.stat().st_mode
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(Path, "write_text", fill_disk)
        small.to_html(file)
    assert file.read_text() == "earlier" and list(tmp_path.iterdir()) == [file]
    small.to_html(str(file))
    assert file.read_text("utf-8") == small.to_html() and file.stat().st_mode == mode
    with pytest.raises(FileNotFoundError, match="no folder"):
        small.to_html(tmp_path / "absent" / "report.html")


def test_a_notebook_gets_a_frame(small):
    frame = small._repr_mimebundle_()["text/html"]
    assert unescape(re.fullmatch('<iframe [^<>]* srcdoc="([^<>]*)"></iframe>', frame)[1]) == (
        small.to_html()
    )
    unfitted = ModelComparison({"ridge": Ridge()})
    assert "ModelComparison" in unfitted._repr_mimebundle_()["text/html"]
    with pytest.raises(NotFittedError):
        unfitted.to_html()
