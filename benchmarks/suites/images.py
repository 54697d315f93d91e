"""LIME and SHAP on CIFAR-size images, at the same count of samples and the same superpixels.

The networks, and SHAP's peer, need the extra `bench-torch`.
"""

from importlib.util import find_spec

import numpy as np
from skimage import data, segmentation, transform
from sklearn.linear_model import LogisticRegression

from benchmarks.harness import best_time, duration
from sklearn_xai.images import ImageLIMEExplainer, ImageSHAPExplainer

N_SAMPLES = 1000
FILL = 0.5


def run(bench):
    pictures = [data.cat(), data.astronaut(), data.coffee(), data.rocket()]
    X = np.float32([transform.resize(picture, (32, 32)) for picture in pictures])
    rng = np.random.default_rng(0)
    linear = LogisticRegression().fit(rng.random((100, 3072), np.float32), np.arange(100) % 10)

    def on_pixels(images):
        return linear.predict_proba(images.reshape(len(images), -1))

    every_race(bench, "logistic regression", X, on_pixels)
    for name in ("CNN", "ResNet-8") if find_spec("torch") else ():
        every_race(bench, name, X, as_function(name))


def as_function(name):
    import torch

    from benchmarks.networks import network

    model = network(name)

    def predict(images):
        with torch.inference_mode():
            return model(torch.from_numpy(images).permute(0, 3, 1, 2)).numpy()

    return predict


def every_race(bench, name, X, model):
    for method in (lime, shap) if find_spec("captum") else (lime,):
        method(bench, name, X, model)
        method(bench, name, X[:1], model)
        method(bench, name, X[:1], model, n_classes=10)
    if bench.wants(work := f"The model alone, {name}, {N_SAMPLES} images"):
        batches = np.tile(X, (N_SAMPLES // 100, 100 // len(X), 1, 1, 1))
        bench.row(work, duration(best_time(lambda: list(map(model, batches)))[0]), "", "", "")


def title(method, name, X, n_classes):
    work = f"Image {method}, {name}, {len(X)} image{'s' * (len(X) > 1)} × {N_SAMPLES} samples"
    return work if n_classes == 1 else f"{work}, {n_classes} classes"


def segment(image):
    return segmentation.slic(image, 25, 20, start_label=0)


def agree(explanation, theirs, least=0.98):
    """`theirs` has each image's values, (n_segments, n_classes)."""
    ours = np.concatenate([explanation.segment_values(i) for i in range(len(explanation))])
    return np.corrcoef(ours.ravel(), np.concatenate(theirs).ravel())[0, 1] > least


def lime(bench, name, X, model, n_classes=1):
    from lime.lime_image import LimeImageExplainer

    options = {"segmentation": segment, "fill": FILL, "top_k": n_classes}
    explainer = ImageLIMEExplainer(model, n_samples=N_SAMPLES, **options)

    def by_lime(image):
        found = LimeImageExplainer(feature_selection="none", random_state=0).explain_instance(
            image,
            model,
            segmentation_fn=segment,
            num_samples=N_SAMPLES,
            hide_color=FILL,
            top_labels=n_classes,
            batch_size=100,
        )
        return np.transpose([[w for _, w in sorted(found.local_exp[k])] for k in found.top_labels])

    bench.race(
        title("LIME", name, X, n_classes),
        lambda: explainer.fit(X).explain(X),
        {"lime": lambda: list(map(by_lime, X))},
        agree=agree,
    )


def shap(bench, name, X, model, n_classes=1):
    import torch
    from captum.attr import KernelShap
    from shap import KernelExplainer

    options = {"segmentation": segment, "fill": FILL, "top_k": n_classes}
    explainer = ImageSHAPExplainer(model, max_evals=N_SAMPLES, **options)

    def top_classes(image):
        return np.argsort(-model(image[None])[0])[:n_classes]

    def by_shap(image):
        labels, classes = segment(image), top_classes(image)

        def masked(shown):
            parts = np.split(shown > 0, range(100, len(shown), 100))
            batches = (np.where(part[:, labels, None], image, FILL) for part in parts)
            return np.concatenate([model(batch)[:, classes] for batch in batches])

        everything = np.ones(labels.max() + 1)
        peer = KernelExplainer(masked, 0 * everything[None])
        return peer.shap_values(everything, nsamples=N_SAMPLES, l1_reg=0).reshape(-1, n_classes)

    def by_captum(image):
        peer = KernelShap(lambda batch: torch.from_numpy(model(batch.numpy())))
        options = {
            "baselines": FILL,
            "feature_mask": torch.from_numpy(segment(image))[None, ..., None],
            "n_samples": N_SAMPLES,
            "perturbations_per_eval": 100,
            "return_input_shape": False,
        }
        inputs, classes = torch.from_numpy(image[None]), top_classes(image).tolist()
        return torch.cat([peer.attribute(inputs, target=k, **options) for k in classes]).T

    bench.race(
        title("SHAP", name, X, n_classes),
        lambda: explainer.fit(X).explain(X),
        {"shap": lambda: list(map(by_shap, X)), "captum": lambda: list(map(by_captum, X))},
        agree=lambda ours, theirs: agree(ours, theirs, least=0.9),
    )
