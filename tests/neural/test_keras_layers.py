"""Masks, codes and custom layers in Keras models, on whichever backend is in use."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

pytest.importorskip("keras")

import keras
from keras import layers, ops

from sklearn_xai import SHAPExplainer
from sklearn_xai.neural import DeepSHAPExplainer, GradCAM, GradientSHAPExplainer
from tests.support import keras_models as models
from tests.support.keras_models import IMAGE, SEQUENCE, chain, functional, noise, outputs, tokens

# Keras itself gives this warning for its recurrent layers, which do use the mask.
pytestmark = pytest.mark.filterwarnings("ignore:.*was passed an input with a mask")

SHAP = pytest.mark.parametrize("kind", [DeepSHAPExplainer, GradientSHAPExplainer])


def padded(lengths, value=0.0, seed=0):
    X = noise(len(lengths), *SEQUENCE, seed=seed)
    X[np.arange(SEQUENCE[0]) >= np.array(lengths)[:, None]] = value
    return X


def rise(model, background, X):
    return np.float32(outputs(model, X))[:, 0] - np.float32(outputs(model, background))[:, 0].mean()


@pytest.mark.parametrize(
    ("kind", "tolerance"), [(DeepSHAPExplainer, 1e-5), (GradientSHAPExplainer, 0.01)]
)
@pytest.mark.parametrize("lengths", [[4, 2, 3], [5, 5]], ids=["padded", "not padded"])
def test_masked_sequences_add_up_whatever_the_mask_value(kind, tolerance, lengths):
    found = []
    for value in (0.0, -999.9):
        model = chain(SEQUENCE, layers.Masking(value), layers.GRU(3), layers.Dense(2))
        background, X = padded(lengths, value), padded([1, 4, 3, 4], value, seed=1)
        found.append(kind(model, output=0).fit(background).explain(X).values)
        assert_allclose(found[-1].sum(axis=(1, 2)), rise(model, background, X), atol=tolerance)
    assert_allclose(*found, atol=1e-5)
    assert not found[0][:, max(lengths) :].any()


@SHAP
def test_a_masked_mean_has_its_closed_form_where_the_lengths_agree(kind):
    model = chain(SEQUENCE, layers.Masking(), layers.GlobalAveragePooling1D(), layers.Dense(1))
    background, X = padded([3, 3]), padded([3, 5], seed=1)
    explainer = pickle.loads(pickle.dumps(kind(model).fit(background)))
    expected = (X[0] - background.mean(axis=0)) * model.get_weights()[0][:, 0] / 3
    assert_allclose(explainer.explain(X).values[0], expected, atol=1e-6)


@pytest.mark.parametrize("lengths", [([5, 5], [5, 2]), ([5, 2], [5, 5])])
def test_gradient_shap_refuses_a_mask_that_it_cannot_follow(lengths):
    def masked_sum(x):
        is_step = ops.cast(ops.any(ops.not_equal(x, 0), -1, keepdims=True), "float32")
        return ops.sum(layers.Dense(1, "sigmoid")(x) * is_step, 1)

    background, X = map(padded, lengths)
    with pytest.raises(ValueError, match="gradient does not show"):
        GradientSHAPExplainer(functional(SEQUENCE, masked_sum)).fit(background).explain(X)


@SHAP
def test_a_model_may_use_only_the_codes_of_a_table(kind):
    model = functional((2,), lambda x: layers.Embedding(4, 1)(x[:, 0]))
    X = np.column_stack([np.arange(8) % 4, noise(8)])
    expected = np.column_stack([rise(model, X, X), np.zeros(8)])
    assert_allclose(kind(model).fit_transform(X), expected, atol=1e-6)


@pytest.mark.parametrize("pool", [(2, 2, "valid"), (3, 2, "same")])
def test_a_max_pool_straight_after_a_relu_has_the_same_rule(pool):
    def values(*between):
        parts = layers.Conv2D(3, 3, activation="relu"), *between, layers.MaxPooling2D(*pool)
        model = chain(IMAGE, *parts, layers.Flatten(), layers.Dense(2))
        return DeepSHAPExplainer(model).fit_transform(noise(4, *IMAGE).clip(0.5))

    assert_allclose(values(), values(layers.Rescaling(1.0)), atol=1e-5)


def test_large_ids_are_not_rounded():
    parts = layers.Lambda(lambda x: x % 7), layers.Embedding(7, 1), layers.Flatten()
    model, X = chain((1,), *parts, dtype="int32"), 2**25 + np.arange(7)[:, None]
    with pytest.raises(ValueError, match=r"above 2\*\*24"):
        DeepSHAPExplainer(model).fit(X)
    values = SHAPExplainer(lambda x: outputs(model, x)).fit_transform(X)
    assert_allclose(values[:, 0], rise(model, X, X), atol=1e-6)


@pytest.mark.parametrize(
    ("make", "policy", "X", "tolerance"),
    [
        (models.cnn, "mixed_bfloat16", noise(6, *IMAGE), 0.05),
        (models.text_attention, "mixed_float16", tokens(6), 0.01),
    ],
)
def test_deep_shap_adds_up_in_mixed_precision(make, policy, X, tolerance):
    keras.config.set_dtype_policy(policy)
    try:
        model = make()
    finally:
        keras.config.set_dtype_policy("float32")
    values = DeepSHAPExplainer(model, output=0).fit_transform(X)
    expected = rise(model, X, X)
    assert_allclose(values.sum(axis=1), expected, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize(("keys", "names"), [([0, 1], r"\[0, 1\]"), ("ab", r"\['a', 'b'\]")])
def test_a_subclassed_model_with_several_inputs_is_refused_by_name(keys, names):
    class Product(keras.Model):
        def build(self, input_shape):
            pass

        def call(self, inputs):
            return inputs[keys[0]] * inputs[keys[1]]

    model, X = Product(), noise(4, 3)
    model(dict.fromkeys(keys, X) if keys == "ab" else [X, X])
    with pytest.raises(TypeError, match=f"several inputs, {names}"):
        DeepSHAPExplainer(model).fit([X, X])


def test_the_predict_method_is_refused():
    with pytest.raises(TypeError, match="Pass the Keras model itself"):
        DeepSHAPExplainer(models.mlp().predict).fit(noise(3, 4))


def test_grad_cam_reaches_into_a_custom_layer():
    class Block(layers.Layer):
        def __init__(self):
            super().__init__(name="block")
            self.parts = [layers.Conv2D(3, 3, name="inner"), layers.GlobalAveragePooling2D()]

        def call(self, x):
            return self.parts[1](self.parts[0](x))

    model, X = chain(IMAGE, Block(), layers.Dense(2)), noise(2, *IMAGE)
    flat = keras.Sequential([*model.layers[0].parts, model.layers[1]])
    explainer = GradCAM(model, positive_only=False).fit(X)
    assert explainer.layers_ == ["block.inner"]
    assert_allclose(explainer.transform(X), GradCAM(flat, positive_only=False).fit_transform(X))


def test_a_padding_layer_is_no_stage():
    parts = layers.Conv2D(2, 1, name="a"), layers.ZeroPadding2D(), layers.Conv2D(2, 3, 2, name="b")
    model = chain(IMAGE, *parts, layers.Flatten(), layers.Dense(2))
    assert GradCAM(model, layer="stages").fit(noise(2, *IMAGE)).layers_ == ["a", "b"]
