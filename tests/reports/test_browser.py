"""The report in Chromium: its layout at several widths, and its controls."""

import json
import os
import re
import shutil
import subprocess
from html import escape, unescape

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix
from sklearn.model_selection import cross_val_predict
from sklearn.tree import DecisionTreeClassifier

from sklearn_xai import ModelComparison

MARKUP = '</script><b id="user">"{{ 7 }}'
WIDTHS = 400, 800, 1300, 1600
FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync --virtual-time-budget=5000 --dump-dom"""

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(300, 8)), columns=[MARKUP, *"bcdefgh"])
X["payment method"] = rng.integers(3, size=300)
Y = np.array(["gone", MARKUP, "stays"])[np.digitize(X.sum(axis=1), [-1, 2])]
MODELS = {
    f"DecisionTree_regularised {depth}": DecisionTreeClassifier(max_depth=depth, random_state=0)
    for depth in range(1, 11)
}

# The frames stand in for windows, since a headless one cannot be as narrow as a phone.
HOST = """<script>onload = () => {
  const pages = [...document.querySelectorAll("iframe")].map(frame => frame.contentDocument);
  const shown = (page, selector) =>
    [...page.querySelectorAll(selector)].filter(each => each.checkVisibility());
  const texts = (page, selector) => shown(page, selector).map(each => each.textContent);
  const layouts = pages.map(page => ({
    width: page.documentElement.scrollWidth,
    overflowing: shown(page, "section, .card, .table, th, td")
      .filter(each => each.scrollWidth > each.clientWidth + 1)
      .map(each => each.textContent.slice(0, 50)),
    brokenWords: shown(page, "thead .model").flatMap(each => [...each.childNodes]).filter(text =>
      [...(text.data ?? "").matchAll(/\\w+/g)].some(word => {
        const range = page.createRange();
        range.setStart(text, word.index);
        range.setEnd(text, word.index + word[0].length);
        return range.getClientRects().length > 1;
      })).map(text => text.data),
    cards: shown(page, ".card").map(card => card.offsetTop),
    images: [...page.images].map(image => image.naturalWidth),
    controls: shown(page, ".control").length,
    charts: texts(page, "#effects figcaption"),
    matrix: texts(page, ".matrix output").slice(0, 4),
    sections: texts(page, "section > h2"),
    title: page.querySelector("h1").textContent,
    injected: page.querySelectorAll("#user").length,
  }));
  const page = pages[0];
  const choose = (selector, value) => {
    const control = page.querySelector(selector);
    const option = [...control.options ?? []].find(each => each.text === value);
    control.value = option ? option.value : value;
    control.dispatchEvent(new Event("input"));
  };
  choose("select.class", "gone");
  choose("input.threshold", 30);
  choose("select.feature", "h");
  const chosen = {
    matrix: texts(page, ".matrix output").slice(0, 4),
    charts: texts(page, "#effects figcaption"),
    classes: [...page.querySelectorAll("select.class")].map(each => each.selectedOptions[0].text),
    orders: [1, 2].map(() => {
      page.querySelectorAll("#scores thead th")[3].click();
      return texts(page.querySelector("#scores tbody"), "th");
    }),
  };
  document.body.textContent = JSON.stringify({layouts, chosen});
}</script>"""


@pytest.fixture(scope="module")
def comparison():
    options = {"cv": 2, "max_rows": 30, "segments": ["payment method"]}
    return ModelComparison(MODELS, **options).fit(X, Y)


@pytest.fixture(scope="module")
def seen(comparison, tmp_path_factory):
    """What a script finds in a frame of each width, and in one more that runs no scripts."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    folder, page = tmp_path_factory.mktemp("browser"), comparison.to_html(title=MARKUP)
    assert len(page.encode()) < 3e6
    settings = [f"width={width}" for width in WIDTHS] + ["width=700 sandbox=allow-same-origin"]
    frames = [f'<iframe {each} height=60000 srcdoc="{escape(page)}"></iframe>' for each in settings]
    (host := folder / "host.html").write_text("".join([HOST, *frames]), "utf-8-sig")
    flags = [*FLAGS.split(), f"--user-data-dir={folder / 'profile'}"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    dom = subprocess.run([chromium, *flags, host.as_uri()], capture_output=True, timeout=180).stdout
    return json.loads(unescape(re.search("<body>(.*)</body>", dom.decode(), re.S)[1]))


def expected_matrix(comparison, label, threshold):
    model = MODELS[comparison.best_model_]
    probabilities = cross_val_predict(model, X, Y, cv=2, method="predict_proba")
    flagged = probabilities[:, sorted(set(Y)).index(label)] >= threshold
    return list(map(str, confusion_matrix(label == Y, flagged, labels=[True, False]).ravel()))


def test_ten_models_fit_every_width(seen):
    for layout, width in zip(seen["layouts"], [*WIDTHS, 700], strict=True):
        assert layout["width"] == width and not layout["overflowing"]
        assert not layout["brokenWords"]
        assert layout["title"] == MARKUP and not layout["injected"] and all(layout["images"])
    assert [len(set(layout["cards"])) for layout in seen["layouts"]] == [4, 2, 1, 1, 2]


def test_the_page_is_complete_without_scripts(comparison, seen):
    scripted, *_, plain = seen["layouts"]
    assert scripted["controls"] and not plain["controls"]
    assert plain["sections"] == scripted["sections"] and len(plain["charts"]) == 6
    assert plain["matrix"] == scripted["matrix"] == expected_matrix(comparison, "stays", 0.5)


def test_the_controls_choose_the_class_the_threshold_and_the_feature(comparison, seen):
    assert seen["chosen"]["matrix"] == expected_matrix(comparison, "gone", 0.3)
    assert seen["chosen"]["charts"] == ["h"] and seen["chosen"]["classes"] == ["gone"] * 3


def test_a_table_sorts_both_ways(comparison, seen):
    losses = -comparison.scores_["neg_log_loss"]
    falling, rising = (losses[order] for order in seen["chosen"]["orders"])
    assert falling.is_monotonic_decreasing and rising.is_monotonic_increasing
