"""The Mamba block.

A. Gu, T. Dao, "Mamba: Linear-Time Sequence Modeling with Selective State Spaces",
arXiv:2312.00752. Reference: state-spaces/mamba, commit e9594ce.
"""

import math
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hsibench.errors import UserError, suggest_choices
from hsibench.nn.state_space import CausalConv, GroupedLinear, StateSpace, step_rank
from hsibench.scan import selective_scan

EXPANSION = 2


class Mamba(nn.Module):
    """A replacement for `mamba_ssm.Mamba`, with its arguments and `state_dict`, on any device.

    It maps (batch, length, d_model) to the same shape. It has no cache for token-wise decoding.

    Args:
        d_model: The channels of a token.
        d_state: The size of each inner channel's state.
        d_conv: The kernel size of the causal convolution.
        expand: The ratio of inner channels to `d_model`.
        dt_rank: The rank of the map to the step size; "auto" is ceil(`d_model` / 16).
        dt_min: The lower bound of the initial step sizes, which are log-uniform.
        dt_max: Their upper bound.
        dt_init: Whether the initial weights of `dt_proj` are uniform ("random") or "constant".
        dt_scale: Their bound, times sqrt(`dt_rank`).
        dt_init_floor: The minimum to which the initial step sizes are clamped.
        conv_bias: Whether the convolution has a bias.
        bias: Whether `in_proj` and `out_proj` have biases.
        use_fast_path: Has no effect: the scan always uses the device's fastest backend.
        layer_idx: Stored for the surrounding network.
        device: Of the parameters.
        dtype: Of the parameters, except `A_log` and `D`, which are float32.
    """

    def __init__(
        self,
        d_model: int,
        d_state: int = 16,
        d_conv: int = 4,
        expand: float = 2,
        dt_rank: int | Literal["auto"] = "auto",
        dt_min: float = 0.001,
        dt_max: float = 0.1,
        dt_init: Literal["random", "constant"] = "random",
        dt_scale: float = 1.0,
        dt_init_floor: float = 1e-4,
        conv_bias: bool = True,
        bias: bool = False,
        use_fast_path: bool = True,
        layer_idx: int | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if dt_init not in (choices := ("random", "constant")):
            raise UserError(f"Mamba: dt_init={dt_init!r}. {suggest_choices(dt_init, choices)}")
        self.d_model, self.d_state, self.d_conv, self.expand = d_model, d_state, d_conv, expand
        self.use_fast_path, self.layer_idx = use_fast_path, layer_idx
        self.d_inner = width = int(expand * d_model)
        self.dt_rank = rank = step_rank(d_model) if dt_rank == "auto" else dt_rank

        self.in_proj = nn.Linear(d_model, 2 * width, bias, device, dtype)
        self.conv1d = nn.Conv1d(
            width, width, d_conv, 1, d_conv - 1, 1, width, conv_bias, device=device, dtype=dtype
        )
        self.x_proj = nn.Linear(width, rank + 2 * d_state, False, device, dtype)
        self.dt_proj = nn.Linear(rank, width, True, device, dtype)
        with torch.no_grad():
            bound = dt_scale * rank**-0.5
            if dt_init == "random":
                self.dt_proj.weight.uniform_(-bound, bound)
            else:
                self.dt_proj.weight.fill_(bound)
            log_step = self.dt_proj.bias.uniform_(math.log(dt_min), math.log(dt_max))
            step = log_step.exp().clamp(min=dt_init_floor)
            self.dt_proj.bias.copy_(step.expm1().log())  # the inverse of softplus
        rates = torch.arange(1, d_state + 1, dtype=torch.float32, device=device)
        self.A_log = nn.Parameter(rates.log().repeat(width, 1))
        self.D = nn.Parameter(rates.new_ones(width))
        self.out_proj = nn.Linear(width, d_model, bias, device, dtype)
        # The initializers and optimizers of existing networks read these flags.
        vars(self.dt_proj.bias)["_no_reinit"] = True
        vars(self.A_log)["_no_weight_decay"] = vars(self.D)["_no_weight_decay"] = True

    def forward(self, hidden_states: Tensor, inference_params: None = None) -> Tensor:
        """Mix `hidden_states` causally along axis 1. `inference_params` must be None."""
        if inference_params is not None:
            raise UserError("Mamba: inference_params is not supported. Pass the whole sequence.")
        x, gate = self.in_proj(hidden_states).chunk(2, -1)
        x = F.silu(self.conv1d(x.mT)[..., : x.shape[1]].mT.contiguous())
        low_rank, B, C = self.x_proj(x).split([self.dt_rank, self.d_state, self.d_state], -1)
        y = selective_scan(
            x,
            F.linear(low_rank, self.dt_proj.weight),  # the scan adds the bias, in float32
            -self.A_log.float().exp(),
            B,
            C,
            D=self.D,
            z=gate,
            delta_bias=self.dt_proj.bias,
            delta_softplus=True,
        )
        return self.out_proj(y)


class MambaBlock(nn.Module):
    """`groups` independent blocks, side by side in (batch, length, groups * width)."""

    def __init__(self, width: int, groups: int = 1) -> None:
        super().__init__()
        inner = EXPANSION * width
        # The two halves of the usual input map, apart so that each result is contiguous.
        self.value = GroupedLinear(width, inner, groups)
        self.gate = GroupedLinear(width, inner, groups)
        self.conv = CausalConv(groups * inner)
        self.scan = StateSpace(inner, step_rank(width), groups)
        self.out = GroupedLinear(inner, width, groups)

    def forward(self, x: Tensor) -> Tensor:
        return self.out(self.scan(self.conv(self.value(x)), self.gate(x)))


class RasterMamba(MambaBlock):
    """Runs a block along the rows of (batch, H, W, width), as one sequence."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.flatten(1, 2)).reshape(x.shape)


class SpectralMamba(nn.Module):
    """Cuts the channels of each pixel, (..., width), into tokens and runs a block along them."""

    def __init__(self, width: int, tokens: int) -> None:
        super().__init__()
        self.tokens = tokens
        self.mamba = MambaBlock(width // tokens)

    def forward(self, x: Tensor) -> Tensor:
        return self.mamba(x.flatten(0, -2).unflatten(1, (self.tokens, -1))).reshape(x.shape)
