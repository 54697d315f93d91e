"""LIME and SHAP over superpixels, against closed forms, enumeration and lime."""

import pickle
import subprocess
import sys
from itertools import permutations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skimage import data, transform
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_xai.images import ImageLIMEExplainer, ImageSHAPExplainer

RNG = np.random.default_rng(0)
X = RNG.random((3, 12, 16, 3))
WEIGHTS = RNG.normal(size=(12, 16, 3, 4))
STRIPES = np.arange(12 * 16).reshape(12, 16) % 16 // 4

both = pytest.mark.parametrize("kind", [ImageLIMEExplainer, ImageSHAPExplainer])


def linear(images):
    return np.tensordot(images, WEIGHTS, 3)


def curved(images):
    return np.tanh(linear(images - 0.5) / 6)


def flat(images):
    return images.reshape(len(images), -1)


def cat(size):
    return transform.resize(data.cat(), (size, size))


@both
@pytest.mark.parametrize("n_segments", [1, 6, 48])
def test_a_linear_model_gets_its_closed_form(kind, n_segments):
    explainer = kind(linear, segmentation="grid", n_segments=n_segments, output=[3, 0]).fit(X)
    explanation, mean = explainer.explain(X), X.mean(axis=(0, 1, 2))
    for i, segments in enumerate(explanation.segments):
        effects = np.einsum("hwc,hwck->hwk", X[i] - mean, WEIGHTS[..., [3, 0]])
        expected = np.array([effects[segments == s].sum(axis=0) for s in range(n_segments)])
        assert_allclose(explanation.segment_values(i), expected, atol=1e-7)
        assert_allclose(explanation.heatmaps()[i], expected[segments], atol=1e-7)
    total = explanation.base_values + explanation.values.sum(axis=(1, 2))
    assert_allclose(total, linear(X)[:, [3, 0]])


def test_shap_equals_the_mean_over_all_orders():
    def worth(shown):
        return curved(np.where(np.isin(STRIPES, shown)[..., None], X[:1], 0.25))[0, 1]

    expected = np.zeros(4)
    for order in permutations(range(4)):
        for position, segment in enumerate(order):
            expected[segment] += (worth(order[: position + 1]) - worth(order[:position])) / 24
    explainer = ImageSHAPExplainer(curved, segmentation=STRIPES, fill=0.25, output=1).fit(X)
    assert_allclose(explainer.explain(X[:1]).segment_values(), expected)


@pytest.mark.parametrize(
    ("kind", "budget"), [(ImageLIMEExplainer, "n_samples"), (ImageSHAPExplainer, "max_evals")]
)
def test_sampled_values_are_within_their_standard_errors_of_the_exact_ones(kind, budget):
    explainer = kind(curved, segmentation="grid", n_segments=12, output=range(4))
    exact = explainer.set_params(**{budget: 4096}).fit(X).explain(X)
    assert not exact.standard_errors.any()
    errors, stated = [], []
    for seed in range(10):
        estimate = explainer.set_params(**{budget: 500}, random_state=seed).fit(X).explain(X)
        errors.append(estimate.values - exact.values)
        stated.append(estimate.standard_errors)
    assert 0.7 < np.sqrt(np.mean(np.square(errors)) / np.mean(np.square(stated))) < 1.3
    assert np.std(errors) < 0.15 * exact.values.std()


def test_lime_agrees_with_the_lime_package():
    peer = pytest.importorskip("lime.lime_image").LimeImageExplainer(random_state=0)
    options = {"labels": [2], "top_labels": None, "num_samples": 5000, "batch_size": 500}
    theirs = peer.explain_instance(X[0], curved, segmentation_fn=lambda _: STRIPES, **options)
    explainer = ImageLIMEExplainer(curved, segmentation=STRIPES, fill="segment_mean", output=2)
    ours = explainer.fit(X).explain(X[:1])
    expected = [weight for _, weight in sorted(theirs.local_exp[2])]
    assert_allclose(ours.segment_values(), expected, atol=0.02 * np.abs(expected).max())
    assert_allclose(ours.fidelity, theirs.score, atol=0.01)


def test_lime_keeps_only_the_strongest_superpixels():
    explainer = ImageLIMEExplainer(linear, segmentation=STRIPES).fit(X)
    every = explainer.explain(X).segment_values()
    kept = explainer.set_params(max_features=2).fit(X).explain(X).segment_values()
    assert set(np.flatnonzero(kept)) == set(np.argsort(-np.abs(every))[:2])


@both
@pytest.mark.parametrize("size", [32, 224])
def test_the_defaults_find_a_planted_patch(kind, size):
    image, patch = (255 * cat(size)).astype(np.uint8), slice(size // 8, 3 * size // 8)
    image[patch, patch] = 0, 0, 255

    def blueness(images):
        assert images.dtype == np.uint8
        share = (images[:, patch, patch, 2] == 255).mean(axis=(1, 2))
        return np.column_stack([1 - share, share])

    explanation = kind(blueness).fit(image[None]).explain(image[None])
    assert explanation.outputs == [1]
    assert 15 <= explanation.segments.max() <= 80
    assert explanation.values[0, patch, patch].sum() > 0.8


@pytest.mark.parametrize("segmentation", ["slic", "quickshift", "felzenszwalb", "grid"])
@pytest.mark.parametrize("size", [32, 96])
def test_segmentations_make_about_as_many_as_asked_in_any_units(segmentation, size):
    noise = np.random.default_rng(1).random((size, size, 3))
    for image in (cat(size), cat(size).mean(axis=2), noise, noise[..., :1]):
        explainer = ImageLIMEExplainer(
            lambda images: flat(images)[:, 0],
            segmentation=segmentation,
            n_segments=30,
            n_samples=300,
        )
        segments = explainer.fit(image[None]).explain(image[None]).segments
        assert 10 <= segments.max() + 1 <= 90
        assert_array_equal(explainer.explain(256 * image[None]).segments, segments)


@both
def test_the_layout_of_the_images_does_not_matter(kind):
    expected = kind(curved).fit_transform(X)
    first = kind(lambda images: curved(np.moveaxis(images, 1, -1)))
    assert_allclose(first.fit_transform(np.moveaxis(X, -1, 1)), expected, atol=1e-9)
    frozen = np.asfortranarray(X)
    frozen.flags.writeable = False
    for same in (frozen, list(X), X.astype(">f8")):
        assert_allclose(kind(curved).fit_transform(same), expected, atol=1e-9)
    grey = kind(lambda images: np.tanh(flat(images)[:, ::7].sum(axis=1) / 20))
    for with_axis in (X[..., :1], X[:, None, ..., 0]):
        assert_allclose(grey.fit_transform(with_axis), grey.fit_transform(X[..., 0]))


@pytest.mark.parametrize(
    ("fill", "images", "expected"),
    [
        ("grey", X, 0.5),
        ("gray", (255 * X).astype(np.uint8), 128),
        ("grey", X - 0.3, 0),
        ("mean", X, X.mean(axis=(0, 1, 2))),
        ("segment_mean", X, X[0, :, :4].mean(axis=(0, 1))),
        ((1, 0, 0.5), X, (1, 0, 0.5)),
        ("blur", np.full_like(X, 0.25) * [1, 2, 3], (0.25, 0.5, 0.75)),
    ],
)
def test_hidden_pixels_show_the_fill(fill, images, expected):
    explainer = ImageSHAPExplainer(
        lambda batch: batch[:, 0, 0], segmentation=STRIPES, fill=fill, output=[0, 1, 2]
    )
    assert_allclose(explainer.fit(images).explain(images[:1]).base_values[0], expected)


@both
def test_own_segments_may_have_any_labels_and_differ_by_image(kind):
    own = [STRIPES * 10 - 7, STRIPES > 1, np.zeros((12, 16))]
    explanation = kind(curved).fit(X).explain(X, segments=own)
    for i, labels in enumerate(own):
        single = kind(curved, segmentation=lambda _, labels=labels: labels).fit(X).explain(X[[i]])
        assert_allclose(explanation[i].values, single.values)


@both
def test_results_do_not_depend_on_other_images_batches_jobs_or_copies(kind):
    explainer = kind(curved, top_k=2).fit(X)
    expected = explainer.transform(X)
    assert_allclose(pickle.loads(pickle.dumps(explainer)).transform(X[::-1]), expected[::-1])
    twin = clone(explainer).set_params(batch_size=7, n_jobs=2, progress=True)
    assert_allclose(twin.fit_transform(X), expected, atol=1e-12)
    frame = explainer.set_output(transform="pandas").transform(X)
    assert list(frame.columns[:3]) == ["x0_0_top1", "x0_0_top2", "x0_1_top1"]


@both
def test_a_scikit_learn_classifier_is_fitted_and_explained_for_either_class(kind):
    digits = load_digits(n_class=2)
    images, y = digits.images[:60], np.array(["zero", "one"])[digits.target[:60]]
    explainer = kind(make_pipeline(FunctionTransformer(flat), LogisticRegression()), n_segments=6)
    assert is_classifier(explainer)
    assert cross_val_score(explainer, images, y, cv=2).min() > 0.9
    explanation = explainer.fit(images, y).explain(images[:4])
    assert_array_equal(explanation.outputs, y[:4])
    assert_allclose(explanation.predictions, explainer.predict_proba(images[:4]).max(axis=1))

    on_pixels = LogisticRegression().fit(flat(images), y)
    assert_allclose(
        kind(on_pixels, n_segments=6).fit(images).explain(images[:4]).values, explanation.values
    )
    margins = kind(on_pixels, response_method="decision_function", top_k=2).fit(images)
    values = margins.explain(images[:2])
    assert_allclose(values.for_output("one").values, -values.for_output("zero").values)


@both
@pytest.mark.parametrize(
    ("options", "images", "message"),
    [
        ({}, X[0], "one colour image"),
        ({}, flat(X), "batch of images"),
        ({}, X[:0], "at least one image"),
        ({"segmentation": "watershed"}, X, "segmentation must be one of"),
        ({"segmentation": STRIPES.T}, X, r"in shape \(12, 16\)"),
        ({"segmentation": lambda image: image[..., 0]}, X, "integer label"),
        ({"fill": "black"}, X, "fill must be one of"),
        ({"fill": (0, 1)}, X, "3 for a colour"),
        ({"fill": 0.5}, X.astype(np.uint8), "not a value of the images' dtype"),
        ({"channels": "middle"}, X, "channels must be"),
    ],
)
def test_bad_input_is_refused_with_its_cause(kind, options, images, message):
    with pytest.raises(ValueError, match=message):
        kind(linear, **options).fit_transform(images)


def test_requests_that_cannot_be_met_are_refused():
    with pytest.raises(ValueError, match="too few for an image's 48 superpixels"):
        ImageLIMEExplainer(linear, n_samples=50, segmentation="grid", n_segments=48).fit_transform(
            X
        )
    with pytest.raises(ValueError, match="dtype uint8, but the images of fit had float64"):
        ImageLIMEExplainer(linear).fit(X).transform(X.astype(np.uint8))
    large = np.zeros((50, 224, 224), dtype=np.uint8)
    explainer = ImageSHAPExplainer(lambda images: flat(images)[:, :1000], top_k=1000).fit(large)
    with pytest.raises(ValueError, match=r"20\.1 GB"):
        explainer.transform(large)
    with pytest.raises(ValueError, match="50,176 superpixels"):
        explainer.explain(large[:1], segments=np.arange(224**2).reshape(1, 224, 224))


def test_a_missing_extra_is_named_with_its_install_command(monkeypatch):
    for module in ("neural", "images._segments"):
        monkeypatch.setattr(f"sklearn_xai.{module}.find_spec", lambda name: None)
    with pytest.raises(ImportError, match=r'pip install "sklearn_xai\[torch\]"'):
        from sklearn_xai.neural import GradCAM  # noqa: F401
    with pytest.raises(ImportError, match=r'pip install "sklearn_xai\[images\]"'):
        ImageLIMEExplainer(linear).fit(X)
    ImageLIMEExplainer(linear, segmentation="grid").fit(X)


def test_importing_the_modules_loads_no_extra():
    script = "import sys, sklearn_xai.images, sklearn_xai.neural; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"torch", "skimage", "keras"} & set(loaded)
