"""The two sides of a method's comparison, hsibench and a baseline, each in a worker process."""

import math
import runpy
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import count, cycle, islice
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks import peer_scan
from benchmarks.timing import describe_hardware, measure_seconds
from hsibench.config.method import load_method
from hsibench.config.run import RunConfig
from hsibench.data.scene import TEST, TRAIN, Scene
from hsibench.data.spec import load_scene_spec
from hsibench.data.splits import get_scaler_fit_mask, make_split
from hsibench.data.store import load_scene
from hsibench.data.transforms import ScaledCube, fit_scaler
from hsibench.models.factory import create_model
from hsibench.models.protocols import TrainingData
from hsibench.nn.reference import reference_mode
from hsibench.runs.experiment import prepare_run
from hsibench.runs.profile import measure_test_time
from hsibench.runs.run import Run, plan_run
from hsibench.scan.backends import get_unsupported_reason
from hsibench.training.device import synchronize_device
from hsibench.training.loaders import Batch, BatchLoader, create_loader
from hsibench.training.macs import count_parameters
from hsibench.training.malloc import enable_malloc_tuning
from hsibench.training.runtime import Runtime
from hsibench.training.step import run_backward_passes

Result = dict[str, Any]

BASELINE_BATCH_COUNT = 3
# On a GPU, hsibench's second step of a shape captures a graph, and the third replays it.
WARM_UP_STEPS = {"cpu": 1, "cuda": 3}
MIN_ROUND_SECONDS = 0.05


@dataclass(frozen=True)
class Task:
    """What both sides have in common."""

    method: str
    scene: str
    settings: dict[str, Any]
    device: str
    seconds: float
    crop: int | None = None  # the side of the scene's top left corner that is kept

    def plan_run(self) -> Run:
        return plan_run(load_method(self.method), load_scene_spec(self.scene), self.settings)

    @property
    def region(self) -> tuple[slice, slice]:
        return slice(self.crop), slice(self.crop)


class MeasuredSide:
    """The step and the prediction of a run in `precision`, with gathering, reading and scaling."""

    def __init__(self, task: Task, precision: str) -> None:
        enable_malloc_tuning()
        run = replace(task, settings=task.settings | {"precision": precision}).plan_run()
        scene = load_scene(run.scene)
        setup = prepare_run(run.method, run.spec, scene, task.device)
        data = TrainingData(
            ScaledCube.from_array(scene.cube[task.region], setup.image.scaler),
            setup.data.train_labels[task.region],
            setup.data.validation_labels[task.region],
        )
        self.setup = replace(setup, data=data, split=np.full_like(setup.split[task.region], TEST))
        self.config, self.estimator = run.spec, setup.estimator
        self.module = self.estimator.module.train()
        self.trainer = self.estimator.create_trainer(data)
        self.batches = iterate_full_batches(self.trainer.loader)

    def step(self) -> None:
        self.trainer.step(next(self.batches))

    def measure_prediction(self) -> float:
        return measure_test_time(self.setup, self.config) / self.setup.split.size

    def describe(self) -> Result:
        precision = "bf16" if self.estimator.runtime.bf16 else "fp32"
        return {"precision": precision, "cuda_graph": bool(self.trainer.runner.graphs)}


class BaselineSide:
    """An eager fp32 loop on prebuilt contiguous batches, with the model that `path` supplies."""

    def __init__(self, task: Task, path: Path | None) -> None:
        torch.backends.cudnn.benchmark = True
        self.task, run = task, task.plan_run()
        scene = load_scene(run.scene)
        batches = [
            batch._replace(x=batch.x.contiguous(), origin=None)
            for batch in islice(
                iterate_full_batches(_create_untuned_loader(task, run.spec, scene)),
                BASELINE_BATCH_COUNT,
            )
        ]
        self.batches, self.patches = cycle(batches), ExitStack()
        torch.manual_seed(run.spec.seed)
        x, classes = batches[0].x, len(scene.class_ids)
        module = path and runpy.run_path(str(path))["baseline"](run.spec, x, classes, _scan_by_peer)
        self.source = path.name if path and module is not None else "reference"
        if module is None:
            self.patches.enter_context(reference_mode())
            self.patches.enter_context(
                patch("hsibench.nn.state_space.selective_scan", _scan_by_peer)
            )
            self.patches.enter_context(  # recomputation would slow the baseline
                patch("hsibench.models.mhc_hsi.get_recompute_threshold", lambda _: math.inf)
            )
            wavelengths = None if run.spec.pca else scene.wavelengths
            module = create_model(run.method, run.spec, x.shape[1], classes, wavelengths)
        self.module = module.to(task.device).train()
        self.optimizer = _create_default_optimizer(module, run.spec)

    def step(self) -> None:
        for _ in run_backward_passes(self.module, next(self.batches), Runtime(is_custom=True)):
            self.optimizer.step()

    @torch.no_grad()
    def measure_prediction(self) -> float:
        module, batch = self.module.eval(), next(self.batches)
        seconds = measure_seconds(lambda: module(batch.x), batch.x.device, self.task.seconds / 5)
        return seconds / batch.labels.numel()

    def describe(self) -> Result:
        return {"source": self.source, "scans": sorted(set(peer_scan.selected_peers.values()))}


# The functions below run in a worker, which holds one side between calls.
_side: MeasuredSide | BaselineSide
_device: torch.device
_sample_count: int


def prepare_side(side_class: Callable[[Task, Any], Any], task: Task, argument: Any) -> None:
    """Build `side_class(task, argument)` in this process, and warm its step up."""
    global _side, _device, _sample_count
    _side, _device = side_class(task, argument), torch.device(task.device)
    _sample_count = next(_side.batches).labels.numel()
    for _ in range(WARM_UP_STEPS[_device.type]):
        _side.step()
    synchronize_device(_device)
    torch.cuda.empty_cache()


def time_round() -> tuple[float, float]:
    """Return the seconds of a few steps in a row, in total and for each sample."""
    step_count = 1
    while True:
        start = time.perf_counter()
        for _ in range(step_count):
            _side.step()
        synchronize_device(_device)
        seconds = time.perf_counter() - start
        if seconds >= MIN_ROUND_SECONDS:
            return seconds, seconds / (step_count * _sample_count)
        step_count = math.ceil(1.2 * step_count * MIN_ROUND_SECONDS / seconds)


def finish_side(with_prediction: bool) -> Result:
    """Return the side's description, and if `with_prediction` its milliseconds a pixel."""
    result = _side.describe() | {
        "hardware": describe_hardware(_device),
        "params": count_parameters(_side.module),
    }
    return result | ({"predict_ms": 1e3 * _side.measure_prediction()} if with_prediction else {})


def iterate_full_batches(loader: BatchLoader) -> Iterator[Batch]:
    """Yield the batches of `loader` that have the shape of its first, epoch after epoch."""
    shape = next(loader.iterate_epoch(0)).x.shape
    for epoch in count():
        yield from (batch for batch in loader.iterate_epoch(epoch) if batch.x.shape == shape)


def _scan_by_peer(x: Tensor, *operands: Tensor, zoh: bool = False, **options: Any) -> Tensor:
    """mamba-ssm's kernel has no zero-order hold, so with it the baseline does less work."""
    has_kernel = get_unsupported_reason("mamba_ssm", x.device, zoh=False) is None
    return peer_scan.run_peer_scan(x, *operands, zoh=zoh and not has_kernel, **options)


def _create_untuned_loader(task: Task, config: RunConfig, scene: Scene) -> BatchLoader:
    """A run's loader, made without `prepare_run`, which would change this process's settings."""
    split = make_split(scene, config.split, config.seed)
    scaler = fit_scaler(scene.cube, get_scaler_fit_mask(split, config), config.scaling, config.pca)
    image = ScaledCube.from_array(scene.cube[task.region], scaler)
    labels = np.where(split == TRAIN, scene.labels, 0)[task.region]
    data = TrainingData(image, labels, np.zeros_like(labels))
    return create_loader(data, config, torch.device(task.device))


def _create_default_optimizer(module: nn.Module, config: RunConfig) -> torch.optim.Optimizer:
    options: dict[str, Any] = {"lr": config.lr, "weight_decay": config.weight_decay}
    if config.optimizer == "sgd":
        options["momentum"] = config.momentum
    classes = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}
    return classes[config.optimizer](module.parameters(), **options)
