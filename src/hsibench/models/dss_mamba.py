"""3DSS-Mamba: four scans of a cube of tokens, spectrum first and space first.

Y. He, B. Tu, B. Liu, J. Li, A. Plaza, "3DSS-Mamba: 3D-Spectral-Spatial Mamba for Hyperspectral
Image Classification", IEEE TGRS, 2024. Reference: IIP-Team/3DSS-Mamba, commit 49cdf6f.
"""

from torch import Tensor, nn
from torch.nn import functional as F

from hsibench.nn.drop import DropPath
from hsibench.nn.linear import Linear
from hsibench.nn.norm import LayerNorm
from hsibench.nn.routes import create_cross_scan_block

KERNEL_BANDS, KERNEL_SIDE = 3, 5
SPECTRUM_FIRST, SPACE_FIRST = (2, 3, 1), (1, 2, 3)  # of the axes (batch, band, row, column)


class Tokenizer(nn.Module):
    """From (batch, bands, P, P) to (batch, bands - 2, P - 4, P - 4, width).

    The 3-D convolution has one input channel, so it is a 2-D one on each three adjacent bands.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(KERNEL_BANDS, width, KERNEL_SIDE)
        self.norm = nn.BatchNorm2d(width)
        self.embed = Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        images = x.unfold(1, KERNEL_BANDS, 1).contiguous().flatten(0, 1).movedim(-1, 1)
        tokens = self.embed(F.relu(self.norm(self.conv(images))).movedim(1, -1))
        return tokens.unflatten(0, (x.shape[0], -1))


class DssMamba(nn.Module):
    """One residual block, then the mean of all tokens."""

    def __init__(self, classes: int, *, width: int, drop_path: float) -> None:
        super().__init__()
        self.tokeniser = Tokenizer(width)
        self.block = nn.Sequential(
            LayerNorm(width),
            create_cross_scan_block(width, [SPECTRUM_FIRST, SPACE_FIRST], kernel=1),
            DropPath(drop_path),
        )
        self.head = nn.Linear(width, classes)

    def features(self, x: Tensor) -> Tensor:
        tokens = self.tokeniser(x)
        return (tokens + self.block(tokens)).mean((1, 2, 3))

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x))
