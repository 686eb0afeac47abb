"""Scaling, patches and tiles."""

import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA
from toy import make_toy_arrays

from hsibench.config.run import RunConfig, TrainConfig
from hsibench.data import transforms
from hsibench.data.transforms import ScaledCube, compute_tile_spans, fit_scaler
from hsibench.models.protocols import TrainingData
from hsibench.training.loaders import PatchExtractor, PatchLoader, TileLoader, compute_batch_sizes

CUBE, LABELS = make_toy_arrays()
ALL = np.ones(LABELS.shape, bool)
CPU = torch.device("cpu")


def scale_by_percentiles(x):
    low, high = np.percentile(x, [2, 98], axis=0)
    return np.floor(255 * ((x - low) / (high - low)).clip(0, 1)) / 255


FORMULAS = {
    "standard": lambda x: (x - x.mean(0)) / x.std(0),
    "minmax": lambda x: (x - x.min()) / np.ptp(x),
    "minmax_band": lambda x: (x - x.min(0)) / np.ptp(x, axis=0),
    "minmax_centred": lambda x: (x - x.mean(0)) / np.ptp(x),
    "max_centred": lambda x: (x - x.mean(0)) / x.max(),
    "percentile": scale_by_percentiles,
    "none": lambda x: x,
}


def make_unscaled_image(cube=CUBE):
    return ScaledCube.from_array(cube, fit_scaler(cube, ALL, "none", None))


def make_loader(loader_class, cube=CUBE, labels=LABELS, **settings):
    config = RunConfig(method="net", scene="toy", seed=0, input="patch", **settings)
    return loader_class(TrainingData(make_unscaled_image(cube), labels, 0 * labels), config, CPU)


@pytest.mark.parametrize("kind", FORMULAS)
def test_scaler_each_kind_follows_formula(kind):
    spectra = CUBE.reshape(-1, 12)
    error = abs(fit_scaler(CUBE, ALL, kind, None)(spectra) - FORMULAS[kind](spectra.astype(float)))
    assert np.quantile(error, 0.999) < 1e-5  # rounding may move a rare value by one 8-bit step


def test_pca_whitened_matches_scikit_learn():
    spectra = CUBE.reshape(-1, 12)
    expected = PCA(3, whiten=True).fit_transform(spectra.astype(float))
    assert fit_scaler(CUBE, ALL, "none", 3)(spectra) == pytest.approx(expected, abs=1e-3)


def test_pca_zero_variance_directions_stay_zero():
    doubled = np.concatenate([CUBE, CUBE], axis=-1)
    scaled = fit_scaler(doubled, ALL, "standard", 30)(doubled)
    assert scaled.std(axis=(0, 1)) == pytest.approx([1] * 12 + [0] * 12, abs=0.01)


@pytest.mark.parametrize("kind", FORMULAS)
def test_scaler_missing_value_becomes_band_mean(kind):
    cube = CUBE.copy()
    cube[3, 4, 5] = np.nan
    scaler = fit_scaler(cube, ALL, kind, None)
    filled = np.nan_to_num(cube, nan=np.nanmean(cube[..., 5], dtype=float))
    assert scaler(cube) == pytest.approx(scaler(filled), abs=1e-4)


@pytest.mark.parametrize("patch", [1, 4, 7, 31])
@pytest.mark.parametrize("padding", ["zeros", "reflect", "symmetric"])
def test_read_strip_equals_rows_of_padded_scene(patch, padding, monkeypatch):
    monkeypatch.setattr(transforms, "READ_VALUES", 3 * 20 * 12)
    margin = (patch // 2, patch - 1 - patch // 2)
    padded = np.pad(CUBE, (margin, margin, (0, 0)), "constant" if padding == "zeros" else padding)
    for start, stop in [(0, 24), (0, 1), (10, 13), (23, 24)]:
        assert (
            make_unscaled_image().read(start, stop, patch, padding)
            == padded[start : stop + patch - 1]
        ).all()


def test_gather_symmetries_equal_rotations_and_flips():
    extractor = PatchExtractor(torch.from_numpy(CUBE), 5)
    patches = extractor.gather(torch.tensor([2 * 20 + 3] * 8), torch.arange(8)).movedim(1, -1)
    rotations = [np.rot90(CUBE[2:7, 3:8], rotation) for rotation in range(4)]
    assert (
        patches.numpy() == np.stack(rotations + [np.fliplr(rotation) for rotation in rotations])
    ).all()


def test_patch_loader_epoch_centers_each_pixel_once():
    cube = np.dstack([LABELS, np.arange(LABELS.size).reshape(LABELS.shape)]).astype(np.float32)
    batches = list(make_loader(PatchLoader, cube, patch=5, augment="dihedral").iterate_epoch(0))
    centers = torch.cat([batch.x[:, :, 2, 2] for batch in batches])
    assert (centers[:, 0] == torch.cat([batch.labels for batch in batches]) + 1).all()
    assert sorted(centers[:, 1].tolist()) == np.flatnonzero(LABELS).tolist()


@pytest.mark.parametrize(
    ("samples", "drop_last", "sizes"),
    [
        (10, False, [4, 4, 2]),
        (9, False, [4, 5]),
        (10, True, [4, 4]),
        (3, True, [3]),
        (8, False, [4, 4]),
    ],
)
def test_compute_batch_sizes_remainder_is_kept_merged_or_dropped(samples, drop_last, sizes):
    assert compute_batch_sizes(samples, TrainConfig(batch=4, drop_last=drop_last)) == sizes


def test_compute_batch_sizes_remainder_below_quarter_is_merged():
    assert compute_batch_sizes(1027, TrainConfig(batch=256)) == [256, 256, 256, 259]
    assert compute_batch_sizes(1027, TrainConfig(batch=100))[-2:] == [100, 27]


@pytest.mark.parametrize(("size", "tile"), [(145, 160), (349, 160), (1905, 512), (17, 16)])
def test_compute_tile_spans_cores_cover_axis_once(size, tile):
    axis, parts = np.arange(size), compute_tile_spans(size, tile)
    assert (np.concatenate([axis[part.read][part.inner] for part in parts]) == axis).all()
    assert max(len(axis[part.read]) for part in parts) <= tile


def test_tile_loader_epoch_labels_each_pixel_once():
    loader = make_loader(TileLoader, tile=18)
    seen = np.zeros_like(LABELS)
    for x, labels, (row, col), _ in loader.iterate_epoch(0):
        window = np.s_[row : row + x.shape[2], col : col + x.shape[3]]
        assert (x[0].movedim(0, -1).numpy() == CUBE[window]).all()
        seen[window] += labels[0].numpy() + 1
    assert loader.steps_per_epoch == 9
    assert (seen == LABELS).all()
