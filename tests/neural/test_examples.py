"""The image examples run, at small sizes, and draw their pictures."""

import subprocess
import sys
from pathlib import Path

import pytest
from matplotlib.image import imread

from tests.support.datasets import data_file

pytest.importorskip("torch")

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name, *arguments):
    command = [sys.executable, EXAMPLES / name, *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_lime_and_shap_agree_on_a_trained_resnet(tmp_path):
    data, picture = data_file("cifar10_sample.npz"), tmp_path / "cifar.png"
    printed = run("cifar_lime_and_shap.py", data, "--epochs=2", "--images=2", "--out", picture)
    assert float(printed.split()[-1]) > 0.7
    assert imread(picture).std() > 0.1


def test_the_pretrained_resnet_sees_a_cat(tmp_path):
    pytest.importorskip("huggingface_hub")
    printed = run("cat_every_method.py", "--size=128", "--samples=130", "--out", tmp_path / "cat")
    assert "cat']" in printed or "tabby" in printed
    assert [imread(path).std() > 0.1 for path in tmp_path.glob("*.png")] == [True] * 3
