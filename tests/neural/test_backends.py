"""The same Keras weights give the same values on TensorFlow and on PyTorch.

Keras has one backend for each process, so both are compared with a file. To write it again, run
`KERAS_BACKEND=torch python -m tests.neural.test_backends`.
"""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

pytest.importorskip("keras")

from sklearn_xai import neural
from tests.support.keras_models import MODELS, inputs_for, outputs

FILE = Path(__file__).with_name("keras_values.npz")
METHODS = {
    "deep": (neural.DeepSHAPExplainer, {}),
    "gradient": (neural.GradientSHAPExplainer, {"n_samples": 64}),
    "cam": (neural.GradCAM, {"positive_only": False}),
    "guided": (neural.GuidedBackprop, {"response_method": "raw"}),
    "guided_cam": (neural.GuidedGradCAM, {"positive_only": False}),
}


def explanations(make):
    model = make()
    background, X = inputs_for(make, model, 4), inputs_for(make, model, 2, seed=1)
    found = {
        name: kind(model, output=0, **options).fit(background, [0.5] * 4).explain(X)
        for name, (kind, options) in METHODS.items()
        if X.ndim == 4 or name in ("deep", "gradient")
    }
    return found, outputs(model, X)[:, 0] - outputs(model, background)[:, 0].mean()


@pytest.mark.parametrize("make", MODELS)
def test_values_add_up_and_are_those_of_the_other_backend(make):
    found, rise = explanations(make)
    for name, tolerance in [("deep", 1e-4), ("gradient", 0.1)]:
        values = found[name].values.reshape(2, -1)
        assert_allclose(values.sum(axis=1), rise, atol=tolerance * np.abs(rise).max())
    with np.load(FILE) as stored:
        for name, explanation in found.items():
            expected = stored[f"{make.__name__} {name}"]
            assert np.abs(expected).max() > 0
            assert_allclose(explanation.values, expected, atol=1e-4 * np.abs(expected).max())


if __name__ == "__main__":
    arrays = {
        f"{make.__name__} {name}": explanation.values.astype(np.float32)
        for make in MODELS
        for name, explanation in explanations(make)[0].items()
    }
    np.savez_compressed(FILE, **arrays)
