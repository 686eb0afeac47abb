"""Epoch selection, BatchNorm's statistics, the training options, and resuming."""

import copy
import math
import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from small_models import NETWORKS, get_small_settings
from torch import nn
from torch.nn import functional as F
from toy import (
    ROOT,
    TINY_NET,
    has_same_weights,
    make_run_config,
    make_scene,
    make_toy_arrays,
    run_toy_experiment,
)

from hsibench.config.run import TrainConfig
from hsibench.data.scene import TEST, VALIDATION
from hsibench.errors import UserError
from hsibench.models.protocols import concatenate_outputs
from hsibench.nn.reference import reference_mode
from hsibench.runs.experiment import prepare_run
from hsibench.training.checkpoint import Checkpoint
from hsibench.training.loaders import IGNORE_INDEX, Batch, sample_class_subset
from hsibench.training.optim import FusedOptimizer, generate_learning_rates
from hsibench.training.precise_batch_norm import (
    find_batch_norm_layers,
    update_batch_norm_statistics,
)
from hsibench.training.runtime import Runtime
from hsibench.training.step import Criterion, compute_balanced_weights, run_backward_passes
from hsibench.training.trainer import Trainer

OPTIONS = [
    {"scheduler": "cosine"},
    {"scheduler": "polynomial"},
    {"warmup_epochs": 2},
    {"loss": "focal"},
    {"label_smoothing": 0.1},
    {"class_weights": "balanced"},
    {"max_grad_norm": 0.01},
    {"mixup_alpha": 1.0},
    {"noise_std": 0.1},
    {"optimizer": "sgd", "momentum": 0.9},
    {"optimizer": "adamw", "weight_decay": 0.1},
]
SEGMENTER = """
def Net(bands, classes):
    return nn.Sequential(
        nn.Conv2d(bands, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, classes, 1)
    )
"""


def make_noisy_scene():
    """Hard enough that the validation accuracy goes up and down."""
    cube, labels = make_toy_arrays()
    return make_scene(
        cube + np.random.default_rng(0).normal(0, 3000, cube.shape).astype("f4"), labels
    )


def score_validation_pixels(result):
    mask = result.setup.split == VALIDATION
    logits = concatenate_outputs(result.setup.estimator.predict_logits(result.setup.image, mask))
    return 100 * np.mean(logits.argmax(1) + 1 == result.setup.data.validation_labels[mask])


@pytest.mark.parametrize("name", [TINY_NET, "mambahsi", "svm"])
@pytest.mark.parametrize("select", ["last", "best"])
def test_validation_oa_equals_accuracy_of_tested_weights(name, select):
    settings = {"epochs": 4, "select": select, "split.validation": 0.3, "precision": "fp32"}
    result = run_toy_experiment(
        name, settings | (get_small_settings(name) if name in NETWORKS else {}), make_noisy_scene()
    )
    assert 0 < result.fit.validation_oa < 100
    assert result.fit.validation_oa == pytest.approx(score_validation_pixels(result))


@pytest.mark.parametrize(("select", "epoch"), [("last", 4), ("best", 3), ("first_best", 2)])
def test_select_tests_weights_of_selected_epoch(select, epoch, monkeypatch):
    expected, validate = run_toy_experiment(TINY_NET, {"epochs": epoch}), Trainer._validate
    scores = {1: 50.0, 2: 90.0, 3: 90.0, 4: 70.0}
    monkeypatch.setattr(Trainer, "_validate", lambda t, e: (validate(t, e), scores[e])[1])
    result = run_toy_experiment(TINY_NET, {"epochs": 4, "select": select})
    assert (result.fit.epoch, result.fit.validation_oa) == (epoch, scores[epoch])
    assert has_same_weights(result, expected)


@pytest.mark.parametrize(
    ("settings", "validated_epochs"),
    [({}, [5]), ({"select": "best"}, [2, 4, 5]), ({"validation_curve": True}, [2, 4, 5])],
)
def test_validation_oas_has_entry_for_each_epoch(settings, validated_epochs):
    scores = run_toy_experiment(
        TINY_NET, {"epochs": 5, "validate_every": 2} | settings
    ).fit.validation_oas
    assert len(scores) == 5
    assert [epoch for epoch, oa in enumerate(scores, 1) if oa is not None] == validated_epochs


@pytest.mark.parametrize(("select", "epoch"), [("last", 5), ("best", 4), ("first_best", 2)])
def test_early_stopping_counts_epochs_without_improvement(select, epoch, monkeypatch, tmp_path):
    scores = [50.0, 90.0, 80.0, 90.0, 70.0, 99.0]
    monkeypatch.setattr(Trainer, "_validate", lambda _, epoch: scores[epoch - 1])
    settings = {"epochs": 50, "select": select, "early_stopping_epochs": 3}
    for _ in range(2):  # the second resumes from the checkpoint of the last step
        fit = run_toy_experiment(
            TINY_NET, settings, checkpoint=Checkpoint(tmp_path / "state.pt", 0)
        ).fit
        assert (len(fit.losses), fit.validation_oas) == (5, scores[:5])
        assert (fit.epoch, fit.validation_oa) == (epoch, scores[epoch - 1])


def test_precise_batch_norm_gives_statistics_of_tested_weights(device):
    result = run_toy_experiment(TINY_NET, {"epochs": 3, "precision": "fp32"}, device=device)
    estimator = result.setup.estimator
    (batch,) = estimator.create_trainer(result.setup.data).loader.iterate_epoch(0)
    convolution, norm = estimator.module.body[:2]
    variance, mean = torch.var_mean(convolution(batch.x), (0, 2, 3))
    torch.testing.assert_close(norm.running_mean, mean)
    torch.testing.assert_close(norm.running_var, variance)
    assert norm.momentum == 0.1


def test_precise_batch_norm_after_few_steps_restores_accuracy():
    settings = {"epochs": 4, "lr": 0.02, "scaling": "none", "precision": "fp32"}
    precise, lagging = (
        run_toy_experiment(TINY_NET, settings | {"precise_batch_norm": value})
        for value in (True, False)
    )
    assert precise.metrics.oa > 90 and lagging.metrics.oa < 75


@pytest.mark.parametrize("name", ["ssftt", "mtgan"])
def test_precise_batch_norm_every_epoch_leaves_parameters_unchanged(name):
    settings = get_small_settings(name) | {"epochs": 3, "batch": 16, "select": "last"}
    results = (
        run_toy_experiment(name, settings | changes)
        for changes in ({"precise_batch_norm": False}, {"validation_curve": True})
    )
    first, second = (list(result.setup.estimator.module.parameters()) for result in results)
    assert all(torch.equal(*pair) for pair in zip(first, second, strict=True))


@pytest.mark.parametrize("name", NETWORKS)
def test_precise_batch_norm_matches_pytorch_on_reference_layers(name):
    settings = get_small_settings(name) | {"batch": 23, "drop_last": False, "precision": "fp32"}
    setup = prepare_run(
        *make_run_config(name, settings), make_scene(*make_toy_arrays(bands=40)), "cpu"
    )
    network = setup.estimator.module.train()
    batches = list(setup.estimator.create_trainer(setup.data).loader.iterate_statistics(46))
    expected, layers = copy.deepcopy(network), find_batch_norm_layers(network)
    expected_layers = find_batch_norm_layers(expected)
    expected.eval()
    for layer in expected_layers:
        layer.train().momentum = None  # PyTorch's cumulative average
    with reference_mode(), torch.no_grad():
        for batch in batches if layers else ():
            expected(batch.x)
    update_batch_norm_statistics(network.eval(), layers, batches, Runtime())
    torch.testing.assert_close(
        network(batches[0].x), expected.eval()(batches[0].x), rtol=2e-3, atol=1e-4
    )


def test_precise_batch_norm_frozen_layer_keeps_its_statistics(write_method):
    method = write_method("""
        class Net(nn.Sequential):
            def __init__(self, bands, classes):
                super().__init__(nn.BatchNorm2d(bands), nn.Flatten(), nn.Linear(9 * bands, classes))
            def train(self, mode=True):
                super().train(mode)[0].eval()
                return self
    """)
    assert (run_toy_experiment(method).setup.estimator.state_dict()["0.running_mean"] == 0).all()


def test_precise_batch_norm_whole_scene_uses_its_pixels(write_method):
    setup = run_toy_experiment(write_method(SEGMENTER, input="scene", precision="fp32")).setup
    convolution, norm = setup.estimator.module[:2]
    x = torch.from_numpy(setup.image.read(0, 24)).movedim(-1, 0)
    torch.testing.assert_close(norm.running_var, convolution(x).var((1, 2)))


def test_statistics_batches_keep_class_proportions():
    settings = {"batch": 10, "split.fraction": 0.5}
    setup = prepare_run(*make_run_config(TINY_NET, settings), make_scene(*make_toy_arrays()), "cpu")
    batches = setup.estimator.create_trainer(setup.data).loader.iterate_statistics(25)
    assert torch.cat([batch.labels for batch in batches]).bincount().tolist() == [10, 10, 10]


@pytest.mark.parametrize(
    ("settings", "factors"),
    [
        ({"lr_decay": 0.5, "lr_decay_every": 2}, [1, 1, 0.5, 0.5, 0.25]),
        ({"scheduler": "cosine"}, [(1 + math.cos(math.pi * e / 5)) / 2 for e in range(5)]),
        ({"scheduler": "polynomial"}, [(1 - e / 5) ** 0.9 for e in range(5)]),
        ({"scheduler": "cosine", "warmup_epochs": 3}, [0.25, 0.5, 0.75, 1, 0.5]),
    ],
)
def test_learning_rate_follows_schedule(settings, factors, monkeypatch):
    rates, step = [], FusedOptimizer.step
    monkeypatch.setattr(FusedOptimizer, "step", lambda self: (rates.append(self.lr), step(self)))
    run_toy_experiment(TINY_NET, {"epochs": 5, "lr": 0.01} | settings)
    assert rates == pytest.approx([0.01 * factor for factor in factors])


def test_step_schedule_keeps_bits_of_its_formula():
    rates = generate_learning_rates(TrainConfig(lr_decay=0.7))
    assert list(rates) == [0.001 * 0.7 ** (epoch // 10) for epoch in range(100)]


@pytest.mark.parametrize(
    ("name", "create_optimizer"),
    [
        ("adam", torch.optim.Adam),
        ("adamw", torch.optim.AdamW),
        ("sgd", partial(torch.optim.SGD, momentum=0.9)),
    ],
)
def test_optimizer_matches_pytorch_class_to_the_bit(name, create_optimizer):
    config = TrainConfig(optimizer=name, lr=0.1, momentum=0.9, weight_decay=0.1, max_grad_norm=0.5)
    actual, x = nn.Linear(5, 3), torch.rand(4, 5)
    expected = copy.deepcopy(actual)
    optimizer = FusedOptimizer(actual, config)
    reference = create_optimizer(expected.parameters(), lr=0.1, weight_decay=0.1, fused=True)
    for _ in range(3):
        for network in (actual, expected):
            network.zero_grad()
            network(x).square().sum().backward()
        nn.utils.clip_grad_norm_(expected.parameters(), 0.5)
        optimizer.step()
        reference.step()
    assert torch.equal(actual.weight, expected.weight)


def test_focal_loss_with_class_weights_follows_formula():
    logits, labels = torch.randn(4, 3), torch.tensor([0, 2, IGNORE_INDEX, 2])
    weights = compute_balanced_weights(torch.tensor([1, 0, 3]))
    assert weights.tolist() == pytest.approx([2, 0, 2 / 3])
    p, w = logits.softmax(1)[[0, 1, 3], [0, 2, 2]], weights[[0, 2, 2]]
    expected = -(w * (1 - p) ** 2 * p.log()).sum() / w.sum()
    torch.testing.assert_close(
        Criterion(TrainConfig(loss="focal"), weights)(logits, labels), expected
    )


def test_mixup_loss_equals_cross_entropy_of_mixed_targets():
    network = nn.Sequential(nn.Flatten(), nn.Linear(8, 3))
    x, labels = torch.rand(2, 2, 2, 2), torch.tensor([0, 2])
    (loss,) = run_backward_passes(network, Batch(x, labels, None, torch.tensor(0.75)), Runtime())
    targets = torch.tensor([[0.75, 0, 0.25], [0.25, 0, 0.75]])
    torch.testing.assert_close(loss, F.cross_entropy(network(0.75 * x + 0.25 * x[[1, 0]]), targets))


def test_class_subsets_cover_each_pixel_once_a_cycle():
    labels = np.repeat([0, 1, 2], [5, 10, 3]).reshape(3, 6)
    cycles = np.reshape(
        [sample_class_subset(labels, 4, 0, epoch) for epoch in range(6)], (2, 3, 3, 6)
    )
    assert (cycles.sum(1) == (labels > 0)).all()
    counts = sorted(np.bincount(labels[mask], minlength=3).tolist() for mask in cycles[0])
    assert counts == [[0, 2, 0], [0, 4, 0], [0, 4, 3]]
    assert (cycles[0] != cycles[1]).any()


@pytest.mark.parametrize(
    ("kind", "option"),
    [
        *((kind, option) for kind in ("patch", "scene") for option in OPTIONS),
        ("scene", {"batch_per_class": 2}),
    ],
    ids=str,
)
def test_option_changes_weights_and_resumes_to_same_result(
    kind, option, device, write_method, resume, monkeypatch
):
    method = TINY_NET if kind == "patch" else write_method(SEGMENTER, input="scene", tile=20)
    settings = {"epochs": 4, "batch": 16, "validation_curve": True}
    run = partial(run_toy_experiment, method, settings | option, device=device)
    resumed = resume(run, step_count=4)
    monkeypatch.setenv("HSIBENCH_CUDA_GRAPHS", "0")
    expected = run()
    assert has_same_weights(resumed, expected)
    assert resumed.fit == expected.fit
    assert not has_same_weights(expected, run_toy_experiment(method, settings, device=device))


@pytest.mark.parametrize(
    ("name", "step_count"), [("ssftt", 4), ("ssftt", 6), ("mtgan", 4), ("mhc_hsi", 2)]
)
def test_resumed_run_equals_uninterrupted_run(name, step_count, resume):
    settings = get_small_settings(name) | {
        "epochs": 4,
        "batch": 16,
        "augment": "dihedral",
        "select": "best",
    }
    settings |= {"lr_decay": 0.5, "lr_decay_every": 1, "validate_every": 1}
    run = partial(run_toy_experiment, name, settings)
    expected, resumed = run(), resume(run, step_count)
    assert has_same_weights(resumed, expected)
    assert resumed.fit == expected.fit


def test_resumed_run_with_python_and_numpy_randomness_equals_uninterrupted_run(
    write_method, resume
):
    method = write_method("""
        class Net(nn.Linear):
            def __init__(self, bands, classes):
                super().__init__(bands, classes)
            def forward(self, x):
                scale = random.random() + np.random.rand() if self.training else 1
                return super().forward(scale * x.mean((2, 3)))
    """)
    run = partial(run_toy_experiment, method, {"epochs": 4})
    assert has_same_weights(run(), resume(run, step_count=2))


def test_format_1_checkpoint_resumes_to_same_result(device, tmp_path):
    """It was saved on a CPU after 7 of the 12 steps."""
    settings = {"epochs": 4, "batch": 16, "patch": 3, "model.width": 4, "select": "best"}
    settings |= {"precision": "fp32", "weight_decay": 0.01, "lr_decay": 0.5, "lr_decay_every": 1}
    settings |= {"precise_batch_norm": False, "scaling_pixels": "all"}
    path = tmp_path / "state.pt"
    shutil.copy(ROOT / "tests" / "stored" / "checkpoint-format1.pt", path)
    resumed = run_toy_experiment(TINY_NET, settings, checkpoint=Checkpoint(path), device=device)
    assert resumed.fit.losses == pytest.approx([1.098, 1.022, 0.9882, 0.9733], abs=2e-4)
    assert resumed.fit.validation_oas[:2] == [None, None] and resumed.fit.validation_oa == 60
    expected = run_toy_experiment(TINY_NET, settings).setup.estimator.state_dict()["head.weight"]
    assert resumed.setup.estimator.state_dict()["head.weight"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("split", [{}, {"split.per_class": 5}])
@pytest.mark.parametrize(("scaling_pixels", "is_equal"), [("non_test", True), ("all", False)])
def test_scaler_depends_on_test_spectra_only_if_asked(split, scaling_pixels, is_equal):
    scene = make_scene(*make_toy_arrays())
    method, config = make_run_config("svm", split | {"pca": 4, "scaling_pixels": scaling_pixels})
    before = prepare_run(method, config, scene)
    cube = np.where((before.split == TEST)[..., None], 7 * scene.cube, scene.cube)
    after = prepare_run(method, config, replace(scene, cube=cube))
    for name in ("offset", "scale", "components"):
        arrays = (getattr(setup.image.scaler, name) for setup in (before, after))
        assert np.array_equal(*arrays) is is_equal


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("mtgan", {"label_smoothing": 0.1}, "MTGAN.objectives replaces the loss"),
        ("mtgan", {"loss": "focal", "mixup_alpha": 1}, "Set loss=cross_entropy, mixup_alpha=0.0"),
        ("mtgan", {"class_weights": "balanced"}, "cannot take class_weights = balanced"),
        (TINY_NET, {"warmup_epochs": 30}, "would never reach lr"),
        (TINY_NET, {"early_stopping_epochs": 5, "split.validation": 0}, "early_stopping_epochs=0"),
    ],
)
def test_option_without_effect_is_refused(name, settings, message):
    with pytest.raises(UserError, match=message):
        prepare_run(*make_run_config(name, settings), make_scene(*make_toy_arrays()), "cpu")
