"""Recomputing BatchNorm's statistics for fixed weights.

The moving averages of training mix in the statistics of earlier weights. See Wu and Johnson,
"Rethinking 'Batch' in BatchNorm", 2021.
"""

from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from hsibench.training.loaders import Batch
from hsibench.training.runtime import Runtime


def find_batch_norm_layers(network: nn.Module) -> list[_BatchNorm]:
    """The layers whose running statistics `network` updates in its present mode."""
    return [
        layer
        for layer in network.modules()
        if isinstance(layer, _BatchNorm) and layer.training and layer.track_running_stats
    ]


@torch.no_grad()
def update_batch_norm_statistics(
    network: nn.Module, layers: list[_BatchNorm], batches: Iterable[Batch], runtime: Runtime
) -> None:
    """Set the running statistics of `layers` to their mean over `batches`, weighted by size.

    Unlike `torch.optim.swa_utils.update_bn`, this leaves all other modules in evaluation mode. So
    the statistics are those of the network as it is tested, without dropout, and no other buffer
    changes. A layer that `forward` does not call keeps its statistics.

    Args:
        network: A module in evaluation mode.
        layers: Its BatchNorm layers.
        batches: Training batches.
        runtime: How it is called.
    """
    value_counts: Counter[nn.Module] = Counter()

    def set_momentum(layer: Any, args: tuple[Tensor, ...], kwargs: dict[str, Tensor]) -> None:
        value_count = (*args, *kwargs.values())[0].numel()
        value_counts[layer] += value_count
        layer.momentum = value_count / value_counts[layer]

    with ExitStack() as stack:
        for layer in layers:
            for name in ("training", "momentum", "num_batches_tracked"):
                stack.callback(setattr, layer, name, getattr(layer, name))
            stack.enter_context(layer.register_forward_pre_hook(set_momentum, with_kwargs=True))
            layer.training, layer.num_batches_tracked = True, None
        for batch in batches:
            with runtime.autocast(batch.x.device):
                runtime.call(network, batch.x, batch.origin)
