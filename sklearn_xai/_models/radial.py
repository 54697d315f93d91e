"""Kernel machines with the RBF kernel."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.distance import cdist

from sklearn_xai._models.linear import dense, model_input
from sklearn_xai._typing import Array, Rows


@dataclass(frozen=True)
class Radial:
    """`exp(-gamma * |x - centres|²) @ coefficients + intercept`."""

    centres: Array
    coefficients: Array
    """(n_centres, n_outputs)."""
    intercept: Array
    gamma: float

    def predict(self, encoded: Rows) -> Array:
        step = 1 + 2**16 // max(len(self.centres), 1)
        out = np.tile(self.intercept, (encoded.shape[0], 1))
        for start in range(0, len(out), step):
            kernels = cdist(dense(encoded[start : start + step]), self.centres, "sqeuclidean")
            kernels *= -self.gamma
            out[start : start + step] += np.exp(kernels, out=kernels) @ self.coefficients
        return out

    def take_outputs(self, outputs: Array) -> "Radial":
        coefficients = np.ascontiguousarray(self.coefficients[:, outputs])
        return replace(self, coefficients=coefficients, intercept=self.intercept[outputs])


def read_radial(model: Any, method: str) -> Radial | None:
    """The kernel expansion that `method` computes, if there is one."""
    if getattr(model, "kernel", None) != "rbf":
        return None
    from sklearn import kernel_ridge, svm

    if isinstance(model, kernel_ridge.KernelRidge):
        centres = dense(model.X_fit_)
        coefficients = dense(model.dual_coef_).reshape(len(centres), -1)
        gamma = 1 / centres.shape[1] if model.gamma is None else model.gamma
        return Radial(centres, coefficients, np.zeros(coefficients.shape[1]), gamma)
    if isinstance(model, svm.SVC | svm.NuSVC):
        is_expansion = method == "decision_function" and len(model.classes_) == 2
    elif isinstance(model, svm.OneClassSVM):
        is_expansion = method != "predict"
    else:
        is_expansion = isinstance(model, svm.SVR | svm.NuSVR)
    if not is_expansion:
        return None
    intercept = dense(model.intercept_) + (model.offset_ if method == "score_samples" else 0)
    machine = Radial(dense(model.support_vectors_), dense(model.dual_coef_).T.copy(), intercept, 0)
    if model.gamma == "scale":
        return _with_fitted_gamma(machine, lambda X: getattr(model, method)(model_input(model, X)))
    return replace(
        machine, gamma=1 / model.n_features_in_ if model.gamma == "auto" else model.gamma
    )


def _with_fitted_gamma(machine: Radial, predict: Callable[[Array], Array]) -> Radial:
    """Recover `gamma="scale"`, which the model does not publish, from its predictions."""
    if not len(machine.centres):
        return machine
    spread = machine.centres.var() or 1.0
    probes = machine.centres[:: 1 + len(machine.centres) // 8]
    probes = np.vstack([probes, probes + np.sqrt(spread) / 2])
    target = predict(probes) - machine.intercept
    guess = 1 / (machine.centres.shape[1] * spread)
    distances = guess * cdist(probes, machine.centres, "sqeuclidean")
    coefficients = machine.coefficients[:, 0]

    def misfit(factor: Any) -> Array:
        return np.exp(-factor * distances) @ coefficients - target

    def slope(factor: Array) -> Array:
        return (-distances * np.exp(-factor * distances)) @ coefficients[:, None]

    start = min(np.geomspace(1 / 64, 64, 25), key=lambda factor: np.abs(misfit(factor)).max())
    fit = least_squares(misfit, [start], slope, method="lm", xtol=1e-15, ftol=1e-15, gtol=1e-15)
    return replace(machine, gamma=guess * fit.x[0])
