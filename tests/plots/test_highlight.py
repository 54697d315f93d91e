"""Highlighted texts, as a plot and in a notebook."""

from html.parser import HTMLParser

import matplotlib.pyplot as plt
import numpy as np
import pytest

from sklearn_xai import plots
from sklearn_xai.text import TextSHAPExplainer
from tests.support.pictures import new_axes, row_names

TEXT = 'good <script>alert("x")</script> $5 & $\\frac{ bad\nend'


def scores(texts):
    margin = np.array([text.count("good") - text.count("bad") for text in texts])
    return np.column_stack([margin, -margin - 0.5])


def explain(*texts):
    return TextSHAPExplainer(scores).fit(texts).explain(texts)


def test_the_notebook_view_keeps_the_text_as_text():
    tags, data = set(), []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.add(tag)
    parser.handle_data = data.append
    parser.feed(explain(TEXT, "")._repr_html_())
    assert tags == {"div", "span"}
    assert TEXT in "".join(data)


def test_the_plot_shows_every_letter_and_colours_by_sign():
    ax = plots.text(explain(TEXT), output=0)
    ax.figure.canvas.draw()
    assert "".join(text.get_text() for text in ax.texts[1:]) == "".join(TEXT.split())
    red, _, blue, _ = ax.collections[0].get_facecolors().T
    assert np.sign((red - blue).round(2)).tolist() == [1, 0, 0, 0, 0, 0, 0, -1, 0]
    plt.close(ax.figure)


def test_long_and_many_texts_are_cut_and_stay_inside_given_axes():
    figure, ax = plt.subplots(figsize=(5, 3))
    explanation = explain("good film " * 40, "", "bad", "bad")
    assert plots.text(explanation, max_lines=3, max_texts=3, ax=ax) is ax
    figure.canvas.draw()
    labels = [text.get_text() for text in ax.texts]
    assert "3 of 4 texts" in labels and labels[0].endswith("first 3 lines")
    assert all(figure.bbox.contains(*text.get_window_extent().max) for text in ax.texts)
    plt.close(figure)
    with pytest.raises(ValueError, match="no texts"):
        plots.text(explanation[:0])


def test_the_plots_of_tables_name_words():
    texts = ["good good film", "bad film"]
    explainer = TextSHAPExplainer(scores, output=0).fit(texts)
    explanation = explainer.explain(texts)
    for source in (explainer, explanation):
        ax = plots.importances(source, ax=new_axes())
        assert row_names(ax) == ["good", "bad", "film"] and "SHAP importance" in ax.get_xlabel()
    assert row_names(plots.bar(explanation, ax=new_axes()))[:2] == ["good", "bad"]
    assert row_names(plots.waterfall(explanation[0], ax=new_axes()))[0] == "good = 2"
