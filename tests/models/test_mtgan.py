import pytest
import torch

from hsibench.models.mtgan import MTGAN, UpConv
from hsibench.nn.reference import reference_mode
from hsibench.training.loaders import Batch
from hsibench.training.runtime import Runtime
from hsibench.training.step import run_backward_passes


@pytest.fixture
def network():
    torch.manual_seed(0)
    return MTGAN(6, 3, width=4, head_width=8, adversarial_weight=0.01)


def compute_losses(network, x, bf16=False):
    return run_backward_passes(
        network, Batch(x, torch.zeros(len(x), dtype=torch.long)), Runtime(bf16)
    )


def test_objectives_alternate_discriminator_and_generator(network):
    optimizer = torch.optim.SGD(network.parameters(), lr=0.1)
    trained = []
    for _ in compute_losses(network, torch.rand(4, 6, 8, 8)):
        trained.append({name for name, p in network.named_parameters() if p.grad is not None})
        optimizer.step()
    names = set(dict(network.named_parameters()))
    discriminator = {name for name in names if name.startswith("discriminator.")}
    assert trained == [discriminator, names - discriminator]


def test_generator_loss_targets_above_one_stays_positive(network):
    torch.nn.init.constant_(network.decoder.fine[1].bias, 20)
    *_, generator_loss = compute_losses(network, torch.rand(4, 6, 8, 8) + 2)
    assert generator_loss > 0


def test_losses_in_bf16_match_fp32(network):
    x = torch.rand(8, 6, 8, 8)
    low, full = (torch.stack(list(compute_losses(network, x, bf16))) for bf16 in (True, False))
    torch.testing.assert_close(low, full, rtol=0.02, atol=0)


def test_losses_batch_of_one_are_finite(network):
    assert torch.stack(list(compute_losses(network, torch.rand(1, 6, 8, 8)))).isfinite().all()


def test_prediction_skips_the_decoder(network):
    del network.decoder
    assert network.eval()(torch.rand(2, 6, 8, 8)).shape == (2, 3)


def test_up_conv_matches_reference():
    layer, x = UpConv(3, 5), torch.randn(2, 3, 4, 3)
    with reference_mode():
        expected = layer(x)
    torch.testing.assert_close(layer(x), expected)
