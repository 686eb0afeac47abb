import pytest
import torch
from torch import nn
from torch.nn import functional as F

from hsibench.errors import UserError
from hsibench.training.macs import count_macs, count_parameters


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def test_count_macs_fused_attention_is_exact():
    attention = Function(lambda x: F.scaled_dot_product_attention(x, x, x))
    assert count_macs(attention, torch.rand(1, 12, 64, 64)).total == 12_582_912 // 2


def test_count_macs_transformer_encoder_layer_is_exact():
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    macs = count_macs(layer, torch.rand(1, 10, 16))
    linears, products, norms = 10 * (4 * 16 * 16 + 2 * 16 * 32), 2 * 10 * 10 * 16, 2 * 5 * 10 * 16
    assert (macs.total, macs.uncounted) == (linears + products + norms, ())


@pytest.mark.parametrize("padding", [1, "same"])
def test_count_macs_convolution_with_any_padding_is_exact(padding):
    convolution = nn.Conv2d(4, 6, 3, padding=padding, groups=2)
    assert count_macs(convolution, torch.rand(1, 4, 5, 5)).total == 25 * 6 * 2 * 9


def test_count_macs_operator_without_rule_is_reported():
    assert count_macs(Function(torch.linalg.inv), torch.eye(3)).uncounted == ("linalg_inv",)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: torch.ones(5, 8) @ x, 50 * 5 * 8 * 40),
        (lambda x: x @ torch.ones(40), 50 * 8 * 40),
        (lambda x: torch.ones(8) @ x, 50 * 8 * 40),
        (lambda x: x[:, None] @ torch.ones(3, 40, 2), 50 * 3 * 8 * 40 * 2),
        (lambda x: torch.baddbmm(x[..., :8], x, x.mT), 50 * 8 * 8 * 40),
        (lambda x: torch.tensordot(x, torch.ones(8, 40, 3)), 50 * 8 * 40 * 3),
        (lambda x: torch.outer(x[0, 0], torch.ones(3)), 40 * 3),
        (lambda x: torch.mv(x[0], x[0, 0]), 8 * 40),
        (lambda x: F.linear(x, torch.ones(40)), 50 * 8 * 40),
        (lambda x: torch.einsum("ij,bjk->bik", torch.ones(7, 8), x), 50 * 7 * 8 * 40),
    ],
)
def test_count_macs_product_with_broadcast_or_vector_is_exact(function, expected):
    assert count_macs(Function(function), torch.rand(50, 8, 40)).total == expected


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (nn.LSTM(8, 6), 4 * 6 * (8 + 6)),
        (nn.GRU(8, 6, num_layers=2, bidirectional=True), 2 * 3 * 6 * (8 + 6 + 12 + 6)),
        (nn.RNN(8, 6, bias=False), 6 * (8 + 6)),
        (nn.LSTMCell(8, 6), 4 * 6 * (8 + 6)),
    ],
)
def test_count_macs_recurrent_layer_is_exact(layer, expected):
    shape = (10, 8) if isinstance(layer, nn.LSTMCell) else (5, 2, 8)
    macs = count_macs(layer, torch.rand(shape))
    assert (macs.total, macs.uncounted) == (10 * expected, ())


def test_count_parameters_training_only_must_name_a_child():
    model = nn.ModuleDict({"head": nn.Linear(2, 1), "auxiliary_head": nn.Linear(9, 1)})
    model.training_only = "auxiliary_head"
    assert count_parameters(model) == 3
    model.training_only = ["auxiliary"]
    with pytest.raises(UserError, match="no child module 'auxiliary'"):
        count_parameters(model)
