"""A torch network as an `Estimator`."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray

from hsibench.config.method import MethodSpec
from hsibench.config.resolve import check_loss_settings
from hsibench.config.run import RunConfig
from hsibench.config.workspace import PACKAGE
from hsibench.data.transforms import ScaledCube
from hsibench.errors import UserError
from hsibench.models.protocols import (
    DeviceInfo,
    Estimator,
    HasObjectives,
    Outputs,
    Timer,
    TrainingCost,
    TrainingData,
    TrainingHistory,
    Weights,
)
from hsibench.models.sources import find_package_files, wrap_model_errors
from hsibench.training.checkpoint import Checkpoint
from hsibench.training.device import prepare_device, synchronize_device, uses_bf16, wrap_oom_errors
from hsibench.training.loaders import create_loader
from hsibench.training.macs import count_macs, count_parameters
from hsibench.training.malloc import configure_malloc
from hsibench.training.predictor import Predictor
from hsibench.training.probe import PROBE_SCENE_SHAPE, Probe, create_network
from hsibench.training.process_state import configure_process, seed_generators
from hsibench.training.runtime import Runtime
from hsibench.training.step import Criterion, compute_balanced_weights
from hsibench.training.trainer import DivergenceError, Trainer


class TorchEstimator(Estimator):
    """The network of `method`, seeded, on its device and in its precision.

    Args:
        method: Whose network to build.
        config: The run's settings and seed.
        bands: The values of a scaled pixel.
        classes: The number of classes.
        wavelengths: Of the `bands`, in nanometers, if they have any.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        checkpoint: What `fit` resumes from and saves to.
    """

    def __init__(
        self,
        method: MethodSpec,
        config: RunConfig,
        bands: int,
        classes: int,
        wavelengths: Sequence[float] | None,
        device: str,
        checkpoint: Checkpoint,
    ) -> None:
        self.method, self.config, self.classes, self.checkpoint = (
            method,
            config,
            classes,
            checkpoint,
        )
        self.device = prepare_device(device)
        if config.input == "patch":
            configure_malloc()
        self.scan_backend = _verify_scan_backend(method, self.device)
        probe = Probe(method, config, bands, classes, wavelengths, PROBE_SCENE_SHAPE, self.device)
        with self._wrap_errors():
            seed_generators(config.seed)
            self.module = create_network(method, config, bands, classes, wavelengths, config.seed)
            self.module.to(self.device)
            if isinstance(self.module, HasObjectives):
                check_loss_settings(method, config)
            if method.is_custom:
                probe.check_logits(self.module)
                self.state_dict()  # refuses before training what could not be stored after it
            self.runtime = Runtime.for_method(method, _choose_bf16(probe))
        self.predictor = Predictor(self.module, config, self.device, self.runtime)

    @contextmanager
    def _wrap_errors(self) -> Iterator[None]:
        with wrap_model_errors(self.method), wrap_oom_errors(self.config):
            yield

    def create_trainer(self, data: TrainingData) -> Trainer:
        """A trainer of the network on `data`."""
        configure_process(self.device)
        weights = None
        if self.config.class_weights == "balanced":
            counts = np.bincount(data.train_labels.ravel(), minlength=self.classes + 1)[1:]
            weights = compute_balanced_weights(torch.from_numpy(counts)).to(self.device)
        loader = create_loader(data, self.config, self.device)
        return Trainer(
            self.module, loader, self.config, self.runtime, Criterion(self.config, weights)
        )

    def fit(self, data: TrainingData) -> TrainingHistory:
        with self._wrap_errors():
            return self.create_trainer(data).fit(self.checkpoint)

    def predict_logits(self, image: ScaledCube, pixel_mask: NDArray[np.bool_]) -> Outputs:
        configure_process(self.device)
        with self._wrap_errors():
            for indices, logits in self.predictor.predict_logits(image, pixel_mask):
                if not np.isfinite(logits).all():
                    raise DivergenceError.create(
                        self.config, f"a logit is {logits[~np.isfinite(logits)][0]}"
                    )
                yield indices, logits

    def extract_features(self, image: ScaledCube, pixel_mask: NDArray[np.bool_]) -> Outputs:
        with self._wrap_errors():
            yield from self.predictor.extract_features(image, pixel_mask)

    def compute_inspection_maps(self, image: ScaledCube) -> dict[str, NDArray[np.float32]]:
        with self._wrap_errors():
            return self.predictor.compute_inspection_maps(image)

    def measure_cost(self, data: TrainingData, timer: Timer) -> TrainingCost:
        with self._wrap_errors():
            trainer = self.create_trainer(data)
            sample_counts = [batch.labels.numel() for batch in trainer.loader.iterate_epoch(0)]

            def run_step() -> None:
                trainer.step(next(trainer.loader.iterate_epoch(0)))  # the first is a full batch
                synchronize_device(self.device)

            self.module.train()
            if trainer.runner.is_enabled:
                run_step()  # so that the timer's warm-up call captures the graph
            seconds_per_sample = timer(run_step) / sample_counts[0]
            trainer.runner.clear()
            sample = next(trainer.loader.iterate_epoch(0))
            macs = count_macs(self.module, self.runtime.arrange_input(sample.x[:1]))
        pixel_count = sample.labels[0].numel()
        return TrainingCost(
            seconds=seconds_per_sample * sum(sample_counts) * self.config.epochs,
            seconds_per_sample=seconds_per_sample,
            params=count_parameters(self.module),
            macs=round(macs.total / pixel_count),
            scan_macs=round(macs.scan / pixel_count),
            uncounted=macs.uncounted,
        )

    def get_device_info(self) -> DeviceInfo:
        is_gpu = self.device.type == "cuda"
        return DeviceInfo(
            device=self.device.type,
            gpu_name=torch.cuda.get_device_name(self.device) if is_gpu else None,
            threads=torch.get_num_threads(),
            precision="bf16" if self.runtime.bf16 else "fp32",
            scan_backend=self.scan_backend,
        )

    def state_dict(self) -> Weights:
        weights = {}
        for name, value in self.module.state_dict().items():
            if not isinstance(value, torch.Tensor) or value.layout != torch.strided:
                raise UserError(
                    f"{self.method.code}: '{name}' in its state_dict is not a dense tensor, and "
                    "cannot be stored. Make it one, or register it with persistent=False."
                )
            # NumPy has no bf16, and `load_state_dict` converts back.
            value = value.float() if value.dtype == torch.bfloat16 else value
            weights[name] = value.cpu().contiguous().numpy()
        return weights

    def load_state_dict(self, weights: Weights) -> None:
        try:
            self.module.load_state_dict({name: torch.from_numpy(v) for name, v in weights.items()})
        except RuntimeError as error:
            cause = str(error).splitlines()[1].strip()[:200]
            raise UserError(
                f"The stored weights do not fit {self.method.code} as it is now: {cause} Use the "
                "code that trained them, or train again."
            ) from None


def _choose_bf16(probe: Probe) -> bool:
    """Whether to compute in bf16. For `auto`, a custom model must show correct gradients in it."""
    if not uses_bf16(probe.config.precision, probe.device):
        return False
    if (
        probe.method.is_custom
        and probe.config.precision == "auto"
        and (reason := probe.find_bf16_error())
    ):
        logging.getLogger("hsibench").info("%s runs in fp32, since %s.", probe.method.name, reason)
        return False
    return True


def _verify_scan_backend(method: MethodSpec, device: torch.device) -> str | None:
    """The scan's backend on `device`, once it has matched the reference; None without a scan."""
    if PACKAGE / "scan" / "__init__.py" not in find_package_files(method):
        return None
    from hsibench.scan.check import verify_backend

    return verify_backend(device)
