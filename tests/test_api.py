import random
import re
import sys
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pytest
import torch
from torch import nn
from toy import CLASS_IDS, ROOT, TINY_NET, get_environment, make_toy_arrays, run_command, write_toy

import hsibench
from hsibench.config.workspace import PUBLISHED


class MeanSpectrum(nn.Module):
    def __init__(self, bands, classes, bias=True):
        super().__init__()
        self.head = nn.Linear(bands, classes, bias)

    def forward(self, x):
        return self.head(x.mean((2, 3)))


@pytest.fixture(autouse=True)
def empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def scene():
    return hsibench.Scene.from_arrays(*make_toy_arrays())


def test_import_loads_no_torch():
    script = (
        "import sys, hsibench; hsibench.make_split(hsibench.load_scene('indian_pines'));"
        "hsibench.load_results; print('torch' in sys.modules, hsibench.__version__)"
    )
    version = run_command("hsibench", "--version").stdout.removeprefix("hsibench ")
    assert run_command(sys.executable, "-c", script).stdout == f"False {version}"
    assert not list(Path().iterdir())


def test_train_equals_command_and_saves_same_run(scene):
    path = write_toy(Path("scenes"))
    arguments = ("train", TINY_NET, "--scene", path, "--seed", 2, "--set", "epochs=3")
    run_command("hsibench", *arguments, "--out", "command")
    expected = hsibench.load_run("command", TINY_NET)
    from_file, from_arrays = (hsibench.train(TINY_NET, s, seed=2, epochs=3) for s in (path, scene))
    assert from_file.record.id == expected.record.id
    for result in (from_file, from_arrays):
        assert result.record.fit.losses == expected.record.fit.losses
        assert torch.equal(result.model.head.weight, expected.model.head.weight)
    from_file.save("api")
    assert "already holds" in run_command("hsibench", *arguments, "--out", "api").stdout


def test_train_class_predicts_and_reloads(scene):
    settings = {"epochs": np.int64(20), "lr": 0.05, "patch": 1, "model": {"bias": False}}
    result = hsibench.train(MeanSpectrum, scene, **settings)
    assert result.metrics.oa > 95 and result.model.head.bias is None
    cube, labels = make_toy_arrays(seed=1)
    class_map = result.predict(cube)
    assert set(np.unique(class_map)) == set(CLASS_IDS)
    assert (class_map == labels)[labels > 0].mean() > 0.95
    assert not list(Path().iterdir())
    result.save("run")
    assert (hsibench.load_run("run", MeanSpectrum).predict(cube) == class_map).all()
    with pytest.raises(hsibench.UserError, match="holds another run"):
        hsibench.train(MeanSpectrum, scene, **settings).save("run")


def test_train_restores_global_state(scene):
    def get_state():
        generators = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()  # noqa: NPY002
        flags = torch.get_num_threads(), torch.are_deterministic_algorithms_enabled()
        return generators, random.getstate(), flags, sys.path.copy(), torch.is_grad_enabled()

    before = get_state()
    hsibench.train(TINY_NET, scene, epochs=1, seed=7).predict(scene)
    assert get_state() == before


def test_edited_scene_gets_another_id(scene):
    before = hsibench.train("svm", scene).record
    scene.cube[..., 0] *= 2
    after = hsibench.train("svm", scene).record
    assert before.id != after.id and before.scene.digest != after.scene.digest


@pytest.mark.parametrize(
    "settings", [{}, {"per_class": 5}, {"kind": "buffered", "fraction": 0.05, "gap": 3}]
)
def test_make_split_equals_split_of_run(scene, settings):
    expected = hsibench.train("location", scene, seed=3, split=settings).split
    assert np.array_equal(hsibench.make_split(scene, seed=3, **settings), expected)


def test_patch_dataset_yields_centered_patches_and_class_indices(scene):
    split = hsibench.make_split(scene)
    dataset = hsibench.PatchDataset(scene, split, "test", patch=5, scaling="none")
    patches, targets = next(iter(torch.utils.data.DataLoader(dataset, len(dataset))))
    assert patches.shape == (np.sum(split == 3), 12, 5, 5)
    assert np.array_equal(patches[:, :, 2, 2], scene.cube[split == 3])
    assert np.array_equal(np.array(CLASS_IDS)[targets], make_toy_arrays()[1][split == 3])


def test_patch_dataset_scaling_ignores_test_pixels(scene):
    split = hsibench.make_split(scene)
    before = hsibench.PatchDataset(scene, split, "train", patch=1)[0][0]
    scene.cube[split == 3] += 1000
    assert torch.equal(hsibench.PatchDataset(scene, split, "train", patch=1)[0][0], before)


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [("lmamba", {"widths": (16, 8)}, (1, 4)), ("mhc_hsi", {"width": 20}, (1, 4, 15, 15))],
)
def test_create_model_returns_module(name, arguments, expected):
    model = hsibench.create_model(name, num_bands=30, num_classes=4, **arguments)
    assert model.eval()(torch.rand(1, 30, 15, 15)).shape == expected


def test_load_results_gives_row_for_each_published_run():
    directory = ROOT / PUBLISHED / "runs"
    frame = hsibench.load_results(directory)
    assert len(frame) == len(list(directory.rglob("run.json")))
    query = "method == 'svm' and `split.kind` == 'random' and `split.fraction` == 0.1"
    scores = frame.query(f"{query} and scene == 'indian_pines' and scaling_pixels == 'all'").oa
    assert (len(scores), round(scores.mean(), 2)) == (10, 80.51)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda scene: hsibench.train("svm", scene, epoch=1), "Did you mean 'epochs'"),
        (lambda scene: hsibench.train(MeanSpectrum(12, 3), scene), "not an instance"),
        (lambda scene: hsibench.train("mhc_hsi", scene), "needs the bands' wavelengths"),
        (lambda scene: hsibench.make_split(scene, ratio=0.1), "unknown setting 'ratio'"),
        (lambda scene: hsibench.make_split(scene, kind="fixed"), "training and test maps"),
        (lambda scene: hsibench.PatchDataset(scene, scene.labels, "val"), "Valid: test"),
        (lambda _: hsibench.create_model("svm", num_bands=3, num_classes=2), "not a network"),
        (lambda _: hsibench.create_model("hybridsn", num_bands=3, num_classes=2), "num_bands = 3"),
        (lambda scene: hsibench.train("svm", scene.cube), "from_arrays"),
        (lambda scene: hsibench.train("svm", scene, split=scene.labels), "not a map"),
        (lambda scene: hsibench.train(MeanSpectrum, scene, model={"bias": nn.ReLU}), "'bias'"),
        (lambda scene: hsibench.make_split(scene, seed=-1), "seed must be"),
    ],
)
def test_bad_argument_raises_user_error(scene, call, message):
    with pytest.raises(hsibench.UserError, match=message):
        call(scene)


def test_manual_examples_run():
    namespace = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.DOTALL):
        exec(block, namespace)
    assert namespace["frame"].method.tolist() == ["ssftt"]
    assert namespace["restored"].metrics == namespace["result"].metrics


def test_example_notebook_runs(monkeypatch):
    monkeypatch.setenv("PATH", get_environment()["PATH"])
    notebook = nbformat.read(ROOT / "examples" / "quickstart.ipynb", as_version=4)
    nbclient.execute(notebook, timeout=600)
    outputs = [output.data for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("PatchNet" in data.get("text/html", "") for data in outputs)
    assert any("image/png" in data for data in outputs)


def test_predict_scene_is_matched_by_its_bands():
    cube, labels = make_toy_arrays()
    wavelengths = np.linspace(400, 950, 12)

    def create_scene(cube=cube, **keys):
        return hsibench.Scene.from_arrays(cube, labels, **keys)

    result = hsibench.train("svm", create_scene(wavelengths=wavelengths, bad_bands=[1]))
    expected = result.predict(np.where(np.arange(12) == 11, np.nan, cube))
    for other in (
        create_scene(bad_bands=[12]),
        create_scene(wavelengths=wavelengths, bad_bands=[12]),
        create_scene(cube[..., ::-1], wavelengths=wavelengths[::-1], bad_bands=[1]),
        create_scene(cube[..., 1:], bad_bands=[11]),
    ):
        np.testing.assert_array_equal(result.predict(other), expected)
    with pytest.raises(hsibench.UserError, match="1400 to 1950 nm"):
        result.predict(create_scene(wavelengths=wavelengths + 1000))


@pytest.mark.parametrize("create_context", [torch.inference_mode, lambda: torch.autocast("cpu")])
def test_train_ignores_callers_gradient_mode_and_dtype(scene, create_context):
    settings = {"epochs": 2, "patch": 3, "precision": "fp32"}
    expected = hsibench.train(MeanSpectrum, scene, **settings).record.fit
    torch.set_default_dtype(torch.float64)
    try:
        with create_context():
            assert hsibench.train(MeanSpectrum, scene, **settings).record.fit == expected
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_train_network_of_earlier_run_is_refused(scene):
    network = hsibench.train(MeanSpectrum, scene, epochs=1, patch=3).model
    with pytest.raises(hsibench.UserError, match="belongs to an earlier network"):
        hsibench.train(lambda: nn.Sequential(network), scene, seed=1, epochs=1, patch=3)


def test_predict_batch_size_does_not_grow_with_cube(scene):
    result, pixel_counts = hsibench.train(MeanSpectrum, scene, epochs=1, patch=9, device="cpu"), []
    result.model.register_forward_pre_hook(lambda _, x: pixel_counts.append(x[0][:, 0].numel()))
    result.predict(np.tile(scene.cube, (4, 4, 1)))
    assert sum(pixel_counts) >= 16 * 81 * scene.labels.size and max(pixel_counts) <= 2**14
