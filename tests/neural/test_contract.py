"""What every explainer of a network on images promises."""

import copy
import gc
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

pytest.importorskip("torch")

import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from torch import nn

from sklearn_xai import images, neural
from tests.support.networks import ResNet, Wrapped, built, noise, outputs, plain_cnn

pytestmark = pytest.mark.filterwarnings("ignore:.*maps are all zero")

KINDS = {
    "deep": neural.DeepSHAPExplainer,
    "gradient": partial(neural.GradientSHAPExplainer, n_samples=16),
    "cam": partial(neural.GradCAM, positive_only=False),
    "guided": neural.GuidedBackprop,
    "guided cam": neural.GuidedGradCAM,
    "lime": partial(images.ImageLIMEExplainer, segmentation="grid", n_segments=4),
    "shap": partial(images.ImageSHAPExplainer, segmentation="grid", n_segments=4),
}
X = noise(4, 3, 12, 12)


@pytest.fixture(params=KINDS)
def kind(request):
    return KINDS[request.param]


def assert_same(actual, expected):
    assert np.abs(expected).max() > 0
    assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())


def state(model):
    return (
        [(m.training, len(m._forward_hooks), len(m._backward_hooks)) for m in model.modules()],
        [(p.requires_grad, p.grad) for p in model.parameters()],
        [(value.tolist(), value.stride()) for value in model.state_dict().values()],
    )


def test_the_model_and_the_images_are_left_as_they_were(kind):
    model, tensor = nn.Sequential(nn.ReLU(inplace=True), built(ResNet)), torch.tensor(X)
    model[1].layer1.eval().requires_grad_(False)
    before = state(model)
    explainer = kind(model).fit(tensor)
    explainer.transform(tensor)
    handle = model[1].fc.register_forward_hook(lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        explainer.transform(tensor)
    handle.remove()
    assert state(model) == before
    assert_array_equal(tensor, X)
    assert not tensor.requires_grad


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_a_frozen_model_without_gradients_gives_the_same_map(kind, context):
    expected = kind(built(ResNet)).fit_transform(X)
    frozen = built(ResNet).requires_grad_(False)
    with context():
        assert_same(kind(frozen).fit_transform(torch.tensor(X)), expected)
        assert not torch.is_grad_enabled()


def test_the_default_is_each_images_predicted_class(kind):
    model, names = built(plain_cnn, seed=3), ["a", "b", "c", "d"]
    scores = outputs(model, X)
    explainer = kind(model, class_names=names).fit(X)
    explanation = explainer.explain(X)
    assert len(set(explanation.outputs)) > 1
    assert_array_equal(explanation.outputs, np.take(names, scores.argmax(axis=1)))
    assert_allclose(explanation.predictions, scores.max(axis=1), atol=1e-5)
    assert_array_equal(explainer.transform(X), explanation.values.reshape(4, -1))
    for image, name in enumerate(explanation.outputs):
        named = kind(model, class_names=names, output=name).fit(X).explain(X[[image]])
        assert_same(named.values, explanation[image].values)

    assert kind(model, class_names={2: "c"}, output=[2, 0]).fit(X).explain(X).outputs[0, 0] == "c"

    explainer = kind(model, top_k=3).fit(X)
    top = explainer.explain(X)
    assert_array_equal(top.outputs, np.argsort(-scores)[:, :3])
    assert_same(top.for_rank(0).values, explanation.values)
    assert top.heatmaps().shape == (4, 12, 12, 3)
    assert explainer.transform(X[:0]).shape == (0, top.values[0].size)
    assert len(explainer.get_feature_names_out()) == top.values[0].size


def test_the_negative_class_of_one_logit_is_the_negated_logit(kind):
    model = built(plain_cnn, 1)
    model[6].bias.data -= float(np.median(outputs(model, X)))
    negated = Wrapped(lambda x, net: -net(x), model)
    assert_same(kind(model, output=0).fit_transform(X), kind(negated, output=1).fit_transform(X))
    classifiers = [
        kind(nn.Sequential(model, nn.Sigmoid())).fit(X),
        kind(model, class_names=[0, 1]).fit(X),
        kind(model, response_method="predict_proba").fit(X),
        kind(model).fit(X, [0, 1, 1, 0]),
    ]
    regressors = [kind(model).fit(X, y) for y in (noise(4), [30, 41, 18, 30])]
    regressors.append(kind(model, output="prediction").fit(X))
    # Only the maps of evidence for a class must guess. Signed ones lose nothing without a class.
    is_evidence = isinstance(kind(model), neural.GradCAM | neural.GuidedBackprop)
    (classifiers if is_evidence else regressors).append(kind(model).fit(X))
    for classifier in classifiers:
        assert_array_equal(classifier.explain(X).outputs, outputs(model, X)[:, 0] > 0)
    for regressor in regressors:
        assert_same(regressor.explain(X).predictions, outputs(model, X)[:, 0])


def test_response_method_adds_or_removes_the_softmax(kind):
    logits = built(plain_cnn)
    probabilities = nn.Sequential(logits, nn.Softmax(1))
    for model, method, twin, scale in [
        (logits, "predict_proba", probabilities, "probability"),
        (probabilities, "raw", logits, "logit"),
    ]:
        explanation = kind(model, response_method=method).fit(X).explain(X)
        assert explanation.scale == scale
        assert_same(explanation.values, kind(twin).fit(X).explain(X).values)


def test_probabilities_get_no_second_softmax(kind):
    def ensemble(x, first, second):
        return (first(x).softmax(1) + second(x).softmax(1)) / 2

    model = Wrapped(ensemble, built(plain_cnn), built(plain_cnn, seed=1))
    explanation = kind(model, response_method="predict_proba").fit(X).explain(X)
    assert_same(explanation.predictions, outputs(model, X).max(axis=1))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("start", [None, 3], ids=["whole", "part"])
def test_torchscript_is_explained_like_its_module_or_named(name, start):
    model, kind = built(plain_cnn), KINDS[name]
    script = torch.jit.script(model[start:])
    script = script if start is None else nn.Sequential(model[:start], script)
    if name in ("gradient", "lime", "shap"):
        assert_same(kind(script).fit_transform(X), kind(model).fit_transform(X))
    else:
        with pytest.raises((TypeError, ValueError), match=r"into TorchScript.*torch\.nn\.Module"):
            kind(script).fit(X)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_grad_cam_takes_a_traced_part_as_one_layer():
    model = built(plain_cnn).eval()
    traced = nn.Sequential(torch.jit.trace(model[:2], torch.tensor(X)), model[2:])
    assert_same(neural.GradCAM(traced).fit_transform(X), neural.GradCAM(model).fit_transform(X))
    found = neural.GradCAM(traced, layer="0").fit_transform(X)
    assert_same(found, neural.GradCAM(model, layer="1").fit_transform(X))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("inplace", [False, True])
def test_guidance_refuses_a_scripted_clip_only_if_it_rectifies(inplace):
    def explain(first):
        return neural.GuidedBackprop(nn.Sequential(first, built(plain_cnn))).fit_transform(X)

    clip = nn.Hardtanh(inplace=inplace)
    assert_same(explain(torch.jit.script(clip)), explain(clip))
    with pytest.raises(TypeError, match="into TorchScript"):
        explain(torch.jit.script(nn.ReLU6(inplace)))


def test_results_do_not_depend_on_batches_jobs_copies_or_precision(kind):
    model = built(ResNet)
    explainer = kind(model).fit(X)
    expected = explainer.transform(X)
    assert clone(explainer).estimator is model
    assert_same(clone(explainer).set_params(batch_size=1, n_jobs=2).fit_transform(X), expected)
    assert_same(pickle.loads(pickle.dumps(explainer)).transform(list(X[2:3])), expected[2:3])
    assert_same(kind(copy.deepcopy(model).double()).fit_transform(X), expected)


def test_work_can_go_to_other_processes():
    with joblib.parallel_config(backend="loky"):
        for kind in KINDS.values():
            explainer = kind(built(ResNet), batch_size=2).fit(X)
            assert_same(explainer.transform(X), explainer.set_params(n_jobs=2).transform(X))


def test_threads_can_share_an_explainer(kind):
    model = built(ResNet)
    before, explainer = state(model), kind(model).fit(X)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(explainer.transform, np.tile(X, (3, 1, 1, 1))[:, None]))
    assert_same(np.concatenate(results), np.tile(explainer.transform(X), (3, 1)))
    assert state(model) == before


def test_explainers_built_in_a_loop_leave_no_tensor_behind(kind):
    def n_tensors():
        return sum(type(thing) is torch.Tensor for thing in gc.get_objects())

    model = built(ResNet)
    kind(model).fit_transform(X)
    gc.disable()  # Memory must be freed at once, not whenever cycles are next collected.
    try:
        before = n_tensors()
        for _ in range(3):
            kind(model).fit_transform(X)
        assert n_tensors() <= before
    finally:
        gc.enable()


@pytest.mark.parametrize("name", ["deep", "gradient", "guided"])
def test_a_function_of_tensors_is_explained_like_its_module(name):
    model = built(ResNet).eval()
    assert_same(
        KINDS[name](lambda x: model(x)).fit_transform(X), KINDS[name](model).fit_transform(X)
    )
    assert all(weight.grad is None for weight in model.parameters())


def test_a_random_model_or_one_without_gradients_is_refused():
    model = built(plain_cnn)
    with pytest.raises(ValueError, match="changes between calls"):
        neural.GradCAM(Wrapped(lambda x, net: net(nn.functional.dropout(x)), model)).fit(X)
    for name in ("deep", "gradient", "guided"):
        with pytest.raises(ValueError, match="no gradient with respect to its input"):
            KINDS[name](Wrapped(lambda x, net: net(x.detach()), model)).fit_transform(X)


@pytest.mark.parametrize("background", [X, X[:1], 0 * X], ids=["several", "one", "equal"])
def test_batch_statistics_are_refused_whatever_the_background(background):
    def normalise(x, net):
        return net(nn.functional.batch_norm(x, None, None, training=True))

    with pytest.raises(ValueError, match="with the rest of the batch"):
        KINDS["gradient"](Wrapped(normalise, built(ResNet))).fit(background)


@pytest.mark.parametrize("name", ["deep", "gradient", "cam", "guided"])
def test_a_module_inside_a_function_is_put_in_evaluation_mode_and_restored(name):
    kind, model = KINDS[name], built(ResNet).train()
    before = state(model)
    assert_same(kind(lambda x: model(x)).fit_transform(X), kind(model).fit_transform(X))
    assert state(model) == before


@pytest.mark.parametrize("n_rows", [1, 5])
def test_a_model_that_mixes_the_rows_of_a_table_is_refused(n_rows):
    along_the_batch = built(lambda: Wrapped(lambda x, lstm: lstm(x)[0], nn.LSTM(4, 1)))
    by_batch = nn.BatchNorm1d(4, track_running_stats=False)
    for model in (along_the_batch, lambda x: by_batch(x)):
        with pytest.raises(ValueError, match="with the rest of the batch"):
            KINDS["gradient"](model).fit(noise(n_rows, 4))


def test_one_background_row_may_hold_codes_for_an_embedding():
    def model(x):
        return torch.tensor([1.0, 5.0])[:, None].index_select(0, x[:, 0].long() - 1) * x[:, 1:]

    values = KINDS["gradient"](model).fit([[1.0, 2.0]]).transform([[1.0, 5.0]])
    assert_same(values, [[0.0, 3.0]])


def test_bad_input_is_refused_with_its_cause(kind):
    model = built(plain_cnn)
    with pytest.raises(NotFittedError):
        kind(model).transform(X)
    explainer = kind(model).fit(X)
    for bad, message in [
        (X[0], r"image\[None\]"),
        (X[:, :, :8], r"fitted on images of shape \(3, 12, 12\)"),
        (np.where(np.arange(4)[:, None, None, None] == 2, np.nan, X), r"NaN.*X\[2\]"),
        ([X[0], X[0, :, :8]], "Resize"),
    ]:
        with pytest.raises(ValueError, match=message):
            explainer.transform(bad)
    for options, message in [
        ({"output": 4}, "not among the 4 classes"),
        ({"top_k": 5}, "has 4 outputs"),
        ({"top_k": 2, "output": 1}, "not both"),
        ({"class_names": ["a"]}, "must list 4 names"),
        ({"batch_size": 0}, "batch_size"),
    ]:
        with pytest.raises(ValueError, match=message):
            kind(model, **options).fit(X)
    with pytest.raises(TypeError, match="returned a tuple"):
        kind(Wrapped(lambda x, net: (net(x), x), model)).fit(X)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda_gives_the_cpus_values(kind):
    batch = noise(6, 3, 32, 32)
    expected = kind(built(ResNet), top_k=2).fit_transform(batch)
    for given in (batch, torch.tensor(batch).cuda()):
        assert_same(kind(built(ResNet).cuda(), top_k=2, n_jobs=2).fit_transform(given), expected)
    assert torch.backends.cudnn.allow_tf32


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda_gives_the_cpus_values_for_a_recurrent_network():
    model = Wrapped(lambda x, lstm: lstm(x)[0][:, -1], nn.LSTM(6, 2, batch_first=True))
    expected = KINDS["gradient"](model).fit_transform(noise(4, 5, 6))
    assert_same(KINDS["gradient"](model.cuda()).fit_transform(noise(4, 5, 6)), expected)
    assert torch.backends.cudnn.enabled
