"""A worked example of a custom model. Copy this file and tiny_net.yaml into params/methods/."""

from torch import Tensor, nn


class TinyNet(nn.Module):
    """Mixes the bands of each pixel, then its neighbours, and averages over the patch."""

    def __init__(self, bands: int, classes: int, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(bands, width, kernel_size=1),
            nn.BatchNorm2d(width),
            nn.ReLU(),
            nn.Conv2d(width, width, kernel_size=3, padding=1),
            nn.BatchNorm2d(width),
            nn.ReLU(),
        )
        self.head = nn.Linear(width, classes)

    def forward(self, patches: Tensor) -> Tensor:
        """(batch, bands, patch, patch) to logits of (batch, classes)."""
        return self.head(self.body(patches).mean(dim=(2, 3)))
