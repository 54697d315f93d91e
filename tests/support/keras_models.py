"""Small Keras models with fixed weights, which are the same on every backend."""

import numpy as np
import pytest

pytest.importorskip("keras")

import keras
from keras import layers, ops

IMAGE, SEQUENCE, N_TOKENS = (10, 10, 3), (5, 4), 6


def seeded(model):
    rng = np.random.default_rng(0)
    for weight in model.weights:
        fan_in = np.prod(weight.shape[:-1]) if "embedding" not in weight.path else 1
        values = rng.normal(size=weight.shape) * (1.4 / np.sqrt(fan_in) if weight.ndim > 1 else 0.3)
        weight.assign(1 + np.abs(values) if weight.name in ("gamma", "moving_variance") else values)
    return model


def chain(shape, *parts, dtype=None):
    return seeded(keras.Sequential([keras.Input(shape, dtype=dtype), *parts]))


def functional(shape, forward, dtype=None):
    return seeded(keras.Model(x := keras.Input(shape, dtype=dtype), forward(x)))


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def tokens(n_rows, seed=0):
    """Ids from 1 to 19, padded with 0 to the same length."""
    rng = np.random.default_rng(seed)
    is_token = np.arange(N_TOKENS) < rng.integers(2, N_TOKENS + 1, size=(n_rows, 1))
    return rng.integers(1, 20, size=(n_rows, N_TOKENS)) * is_token


def outputs(model, X):
    return ops.convert_to_numpy(model(X, training=False))


def cnn():
    return chain(
        IMAGE,
        layers.Rescaling(0.5, 0.1),
        layers.Conv2D(4, 3, activation="relu"),
        layers.BatchNormalization(),
        layers.MaxPooling2D(3, 2, padding="same"),
        layers.Dropout(0.5),
        layers.Conv2D(5, 2, activation="relu", name="last"),
        layers.GlobalAveragePooling2D(),
        layers.Dense(3, activation="softmax"),
    )


def nested():
    """A backbone with a shared layer, a residual sum and a gate, inside a Sequential."""

    def backbone(x):
        x, shared = layers.Conv2D(4, 3, strides=2)(x), layers.Conv2D(4, 3, padding="same")
        x = layers.Add()([x, shared(layers.ReLU(6.0)(shared(layers.ReLU()(x))))])
        gate = layers.Dense(4, "sigmoid")(layers.GlobalAveragePooling2D(keepdims=True)(x))
        return layers.SeparableConv2D(5, 2, activation="silu", name="last")(x * gate)

    inner = functional(IMAGE, backbone)
    inner.name = "backbone"
    return chain(IMAGE, inner, layers.GlobalMaxPooling2D(), layers.Dense(3))


def mlp():
    kinds = "tanh", "gelu", "elu", "softplus", "leaky_relu"
    hidden = [layers.Dense(6, kind) for kind in kinds]
    return chain((4,), *hidden, layers.LayerNormalization(), layers.Dense(1, "sigmoid"))


def recurrent():
    both_ways = layers.Bidirectional(layers.GRU(3, return_sequences=True))
    return chain(SEQUENCE, both_ways, layers.LSTM(3), layers.Dense(2))


def _attend(x):
    x = layers.LayerNormalization()(layers.Add()([x, layers.MultiHeadAttention(2, 3)(x, x)]))
    return layers.Dense(2)(layers.GlobalAveragePooling1D()(x))


def attention():
    return functional(SEQUENCE, _attend)


def text_attention():
    embed = layers.Embedding(20, 4, mask_zero=True)
    return functional((N_TOKENS,), lambda ids: _attend(embed(ids)), "int32")


def text_lstm():
    parts = layers.Embedding(20, 4, mask_zero=True), layers.LSTM(3), layers.Dense(2)
    return chain((N_TOKENS,), *parts, dtype="int32")


def text_cnn():
    parts = layers.Conv1D(4, 2, activation="relu"), layers.MaxPooling1D(), layers.Flatten()
    return chain((N_TOKENS,), layers.Embedding(20, 4), *parts, layers.Dense(2))


MODELS = [cnn, nested, mlp, recurrent, attention, text_attention, text_lstm, text_cnn]


def inputs_for(make, model, n_rows, seed=0):
    if make.__name__.startswith("text"):
        return tokens(n_rows, seed)
    return noise(n_rows, *model.input_shape[1:], seed=seed)
