"""Trying a network on random inputs: the shape of its logits, and its gradients in bf16."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from typing import get_args
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn

from hsibench.config.method import InputLayout, MethodSpec
from hsibench.config.run import TrainConfig
from hsibench.errors import UserError
from hsibench.models.factory import create_model, guess_arguments
from hsibench.models.sources import describe_exception
from hsibench.training.device import is_out_of_memory
from hsibench.training.loaders import Batch
from hsibench.training.process_state import fork_random_state, seed_generators
from hsibench.training.runtime import Runtime
from hsibench.training.step import run_backward_passes

# Of a parameter's gradient. Rounding stays below it in all but very deep networks, and those lose
# only speed by training in fp32.
BF16_TOLERANCE = 0.25
# Below this fraction of the largest, a gradient is rounding error (a bias before a norm).
NEGLIGIBLE_GRADIENT = 1e-4
PROBE_SCENE_SHAPE = (64, 64)
CANDIDATE_SETTINGS = {"patch": (*range(1, 28, 2), 8, 16, 32), "pca": (30, 15, 3)}

# By `id`, those of every network that a class from the Python API has built.
_created_parameters = WeakValueDictionary[int, nn.Parameter]()


@dataclass(frozen=True)
class Probe:
    """Creates networks of `method` under `config`, and random batches for them."""

    method: MethodSpec
    config: TrainConfig
    bands: int = 40
    classes: int = 7
    wavelengths: Sequence[float] | None = None
    scene_shape: tuple[int, int] = (12, 10)
    device: torch.device = torch.device("cpu")  # noqa: RUF009

    @property
    def runtime(self) -> Runtime:
        return Runtime.for_method(self.method)

    def create_network(self, seed: int = 0) -> nn.Module:
        """A network that is initialized from `seed`, which also seeds the global generators."""
        wavelengths = (
            self.wavelengths or torch.linspace(400, 2500, self.bands, device="cpu").tolist()
        )
        seed_generators(seed)
        return create_network(
            self.method, self.config, self.bands, self.classes, wavelengths, seed
        ).to(self.device)

    def create_batch(self, sample_count: int) -> Batch:
        """`sample_count` random patches, or one random scene, with random labels."""
        is_scene, patch = self.method.config.input == "scene", self.config.patch
        shape = (1, *self.scene_shape) if is_scene else (sample_count, patch, patch)
        x = torch.rand(*shape, self.bands).movedim(-1, 1)
        labels = torch.randint(self.classes, shape if is_scene else shape[:1])
        return Batch(x.to(self.device), labels.to(self.device), (0, 0) if is_scene else None)

    @torch.no_grad()
    def compute_logits(self, network: nn.Module, batch: Batch) -> Tensor:
        """The logits of `network` for `batch`. A UserError says why there are none."""
        try:
            logits = self.runtime.call(network, batch.x, batch.origin)
        except Exception as error:
            if isinstance(error, UserError) or is_out_of_memory(error):
                raise
            raise UserError(describe_exception(self.method, error)) from None
        expected = (len(batch.x), self.classes, *batch.labels.shape[1:])
        actual = tuple(logits.shape) if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
        if actual != expected:  # with too many outputs it would train, and fail only at the test
            raise UserError(
                f"{self.method.code}: for an input of "
                f"{tuple(self.runtime.arrange_input(batch.x).shape)}, {self.method.class_name} "
                f"must return logits of {expected}, not {actual}. Correct the file."
            )
        return logits

    def check_logits(self, network: nn.Module) -> None:
        """Refuse `network` if it gives no logits, and name the YAML keys with which it would."""
        with fork_random_state(self.device):
            batch = self.create_batch(2)
        try:
            self.compute_logits(network.eval(), batch)
        except UserError as error:
            if not (keys := next(self._find_working_keys(), None)):
                raise
            lines = "".join(f"\n  {key}: {value}".replace("'", "") for key, value in keys.items())
            message = re.sub(r" Correct the file\.$", "", str(error))
            raise UserError(f"{message} It works with this in {self.method.path}:{lines}") from None

    def find_bf16_error(self) -> str | None:
        """What goes wrong in a training step in bf16, compared with fp32; None if nothing does."""
        with fork_random_state(self.device):
            expected = self._compute_gradients(bf16=False)
            try:
                actual = self._compute_gradients(bf16=True)
            except (RuntimeError, TypeError, ValueError) as error:
                if is_out_of_memory(error):
                    raise
                return f"it fails in bf16 ({str(error).splitlines()[0]})"
        magnitudes = {name: float(grad.square().mean().sqrt()) for name, grad in expected.items()}
        threshold = NEGLIGIBLE_GRADIENT * max(magnitudes.values(), default=0)
        for name, gradient in expected.items():
            relative_error = float((actual.get(name, 0) - gradient).norm() / gradient.norm())
            if magnitudes[name] > threshold and not relative_error <= BF16_TOLERANCE:
                return f"in bf16 the gradient of {name} is off by {relative_error:.0%}"
        return None

    def _compute_gradients(self, bf16: bool) -> dict[str, Tensor]:
        network = self.create_network()
        # A whole batch, since an error can grow with the number of rows that a kernel sums.
        batch, gradients = self.create_batch(max(2, self.config.batch)), dict[str, Tensor]()
        if any(map(nn.parameter.is_lazy, network.parameters())):
            self.compute_logits(network.eval(), batch)
        perturb_parameters(network.train())
        for module in network.modules():
            if isinstance(module, nn.Dropout | nn.MultiheadAttention):
                module.eval()  # on a GPU, dropout masks depend on the precision
        for _ in run_backward_passes(network, batch, Runtime.for_method(self.method, bf16)):
            gradients |= {n: p.grad for n, p in network.named_parameters() if p.grad is not None}
        return gradients

    def _find_working_keys(self) -> Iterator[dict[str, object]]:
        """Changes to the method's YAML with which it gives logits, the smallest first."""
        arguments = guess_arguments(self.method, self.config)
        argument_changes = [{}, {"arguments": arguments}] if arguments else [{}]
        setting_changes: list[dict[str, int]] = [{}]
        if self.method.config.input == "patch":
            setting_changes += [{k: v} for k, values in CANDIDATE_SETTINGS.items() for v in values]
        for settings, keys in product(setting_changes, argument_changes):
            config, network = self.config.model_copy(update=settings), None
            for layout in dict.fromkeys([self.method.config.input_layout, *get_args(InputLayout)]):
                changes = keys | (
                    {} if layout == self.runtime.input_layout else {"input_layout": layout}
                )
                method = replace(self.method, config=self.method.config.model_copy(update=changes))
                probe = replace(
                    self,
                    method=method,
                    config=config,
                    bands=settings.get("pca", self.bands),
                    wavelengths=None,
                )
                with suppress(UserError):
                    network = network or probe.create_network().eval()
                    probe.compute_logits(network, probe.create_batch(2))
                    yield changes | settings


def create_network(
    method: MethodSpec,
    config: TrainConfig,
    bands: int,
    classes: int,
    wavelengths: Sequence[float] | None,
    seed: int,
) -> nn.Module:
    """`create_model` with the same arguments, for a `method` that must be a trainable module."""
    network = create_model(method, config, bands, classes, wavelengths, seed)
    if not (isinstance(network, nn.Module) and any(p.requires_grad for p in network.parameters())):
        raise UserError(
            f"{method.path}: source: {method.class_name} must be a torch.nn.Module with "
            "parameters to train."
        )
    for name, parameter in network.named_parameters() if method.constructor else ():
        if parameter.requires_grad and id(parameter) in _created_parameters:
            raise UserError(
                f"{method.class_name}: the parameter '{name}' belongs to an earlier network too, "
                "which may have trained on this run's test pixels. Create every layer in the "
                "constructor, or copy it there with copy.deepcopy."
            )
        _created_parameters[id(parameter)] = parameter
    return network


@torch.no_grad()
def perturb_parameters(network: nn.Module) -> None:
    """Add noise to the parameters of `network`, so that zeros block no gradient."""
    for parameter in network.parameters():
        if parameter.requires_grad:
            parameter.add_(torch.randn_like(parameter), alpha=0.01)
