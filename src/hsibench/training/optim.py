"""The optimizer and the learning-rate schedule.

The optimizer classes of `torch.optim` import `torch._dynamo`, which takes as long as importing
torch itself. Their functional forms run the same kernels and do not.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import lr_scheduler
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from hsibench.config.run import POLYNOMIAL_POWER, TrainConfig


class FusedOptimizer:
    """Adam, AdamW or SGD, equal to the `torch.optim` class with `fused=True`.

    Its state is allocated once, and on a GPU its learning rate is a tensor, so that a CUDA graph
    can replay `step`.
    """

    def __init__(self, network: nn.Module, config: TrainConfig) -> None:
        self.config = config
        self.parameters: list[Tensor] = [p for p in network.parameters() if p.requires_grad]
        self.state = [self._create_state(parameter) for parameter in self.parameters]
        self._has_complex = any(parameter.is_complex() for parameter in self.parameters)
        device = self.parameters[0].device
        self.lr = torch.tensor(config.lr, device=device) if device.type == "cuda" else config.lr

    def set_learning_rate(self, lr: float) -> None:
        """Use `lr` from the next step on."""
        self.lr = self.lr.fill_(lr) if isinstance(self.lr, Tensor) else lr

    @torch.no_grad()
    def step(self) -> None:
        """Clip the gradients to `max_grad_norm`, and update the parameters that have one."""
        config = self.config
        indices = [i for i, parameter in enumerate(self.parameters) if parameter.grad is not None]
        parameters = [self.parameters[index] for index in indices]
        gradients: list[Any] = [parameter.grad for parameter in parameters]
        if config.max_grad_norm:
            nn.utils.clip_grad_norm_(parameters, config.max_grad_norm)

        def get_state(name: str) -> list[Any]:
            return self._view_as_real([self.state[index].get(name) for index in indices])

        parameters, gradients = self._view_as_real(parameters), self._view_as_real(gradients)

        options: dict[str, Any] = {"lr": self.lr, "weight_decay": config.weight_decay}
        options |= {"fused": True, "maximize": False}
        if config.optimizer == "sgd":
            options |= {"momentum": config.momentum, "dampening": 0, "nesterov": False}
            sgd(parameters, gradients, get_state("momentum_buffer"), **options)
        else:
            options |= {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False}
            options |= {"decoupled_weight_decay": config.optimizer == "adamw"}
            moments = get_state("exp_avg"), get_state("exp_avg_sq")
            adam(parameters, gradients, *moments, [], get_state("step"), **options)

    def state_dict(self) -> dict[str, Any]:
        """The state, in the layout of `torch.optim.Optimizer.state_dict`."""
        return {"state": dict(enumerate(self.state))}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        """Restore `saved`, a result of `state_dict` here or in the `torch.optim` class."""
        for index, tensors in saved["state"].items():
            for name, tensor in self.state[index].items():
                tensor.copy_(tensors[name])

    def _view_as_real(self, tensors: list[Any]) -> list[Any]:
        """The fused kernels take no complex tensor; `torch.optim` updates one as pairs of reals."""
        if not self._has_complex:
            return tensors
        return [
            torch.view_as_real(t.resolve_conj()) if t is not None and t.is_complex() else t
            for t in tensors
        ]

    def _create_state(self, parameter: Tensor) -> dict[str, Tensor]:
        if self.config.optimizer == "sgd":
            return {"momentum_buffer": torch.zeros_like(parameter)} if self.config.momentum else {}
        return {
            "step": parameter.new_zeros((), dtype=torch.float32),
            "exp_avg": torch.zeros_like(parameter),
            "exp_avg_sq": torch.zeros_like(parameter),
        }


class _LearningRateHolder(torch.optim.Optimizer):
    """An optimizer without parameters, whose learning rate a scheduler can drive."""

    def __init__(self, lr: float) -> None:
        self.param_groups = [{"lr": lr}]

    def step(self, closure: Callable[[], float] | None = None) -> Any:
        pass


def generate_learning_rates(config: TrainConfig) -> Iterator[float]:
    """The learning rate of each epoch of `config`: the warm-up, then the `scheduler`."""
    warmup_count = min(config.warmup_epochs, config.epochs)
    if warmup_count:
        start_factor = 1 / (config.warmup_epochs + 1)
        holder = _LearningRateHolder(config.lr)
        warmup = lr_scheduler.LinearLR(holder, start_factor, total_iters=config.warmup_epochs)
        yield from _run_scheduler(warmup, warmup_count)

    holder, epoch_count = _LearningRateHolder(config.lr), config.epochs - warmup_count
    scheduler: lr_scheduler.LRScheduler
    if config.scheduler == "cosine":
        scheduler = lr_scheduler.CosineAnnealingLR(holder, epoch_count)
    elif config.scheduler == "polynomial":
        scheduler = lr_scheduler.PolynomialLR(holder, epoch_count, POLYNOMIAL_POWER)
    else:  # not StepLR, whose repeated products round differently
        scheduler = lr_scheduler.LambdaLR(
            holder, lambda epoch: config.lr_decay ** (epoch // config.lr_decay_every)
        )
    yield from _run_scheduler(scheduler, epoch_count)


def _run_scheduler(scheduler: lr_scheduler.LRScheduler, epoch_count: int) -> Iterator[float]:
    for _ in range(epoch_count):
        yield float(scheduler.get_last_lr()[0])
        scheduler.optimizer.step()
        scheduler.step()
