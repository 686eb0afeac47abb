"""The losses of one training step: the configured one, or the network's own `objectives`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hsibench.config.run import FOCAL_GAMMA, TrainConfig
from hsibench.errors import UserError
from hsibench.models.protocols import HasObjectives
from hsibench.training.loaders import IGNORE_INDEX, Batch
from hsibench.training.runtime import Runtime

# A loss, and the parameters that it trains; None for all.
Objective = tuple[Tensor, Iterable[nn.Parameter] | None]


@dataclass(frozen=True)
class Criterion:
    """The loss that `config` selects, with `class_weights` of shape (classes,) if it has any."""

    config: TrainConfig = field(default_factory=TrainConfig)
    class_weights: Tensor | None = None

    def __call__(self, logits: Tensor, labels: Tensor) -> Tensor:
        # A row for each pixel: on a GPU the loss of a whole image is summed in no fixed order.
        rows, labels = logits.float().movedim(1, -1).flatten(0, -2), labels.flatten()
        is_focal = self.config.loss == "focal"
        loss = F.cross_entropy(
            rows,
            labels,
            self.class_weights,
            ignore_index=IGNORE_INDEX,
            reduction="none" if is_focal else "mean",
            label_smoothing=self.config.label_smoothing,
        )
        if not is_focal:
            return loss
        log_probability = -F.cross_entropy(
            rows, labels, ignore_index=IGNORE_INDEX, reduction="none"
        )
        weights = labels != IGNORE_INDEX
        if self.class_weights is not None:
            weights = weights * self.class_weights[labels]
        return ((1 - log_probability.exp()) ** FOCAL_GAMMA * loss).sum() / weights.sum()


def compute_balanced_weights(class_counts: Tensor) -> Tensor:
    """samples / (classes x `class_counts`), as in scikit-learn; 0 for a class without samples."""
    is_present = class_counts > 0
    return torch.where(is_present, class_counts.sum() / (is_present.sum() * class_counts), 0.0)


def run_backward_passes(
    network: nn.Module, batch: Batch, runtime: Runtime, criterion: Criterion | None = None
) -> Iterator[Tensor]:
    """Back-propagate each objective and yield its loss. The caller steps the optimizer in between.

    A generator `objectives` resumes after each update, so an adversarial step sees the
    discriminator's new weights.

    Args:
        network: The module to train.
        batch: Its input and labels.
        runtime: How it is called.
        criterion: The loss, unless it has `objectives`. The default is cross-entropy.
    """
    objectives = (
        _iterate_custom_objectives(network, runtime.arrange_input(batch.x), batch.labels)
        if isinstance(network, HasObjectives)
        else _iterate_default_objective(network, batch, runtime, criterion or Criterion())
    )
    while True:
        with runtime.autocast(batch.x.device):
            objective = next(objectives, None)
        if objective is None:
            return
        loss, parameters = objective
        network.zero_grad(set_to_none=True)  # the optimizer skips parameters without a gradient
        loss.backward(inputs=None if parameters is None else list(parameters))
        yield loss.detach().reshape(())


def _iterate_default_objective(
    network: nn.Module, batch: Batch, runtime: Runtime, criterion: Criterion
) -> Iterator[Objective]:
    x, labels, origin, mixup_weight = batch
    if mixup_weight is None:
        yield criterion(runtime.call(network, x, origin), labels), None
        return
    # A patch is mixed with another of its shuffled batch, and a tile with its 180° rotation.
    x_axes, label_axes = ((0,), (0,)) if labels.ndim == 1 else ((2, 3), (1, 2))
    logits = runtime.call(network, x.flip(x_axes).lerp(x, mixup_weight), origin)
    other_loss = criterion(logits, labels.flip(label_axes))
    yield other_loss.lerp(criterion(logits, labels), mixup_weight), None


def _iterate_custom_objectives(
    network: HasObjectives, x: Tensor, labels: Tensor
) -> Iterator[Objective]:
    def create_error(actual: str) -> UserError:
        return UserError(
            f"{type(network).__name__}.objectives gave {actual}. It must return one scalar loss, "
            "or yield (loss, parameters) for each optimizer step."
        )

    result: object = network.objectives(x, labels)
    if isinstance(result, list) and len(result) == 1:
        result = result[0]
    is_empty = True
    for objective in result if isinstance(result, Iterator) else [result]:
        match objective:
            case Tensor() if objective.numel() == 1:
                yield objective, None
            case (Tensor() as loss, None | Iterable() as parameters) if (
                loss.numel() == 1 and not isinstance(parameters, Tensor)
            ):
                yield loss, parameters
            case Tensor():
                raise create_error(f"a tensor of shape {tuple(objective.shape)}")
            case _:
                raise create_error(f"a value of type {type(objective).__name__}")
        is_empty = False
    if is_empty:
        raise create_error("no loss")
