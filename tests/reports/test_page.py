"""The report as a file, and in a browser."""

import json
import os
import re
import shutil
import subprocess
from html import escape, unescape
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

from sklearn_xai import ModelComparison
from tests.support.pictures import assert_legible, drawn_texts

MARKUP = '"><b id="user">{{ 7 }} & $x^$'
LONG = "a_very_long_name_" * 6
FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync --virtual-time-budget=5000 --dump-dom"""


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


def test_the_page_opens_with_the_findings(comparison, page):
    text = " ".join(unescape(re.sub("<.*?>", "", page.split("<body>")[1])).split())
    score = comparison.scores_["r2"][MARKUP]
    assert f"Best score {MARKUP}: r2 {score:.3f} A clear lead." in text
    ridge, tree = (each.to_frame() for each in comparison.explanations_.values())
    disputed = (ridge - tree).abs().mean().idxmax().replace("town", "Home town")
    assert f"What drives it {MARKUP}" in text and f"models disagree {disputed} They" in text
    assert "150 of 200 held-out rows" in text and "200 of 200 background rows" in text
    assert "Home town" in text and f"twin, {LONG}" in text and "Row person <" in text


def test_users_text_stays_text_and_nothing_is_fetched(page):
    assert '<b id="user">' not in page and "person <" not in page
    assert {url[:15] for url in re.findall('(?:src|href)="(.*?)"', page)} == {"data:image/png;"}
    assert not re.search(r"<script|<link|url\(|@import", page)


def test_the_pictures_are_legible(comparison, monkeypatch):
    _, figures = drawn(comparison, monkeypatch)
    assert len(figures) == 2 + 5 + 3 * 2
    for figure in figures:
        assert_legible(figure)
    texts = {text.get_text() for figure in figures[:5] for text in drawn_texts(figure)}
    assert {"Hermitage", "windfall"} <= texts


def test_without_rows_no_individual_is_shown(comparison, monkeypatch):
    page, figures = drawn(comparison, monkeypatch, include_rows=False)
    axes = [ax for figure in figures for ax in figure.axes]
    texts = " ".join(text.get_text() for figure in figures for text in drawn_texts(figure))
    assert len(axes) == page.count("<img") == page.count('alt="Partial dependence') == 4
    assert "Port" in texts and not re.search("Hermitage|windfall", texts)
    assert not re.search("person|Hermitage", re.sub('src=".*?"', "", page))
    assert all(len(ax.lines) == 2 and not ax.collections for ax in axes)  # No rug, and no dots.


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


MEASURE = """<script>onload = () => document.body.textContent = JSON.stringify(
  [...document.querySelectorAll("iframe")].map(({contentDocument: page}) => ({
    width: page.documentElement.scrollWidth,
    images: [...page.images].map(image => [image.naturalWidth, image.width]),
    cards: [...page.querySelectorAll(".card")].map(card => card.offsetTop),
    title: page.querySelector("h1").textContent,
    injected: page.querySelectorAll("#user").length,
  })))</script>"""


def test_chromium_shows_it_whole_on_a_desktop_and_a_phone(page, tmp_path):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    widths = 1280, 360  # In frames, as a headless window cannot be as narrow as a phone.
    frames = [f'<iframe width={w} height=9000 srcdoc="{escape(page)}"></iframe>' for w in widths]
    (host := tmp_path / "host.html").write_text("".join([MEASURE, *frames]), "utf-8-sig")
    flags = [*FLAGS.split(), f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    dom = subprocess.run([chromium, *flags, host.as_uri()], capture_output=True, timeout=120).stdout
    desktop, phone = json.loads(unescape(re.search("<body>(.*)</body>", dom.decode())[1]))
    for found, width in zip((desktop, phone), widths, strict=True):
        assert found["width"] == width and found["title"] == MARKUP and not found["injected"]
        assert len(found["images"]) == page.count("<img")
        assert all(natural > 0 and 300 <= shown <= width for natural, shown in found["images"])
    assert len(set(desktop["cards"])) == 1 and len(set(phone["cards"])) == 3
