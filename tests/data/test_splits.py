import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import ndimage
from toy import make_scene, make_toy_arrays

from hsibench.config.method import load_method
from hsibench.config.resolve import resolve_config
from hsibench.config.run import SplitConfig, TrainConfig
from hsibench.data.scene import TEST, TRAIN, UNUSED, VALIDATION
from hsibench.data.spec import load_scene_spec
from hsibench.data.splits import compute_chebyshev_distance, get_scaler_fit_mask, make_split
from hsibench.data.store import load_scene
from hsibench.errors import UserError
from hsibench.metrics import measure_leakage

property_test = settings(max_examples=60, deadline=None, derandomize=True, database=None)
seeds = st.integers(0, 2**32 - 1)
fractions = st.floats(0.005, 0.6)


@st.composite
def scenes(draw):
    """Rectangular fields, thrown over each other."""
    rng = np.random.default_rng(draw(seeds))
    labels = np.zeros((draw(st.integers(8, 50)), draw(st.integers(8, 50))), int)
    for _ in range(draw(st.integers(2, 14))):
        (row, col), (height, width) = rng.integers(labels.shape), rng.integers(1, 20, 2)
        labels[row : row + height, col : col + width] = rng.integers(1, 6)
    sizes = np.unique(labels[labels > 0], return_counts=True)[1]
    assume(len(sizes) > 1 and sizes.min() > 1)
    return make_scene(np.zeros((*labels.shape, 1), np.float32), labels)


@pytest.fixture(scope="module")
def indian_pines():
    return load_scene(load_scene_spec("indian_pines"))


def count_pixels(scene, split, part):
    return np.bincount(scene.labels[split == part], minlength=len(scene.class_ids) + 1)[1:]


def mark_patches(mask, patch):
    """The pixels that the mask's patches cover, marked one by one."""
    covered = np.zeros(np.add(mask.shape, patch), bool)
    for row, col in np.argwhere(mask):
        covered[row : row + patch, col : col + patch] = True
    return covered


@property_test
@given(scenes(), fractions, seeds)
def test_random_split_trains_and_tests_every_class(scene, fraction, seed):
    split = make_split(scene, SplitConfig(fraction=fraction), seed)
    sizes = np.bincount(scene.labels.ravel())[1:]
    assert ((split == UNUSED) == (scene.labels == 0)).all()
    assert count_pixels(scene, split, TEST).min() >= 1
    assert (abs(count_pixels(scene, split, TRAIN) - (fraction * sizes).clip(1)) <= 0.5 + 1e-6).all()


@property_test
@given(scenes(), fractions, st.integers(1, 9), seeds)
def test_buffered_split_patches_never_overlap(scene, fraction, gap, seed):
    config = SplitConfig(kind="buffered", fraction=fraction, gap=gap)
    try:
        split = make_split(scene, config, seed)
    except UserError:
        assume(False)
    held_out = mark_patches((split == TEST) | (split == VALIDATION), gap)
    assert not (mark_patches(split == TRAIN, gap) & held_out).any()
    fitted = np.pad(
        get_scaler_fit_mask(split, TrainConfig(split=config)), (gap // 2, gap - gap // 2)
    )
    assert not (fitted & held_out).any()
    random = make_split(scene, SplitConfig(fraction=fraction), seed)
    assert (count_pixels(scene, split, TRAIN) == count_pixels(scene, random, TRAIN)).all()
    # Nothing is given up that the gap does not demand.
    near = ndimage.maximum_filter(split == TRAIN, 2 * gap - 1, mode="constant")
    assert near[(split == UNUSED) & (scene.labels > 0)].all()


def test_make_split_same_seed_gives_same_split(indian_pines):
    first, again, other = (make_split(indian_pines, SplitConfig(), seed) for seed in (0, 0, 1))
    assert (first == again).all()
    assert (first != other).any()


def test_count_and_fraction_give_exact_sizes():
    scene = make_scene(*make_toy_arrays())
    one = make_split(scene, SplitConfig(kind="count", fraction=None, per_class=1), 0)
    assert count_pixels(scene, one, TRAIN).tolist() == [1, 1, 1]
    assert count_pixels(scene, make_split(scene, SplitConfig(fraction=0.1), 0), TRAIN).tolist() == [
        16,
        14,
        16,
    ]


def test_count_split_small_class_trains_on_half(indian_pines):
    split = make_split(indian_pines, SplitConfig(kind="count", fraction=None, per_class=30), 0)
    train, test = count_pixels(indian_pines, split, TRAIN), count_pixels(indian_pines, split, TEST)
    assert train.tolist() == [30] * 6 + [14, 30, 10] + [30] * 7
    assert test[8] == 9  # Oats: 20 pixels, one of them for validation


def test_buffered_split_on_indian_pines_removes_overlap(indian_pines):
    configs = (SplitConfig(), SplitConfig(kind="buffered", gap=11))
    splits = (make_split(indian_pines, config, 0) for config in configs)
    random, buffered = (measure_leakage(indian_pines.labels, split, 11) for split in splits)
    assert (random.overlap, buffered.overlap) == (100, 0)
    assert random.location_oa > 96
    assert buffered.location_oa < 70


def test_buffered_split_large_fields_get_one_cluster_each():
    labels = np.ones((40, 90), int)
    labels[:, 30:60] = 2
    scene = make_scene(np.zeros((40, 90, 1), np.float32), labels)
    split = make_split(scene, SplitConfig(kind="buffered", gap=9), 0)
    for field in np.split(split == TRAIN, 3, axis=1):
        assert (field.sum(), ndimage.label(field)[1]) == (120, 1)


def test_buffered_split_many_small_fields_keeps_test_pixels():
    fields = np.arange(100).reshape(10, 10) % 2 + 1
    labels = np.kron(fields, np.pad(np.ones((4, 4), int), (0, 10)))
    scene = make_scene(np.zeros((*labels.shape, 1), np.float32), labels)
    split = make_split(scene, SplitConfig(kind="buffered", fraction=0.1, gap=9), 0)
    assert (split == TEST).sum() > 0.75 * (labels > 0).sum()


def test_fixed_split_takes_validation_from_training():
    cube, labels = make_toy_arrays()
    maps = np.where(labels > 0, TEST, UNUSED).astype(np.uint8)
    maps[:, :4][labels[:, :4] > 0] = TRAIN
    split = make_split(make_scene(cube, labels, maps), SplitConfig(kind="fixed", fraction=None), 0)
    assert ((split == TEST) == (maps == TEST)).all()
    assert (maps[split == VALIDATION] == TRAIN).all()
    assert (split == VALIDATION).sum() == 3


def test_buffered_split_without_test_pixels_is_refused():
    with pytest.raises(UserError, match=r"split.gap=25 leaves no test pixels"):
        make_split(make_scene(*make_toy_arrays()), SplitConfig(kind="buffered", gap=25), 0)


def test_make_split_one_tested_class_is_refused():
    labels = np.ones((12, 40), int)
    labels[:3, :3], labels[-3:, -3:] = 2, 3
    scene = make_scene(np.zeros((12, 40, 1), np.float32), labels)
    with pytest.raises(UserError, match="test pixels of only one class, class 1"):
        make_split(scene, SplitConfig(kind="buffered", gap=5), 0)
    fixed = np.where(labels == 1, TEST, TRAIN).astype(np.uint8)
    with pytest.raises(UserError, match="kind=fixed leaves test pixels of only one class"):
        make_split(make_scene(scene.cube, labels, fixed), SplitConfig(kind="fixed"), 0)


@pytest.mark.parametrize("kind", ["count", "buffered"])
def test_make_split_counts_per_class_are_exact(kind, indian_pines):
    config = SplitConfig(kind=kind, per_class=5, validation_per_class=3)
    split = make_split(indian_pines, config, 0)
    assert count_pixels(indian_pines, split, TRAIN).tolist() == [5] * 16
    validation, test = (count_pixels(indian_pines, split, part) for part in (VALIDATION, TEST))
    assert validation.tolist() == np.minimum(3, (validation + test) // 2).tolist()
    distances = compute_chebyshev_distance(split == TRAIN)[split >= VALIDATION]
    assert distances.min() == (9 if kind == "buffered" else 1)


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        ([{"per_class": 5}], SplitConfig(kind="count", per_class=5)),
        ([{"per_class": 5, "gap": 9}], SplitConfig(kind="buffered", per_class=5)),
        ([{"per_class": 5}, {"kind": "buffered"}], SplitConfig(kind="buffered", per_class=5)),
        (
            [{"kind": "buffered", "fraction": 0.2}, {"per_class": 5}],
            SplitConfig(kind="buffered", per_class=5),
        ),
        (
            [{"kind": "buffered", "per_class": 5}, {"fraction": 0.2}],
            SplitConfig(kind="buffered", fraction=0.2),
        ),
        ([{"validation": 0.1}, {"validation_per_class": 2}], SplitConfig(validation_per_class=2)),
        ([{"validation_per_class": 2}, {"validation": 0.1}], SplitConfig(validation=0.1)),
    ],
)
def test_resolve_config_later_size_replaces_earlier_one(layers, expected):
    overrides = ({"split": layer} for layer in layers)
    assert resolve_config(load_method("svm"), "toy", *overrides).split == expected


@pytest.mark.parametrize(
    "layer",
    [
        {"kind": "buffered", "fraction": 0.1, "per_class": 5},
        {"validation": 0.1, "validation_per_class": 5},
    ],
)
def test_resolve_config_two_forms_of_one_size_are_refused(layer):
    with pytest.raises(UserError, match=r"not both|do not go together"):
        resolve_config(load_method("svm"), "toy", {"split": layer})
