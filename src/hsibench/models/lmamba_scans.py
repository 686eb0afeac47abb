"""The scans with several routes in Table 7 of the LMamba paper, on (batch, H, W, width).

The paper only names them, so each follows the repository of the design that bears the name.
"""

from torch import Tensor, nn
from torch.nn import functional as F

from hsibench.nn.linear import Linear
from hsibench.nn.mamba import EXPANSION
from hsibench.nn.routes import BY_COLUMNS, BY_ROWS, GatedBlock, RouteScan, create_cross_scan_block
from hsibench.nn.state_space import step_rank


def create_cross_scan(width: int) -> GatedBlock:
    """VMamba: along rows and along columns, both ways."""
    return create_cross_scan_block(width, [BY_ROWS, BY_COLUMNS], kernel=3)


class BidirectionalScan(nn.Module):
    """Vim (arXiv:2401.09417; hustvl/Vim, commit dd0358a): the mean of the two ways along rows."""

    def __init__(self, width: int) -> None:
        super().__init__()
        inner = EXPANSION * width
        self.value = Linear(width, inner, bias=False)
        self.gate = Linear(width, inner, bias=False)
        self.routes = RouteScan(inner, step_rank(width), [BY_ROWS], causal_conv=True)
        self.out = Linear(inner, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.out(self.routes(self.value(x)) * F.silu(self.gate(x))) / 2
