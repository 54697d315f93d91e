"""The guide's Seoul figures are what its example prints."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
from matplotlib.image import imread

from tests.support.datasets import data_file
from tests.support.versions import need_scikit_learn

ROOT = Path(__file__).parents[2]


def test_the_guide_shows_what_the_example_computes(tmp_path):
    need_scikit_learn("1.9", "The model of the guide")
    script, picture = ROOT / "examples" / "seoul_value_functions.py", tmp_path / "flow.png"
    command = [sys.executable, script, data_file("SeoulBikeData.csv"), "--out", picture]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    guide = (ROOT / "docs" / "value_functions.md").read_text(encoding="utf-8")
    pattern = r"^(?:marginal|conditional|causal|asymmetric|flow) +([-\d ]+)$"
    computed, shown = (np.loadtxt(re.findall(pattern, text, re.M)) for text in (printed, guide))
    assert computed.shape == (5, 4)
    np.testing.assert_allclose(computed, shown, atol=10)  # Three of its standard errors.
    assert imread(picture).std() > 0.05
