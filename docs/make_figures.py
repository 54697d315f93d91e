"""Redraw the manual's pictures from its examples: `python docs/make_figures.py docs/shap.md ...`.

A picture that a page links right after an example is replaced by the first figure that the example
draws. Pictures elsewhere on a page are left alone.
"""

import doctest
import io
import re
import sys
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.figure import Figure
from PIL import Image

EXAMPLE = re.compile(r"```pycon\n(.*?)```\s*(?:!\[[^]]*\]\((figures/[\w.]+)\))?", re.DOTALL)


def save(figure: Figure, path: Path) -> None:
    """Write a PNG with a palette of 256 colours, which keeps it small."""
    buffer = io.BytesIO()
    figure.savefig(buffer, dpi=100, bbox_inches="tight")
    picture = Image.open(buffer).convert("RGB")
    picture.quantize(256, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)


def redraw(page: Path) -> None:
    """Run a page's examples in order, and save the figures that it shows."""
    namespace = {"__name__": "__main__"}
    for code, picture in EXAMPLE.findall(page.read_text(encoding="utf-8")):
        for example in doctest.DocTestParser().get_examples(code):
            # An example of an error draws nothing, and a skipped one may write files.
            if example.exc_msg is None and not example.options.get(doctest.SKIP):
                exec(example.source, namespace)
        if picture:
            save(plt.figure(plt.get_fignums()[0]), page.parent / picture)
            print(page.parent / picture)
        plt.close("all")


if __name__ == "__main__":
    plt.switch_backend("agg")
    for name in sys.argv[1:] or sys.exit(__doc__):
        redraw(Path(name))
