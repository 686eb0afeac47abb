"""Registering a network adds it to these tests. `pytest -k NAME` selects one method."""

from dataclasses import replace

import pytest
import torch
from small_models import NETWORKS, find_smallest_patch, read_small_settings

from hsibench.config.method import load_method
from hsibench.config.resolve import resolve_config
from hsibench.training.checks import CHECKS
from hsibench.training.probe import Probe
from hsibench.training.runtime import Runtime
from hsibench.training.step import run_backward_passes


def make_probe(name):
    method = load_method(name)
    return Probe(method, resolve_config(method, "toy", read_small_settings(name)))


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
@pytest.mark.parametrize("name", NETWORKS)
def test_network_passes_model_check(name, check):
    check(make_probe(name))


@pytest.mark.parametrize("name", NETWORKS)
def test_training_step_on_meta_device_uses_no_cpu_tensor(name):
    """The meta device refuses CPU operands, and any read-back that would make a GPU wait."""
    probe = make_probe(name)
    network = probe.create_network().to("meta").train()
    batch = replace(probe, device=torch.device("meta")).create_batch(2)
    losses = list(run_backward_passes(network, batch, probe.runtime))
    assert {loss.device for loss in losses} == {torch.device("meta")}


@pytest.mark.parametrize("name", NETWORKS)
def test_gradients_in_bf16_at_smallest_patch_match_fp32(name):
    """Some of the CPU's bf16 kernels go wrong on maps that are smaller than their filters."""
    probe, patch = make_probe(name), find_smallest_patch(name)
    probe = replace(probe, config=probe.config.model_copy(update={"patch": patch}))
    batch, gradients = probe.create_batch(16), []
    for bf16 in (False, True):
        network = probe.create_network().eval()
        next(run_backward_passes(network, batch, Runtime(bf16)))
        grads = [p.grad.flatten() for p in network.parameters() if p.grad is not None]
        gradients.append(torch.cat(grads))
    assert torch.cosine_similarity(*gradients, dim=0) > 0.95
