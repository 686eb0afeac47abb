"""MTGAN, the multitask generative adversarial network.

Hang et al., "Classification of Hyperspectral Images via Multitask Generative Adversarial Networks",
2021.
Follows github.com/RenlongHang/MTGAN at f93a97beb1c6, but starts from random weights: the file of
weights that the authors' script loads is not published.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hsibench.nn.conv2d import Conv2d, compute_border_variants, join_border_variants
from hsibench.nn.norm import BatchNorm
from hsibench.nn.reference import is_reference_mode


class UpConv(Conv2d):
    """Nearest-neighbor doubling, then a zero-padded 3x3 convolution.

    The optimized implementation is the equal transposed convolution, at 4/9 of the multiply-adds.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        if is_reference_mode():
            return super().forward(F.interpolate(x, scale_factor=2.0))
        weight = self.weight.transpose(0, 1)
        for axis in (2, 3):
            first, middle, last = weight.unbind(axis)
            weight = torch.stack([last, middle + last, first + middle, first], axis)
        weight = weight.contiguous(memory_format=torch.channels_last)
        return F.conv_transpose2d(x, weight, self.bias, stride=2, padding=1)


class MTGAN(nn.Module):
    """An autoencoder with a classifier on each level of its encoder, and its discriminator."""

    training_only = ("discriminator",)

    def __init__(
        self, bands: int, classes: int, *, width: int, head_width: int, adversarial_weight: float
    ) -> None:
        super().__init__()
        widths = (width, 2 * width, 4 * width)
        self.adversarial_weight = adversarial_weight
        self.first = Conv2d(bands, width, 3, padding=1)
        self.encoder = nn.ModuleList([nn.Sequential(*_create_norm_relu(width), nn.MaxPool2d(2))])
        for inputs, outputs in pairwise(widths):
            conv = Conv2d(inputs, outputs, 3, padding=1)
            self.encoder.append(nn.Sequential(conv, *_create_norm_relu(outputs), nn.MaxPool2d(2)))
        self.decoder = Decoder(bands, width)
        self.necks = nn.ModuleList(
            nn.Sequential(
                Conv2d(inputs, head_width, 1),
                *_create_norm_relu(head_width),
                GlobalAveragePool(),
            )
            for inputs in widths
        )
        self.heads = nn.ModuleList(nn.Linear(head_width, classes) for _ in widths)
        self.votes = nn.Parameter(torch.full((len(widths),), 0.33))
        self.discriminator = _create_discriminator(bands, widths)
        self.to(memory_format=torch.channels_last)

    def features(self, x: Tensor) -> Tensor:
        return torch.cat(self._pool(self._encode(self.first(x))), dim=1)

    def forward(self, x: Tensor) -> Tensor:
        levels = self._encode(self.first(x))
        scores = self._classify(levels)
        if is_reference_mode():
            # The generator as specified also reconstructs its input, and its cost includes that.
            # A trace keeps only what the output depends on.
            return scores + 0 * self.decoder(*levels).mean()
        return scores

    def shared_stem(self, x: Tensor) -> Tensor:
        return compute_border_variants(self.first, x)

    def after_stem(self, windows: Tensor) -> Tensor:
        return self._classify(self._encode(join_border_variants(windows)))

    def objectives(
        self, x: Tensor, labels: Tensor
    ) -> Iterator[tuple[Tensor, Iterable[nn.Parameter]]]:
        """The discriminator's loss, then the generator's against the updated discriminator."""
        levels = self._encode(self.first(x))
        logits = self.decoder(*levels)
        fake = logits.sigmoid()
        yield (
            self._discriminate(fake.detach()) + 1 - self._discriminate(x),
            self.discriminator.parameters(),
        )

        # Beyond [0, 1] a target would make the reconstruction loss unbounded below.
        loss = (
            F.cross_entropy(self._classify(levels), labels)
            + F.binary_cross_entropy_with_logits(
                logits.movedim(1, -1).float(), x.movedim(1, -1).clamp(0, 1)
            )
            + self.adversarial_weight * (1 - self._discriminate(fake))
        )
        yield loss, (p for n, p in self.named_parameters() if not n.startswith(self.training_only))

    def _encode(self, x: Tensor) -> list[Tensor]:
        return [x := stage(x) for stage in self.encoder]

    def _pool(self, levels: list[Tensor]) -> list[Tensor]:
        return [neck(level) for neck, level in zip(self.necks, levels, strict=True)]

    def _classify(self, levels: list[Tensor]) -> Tensor:
        """The heads' probabilities, mixed. As in the authors' code, they serve as logits."""
        logits = [head(vector) for head, vector in zip(self.heads, self._pool(levels), strict=True)]
        return (torch.stack(logits, dim=1).float().softmax(-1) * self.votes[:, None]).sum(1)

    def _discriminate(self, x: Tensor) -> Tensor:
        return self.discriminator(x).float().sigmoid().mean()


class Decoder(nn.Module):
    """From the encoder's three levels to the reconstructed patch, before its sigmoid."""

    def __init__(self, bands: int, width: int) -> None:
        super().__init__()
        self.coarse = nn.Sequential(UpConv(4 * width, 2 * width), *_create_norm_relu(2 * width))
        self.middle = nn.Sequential(UpConv(4 * width, width), *_create_norm_relu(width))
        self.fine = nn.Sequential(UpConv(2 * width, bands), BatchNorm(bands))

    def forward(self, fine: Tensor, middle: Tensor, coarse: Tensor) -> Tensor:
        x = self.middle(torch.cat([self.coarse(coarse), middle], dim=1))
        return self.fine(torch.cat([x, fine], dim=1))


class GlobalAveragePool(nn.Module):
    """The mean over positions, whose gradient is channels-last too."""

    def forward(self, x: Tensor) -> Tensor:
        return x.movedim(1, -1).mean((1, 2))


def _create_norm_relu(width: int) -> list[nn.Module]:
    return [BatchNorm(width), nn.ReLU(inplace=True)]


def _create_discriminator(bands: int, widths: tuple[int, ...]) -> nn.Sequential:
    layers = nn.Sequential()
    for inputs, width in pairwise((bands, *widths)):
        for conv in (Conv2d(inputs, width, 3, 1, 1), Conv2d(width, width, 3, 2, 1)):
            norm = BatchNorm(width) if layers else nn.Identity()
            layers.extend([conv, norm, nn.LeakyReLU(0.2, inplace=True)])
    return layers.extend([GlobalAveragePool(), nn.Linear(widths[-1], 1)])
