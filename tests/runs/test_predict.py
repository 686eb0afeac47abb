"""Maps of `predict` and `analyse`: no-data, class 0, other bands and scales, and the final fit."""

import json
from pathlib import Path

import numpy as np
import pytest
import rasterio
from PIL import Image
from toy import TINY_NET

from hsibench.data.io.maps import check_map_path
from hsibench.data.transforms import ScaledCube, fit_scaler
from hsibench.errors import UserError
from hsibench.runs.load import load_run
from hsibench.runs.predict import predict_array
from hsibench.runs.records import Analysis, PixelMaps
from hsibench.runs.store import RunStore

WAVELENGTHS = np.arange(400, 1000, 50)
TRANSFORM = rasterio.Affine(30, 0, 5e5, 0, -30, 58e5)
LABELS = np.tile(np.arange(20) * 3 // 20 + 1, (24, 1)).astype(np.uint8)
RNG = np.random.default_rng(0)
CUBE = (RNG.uniform(1000, 5000, (4, 12))[LABELS] + RNG.normal(0, 100, (24, 20, 12))).astype("f4")
METHODS = {
    "svm": ("svm",),
    "location": ("location",),
    "patch": (TINY_NET, "--set", "epochs=2", "--set", "patch=3", "--set", "pca=3"),
    "scene": ("mambahsi", "--set", "epochs=1", "--set", "model.width=16"),
}


def write_cube(name, cube, gain=1, offset=0, wavelengths=(), nodata=None):
    count = cube.shape[2]
    with rasterio.open(
        name, "w", "GTiff", 20, 24, count, "EPSG:32633", TRANSFORM, "float32", nodata
    ) as file:
        file.write(cube.transpose(2, 0, 1))
        file.scales, file.offsets = [gain] * count, [offset] * count
        for number, value in enumerate(wavelengths, 1):
            file.update_tags(number, wavelength=value)
    return name


@pytest.fixture
def hsibench(tmp_path, monkeypatch, run_cli):
    """Run a command in this process, beside a scene. Return its output, or its error message."""
    monkeypatch.chdir(tmp_path)
    write_cube("cube.tif", CUBE, 1e-4, wavelengths=WAVELENGTHS)
    np.save("labels.npy", LABELS)
    Path("toy.yaml").write_text("cube: cube.tif\nlabels: labels.npy\n")
    return run_cli


@pytest.fixture
def train(hsibench):
    return lambda *args: hsibench("train", *args, "--scene", "toy.yaml", "--out", "run")


@pytest.fixture
def predict(hsibench):
    def run(source, *args, fails=False):
        message = hsibench("predict", "run", source, "--out", "map.npy", *args, fails=fails)
        return message if fails else np.load("map.npy")

    return run


def downgrade_record():
    """Remove what format 1 does not store."""
    record = json.loads(Path("run/run.json").read_text())
    for key in ("value_scale", "value_ranges", "class_colors", "file_hashes"):
        del record["scene"][key]
    Path("run/run.json").write_text(json.dumps(record))


@pytest.mark.parametrize("method", METHODS)
def test_nodata_pixels_are_never_split_or_classified(method, hsibench, train, predict):
    has_data = np.arange(24)[:, None] + np.zeros(20) >= 4
    write_cube("cube.tif", np.where(has_data[..., None], CUBE, -7), nodata=-7)
    train(*METHODS[method])
    options = ("--method", METHODS[method][0])
    hsibench("analyse", "run", "--scene", "toy.yaml", *options)
    pixels = PixelMaps.read(Path("run/pixels.npz"))
    analysis = Analysis.read(next(Path("run").glob("analysis-*.npz")))
    maps = pixels.split, pixels.labels, analysis.prediction, analysis.vote
    for class_map in (*maps, predict("cube.tif", *options)):
        np.testing.assert_array_equal(class_map > 0, has_data)


def test_nodata_pixels_do_not_affect_scaler():
    padded = np.concatenate([CUBE, CUBE * np.nan])
    scalers = [fit_scaler(c, np.ones(c.shape[:2], bool), "standard", 3) for c in (CUBE, padded)]
    np.testing.assert_array_equal(*(scaler.components for scaler in scalers))


def test_class_zero_is_trained_scored_and_mapped(hsibench, train, predict):
    ids = LABELS.astype(int) - 1
    np.save("labels.npy", np.where(np.arange(24)[:, None] < 2, -1, ids))
    Path("toy.yaml").write_text("cube: cube.tif\nlabels: labels.npy\nclasses: {0: Water}\n")
    train("svm")
    record = json.loads(Path("run/run.json").read_text())
    assert (record["scene"]["class_ids"], record["metrics"]["per_class"]) == ([0, 1, 2], [100] * 3)
    assert record["leakage"]["location_oa"] > 80
    pixels = PixelMaps.read(Path("run/pixels.npz"))
    assert pixels.no_class_value == -1
    np.testing.assert_array_equal(pixels.labels, np.load("labels.npy"))
    hsibench("analyse", "run", "--scene", "toy.yaml")
    analysis = Analysis.read(next(Path("run").glob("analysis-*.npz")))
    np.testing.assert_array_equal(analysis.vote, ids)

    Path("suite.yaml").write_text(
        "seeds: 1\nscenes: [toy.yaml]\nmethods: [svm]\noutputs: [{name: classes, kind: per_class}]"
    )
    hsibench("report", ".", "--suite", "suite.yaml", "--out", "report")
    assert "0. Water" in next(Path("report/tables").glob("classes*.md")).read_text()

    cube = CUBE.copy()
    cube[0], ids[0] = np.nan, -1
    np.testing.assert_array_equal(predict(write_cube("new.tif", cube)), ids)
    hsibench("predict", "run", "new.tif", "--out", "map.tif")
    with rasterio.open("map.tif") as file:
        np.testing.assert_array_equal(file.read(1, masked=True).astype(int).filled(-1), ids)


@pytest.mark.parametrize(
    "keys",
    [
        {"cube": CUBE},
        {"cube": CUBE * 1e-4},
        {"cube": (CUBE + 1000) * 2, "gain": 5e-5, "offset": -0.1},
        {"cube": CUBE[..., ::-1], "wavelengths": WAVELENGTHS[::-1] + 2},
        {"cube": np.dstack([CUBE[..., :2] * 9, CUBE]), "wavelengths": [300, 350, *WAVELENGTHS]},
    ],
)
def test_predict_declared_scale_or_bands_are_converted(keys, train, predict):
    train("svm")
    np.testing.assert_array_equal(predict(write_cube("new.tif", **keys)), LABELS)


@pytest.mark.parametrize("is_format_1", [False, True])
def test_predict_other_scale_or_bands_are_refused(is_format_1, train, predict):
    train("svm")
    if is_format_1:
        downgrade_record()
    for keys, message in (
        ({"cube": CUBE * 10}, "its value scale"),
        ({"cube": CUBE / 2}, "its value scale"),
        ({"cube": CUBE / 5000}, "its value scale")
        if is_format_1
        else ({"cube": CUBE + 1e4}, "scale"),
        ({"cube": CUBE[..., ::-1]}, "in another order"),
        ({"cube": CUBE, "wavelengths": WAVELENGTHS + 1000}, "1400 to 1950 nm, but the model"),
        ({"cube": CUBE[..., 1:]}, "has 11 bands, but the model was trained on 12"),
        ({"cube": np.where(WAVELENGTHS < 600, np.nan, CUBE)}, "4 of the model's 12 bands"),
    ):
        assert message in predict(write_cube("new.tif", **keys), fails=True)
    np.save("lines.npy", CUBE.transpose(0, 2, 1))
    assert "'band_axis: middle'" in predict("lines.npy", fails=True)
    assert not Path("map.npy").exists()
    for class_id in (1, 2, 3):
        np.save("crop.npy", CUBE[:, LABELS[0] == class_id])
        assert (predict("crop.npy") == class_id).all()


def test_predict_array_accepts_file_bands_or_usable_bands(train):
    Path("toy.yaml").write_text("cube: cube.tif\nlabels: labels.npy\nbad_bands: 1-2\n")
    train("svm")
    for cube in (CUBE, CUBE[..., 2:], CUBE.transpose(2, 0, 1)):
        np.testing.assert_array_equal(predict_array(load_run(Path("run")), cube), LABELS)


@pytest.mark.parametrize("method", ["svm", "random_forest"])
def test_predict_confidence_is_low_for_mixed_pixels(method, train, predict):
    train(method)
    cube = CUBE.copy()
    cube[0], cube[1] = np.nan, CUBE.mean(axis=(0, 1))
    predict(write_cube("new.tif", cube), "--confidence", "confidence.tif")
    with rasterio.open("confidence.tif") as file:
        confidence = file.read(1)
        assert (file.crs, file.transform) == ("EPSG:32633", TRANSFORM)
    assert np.isnan(confidence[0]).all()
    assert 0 < confidence[1].max() < np.median(confidence[2:]) <= confidence[2:].max() <= 1


def test_predict_confidence_of_network_is_largest_softmax(train, predict):
    train(*METHODS["patch"])
    predict("cube.tif", "--method", TINY_NET, "--confidence", "confidence.npy")
    run = load_run(Path("run"), TINY_NET)
    ((_, logits),) = run.estimator.predict_logits(
        ScaledCube.from_array(CUBE, run.scaler), LABELS > 0
    )
    expected = np.exp(logits).max(axis=1) / np.exp(logits).sum(axis=1)
    np.testing.assert_allclose(np.load("confidence.npy").ravel(), expected, rtol=1e-5)


def test_predict_confidence_without_probabilities_is_refused(train, predict):
    train("location")
    assert "has no probabilities" in predict("cube.tif", "--confidence", "c.npy", fails=True)


def test_predict_never_replaces_inputs_but_replaces_own_map(hsibench, train, predict):
    train("svm")
    write_cube("new.tif", CUBE)
    for source, output in (("toy.yaml", "labels.npy"), ("new.tif", "labels.npy"), ("new.tif",) * 2):
        assert "would replace" in hsibench("predict", "run", source, "--out", output, fails=True)
    assert "would replace" in predict("new.tif", "--confidence", "cube.tif", fails=True)
    np.testing.assert_array_equal(predict("new.tif"), predict("new.tif"))


def test_output_path_through_missing_directory_is_refused(hsibench, train):
    train("svm")
    expected = Path("labels.npy").read_bytes()
    for args in (("predict", "run", "toy.yaml"), ("profile", "svm", "--scene", "toy.yaml")):
        assert "no directory new" in hsibench(*args, "--out", "new/../labels.npy", fails=True)
    assert Path("labels.npy").read_bytes() == expected


def test_predict_never_replaces_file_of_another_scene(hsibench, train, predict):
    train("svm")
    np.save("map.npy", LABELS)
    Path("params/scenes").mkdir(parents=True)
    Path("params/scenes/other.yaml").write_text("cube: ../../cube.tif\nlabels: ../../map.npy")
    Path("params/scenes/malformed.yaml").write_text("[")
    assert "would replace" in predict("cube.tif", fails=True)


def test_predict_stated_conversion_gives_same_map(train, predict):
    train("svm")
    np.save("new.npy", (CUBE - 500) / 40)
    assert "--scale FACTOR" in predict("new.npy", fails=True)
    assert "its value scale" in predict("new.npy", "--scale", 0.025, fails=True)
    assert "must not be 0" in predict("new.npy", "--scale", 0, fails=True)
    np.testing.assert_array_equal(predict("new.npy", "--scale", 40, "--offset", 500), LABELS)


def test_inspect_never_draws_over_label_file(hsibench):
    Image.fromarray(LABELS).save("labels.png")
    Path("toy.yaml").write_text("cube: cube.tif\nlabels: labels.png\n")
    assert "would replace" in hsibench("inspect", "toy.yaml", "--draw", "labels.png", fails=True)


def test_train_with_untested_class_states_class_count(train):
    np.save("labels.npy", np.where((LABELS == 3) & (np.arange(24)[:, None] > 1), 0, LABELS))
    assert "on 2 of 3 classes" in train("svm", "--set", "split.gap=7")


def test_final_fit_trains_on_all_labels_and_enters_no_table(hsibench, train, predict):
    for _ in range(2):
        assert "480 pixels, with none left to test" in train("svm", "--set", "split.kind=all")
    assert "metrics" not in json.loads(Path("run/run.json").read_text())
    np.testing.assert_array_equal(predict("cube.tif"), LABELS)
    assert list(RunStore(Path())) == []
    options = ("--suite", "quick", "--out", "report", "--set", "split.kind=all")
    assert "cannot enter a table" in hsibench("report", ".", *options, fails=True)


def test_final_fit_of_method_with_epoch_selection_uses_last_epoch(train):
    train("ssrn", "--set", "epochs=1", "--set", "patch=5", "--set", "split.kind=all")
    record = json.loads(Path("run/run.json").read_text())
    assert (record["spec"]["select"], sum(record["counts"]["train"])) == ("last", 480)


@pytest.mark.parametrize(
    ("suffix", "content"), [(".ovr", ""), (".aux.xml", "<PAMDataset><GeoTransform>")]
)
def test_map_path_with_outdated_sidecar_is_refused(tmp_path, suffix, content):
    (tmp_path / "map.tif.aux.xml").write_text("<PAMDataset><PAMRasterBand/></PAMDataset>")
    check_map_path(tmp_path / "map.tif")  # statistics alone misplace nothing
    (tmp_path / f"map.tif{suffix}").write_text(content)
    with pytest.raises(UserError, match=f"map.tif{suffix}: describes an earlier map"):
        check_map_path(tmp_path / "map.tif")
