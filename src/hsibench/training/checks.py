"""The checks that every network must pass, including a user's: `hsibench check`."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace

import safetensors.torch
import torch
from torch import Tensor, nn

from hsibench.config.method import MethodSpec
from hsibench.config.run import TrainConfig
from hsibench.errors import UserError
from hsibench.models.sources import describe_exception
from hsibench.nn.reference import reference_mode
from hsibench.training.probe import PROBE_SCENE_SHAPE, Probe, perturb_parameters
from hsibench.training.process_state import seed_generators
from hsibench.training.step import Criterion, run_backward_passes

BAND_COUNTS = (103, 144, 200, 270)


def check_independent_samples(probe: Probe) -> None:
    """At prediction a batch of one works, and gives what that sample gets in a larger batch."""
    network, batch = probe.create_network().eval(), probe.create_batch(3)
    last_sample = batch._replace(x=batch.x[-1:], labels=batch.labels[-1:])
    actual, expected = (probe.compute_logits(network, each) for each in (last_sample, batch))
    _require_close(actual, expected[-1:], "a prediction depends on its batch, or on chance")


def check_gradients(probe: Probe) -> None:
    """Every parameter gets a finite gradient."""
    network, reached = probe.create_network().train(), set()
    for _ in run_backward_passes(network, probe.create_batch(3), probe.runtime):
        for name, parameter in network.named_parameters():
            if parameter.grad is not None:
                _require(bool(parameter.grad.isfinite().all()), f"{name}: gradient not finite")
                reached.add(name)
    unused = [n for n, p in network.named_parameters() if p.requires_grad and n not in reached]
    _require(not unused, f"no gradient reaches {', '.join(unused)}; remove what is unused")


def check_band_counts(probe: Probe) -> None:
    """It takes scenes of 103, 144, 200 and 270 bands."""
    for bands in {min(count, probe.config.pca or count) for count in BAND_COUNTS}:
        resized = replace(probe, bands=bands)
        resized.check_logits(resized.create_network())


def check_saved_weights(probe: Probe) -> None:
    """Weights loaded into a new network give the same logits."""
    trained, batch = probe.create_network().train(), probe.create_batch(3)
    probe.compute_logits(trained, batch)  # moves the running statistics, which must be saved too
    state = {name: value.clone().contiguous() for name, value in trained.state_dict().items()}
    loaded = probe.create_network(seed=1)
    loaded.load_state_dict(safetensors.torch.load(safetensors.torch.save(state)))
    _require_close(
        probe.compute_logits(loaded.eval(), batch),
        probe.compute_logits(trained.eval(), batch),
        "logits change after loading; keep every tensor as a parameter or a buffer",
    )


def check_reference_implementation(probe: Probe) -> None:
    """Optimized layers give the logits and gradients of their reference implementations."""
    optimized, batch = probe.create_network(), probe.create_batch(3)
    probe.compute_logits(optimized.eval(), batch)  # initializes lazy layers
    perturb_parameters(optimized)

    def compute_results(network: nn.Module) -> dict[str, Tensor]:
        seed_generators(0)
        logits = probe.runtime.call(network.train(), batch.x, batch.origin)
        Criterion()(logits, batch.labels).backward()
        grads = [torch.zeros_like(p) if p.grad is None else p.grad for p in network.parameters()]
        return {
            "training logits": logits.detach(),
            "gradients": torch.cat([grad.flatten() for grad in grads]),
            "logits": probe.compute_logits(network.eval(), batch),
        }

    with reference_mode():
        expected = compute_results(copy.deepcopy(optimized))
    for name, actual in compute_results(optimized).items():
        _require_close(actual, expected[name], f"{name} differ from the reference", tolerance=5e-3)


CHECKS: tuple[Callable[[Probe], None], ...] = (
    check_independent_samples,
    check_gradients,
    check_band_counts,
    check_saved_weights,
    check_reference_implementation,
)


def run_checks(method: MethodSpec, config: TrainConfig) -> Iterator[tuple[str, str | None]]:
    """Yield what each check requires of `method` under `config`, and its error message or None."""
    probe = Probe(method, config, config.pca or Probe.bands)
    probe.check_logits(probe.create_network())  # a network without logits is one error, not five
    for check in CHECKS:
        error_message = None
        try:
            check(probe)
        except Exception as error:
            is_described = isinstance(error, UserError)
            error_message = str(error) if is_described else describe_exception(method, error)
        yield str(check.__doc__), error_message
        if check is check_gradients:
            has_gradients = error_message is None
    if method.is_custom and config.precision != "fp32" and has_gradients:
        description = "Gradients in bf16 agree with those in fp32."
        if not (reason := replace(probe, scene_shape=PROBE_SCENE_SHAPE).find_bf16_error()):
            yield description, None
        elif config.precision == "auto":
            yield f"precision=auto means fp32 for it, since {reason}.", None
        else:
            yield description, f"{reason}; set precision to auto or fp32"


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise UserError(message)


def _require_close(actual: Tensor, expected: Tensor, message: str, tolerance: float = 1e-3) -> None:
    error = float((actual - expected).norm() / expected.norm().clamp_min(1e-12))
    _require(error <= tolerance, f"{message} (relative error {error:.1e})")
