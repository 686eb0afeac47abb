"""How a network is called: its precision, and the layout of its input."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from hsibench.config.method import InputLayout, MethodSpec
from hsibench.nn.conv3d import is_unsafe_in_bf16

# A tile's (row, col) in the scene; None for patches.
Origin = tuple[int, int] | None


@dataclass(frozen=True)
class Runtime:
    """Calls a network.

    Attributes:
        bf16: Whether it runs under autocast.
        is_custom: Whether it is a user's. Then its input is contiguous, since `x.view()` refuses
            a channels-last tensor, and the CPU's faulty bf16 kernels are avoided for it.
        input_layout: The method's `input_layout`.
    """

    bf16: bool = False
    is_custom: bool = False
    input_layout: InputLayout = "image"

    @classmethod
    def for_method(cls, method: MethodSpec, bf16: bool = False) -> Self:
        """The runtime of `method`, under autocast if `bf16`."""
        return cls(bf16, method.is_custom, method.config.input_layout)

    @contextmanager
    def autocast(self, device: torch.device) -> Iterator[None]:
        """Within the block, operators on `device` compute in this runtime's precision."""
        device_type = "cuda" if device.type == "cuda" else "cpu"
        is_guarded = self.bf16 and self.is_custom and device_type == "cpu"
        with (
            torch.autocast(device_type, torch.bfloat16, enabled=self.bf16),
            _Fp32Fallback() if is_guarded else nullcontext(),
        ):
            yield

    def arrange_input(self, x: Tensor) -> Tensor:
        """`x`, (batch, bands, rows, cols), in the layout that the network takes."""
        if self.input_layout == "volume":
            return x.unsqueeze(1).contiguous()
        if self.input_layout == "volume_bands_last":
            return x.movedim(1, -1).unsqueeze(1).contiguous()
        return x.contiguous() if self.is_custom else x.contiguous(memory_format=torch.channels_last)

    def call(self, function: Callable[..., Any], x: Tensor, origin: Origin = None) -> Any:
        """Apply `function`, a network or one of its hooks, to `x`.

        It is given `origin` if its signature names that. Of a tuple or a list that it returns,
        the result is the first item.
        """
        method = getattr(function, "forward", function)
        takes_origin = origin is not None and "origin" in inspect.signature(method).parameters
        output = function(self.arrange_input(x), **{"origin": origin} if takes_origin else {})
        return output[0] if isinstance(output, tuple | list) and output else output


class _Fp32Fallback(TorchFunctionMode):
    """Runs in fp32 the calls that the CPU's bf16 kernels get wrong, as our own layers do.

    These are layer normalization, whose parameter gradients are summed in bf16, and the
    convolutions of `is_unsafe_in_bf16`, which can crash the process.
    """

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: Sequence[type],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> object:
        kwargs = kwargs or {}
        is_unsafe = func in (F.layer_norm, torch.layer_norm) or (
            func in (F.conv1d, F.conv2d, F.conv3d) and _is_unsafe_convolution(*args, **kwargs)
        )
        if not is_unsafe:
            return func(*args, **kwargs)
        with torch.autocast("cpu", enabled=False):
            return func(*map(_upcast, args), **{key: _upcast(v) for key, v in kwargs.items()})


def _is_unsafe_convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | str = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
) -> bool:
    kernel = weight.shape[2:]

    def expand(value: int | Sequence[int]) -> list[int]:
        values = [value] if isinstance(value, int) else list(value)
        return values * (len(kernel) // len(values))

    padding = expand(0 if isinstance(padding, str) else padding)
    return is_unsafe_in_bf16(input.shape[-len(kernel) :], kernel, expand(stride), padding)


def _upcast(value: object) -> object:
    return value.float() if isinstance(value, Tensor) and value.dtype == torch.bfloat16 else value
