from dataclasses import replace

import numpy as np
import pytest
import torch
from small_models import get_small_settings, read_small_settings
from toy import (
    CLASS_IDS,
    TINY_NET,
    has_same_weights,
    make_run_config,
    make_scene,
    make_toy_arrays,
    run_toy_experiment,
)

from hsibench.config.method import load_method
from hsibench.config.workspace import list_configs
from hsibench.data import transforms
from hsibench.data.scene import TEST, TRAIN, UNUSED
from hsibench.errors import UserError
from hsibench.runs.experiment import prepare_run
from hsibench.training import predictor
from hsibench.training.trainer import Trainer

METHODS = list(list_configs("method"))
PATCH_METHODS = [name for name in METHODS if load_method(name).config.input == "patch"]
DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", METHODS)
def test_method_on_toy_scene_learns(name, device):
    settings = {"epochs": 12, "batch": 12, "optimizer": "adam", "lr": 0.003, "lr_decay": 1}
    settings |= {
        "pca": 0,
        "select": "last",
        "scaling": "minmax_band" if name == "mtgan" else "standard",
    }
    result = run_toy_experiment(
        name,
        get_small_settings(name) | settings,
        make_scene(*make_toy_arrays(bands=24)),
        device=device,
    )
    assert result.metrics.oa > 80  # chance is 35
    test = result.pixels.split == TEST
    assert np.isin(result.pixels.prediction[test], CLASS_IDS).all()
    assert np.sum(result.confusion) == test.sum()


@pytest.mark.parametrize("name", PATCH_METHODS)
def test_predict_logits_by_strips_equals_single_patches(name, monkeypatch):
    """Strips, blocks and shared first layers change nothing, at the borders either."""
    monkeypatch.setattr(transforms, "STRIP_VALUES", 1)
    monkeypatch.setitem(predictor.INFERENCE_BATCH_PIXELS, "cpu", 400)
    monkeypatch.setitem(predictor.STEM_OUTPUT_VALUES, "cpu", 1)
    method, spec = make_run_config(name, get_small_settings(name) | {"precision": "fp32"})
    setup = prepare_run(method, spec, make_scene(*make_toy_arrays(bands=24)), "cpu")
    pixel_mask = np.zeros((24, 20), bool)
    pixel_mask[[0, 0, 9, 15, 16, 23], [0, 19, 13, 14, 3, 19]] = True
    pixels, logits = map(
        np.concatenate, zip(*setup.estimator.predict_logits(setup.image, pixel_mask), strict=True)
    )
    padded = torch.from_numpy(setup.image.read(0, 24, spec.patch, spec.padding)).movedim(-1, 0)
    x = torch.stack(
        [padded[:, r : r + spec.patch, c : c + spec.patch] for r, c in np.argwhere(pixel_mask)]
    )
    assert pixels.tolist() == np.flatnonzero(pixel_mask).tolist()
    assert logits == pytest.approx(setup.estimator.module(x).detach().numpy(), abs=1e-4, rel=1e-3)


def test_predict_logits_wide_scene_bounds_stem_output(monkeypatch):
    """2D-CNN's shared stem has nine times its width in channels."""
    value_limit, value_counts, extractor_class = 40_000, [], predictor.PatchExtractor

    def create_extractor(grid, side):
        value_counts.append(grid.numel())
        return extractor_class(grid, side)

    monkeypatch.setitem(predictor.STEM_OUTPUT_VALUES, "cpu", value_limit)
    monkeypatch.setattr(predictor, "PatchExtractor", create_extractor)
    method, spec = make_run_config("cnn2d", {"patch": 8, "model.width": 4})
    setup = prepare_run(method, spec, make_scene(*make_toy_arrays(12, 300)), "cpu")
    ((indices, _),) = setup.estimator.predict_logits(setup.image, np.ones((12, 300), bool))
    assert len(indices) == 12 * 300
    assert max(value_counts) <= value_limit < sum(value_counts)


def test_whole_scene_method_with_tiles_learns():
    result = run_toy_experiment(
        "mambahsi", get_small_settings("mambahsi") | {"epochs": 4, "lr": 0.003, "tile": 20}
    )
    assert result.metrics.oa > 80


@pytest.mark.parametrize("name", ["lmamba", "mhc_hsi"])
def test_run_same_seed_gives_same_weights(name):
    first, again, other = (
        run_toy_experiment(name, get_small_settings(name) | {"epochs": 2}, seed=s)
        for s in (3, 3, 4)
    )
    assert has_same_weights(first, again)
    assert not has_same_weights(first, other)


def test_split_across_methods_is_equal():
    splits = [
        run_toy_experiment(name, {"epochs": 1}).pixels.split
        for name in (TINY_NET, "svm", "location")
    ]
    assert (splits[0] == splits[1]).all() and (splits[0] == splits[2]).all()


@pytest.mark.parametrize("name", [TINY_NET, "mambahsi", "svm", "location"])
def test_run_shuffled_test_labels_changes_no_prediction(name):
    cube, labels = make_toy_arrays()
    maps = np.where(labels > 0, TEST, UNUSED).astype(np.uint8)
    maps[:, :5][labels[:, :5] > 0] = TRAIN
    shuffled = labels.copy()
    shuffled[maps == TEST] = np.random.default_rng(0).permutation(labels[maps == TEST])
    settings = read_small_settings(name) | {"epochs": 3, "select": "best"}
    true, false = (
        run_toy_experiment(name, settings, make_scene(cube, y, maps)) for y in (labels, shuffled)
    )
    assert has_same_weights(true, false)
    assert (true.pixels.prediction == false.pixels.prediction).all()
    assert true.confusion != false.confusion


def test_buffered_split_changed_test_spectra_changes_no_weight():
    scene = make_scene(*make_toy_arrays(48, 40))
    settings = {"epochs": 2, "patch": 5, "pca": 4, "split.gap": 5}
    before = run_toy_experiment(TINY_NET, settings, scene)
    cube = np.where((before.pixels.split == TEST)[..., None], 7 * scene.cube, scene.cube)
    after = run_toy_experiment(TINY_NET, settings, replace(scene, cube=cube))
    assert has_same_weights(before, after)
    assert (before.setup.image.scaler.components == after.setup.image.scaler.components).all()


@pytest.mark.parametrize(
    ("name", "error", "hint"),
    [
        (
            TINY_NET,
            lambda: torch.empty(2**60, dtype=torch.uint8),
            r"memory. Lower batch \(now 64\)",
        ),
        ("mambahsi", lambda: np.empty(2**60, np.uint8), r"out of memory. Lower tile"),
    ],
)
def test_run_out_of_memory_names_setting_to_lower(name, error, hint, monkeypatch):
    monkeypatch.setattr(Trainer, "step", lambda *_: error())
    with pytest.raises(UserError, match=hint):
        run_toy_experiment(name, read_small_settings(name))
