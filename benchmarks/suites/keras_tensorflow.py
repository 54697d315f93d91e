"""Deep SHAP and Gradient SHAP for Keras on TensorFlow. Needs the extra `bench-tensorflow`.

Both sides do all of the work, and each timing includes setting up the explainer, in which both
trace the model. The rows "after fit" leave that out. In the rows "at equal error", shap gets as
many samples as it needs to be as near to a long run as our default is.
"""

import os
from functools import partial
from importlib.util import find_spec

import numpy as np

from benchmarks.harness import close
from benchmarks.suites.neural import correlated, title

SHAPES = {"MLP": (30,), "CNN": (32, 32, 3), "ResNet-8": (32, 32, 3)}


def run(bench):
    if find_spec("tensorflow") is None:
        bench.row("Skipped: TensorFlow is not installed", "", "", "", "")
        return
    os.environ["KERAS_BACKEND"] = "tensorflow"
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(bench.threads)
    tf.config.threading.set_inter_op_parallelism_threads(bench.threads)
    for method in ("Deep SHAP", "Gradient SHAP"):
        race(bench, method, "MLP", n_inputs=200 if method == "Deep SHAP" else 50)
        race(bench, method, "CNN", n_inputs=10)
        race(bench, method, "ResNet-8", n_inputs=5)


def network(name):
    import keras
    from keras import layers

    def convolved(x, width, strides=1):
        return layers.BatchNormalization()(layers.Conv2D(width, 3, strides, "same")(x))

    keras.utils.set_random_seed(0)
    x = inputs = keras.Input(SHAPES[name])
    if name == "MLP":
        x = layers.Dense(128, "relu")(layers.Dense(128, "relu")(x))
    elif name == "CNN":
        for width in (16, 32):
            x = layers.MaxPooling2D()(layers.Conv2D(width, 3, padding="same", activation="relu")(x))
        x = layers.Flatten()(x)
    else:
        x = layers.ReLU()(convolved(x, 16))
        for width, strides in [(16, 1), (32, 2), (64, 2)]:
            branch = convolved(layers.ReLU()(convolved(x, width, strides)), width)
            x = layers.ReLU()(branch + (x if strides == 1 else layers.Conv2D(width, 1, 2)(x)))
        x = layers.GlobalAveragePooling2D()(x)
    return keras.Model(inputs, layers.Dense(1)(x))


def race(bench, method, name, n_inputs):
    import shap

    from sklearn_xai.neural import DeepSHAPExplainer, GradientSHAPExplainer

    is_deep = method == "Deep SHAP"
    work = title(method, name, n_inputs, 1, " × 100 background" if is_deep else " × 200 samples")
    if not bench.wants(f"{work}, after fit"):
        return
    model, rng = network(name), np.random.default_rng(0)
    X, background = (rng.normal(size=(n, *SHAPES[name])).astype("f4") for n in (n_inputs, 100))
    ours = (DeepSHAPExplainer if is_deep else GradientSHAPExplainer)(model, progress=False)
    peer = partial(shap.DeepExplainer if is_deep else shap.GradientExplainer, model, background)
    agree = partial(close, tolerance=1e-2) if is_deep else partial(correlated, least=0.9)
    bench.race(
        work,
        lambda: ours.fit(background).transform(X),
        {"shap": lambda: peer().shap_values(X)},
        agree=agree,
    )
    if bench.with_peers:
        (fitted := peer()).shap_values(X[:1])
    peers = {"shap": lambda: fitted.shap_values(X)}
    bench.race(f"{work}, after fit", partial(ours.fit(background).transform, X), peers, agree=agree)
    if not is_deep and name != "MLP" and bench.with_peers:
        n_samples = samples_for_equal_error(ours, fitted, background, X[:1])
        bench.race(
            f"{method}, {name}, {n_inputs} inputs at equal error (shap: {n_samples}), after fit",
            partial(ours.transform, X),
            {"shap": lambda: fitted.shap_values(X, nsamples=n_samples)},
            agree=agree,
        )


def samples_for_equal_error(ours, peer, background, X):
    """shap's samples are independent, so its squared error falls as one over their number."""
    from sklearn.base import clone

    truth = clone(ours).set_params(n_samples=4000, random_state=1).fit(background).transform(X)
    our_error = np.mean((ours.transform(X) - truth) ** 2)
    runs = [peer.shap_values(X, rseed=seed).reshape(truth.shape) for seed in range(3)]
    return int(200 * np.mean((np.array(runs) - truth) ** 2) / our_error)
