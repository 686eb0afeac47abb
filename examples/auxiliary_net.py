"""A worked example of `objectives`: cross-entropy plus an auxiliary reconstruction loss."""

from torch import Tensor, nn
from torch.nn import functional as F


class AuxiliaryNet(nn.Module):
    """Classifies a patch from features that must also reconstruct its center pixel."""

    training_only = ("decoder",)  # left out of the parameter count

    def __init__(self, bands: int, classes: int, width: int, auxiliary_weight: float) -> None:
        super().__init__()
        self.auxiliary_weight = auxiliary_weight
        self.encoder = nn.Sequential(
            nn.Conv2d(bands, width, kernel_size=3, padding=1),
            nn.BatchNorm2d(width),
            nn.ReLU(),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
        )
        self.head = nn.Linear(width, classes)
        self.decoder = nn.Linear(width, bands)

    def forward(self, patches: Tensor) -> Tensor:
        """(batch, bands, patch, patch) to logits of (batch, classes), for validation and test."""
        return self.head(self.encoder(patches))

    def objectives(self, patches: Tensor, labels: Tensor) -> Tensor:
        """The training loss of `patches` with the class indices `labels`."""
        features, center = self.encoder(patches), patches.shape[-1] // 2
        reconstruction = F.mse_loss(self.decoder(features), patches[:, :, center, center])
        return F.cross_entropy(self.head(features), labels) + self.auxiliary_weight * reconstruction
