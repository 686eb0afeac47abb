"""First layers that run once on a scene give each patch the logits that it gets alone."""

import pytest
import torch
from small_models import read_small_settings

from hsibench.config.method import load_method
from hsibench.config.resolve import resolve_config
from hsibench.training.probe import Probe


@torch.no_grad()
@pytest.mark.parametrize(
    "name",
    [
        "cnn2d",
        "dbda",
        "hybridsn",
        "massformer",
        "morphformer",
        "mtgan",
        "s2mamba",
        "ssftt",
        "ssrn",
        "sstn",
    ],
)
def test_shared_stem_window_matches_patch_logits(name):
    method = load_method(name)
    settings = resolve_config(method, "toy", read_small_settings(name))
    network, side = Probe(method, settings).create_network().eval(), settings.patch
    scene = torch.randn(2, 40, side + 3, side + 3)
    window = network.shared_stem(scene)[:, :, 1:-2, 2:-1]
    torch.testing.assert_close(network.after_stem(window), network(scene[:, :, 1:-2, 2:-1]))
