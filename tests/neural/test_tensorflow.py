"""Keras models on TensorFlow, against closed forms and the models' own outputs."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

pytest.importorskip("tensorflow")
if pytest.importorskip("keras").backend.backend() != "tensorflow":
    pytest.skip("Keras has another backend.", allow_module_level=True)

import keras
import tensorflow as tf
from keras import layers, ops

import sklearn_xai
from sklearn_xai import images
from sklearn_xai.neural import (
    DeepSHAPExplainer,
    GradCAM,
    GradientSHAPExplainer,
    GuidedBackprop,
    GuidedGradCAM,
)
from tests.support import keras_models as models
from tests.support.keras_models import IMAGE, SEQUENCE, chain, functional, noise, outputs, tokens

pytestmark = pytest.mark.filterwarnings("ignore:.*maps are all zero")

IMAGES = noise(3, *IMAGE)
KINDS = [DeepSHAPExplainer, GradientSHAPExplainer, GradCAM, GuidedBackprop, GuidedGradCAM]


def assert_adds_up(model, background, X, tolerance=1e-4, kind=DeepSHAPExplainer, **options):
    explanation = kind(model, output=0, **options).fit(background).explain(X)
    rise = np.float32(outputs(model, X))[:, 0] - np.float32(outputs(model, background))[:, 0].mean()
    assert np.abs(rise).max() > 1e-3
    total = explanation.values.reshape(len(X), -1).sum(axis=1)
    assert_allclose(total, rise, atol=tolerance * np.abs(rise).max())
    return explanation


class Branching(layers.Layer):
    def call(self, x):
        x = ops.cond(ops.shape(x)[0] > 0, lambda: ops.tanh(x), lambda: x)
        return tf.reshape(x, (x.shape[0] * 1, -1))


LAYERS = {
    "transposed": (IMAGE, lambda x: layers.Conv2DTranspose(2, 3, 2, activation="selu")(x)),
    "dilated": (IMAGE, lambda x: layers.DepthwiseConv2D(3, dilation_rate=2, activation="mish")(x)),
    "grouped": (IMAGE, lambda x: layers.Conv2D(6, 3, groups=3, activation="hard_silu")(x)),
    "channels first": ((2, 6, 6), lambda x: layers.Conv2D(2, 3, data_format="channels_first")(x)),
    "resized": (IMAGE, lambda x: layers.AveragePooling2D(3)(layers.Resizing(7, 7)(x))),
    "padded": (IMAGE, lambda x: layers.UpSampling2D()(layers.ZeroPadding2D()(x))),
    "augmented": (IMAGE, lambda x: layers.RandomFlip()(layers.GaussianNoise(1.0)(x))),
    "volume": ((4, 4, 4, 2), lambda x: layers.MaxPooling3D(3, 1)(layers.Conv3D(2, 1)(x))),
    "group norm": (SEQUENCE, lambda x: layers.GroupNormalization(2)(layers.PReLU()(x))),
    "unit norm": (SEQUENCE, lambda x: layers.UnitNormalization()(x)),
    "softmax": (SEQUENCE, lambda x: layers.Softmax((1, 2))(x) + ops.log_softmax(x, axis=1)),
    "extremes": (SEQUENCE, lambda x: layers.Maximum()([x, -x[:, ::-1]]) + ops.min(x, 2, True)),
    "dot attention": (SEQUENCE, lambda x: layers.Attention()([x, x], use_causal_mask=True)),
    "additive attention": (SEQUENCE, lambda x: layers.AdditiveAttention()([x, x])),
    "steps": (SEQUENCE, lambda x: layers.TimeDistributed(layers.Dense(2, "relu"))(x)),
    "simple": (SEQUENCE, lambda x: layers.SimpleRNN(2, go_backwards=True, dropout=0.5)(x)),
    "frozen": (SEQUENCE, lambda x: ops.stop_gradient(ops.tanh(x))),
}


@pytest.mark.parametrize("name", LAYERS)
def test_deep_shap_adds_up_through(name):
    shape, forward = LAYERS[name]
    model = functional(shape, lambda x: layers.Dense(2)(layers.Flatten()(forward(x))))
    assert_adds_up(model, noise(3, *shape), noise(2, *shape, seed=1))


def test_a_subclassed_model_may_branch_and_use_the_batch_size():
    class Custom(keras.Model):
        def __init__(self):
            super().__init__()
            self.first, self.last = Branching(), layers.Dense(2)

        def call(self, x):
            return self.last(self.first(x))

    model = Custom()
    model(noise(1, 4))
    assert_adds_up(models.seeded(model), noise(3, 4), noise(2, 4, seed=1))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-6), ("mixed_float16", 0.02)])
def test_other_precisions_add_up(dtype, tolerance):
    model = chain((4,), layers.Dense(8, "tanh", dtype=dtype), layers.Dense(2, dtype=dtype))
    assert_adds_up(model, noise(3, 4), noise(2, 4, seed=1), tolerance)


@pytest.mark.parametrize(
    "function", [ops.sort, ops.round, lambda x: x * ops.cast(x > 0, x.dtype)], ids=range(3)
)
def test_a_layer_without_a_rule_is_named(function):
    inner = chain((4,), layers.Lambda(function, name="odd"))
    inner.name = "inner"
    with pytest.raises(ValueError, match=r"no rule .* in the layer 'inner\.odd'"):
        DeepSHAPExplainer(chain((4,), inner, layers.Dense(1))).fit(noise(5, 4)).explain(noise(5, 4))


def test_gradient_shap_refuses_a_jump():
    model = chain((4,), layers.Lambda(lambda x: x + ops.round(x), name="odd"), layers.Dense(1))
    with pytest.raises(ValueError, match=r"gradient does not show.*layer 'odd'"):
        GradientSHAPExplainer(model).fit(noise(9, 4))


def test_grad_cam_is_the_class_activation_map_before_a_global_pool():
    model = models.cnn()
    features = keras.Model(model.inputs, model.get_layer("last").output)([IMAGES]).numpy()
    coarse = features @ model.layers[-1].kernel.numpy()[:, 1:2] / 9
    explainer = GradCAM(model, output=1, response_method="raw", positive_only=False).fit(IMAGES)
    assert explainer.layers_ == ["last"]
    expected = tf.image.resize(coarse, IMAGE[:2])[..., 0]
    assert_allclose(explainer.explain(IMAGES).values, expected, atol=1e-5)


def test_grad_cam_reaches_into_a_nested_model():
    model = models.nested()
    expected = GradCAM(model).fit_transform(IMAGES)
    assert expected.any()
    for layer in ("backbone", "backbone.last", "last", model.layers[0].get_layer("last")):
        assert_allclose(GradCAM(model, layer=layer).fit_transform(IMAGES), expected)


@pytest.mark.parametrize("kind", KINDS)
def test_a_function_picks_one_of_several_outputs(kind):
    one = models.cnn()
    both = functional(IMAGE, lambda x: {"box": x[:, 0, 0], "label": one(x)})
    with pytest.raises(TypeError, match=r"returned a dict.*model\(x\)\['box'\]"):
        kind(both).fit(IMAGES)
    picked = kind(lambda x: both(x)["label"]).fit_transform(IMAGES)
    assert_allclose(picked, kind(one).fit_transform(tf.constant(IMAGES)), atol=1e-6)


def test_several_inputs_are_refused_with_a_remedy_that_works():
    code, number = keras.Input((1,), dtype="int32", name="code"), keras.Input((2,), name="number")
    joined = layers.Concatenate()([layers.Flatten()(layers.Embedding(5, 3)(code)), number])
    model = models.seeded(keras.Model([code, number], layers.Dense(1)(joined)))
    X = np.column_stack([np.arange(10) % 5, noise(10, 2)])
    for kind in KINDS:
        with pytest.raises(TypeError, match=r"several inputs, \['code', 'number'\].*lambda x"):
            kind(model).fit([X[:, :1], X[:, 1:]])
    exact = sklearn_xai.SHAPExplainer(lambda x: model([x[:, :1], x[:, 1:]]).numpy())
    for kind in KINDS[:2]:
        found = kind(lambda x: model([x[:, :1], x[:, 1:]])).fit_transform(X)
        assert_allclose(found, exact.fit_transform(X), atol=1e-5)


def test_the_softmax_after_an_embedding_is_seen():
    model = keras.Sequential([models.text_cnn(), layers.Softmax()])
    assert DeepSHAPExplainer(model).fit(tokens(4)).explain(tokens(1)).scale == "probability"


@pytest.mark.parametrize("method", ["auto", "raw"])
def test_gradient_shap_is_the_same_in_an_optimised_graph(method):
    model, options = models.cnn(), {"n_samples": 600, "response_method": method, "top_k": 2}
    expected = GradientSHAPExplainer(model, batch_size=300, **options).fit_transform(IMAGES)
    explainer = GradientSHAPExplainer(model, **options)
    assert_allclose(explainer.fit_transform(IMAGES), expected, atol=1e-5)
    assert explainer._network.framework._optimised


def test_padding_that_no_row_uses_gets_nothing():
    background, X = (np.pad(tokens(4, seed)[:, :-1], ((0, 0), (0, 1))) for seed in (0, 1))
    values = assert_adds_up(models.text_lstm(), background, X).values
    assert not values[:, -1].any()


@pytest.mark.parametrize("kind", KINDS)
def test_the_model_and_tensorflow_are_left_as_they_were(kind):
    model = models.cnn()

    def state():
        with tf.GradientTape() as tape:
            tape.watch(x := tf.constant(IMAGES))
            output = model(x)[:, 0]
        attributes = [sorted(vars(layer)) for layer in (model, *model.layers)]
        return attributes, [w.tolist() for w in model.get_weights()], tape.gradient(output, x)

    before, explainer = state(), kind(model).fit(IMAGES)
    expected = explainer.transform(IMAGES)
    with ThreadPoolExecutor(3) as pool:
        at_once = np.concatenate(list(pool.map(explainer.transform, IMAGES[:, None])))
    assert_allclose(at_once, expected, atol=1e-5)
    assert state()[:2] == before[:2]
    assert_array_equal(state()[2], before[2])


def test_a_layer_in_training_mode_is_refused_and_learns_nothing():
    model = chain((4,), layers.BatchNormalization(), layers.Dense(1))
    before = model.get_weights()
    with pytest.raises(ValueError, match="with the rest of the batch"):
        DeepSHAPExplainer(lambda x: model(x, training=True)).fit(noise(5, 4))
    assert all(map(np.array_equal, model.get_weights(), before))


@pytest.mark.parametrize(
    ("kind", "make", "X"),
    [(GuidedGradCAM, models.cnn, IMAGES), (DeepSHAPExplainer, models.text_cnn, tokens(4))],
)
def test_an_explainer_can_be_stored_and_copied(kind, make, X):
    explainer = kind(make()).fit(X)
    stored = pickle.dumps(explainer)
    assert b"sklearn_xai._" not in stored
    for twin in (pickle.loads(stored), copy.deepcopy(explainer).set_params(n_jobs=2)):
        assert_allclose(twin.transform(X), explainer.transform(X), atol=1e-6)


def test_probabilities_are_added_to_logits():
    logits = chain((4,), layers.Dense(5, "relu"), layers.Dense(3))
    X, whole = noise(5, 4), keras.Sequential([logits, layers.Softmax()])
    found = DeepSHAPExplainer(logits, response_method="predict_proba").fit_transform(X)
    assert_allclose(found, DeepSHAPExplainer(whole).fit_transform(X), atol=1e-6)


def test_every_tabular_method_takes_the_model(capsys):
    model, X = chain((4,), layers.Dense(1)), pd.DataFrame(noise(20, 4), columns=list("abcd"))
    expected = (X - X.mean()) * model.get_weights()[0][:, 0]
    for kind in (DeepSHAPExplainer, GradientSHAPExplainer, sklearn_xai.SHAPExplainer):
        assert_allclose(kind(model).fit_transform(X), expected, atol=1e-5)
    assert sklearn_xai.LIMEExplainer(model).fit(X).transform(X[:2]).shape == (2, 4)
    importance = sklearn_xai.PermutationImportance(model).fit(X, expected.sum(axis=1))
    assert importance.feature_importances_.argmax() == expected.std().argmax()
    assert not capsys.readouterr().out


@pytest.mark.parametrize("kind", [images.ImageSHAPExplainer, images.ImageLIMEExplainer])
@pytest.mark.parametrize("method", ["auto", "raw"])
def test_superpixel_methods_take_the_model(kind, method):
    model, options = models.cnn(), {"segmentation": "grid", "n_segments": 4}
    found = kind(model, response_method=method, **options).fit(IMAGES).explain(IMAGES)
    expected = GradCAM(model, response_method=method).fit(IMAGES).explain(IMAGES)
    assert found.scale == expected.scale
    assert_allclose(found.predictions, expected.predictions, atol=1e-5)


def test_a_data_set_is_refused_with_the_remedy():
    with pytest.raises(TypeError, match=r"np\.concatenate"):
        GradCAM(models.cnn()).fit(tf.data.Dataset.from_tensor_slices(IMAGES).batch(2))
