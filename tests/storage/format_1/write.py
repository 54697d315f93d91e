"""Write the files in this folder. They must come from the release that used format 1, 06d606b:

git worktree add ../released 06d606b
cd ../released && PYTHONPATH=. python ../main/tests/storage/format_1/write.py
"""

import json
import pickle
import sys
from pathlib import Path

import joblib

FOLDER = Path(__file__).resolve().parent


def main():
    import sklearn_xai

    assert not hasattr(sklearn_xai, "load"), "This is not the release that wrote format 1."
    # The files name the module that holds their functions, as the tests import it.
    sys.path.insert(0, str(FOLDER.parents[2]))
    from tests.support import stored

    fitted, networks = stored.estimators(), stored.network_estimators()
    # One explainer has computed its importances before it is saved, and the others have not.
    assert fitted["lime"][0].feature_importances_.any()
    joblib.dump(fitted, FOLDER / "estimators.joblib", compress="xz")
    joblib.dump(networks, FOLDER / "networks.joblib", compress=3)
    (FOLDER / "selector.pickle").write_bytes(pickle.dumps(fitted["selector"][0]))
    results, curves = stored.results(fitted), stored.large_curves()
    (FOLDER / "results.pickle").write_bytes(pickle.dumps(results))
    joblib.dump(curves, FOLDER / "large_curves.joblib", compress="gzip")
    pairs = {name: (e, e.explain(stored.X[:3])) for name, e in stored.of_black_boxes().items()}
    joblib.dump(pairs, FOLDER / "black_boxes.joblib", compress="xz")

    expected = {
        "estimators": {name: stored.outputs(*each) for name, each in (fitted | networks).items()},
        "results": {name: stored.outputs(each) for name, each in results.items()},
        "large_curves": {k: c.individual[::20, ::23, ::23].tolist() for k, c in curves.items()},
    }
    (FOLDER / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
