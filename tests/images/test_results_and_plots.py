"""An image explanation is sliced without mixing anything up, and plots show its values."""

from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_xai import plots
from sklearn_xai.images import ImageExplanation, ImageLIMEExplainer
from tests.support.pictures import assert_legible

RNG = np.random.default_rng(0)
LAYERED = ImageExplanation(
    values=RNG.normal(size=(2, 3, 6, 8, 2, 2)),
    outputs=np.array([["cat", "$dog$"], ["bird", "cat"]]),
    predictions=np.array([[0.7, 0.2], [0.5, 0.4]]),
    data=RNG.random((2, 3, 6, 8)),
    channel_axis=1,
    method="Guided Grad-CAM",
    scale="probability",
    layers=["early", "late"],
)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_a_class_is_found_at_each_images_own_position():
    cats = LAYERED.for_output("cat").for_layer("late")
    assert_array_equal(cats.values, [LAYERED.values[0, ..., 1, 0], LAYERED.values[1, ..., 1, 1]])
    assert_array_equal(cats.values, LAYERED.for_layer("late").for_output("cat").values)
    assert cats.predictions.tolist() == [0.7, 0.4]
    assert LAYERED[[False, True]].for_rank(0).outputs.tolist() == ["bird"]
    assert "2 images of shape (3, 6, 8) × 2 classes" in repr(LAYERED)
    with pytest.raises(ValueError, match=r"Image 0 is explained for .*not for 'bird'"):
        LAYERED.for_output("bird")


def test_an_overlay_shows_the_sum_over_colours_on_a_symmetric_scale():
    ax = plots.image(LAYERED[1], output="cat", layer="early")
    overlay = ax.images[-1]
    assert_allclose(overlay.get_array(), LAYERED.values[1, ..., 0, 1].sum(axis=0))
    assert overlay.norm.vmin == -overlay.norm.vmax
    (red, _, blue, _), (*_, opacity) = overlay.to_rgba(np.array([overlay.norm.vmax, 0]))
    assert red > blue
    assert opacity < 0.01
    assert ax.get_title() == "cat: 0.400"
    assert "early (probability)" in ax.child_axes[0].get_ylabel().replace("\n", " ")


def test_a_grid_has_a_column_for_each_model_layer_and_class():
    axes = plots.image_grid({"one": LAYERED, "two": LAYERED.for_layer("late").for_rank(0)})
    assert axes.shape == (2, 6)
    assert_allclose(axes[1, 0].images[0].get_array(), np.moveaxis(LAYERED.data[1], 0, -1))
    assert_allclose(axes[1, 4].images[-1].get_array(), LAYERED.values[1, ..., 1, 1].sum(axis=0))
    assert axes[0, 2].get_title() == "one, early\n$dog$: 0.200"
    assert not axes[0, 2].title.get_parse_math()
    assert axes[0, 1].images[-1].norm.vmax == axes[0, 2].images[-1].norm.vmax


def test_long_names_stay_legible():
    named = replace(LAYERED, outputs=np.char.add(LAYERED.outputs, ", of a very long breed" * 4))
    assert_legible(plots.image(named[0].for_rank(0), layer="late").figure)
    figure = plots.image_grid({"a long name " * 8: named}, max_images=1)[0, 0].figure
    assert_legible(figure)
    assert figure.get_supxlabel() == "1 of 2 images"


def test_superpixels_show_their_whole_value_and_can_be_limited():
    X = RNG.random((1, 8, 8))
    explainer = ImageLIMEExplainer(lambda x: x.sum(axis=(1, 2)), segmentation="grid", n_segments=4)
    explanation = explainer.fit(X).explain(X)
    shown = plots.image(explanation, max_segments=1, images=np.zeros((16, 16, 3))).images[-1]
    largest = max(explanation.segment_values(), key=abs)
    assert_allclose(sorted(np.unique(shown.get_array()), key=abs), [0, largest])


def test_an_all_zero_map_is_drawn_without_colour():
    blank = replace(LAYERED, values=0 * LAYERED.values)[0].for_rank(0).for_layer("late")
    overlay = plots.image(blank).images[-1]
    assert overlay.to_rgba(overlay.get_array())[..., 3].max() < 0.01


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plots.image(LAYERED), r"explanation\[0\]"),
        (lambda: plots.image(LAYERED[0]), "output='cat'"),
        (lambda: plots.image(LAYERED[0], output="cat"), "Choose layer="),
        (lambda: plots.image_grid([LAYERED, LAYERED[0]]), "same images"),
        (lambda: plots.image_grid(LAYERED[:0]), "no images"),
    ],
)
def test_what_cannot_be_shown_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
