"""Train a small ResNet on CIFAR-10 images, and show LIME beside SHAP for its two best guesses.

Needs sklearn_xai[torch,images], and an .npz file with `images` (n, 32, 32, 3) of uint8, `labels`
and `class_names`.

CIFAR-10: Krizhevsky (2009), Learning Multiple Layers of Features from Tiny Images.
"""

import argparse

import numpy as np
import torch
from _resnet import resnet8
from sklearn.model_selection import train_test_split

from sklearn_xai import plots
from sklearn_xai.images import ImageLIMEExplainer, ImageSHAPExplainer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", help="the .npz file")
parser.add_argument("--epochs", type=int, default=30)
parser.add_argument("--images", type=int, default=5, help="how many to explain")
parser.add_argument("--out", default="cifar.png")
options = parser.parse_args()

cifar = np.load(options.data)
X, y = cifar["images"].transpose(0, 3, 1, 2).astype(np.float32) / 255, cifar["labels"]
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.1, stratify=y, random_state=0)

torch.manual_seed(0)
model = resnet8()
pairs = torch.utils.data.TensorDataset(torch.tensor(X_train), torch.tensor(y_train))
batches = torch.utils.data.DataLoader(pairs, batch_size=64, shuffle=True)
optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.1)
schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, options.epochs * len(batches))
for _ in range(options.epochs):
    for images, labels in batches:
        images = images.flip(3) if torch.rand(1) < 0.5 else images
        images = images.roll(torch.randint(-3, 4, (2,)).tolist(), (2, 3))
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimiser.step()
        schedule.step()

shared = {"class_names": cifar["class_names"], "top_k": 2, "response_method": "predict_proba"}
lime = ImageLIMEExplainer(model, **shared).fit(X_train)
shap = ImageSHAPExplainer(model, **shared).fit(X_train)
print(f"Held-out accuracy: {np.mean(shap.predict(X_test).argmax(axis=1) == y_test):.0%}")

shown = X_test[: options.images]
explanations = [lime.explain(shown), shap.explain(shown)]
agreement = np.corrcoef([explanation.values.ravel() for explanation in explanations])[0, 1]
print(f"Correlation of LIME and SHAP: {agreement:.2f}")
plots.image_grid(explanations)[0, 0].figure.savefig(options.out, dpi=120)
