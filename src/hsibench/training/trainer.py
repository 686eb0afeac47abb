"""The one training loop, for patch and whole-scene methods alike."""

import math
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Self

import torch
from torch import Tensor, nn

from hsibench.config.run import RunConfig
from hsibench.errors import UserError
from hsibench.models.protocols import TrainingHistory
from hsibench.training.checkpoint import Checkpoint
from hsibench.training.cuda_graph import GraphRunner
from hsibench.training.loaders import IGNORE_INDEX, Batch, BatchLoader
from hsibench.training.optim import FusedOptimizer, generate_learning_rates
from hsibench.training.precise_batch_norm import (
    find_batch_norm_layers,
    update_batch_norm_statistics,
)
from hsibench.training.process_state import fork_random_state, get_random_state, set_random_state
from hsibench.training.progress import track_progress
from hsibench.training.runtime import Origin, Runtime
from hsibench.training.step import Criterion, run_backward_passes

# The patches for BatchNorm's statistics: so many for each epoch between validations, which bounds
# their cost, up to the second number.
STATISTICS_SAMPLES_PER_EPOCH, MAX_STATISTICS_SAMPLES = 512, 2048
GPU_READBACK_EPOCHS = 10  # epochs between reads of the losses, each of which waits for the GPU


class DivergenceError(UserError):
    """Training produced a value that is not finite."""

    @classmethod
    def create(cls, config: RunConfig, symptom: str) -> Self:
        """The error of the run of `config`, in which `symptom` names the value."""
        return cls(
            f"{config.method} on {config.scene}, seed {config.seed}: training diverged: {symptom}, "
            f"which is not finite. Lower lr (now {config.lr:g}), or set precision=fp32."
        )


@dataclass
class TrainerState:
    """With the weights, the optimizer and the generators, all that a resumed run needs.

    The field names are keys of a checkpoint.
    """

    loss: Tensor  # summed over this epoch's steps, on the device so that no step waits for it
    step: int = 0
    losses: list[float] = field(default_factory=list)
    validation_oas: list[float | None] = field(default_factory=list)
    best_weights: dict[str, Tensor] | None = None
    best_epoch: int | None = None
    best_oa: float | None = None
    last_oa: float | None = None
    improved_epoch: int = 0  # the last whose validation accuracy exceeded all earlier ones
    has_stopped: bool = False


class Trainer:
    """Trains `network` on the batches of `loader`, and leaves it with the weights to test."""

    def __init__(
        self,
        network: nn.Module,
        loader: BatchLoader,
        config: RunConfig,
        runtime: Runtime,
        criterion: Criterion,
    ) -> None:
        self.network, self.loader, self.config = network, loader, config
        self.runtime, self.criterion = runtime, criterion
        self.device = next(network.parameters()).device
        self.optimizer = FusedOptimizer(network, config)
        self.state = TrainerState(torch.zeros((), device=self.device))
        self._unread_losses: list[Tensor] = []
        self._validation_counts = torch.zeros(2, dtype=torch.int64, device=self.device)
        moments = [tensor for tensors in self.optimizer.state for tensor in tensors.values()]
        outputs = [*moments, self.state.loss, self._validation_counts]
        self.runner = GraphRunner(network, self.device, outputs)
        self._batch_norm_layers: list[Any] = []
        self._validates_periodically = config.describe_validation_opt_out() is not None

    def fit(self, checkpoint: Checkpoint) -> TrainingHistory:
        """Train from the state in `checkpoint`, if it has one, and save to it periodically."""
        if saved := checkpoint.load():
            self._load_state_dict(saved)
        try:
            self._run_epochs(checkpoint)
        finally:
            self.runner.clear()
        state = self.state
        if state.best_weights is not None:
            self.network.load_state_dict(state.best_weights)
        return TrainingHistory(
            epoch=state.best_epoch or len(state.losses),
            validation_oa=state.best_oa if state.best_epoch else state.last_oa,
            losses=state.losses,
            validation_oas=state.validation_oas,
        )

    def step(self, batch: Batch) -> None:
        """Update the weights on `batch`. The network must be in training mode."""
        self.runner.run(self._train_batch, *batch)
        self.state.step += 1

    def _run_epochs(self, checkpoint: Checkpoint) -> None:
        config, state, step_count = self.config, self.state, self.loader.steps_per_epoch
        if state.has_stopped:
            return
        learning_rates = islice(generate_learning_rates(config), state.step // step_count, None)
        title, batches = f"{config.method}, seed {config.seed}", None
        for step in track_progress(title, state.step, config.epochs * step_count, state.losses):
            epoch, position = divmod(step, step_count)
            if batches is None or position == 0:
                self.optimizer.set_learning_rate(next(learning_rates))
                self.runner.set_training_mode(True)
                batches = islice(self.loader.iterate_epoch(epoch), position, None)
            self.step(next(batches))
            if position + 1 == step_count:
                self._end_epoch(epoch + 1)
            checkpoint.save_if_due(self._get_state_dict)
            if state.has_stopped:
                return

    def _train_batch(self, *fields: Any) -> None:
        batch = Batch(*fields)
        if self.config.noise_std:
            batch = batch._replace(
                x=batch.x.add(torch.randn_like(batch.x), alpha=self.config.noise_std)
            )
        for loss in run_backward_passes(self.network, batch, self.runtime, self.criterion):
            self.optimizer.step()
            self.state.loss += loss
        self.network.zero_grad(set_to_none=True)  # no tensor of a graph's pool may outlive the call

    def _end_epoch(self, epoch: int) -> None:
        config, state = self.config, self.state
        self._unread_losses.append(state.loss.clone())
        state.loss.zero_()
        is_due = self._validates_periodically and epoch % config.validate_every == 0
        is_validated = is_due or epoch == config.epochs
        oa = self._validate(epoch) if is_validated else None
        if is_validated or self.device.type != "cuda" or epoch % GPU_READBACK_EPOCHS == 0:
            self._read_losses()
        state.validation_oas.append(oa)
        if oa is not None:
            self._select_epoch(epoch, oa)

    def _read_losses(self) -> None:
        for total in self._unread_losses:
            loss = float(total) / self.loader.steps_per_epoch
            if not math.isfinite(loss):
                epoch = len(self.state.losses) + 1
                raise DivergenceError.create(self.config, f"the loss of epoch {epoch} is {loss}")
            self.state.losses.append(float(f"{loss:.4g}"))
        self._unread_losses.clear()

    def _select_epoch(self, epoch: int, oa: float) -> None:
        config, state = self.config, self.state
        state.last_oa = oa
        is_improved = state.best_oa is None or oa > state.best_oa
        if is_improved:
            state.best_oa, state.improved_epoch = oa, epoch
        if (config.select == "best" and oa == state.best_oa) or (
            config.select == "first_best" and is_improved
        ):
            weights = self.network.state_dict()
            state.best_weights = {name: value.clone() for name, value in weights.items()}
            state.best_epoch = epoch
        if config.early_stopping_epochs:
            state.has_stopped = epoch - state.improved_epoch >= config.early_stopping_epochs

    def _validate(self, epoch: int) -> float | None:
        """Bring the network to the state in which it would be tested, and return its accuracy."""
        config = self.config
        if config.precise_batch_norm:
            self._batch_norm_layers = find_batch_norm_layers(self.network)
        self.runner.set_training_mode(False)
        if self._batch_norm_layers:
            sample_count = MAX_STATISTICS_SAMPLES
            if config.select != "last" or epoch < config.epochs:
                sample_count = min(
                    sample_count, STATISTICS_SAMPLES_PER_EPOCH * config.validate_every
                )
            with fork_random_state(self.device):
                self.runner.run(self._update_statistics, sample_count)
        self._validation_counts.zero_()
        for batch in self.loader.iterate_validation():
            self.runner.run(self._count_correct, batch.x, batch.labels, batch.origin)
        correct_count, total_count = self._validation_counts.tolist()
        return 100 * correct_count / total_count if total_count else None

    def _update_statistics(self, sample_count: int) -> None:
        batches = self.loader.iterate_statistics(sample_count)
        update_batch_norm_statistics(self.network, self._batch_norm_layers, batches, self.runtime)

    @torch.no_grad()
    def _count_correct(self, x: Tensor, labels: Tensor, origin: Origin) -> None:
        with self.runtime.autocast(self.device):
            is_correct = self.runtime.call(self.network, x, origin).argmax(1) == labels
        self._validation_counts += torch.stack([is_correct.sum(), (labels != IGNORE_INDEX).sum()])

    def _get_state_dict(self) -> dict[str, Any]:
        self._read_losses()
        return get_random_state(self.device) | {
            "state": vars(self.state),
            "network": self.network.state_dict(),
            "optimizer": self.optimizer.state_dict(),
        }

    def _load_state_dict(self, saved: dict[str, Any]) -> None:
        fields = saved["state"]
        # What a format-1 checkpoint may lack.
        fields.setdefault("validation_oas", [None] * len(fields["losses"]))
        fields.setdefault("last_oa", fields["best_oa"])
        self.state = TrainerState(**fields | {"loss": self.state.loss.copy_(fields["loss"])})
        self.network.load_state_dict(saved["network"])
        self.optimizer.load_state_dict(saved["optimizer"])
        set_random_state(saved, self.device)
