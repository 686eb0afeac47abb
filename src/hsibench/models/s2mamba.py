"""S2Mamba, a learned mixture of a spatial and a spectral scan.

Wang et al., "S2Mamba: A Spatial-spectral State Space Model for Hyperspectral Image
Classification", 2025.
Follows github.com/PURE-melo/S2Mamba at 26178425e4aa.
"""

from torch import Tensor, nn
from torch.nn import functional as F

from hsibench.nn.drop import DropPath
from hsibench.nn.linear import Linear, create_normal_linear
from hsibench.nn.norm import LayerNorm
from hsibench.nn.routes import JointScan


class S2Mamba(nn.Module):
    """One residual block, then the mean of the pixels.

    `dropout` is the rate of both branches' dropout and of the block's stochastic depth.
    """

    def __init__(self, bands: int, classes: int, patch: int, *, width: int, dropout: float) -> None:
        super().__init__()
        self.embed = Linear(bands, width)
        self.block = nn.Sequential(LayerNorm(width), JointScan(width, patch**2, dropout))
        self.drop_path = DropPath(dropout)
        self.norm = LayerNorm(width)
        self.head = create_normal_linear(width, classes)
        for layer in self.block.modules():
            if isinstance(layer, nn.Linear):
                nn.init.normal_(layer.weight, std=0.02)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)

    def features(self, x: Tensor) -> Tensor:
        return self._encode(self.shared_stem(x))

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x))

    def shared_stem(self, x: Tensor) -> Tensor:
        return F.gelu(self.embed(x.movedim(1, -1))).movedim(-1, 1)

    def after_stem(self, windows: Tensor) -> Tensor:
        return self.head(self._encode(windows))

    def _encode(self, windows: Tensor) -> Tensor:
        pixels = windows.movedim(1, -1)
        return self.norm(pixels + self.drop_path(self.block(pixels))).mean((1, 2))
