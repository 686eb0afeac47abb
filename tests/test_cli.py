import json
import pickle
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import rasterio
import safetensors.numpy
from toy import CLASS_IDS, TINY_NET, make_toy_arrays, run_command, write_toy

from hsibench.runs.records import PixelMaps

TRAIN = ("train", TINY_NET, "--scene", "toy.yaml", "--set", "epochs=15", "--set", "patch=5")


@pytest.fixture(autouse=True)
def hsibench(tmp_path, monkeypatch, run_cli):
    """Runs the command in this process, and returns what it printed or its message."""
    monkeypatch.chdir(tmp_path)
    write_toy(tmp_path)
    return run_cli


@pytest.fixture
def predict(hsibench):
    hsibench(*TRAIN, "--out", "run")
    return lambda *args, **options: hsibench(
        "predict", "run", *args, "--method", TINY_NET, **options
    )


def write_custom_model(body):
    Path("net.py").write_text(
        "import torch\nclass Net(torch.nn.Module):\n"
        "    def __init__(self, bands, classes):\n"
        "        super().__init__()\n"
        "        self.head = torch.nn.Linear(bands, classes)\n"
        f"    def forward(self, x):\n        return {body}\n"
    )
    Path("net.yaml").write_text("source: net.py:Net\nepochs: 2\n")
    return "net.yaml"


def test_train_leaves_the_documented_files(hsibench):
    assert "OA" in hsibench(*TRAIN, "--seed", 3, "--out", "run")
    record, pixels = json.loads(Path("run/run.json").read_text()), np.load("run/pixels.npz")
    test = pixels["split"] == 3
    assert (record["format"], record["spec"]["seed"], record["spec"]["epochs"]) == (2, 3, 15)
    right = pixels["prediction"][test] == make_toy_arrays()[1][test]
    assert record["metrics"]["oa"] == pytest.approx(100 * right.mean())
    assert record["seconds"].keys() == {"train", "test"}
    assert record["environment"]["precision"] in ("fp32", "bf16")


def test_train_keeps_finished_run(hsibench):
    hsibench(*TRAIN, "--out", "run")
    before = Path("run/run.json").read_bytes()
    hsibench(*TRAIN, "--out", "run", "--set", "checkpoint_seconds=5")
    assert "holds another run" in hsibench(*TRAIN, "--seed", 1, "--out", "run", fails=True)
    assert Path("run/run.json").read_bytes() == before


def test_train_with_nonfinite_loss_leaves_no_record(hsibench):
    model = write_custom_model("self.head(x.mean((2, 3))) / 0")
    message = hsibench("train", model, "--scene", "toy.yaml", "--out", "run", fails=True)
    assert "not finite. Lower lr" in message
    assert not Path("run/run.json").exists()


def test_train_gives_custom_model_contiguous_input(hsibench):
    model = write_custom_model("self.head(x.view(len(x), -1).view(len(x), x.shape[1], -1).mean(2))")
    assert "OA" in hsibench("train", model, "--scene", "toy.yaml", "--out", "run")
    assert "FAIL" not in hsibench("check", model)


def test_train_refuses_wrong_logit_shape(hsibench):
    model = write_custom_model("self.head(x.mean((2, 3))).repeat(1, 2)")
    message = hsibench("train", model, "--scene", "toy.yaml", "--out", "run", fails=True)
    assert "net.py" in message and "(2, 3), not (2, 6)" in message


def test_predict_covers_every_pixel_and_agrees_with_the_run(predict):
    predict("toy_cube.npy", "--out", "map.npy")
    actual, pixels = np.load("map.npy"), PixelMaps.read(Path("run/pixels.npz"))
    assert actual.shape == (24, 20) and np.isin(actual, CLASS_IDS).all()
    assert (actual == pixels.prediction)[pixels.split == 3].all()


def test_predict_uses_the_stored_scaling(predict):
    """Scaled by its own statistics, a crop of one class would look like all three."""
    np.save("crop.npy", make_toy_arrays(seed=1)[0][17:])
    predict("crop.npy", "--out", "map.npy")
    assert (np.load("map.npy") == CLASS_IDS[2]).all()


def test_predict_keeps_the_georeferencing(predict):
    georeference = {"crs": "EPSG:32633", "transform": rasterio.Affine(30, 0, 5e5, 0, -30, 58e5)}
    with rasterio.open(
        "cube.tif", "w", "GTiff", 20, 24, 12, dtype="float32", **georeference
    ) as file:
        file.write(make_toy_arrays()[0].transpose(2, 0, 1))
    predict("cube.tif", "--out", "map.tif")
    with rasterio.open("map.tif") as file:
        assert (file.crs, file.transform) == (georeference["crs"], georeference["transform"])
        assert (file.read(1)[0] == CLASS_IDS[0]).all()
    assert "would replace cube.tif" in predict("cube.tif", "--out", "cube.tif", fails=True)


def test_predict_refuses_another_band_count_by_naming_both(predict):
    np.save("other.npy", make_toy_arrays(bands=17)[0])
    message = predict("other.npy", "--out", "map.npy", fails=True)
    assert "17" in message and "12" in message


def test_weights_are_never_unpickled(predict):
    class Payload:
        def __reduce__(self):
            return Path.touch, (Path("unpickled"),)

    Path("run/weights.safetensors").write_bytes(pickle.dumps(Payload()))
    assert "not a weights file" in predict("toy_cube.npy", "--out", "map.npy", fails=True)
    assert not Path("unpickled").exists()


def test_weights_hold_model_and_scaling_of_non_test_pixels(predict):
    arrays = safetensors.numpy.load_file("run/weights.safetensors")
    assert arrays["model.head.weight"].shape == (3, 32)
    spectra = make_toy_arrays()[0][np.load("run/pixels.npz")["split"] != 3]
    assert arrays["scaler.offset"] == pytest.approx(spectra.mean(0), rel=1e-4)


@pytest.mark.parametrize("method", ["svm", "location", "mambahsi"])
def test_controls_and_whole_scene_methods_predict_from_their_files(hsibench, method):
    hsibench("train", method, "--scene", "toy.yaml", "--set", "epochs=2", "--out", "run")
    hsibench("predict", "run", "toy_cube.npy", "--out", "map.npy")
    pixels = PixelMaps.read(Path("run/pixels.npz"))
    assert (np.load("map.npy") == pixels.prediction)[pixels.split == 3].all()


def test_profile_counts_the_example_exactly(hsibench):
    cost = json.loads(hsibench("profile", TINY_NET, "--scene", "toy.yaml", "--json"))
    assert cost["params"] == 13 * 32 + 289 * 32 + 4 * 32 + 33 * 3
    assert cost["macs"] == 49 * (12 * 32 + 288 * 32 + 4 * 32) + 32 * 3
    assert cost["train_ms_per_sample"] > 0 and cost["predict_ms_per_sample"] > 0


def test_train_refuses_scene_larger_than_memory(hsibench, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=30_000))
    assert "Crop the scene" in hsibench(*TRAIN, "--out", "run", fails=True)


def test_inspect_prints_json(hsibench):
    actual = json.loads(hsibench("inspect", "toy.yaml", "--json"))
    assert (actual["rows"], actual["cols"], actual["bands"]) == (24, 20, 12)
    assert actual["class_counts"] == {"2": 160, "5": 140, "9": 160}


@pytest.mark.parametrize(
    ("body", "failure"),
    [
        ("self.head(x.mean((2, 3))).squeeze()", "must return logits of (1, 7), not (7,)"),
        ("self.head((x - x.mean(0)).mean((2, 3)))", "depends on its batch"),
        ("x.mean((2, 3))[:, :7] * self.head.bias", "no gradient reaches head.weight"),
        ("self.head(x.mean((2, 3)).view(-1, 40))", "net.py, line 7: RuntimeError"),
    ],
)
def test_check_reports_common_errors(hsibench, body, failure):
    assert failure in hsibench("check", write_custom_model(body), fails=True)


def test_predict_refuses_newer_format(hsibench, predict):
    record = Path("run/run.json")
    record.write_text(record.read_text().replace('"format": 2', '"format": 99'))
    assert "format 99 is newer" in predict("toy_cube.npy", "--out", "map.npy", fails=True)


def test_predict_reads_format_1_run(hsibench):
    shutil.copytree(Path(__file__).parent / "stored" / "format1", "run")
    hsibench("predict", "run", "toy_cube.npy", "--out", "map.npy")
    pixels = PixelMaps.read(Path("run/pixels.npz"))
    assert (np.load("map.npy") == pixels.prediction)[pixels.split == 3].mean() > 0.99


@pytest.mark.parametrize(
    "args",
    [
        "--help",
        "list",
        "train lmamba --scene indian_pines --set epoch=1 --out x",
        "inspect toy.yaml",
    ],
)
def test_light_commands_import_no_torch(args):
    output = run_command("hsibench", *args.split(), check=False, PYTHONPROFILEIMPORTTIME=1).stdout
    assert "hsibench.cli" in output
    assert " torch\n" not in output and "Traceback" not in output


@pytest.mark.parametrize("name", ["toy.yaml", "toy_cube.npy", "run/run.json"])
def test_profile_replaces_only_a_profile(hsibench, name):
    hsibench("train", "location", "--scene", "toy.yaml", "--out", "run")
    before, command = Path(name).read_bytes(), ("profile", "location", "--scene", "toy.yaml")
    assert "is not a profile" in hsibench(*command, "--out", name, fails=True)
    assert Path(name).read_bytes() == before
    for _ in range(2):
        hsibench(*command, "--out", "cost.json")
