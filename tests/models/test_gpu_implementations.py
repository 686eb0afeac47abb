"""The code that only CUDA tensors take, against the reference implementations."""

from unittest.mock import patch

import pytest
import torch
from small_models import NETWORKS, read_small_settings

from hsibench.config.method import load_method
from hsibench.config.resolve import resolve_config
from hsibench.training.checks import check_reference_implementation
from hsibench.training.probe import Probe


@pytest.mark.parametrize("name", NETWORKS)
def test_gpu_branches_on_cpu_tensors_match_reference(name):
    method = load_method(name)
    probe = Probe(method, resolve_config(method, "toy", read_small_settings(name)))
    with (
        patch.multiple(torch.Tensor, is_cuda=True, is_cpu=False),
        patch("hsibench.nn.reference._HAS_TRITON", False),  # tests/nn covers the kernels
    ):
        check_reference_implementation(probe)
