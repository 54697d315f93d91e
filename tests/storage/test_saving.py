"""What is stored today opens with the same values, and what format 1 stored is migrated."""

import copy
import io
import json
import pickle
import pickletools
from importlib.util import find_spec
from pathlib import Path

import cloudpickle
import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import Ridge

import sklearn_xai as xai
from sklearn_xai import images, text, value_functions
from tests.support import stored
from tests.support.versions import need_scikit_learn

OLD = Path(__file__).parent / "format_1"
EXPECTED = json.loads((OLD / "expected.json").read_text())
HAS_TORCH = find_spec("torch") is not None
NAMES = list(EXPECTED["estimators"])


def assert_same(found, expected, tolerance=1e-9):
    assert found.keys() >= expected.keys()
    for name, values in expected.items():
        if np.asarray(values).dtype.kind == "f":
            assert_allclose(found[name], values, rtol=tolerance, atol=tolerance, err_msg=name)
        else:
            assert found[name] == values, name


def old_file(name):
    """A file of format 1. It holds objects that earlier releases of these libraries cannot open."""
    need_scikit_learn("1.9", "A stored model")
    pytest.importorskip("pandas", minversion="3")
    return OLD / name


def public_pickle(content):
    data = pickle.dumps(content)
    texts = {text for _, text, _ in pickletools.genops(data) if isinstance(text, str)}
    assert not [text for text in texts if text.startswith("sklearn_xai") and "._" in text]
    return data


def pick(estimators, name):
    if name not in estimators:
        assert not HAS_TORCH
        pytest.skip("This estimator needs PyTorch.")
    return estimators[name]


@pytest.fixture(scope="module")
def fitted():
    return stored.estimators() | (stored.network_estimators() if HAS_TORCH else {})


@pytest.fixture(scope="module")
def migrated():
    networks = xai.load(old_file("networks.joblib")) if HAS_TORCH else {}
    return xai.load(old_file("estimators.joblib")) | networks


@pytest.mark.parametrize("name", NAMES)
def test_an_estimator_is_stored_by_public_names_and_gives_the_same_values(fitted, name):
    estimator, rows = pick(fitted, name)
    loaded = pickle.loads(public_pickle(estimator))
    expected = stored.outputs(estimator, rows)
    assert_same(stored.outputs(loaded, rows), expected, tolerance=1e-12)
    public_pickle([estimator, loaded])  # Use leaves nothing private behind.
    twins = copy.copy(loaded), copy.deepcopy(estimator), pickle.loads(cloudpickle.dumps(loaded))
    for twin in twins if "values" in expected else ():
        assert_allclose(twin.transform(rows), expected["values"], rtol=0, atol=1e-12)


@pytest.mark.parametrize("name", NAMES)
def test_an_estimator_of_format_1_gives_the_values_that_it_gave(migrated, name):
    estimator, rows = pick(migrated, name)
    # Networks compute in single precision, whose rounding differs between processors.
    is_network = NAMES.index(name) >= NAMES.index("deep_table")
    tolerance = 1e-5 if is_network else 1e-9
    saved_again = pickle.loads(public_pickle(estimator))
    for each in (estimator, saved_again):
        assert_same(stored.outputs(each, rows), EXPECTED["estimators"][name], tolerance)


@pytest.mark.parametrize("name", NAMES)
def test_a_migrated_estimator_has_all_of_todays_attributes(fitted, migrated, name):
    """An attribute that is added to an estimator needs a value in the migration too."""
    new, old = (pick(estimators, name)[0].__getstate__() for estimators in (fitted, migrated))
    assert new.keys() == old.keys()


@pytest.mark.parametrize("name", ["threshold", "target", "sampled"])
def test_a_model_that_can_now_be_parsed_keeps_its_values_until_it_is_fitted_again(name):
    explainer, expected = xai.load(old_file("black_boxes.joblib"))[name]
    for each in (explainer, pickle.loads(public_pickle(explainer))):
        found = each.explain(stored.X[:3])
        assert found.scale == expected.scale
        assert_allclose(found.values, expected.values, atol=1e-9)
    assert explainer.fit(stored.X).algorithm_ == "linear"


def test_a_migrated_estimator_can_be_cloned_and_fitted_again(migrated):
    explainer = migrated["dependence"][0]
    assert explainer.cv is None
    again = clone(explainer).fit(stored.X)
    assert_allclose(again.transform(stored.X), explainer.transform(stored.X), atol=1e-12)
    assert_allclose(migrated["flow"][0].mechanisms_["c"].predict([[3.0]]), [6])


def test_a_report_of_format_1_renders_after_it_is_saved_again(migrated):
    report = pickle.loads(pickle.dumps(migrated["report"][0]))
    assert "Partial dependence" in report.to_html()


def test_a_model_that_fails_does_not_keep_the_file_shut(monkeypatch):
    def broken(rows):
        raise ConnectionError("The model's server is down.")

    monkeypatch.setattr(stored, "product", broken)
    with pytest.warns(UserWarning, match="must be fitted again.*server is down"):
        explainer = xai.load(old_file("estimators.joblib"))["kernel"][0]
    assert_array_equal(explainer.background_, EXPECTED["estimators"]["kernel"]["background_"])


@pytest.mark.parametrize("open_file", [xai.load, lambda path: pickle.loads(path.read_bytes())])
def test_results_of_format_1_open_with_plain_pickle_too(open_file):
    for name, result in open_file(old_file("results.pickle")).items():
        assert_same(stored.outputs(result), EXPECTED["results"][name], tolerance=0)


def test_results_are_stored_by_public_names(fitted):
    for name, result in stored.results(fitted).items():
        dump = pickle.dumps if name == "importances" else public_pickle
        assert_same(stored.outputs(pickle.loads(dump(result))), stored.outputs(result), 0)


@pytest.mark.parametrize("name", ["linear", "trees"])
def test_large_curves_keep_their_individual_curves(name):
    old, new = xai.load(OLD / "large_curves.joblib")[name], stored.large_curves()[name]
    for curves in (old, new):
        loaded = pickle.loads(public_pickle(curves))
        some = loaded.individual[::20, ::23, ::23]
        assert_allclose(some, EXPECTED["large_curves"][name], atol=1e-12)
        assert_allclose(loaded.sample_individual(3), curves.sample_individual(3), atol=1e-12)


def test_plain_pickle_points_to_load_for_format_1():
    with pytest.raises(pickle.UnpicklingError, match=r"sklearn_xai\.load\(path\)"):
        pickle.loads((OLD / "selector.pickle").read_bytes())
    assert xai.load(str(OLD / "selector.pickle")).support_.sum() == 2


def test_a_newer_format_is_refused(fitted, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("sklearn_xai._utils.storage.FORMAT_VERSION", 99)
        data = pickle.dumps(fitted["linear"][0])
    for open_file in (pickle.load, xai.load):
        with pytest.raises(pickle.UnpicklingError, match=r"format 99 by a newer release.*Upgrade"):
            open_file(io.BytesIO(data))


@pytest.mark.parametrize("compress", [0, "zlib", "gzip", "bz2", "lzma", "xz"])
def test_load_opens_what_joblib_writes(fitted, compress, tmp_path):
    explainer, rows = fitted["linear"]
    joblib.dump({"all": [explainer]}, path := tmp_path / "file", compress=compress)
    for loaded in (xai.load(path), xai.load(io.BytesIO(path.read_bytes())), joblib.load(path)):
        assert_array_equal(loaded["all"][0].transform(rows), explainer.transform(rows))


def test_load_names_what_is_wrong_with_its_input(tmp_path):
    with pytest.raises(TypeError, match=r"io\.BytesIO"):
        xai.load(pickle.dumps(1))
    (path := tmp_path / "table.csv").write_text("x,y\n1,2\n")
    with pytest.raises(pickle.UnpicklingError, match=r"not written by pickle or joblib\.dump"):
        xai.load(path)


@pytest.mark.parametrize("module", [xai, images, text, value_functions])
def test_every_public_class_is_pickled_under_a_public_module(module):
    classes = [getattr(module, name) for name in module.__all__ if name[0].isupper()]
    assert pickle.loads(public_pickle(classes)) == classes


def test_a_flow_stores_no_ids_or_values_from_outside_its_background():
    ids = [f"customer-{number:04}" for number in range(60)]
    X = stored.MIXED.assign(a=stored.X.a + stored.WEIGHTS, id=pd.Series(ids, dtype=object))
    flow = xai.ShapleyFlow(stored.product, [("kind", "a")], mechanisms=Ridge(), max_background=5)
    data = pickle.dumps(flow.fit(X))
    assert {each for each in ids if each.encode() in data} == set(flow.background_.id)
    assert {x for x in X.a.to_numpy() if x.tobytes() in data} == set(flow.background_.a)
