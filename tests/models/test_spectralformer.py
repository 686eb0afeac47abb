import torch

from hsibench.models.spectralformer import SpectralFormer


def create_network():
    return SpectralFormer(4, 3, 1, group_size=3, width=8, depth=5, mlp_width=8, dropout=0.0)


def record_inputs(layers):
    inputs = []
    for layer in layers:
        layer.register_forward_pre_hook(lambda _, args: inputs.append(args[0]))
    return inputs


def test_band_groups_wrap_around_the_spectrum():
    network = create_network()
    inputs = record_inputs([network.embed])
    network(torch.arange(4.0).view(1, 4, 1, 1))
    assert inputs[0].tolist() == [[[3, 0, 1], [0, 1, 2], [1, 2, 3], [2, 3, 0]]]


def test_fusion_reads_the_unfused_input_of_two_blocks_before():
    network = create_network()
    block_inputs, fusion_inputs = record_inputs(network.blocks), record_inputs(network.fusions)
    network(torch.randn(2, 4, 1, 1))
    current, earlier = zip(*(tokens.chunk(2, 1) for tokens in fusion_inputs), strict=True)
    torch.testing.assert_close(earlier, (block_inputs[0], block_inputs[1], current[0]))
