"""LIME on CIFAR-size images, at the same count of samples. The networks need the extra `torch`."""

from importlib.util import find_spec

import numpy as np
from skimage import data, segmentation, transform
from sklearn.linear_model import LogisticRegression

from benchmarks.harness import best_time, duration
from sklearn_xai.images import ImageLIMEExplainer

N_SAMPLES = 1000


def run(bench):
    pictures = [data.cat(), data.astronaut(), data.coffee(), data.rocket()]
    X = np.float32([transform.resize(picture, (32, 32)) for picture in pictures])
    rng = np.random.default_rng(0)
    linear = LogisticRegression().fit(rng.random((100, 3072), np.float32), np.arange(100) % 10)

    def on_pixels(images):
        return linear.predict_proba(images.reshape(len(images), -1))

    lime(bench, "logistic regression", X, on_pixels)
    for name in ("CNN", "ResNet-8") if find_spec("torch") else ():
        lime_of_network(bench, name, X)


def lime_of_network(bench, name, X):
    import torch

    from benchmarks.networks import network

    model = network(name)

    def predict(images):
        with torch.inference_mode():
            return model(torch.from_numpy(images).permute(0, 3, 1, 2)).numpy()

    lime(bench, name, X, predict)
    work, batches = f"{name} alone on as many images", np.tile(X, (len(X) * 10, 25, 1, 1, 1))
    if bench.wants(work):
        seconds, _ = best_time(lambda: list(map(predict, batches)))
        bench.row(work, duration(seconds), "", "", "")


def lime(bench, name, X, model):
    from lime.lime_image import LimeImageExplainer

    def segment(image):
        return segmentation.slic(image, 25, 20, start_label=0)

    def ours():
        explainer = ImageLIMEExplainer(model, n_samples=N_SAMPLES, segmentation=segment, fill=0.5)
        return explainer.fit(X).explain(X)

    def by_lime():
        options = {"num_samples": N_SAMPLES, "hide_color": 0.5, "top_labels": 1, "batch_size": 100}
        peer = LimeImageExplainer(feature_selection="none", random_state=0)
        return [peer.explain_instance(x, model, segmentation_fn=segment, **options) for x in X]

    def agree(explanation, theirs):
        weights = [w for each in theirs for _, w in sorted(each.local_exp[each.top_labels[0]])]
        values = np.concatenate([explanation.segment_values(i) for i in range(len(X))])
        return np.corrcoef(values, weights)[0, 1] > 0.98

    work = f"Image LIME, {name}, {len(X)} images × {N_SAMPLES} samples"
    bench.race(work, ours, {"lime": by_lime}, agree=agree)
