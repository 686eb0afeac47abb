"""Replaying a network's steps as CUDA graphs, which removes the host's cost of launching them."""

import gc
import logging
import os
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from hsibench.errors import UserError
from hsibench.training.process_state import fork_random_state
from hsibench.training.python_state import PythonState

VARIABLE = "HSIBENCH_CUDA_GRAPHS"  # 0 turns them off
# The free memory that graphs need, as a multiple of the peak so far: their pool is reserved beside
# the memory of later eager calls, whose batch may be a quarter larger.
FREE_MEMORY_FACTOR = 3


class _Graph(NamedTuple):
    cuda_graph: torch.cuda.CUDAGraph
    static_args: list[Any]

    def replay(self, args: tuple[object, ...]) -> None:
        for static_arg, arg in zip(self.static_args, args, strict=True):
            if isinstance(arg, Tensor):
                static_arg.copy_(arg)
        self.cuda_graph.replay()


class GraphRunner:
    """Calls functions of `network` eagerly at first, and then replays them, with the same result.

    There is one graph for each function and signature of its arguments. A signature is captured
    after an eager call that left the `PythonState` unchanged. Its first call may change that
    state, as when it fills a cache. Any other change turns graphs off, as does a failed capture
    or a first replay that differs from an eager call. Each `run` takes effect exactly once.

    Args:
        network: The module that the functions call.
        device: Its device. On a CPU every call is eager.
        outputs: The tensors outside `network` that the functions update.
    """

    def __init__(self, network: nn.Module, device: torch.device, outputs: list[Tensor]) -> None:
        self.network, self.device, self.outputs = network, device, outputs
        self.is_enabled = device.type == "cuda" and os.environ.get(VARIABLE) != "0"
        self.graphs: dict[Hashable, _Graph] = {}
        self._called_keys: set[Hashable] = set()
        self._stable_keys: set[Hashable] = set()
        self._static_tensors: dict[Hashable, Tensor] = {}
        self._state: PythonState | None = None
        self._stream: torch.cuda.Stream | None = None

    def run(self, function: Callable[..., None], *args: object) -> None:
        """Have the effect of `function(*args)`.

        Args:
            function: Its only results are in-place updates of tensors that already exist. All its
                graphs can then share one memory pool, and replay in any order.
            args: Tensors on the device, and hashable constants.
        """
        if not self.is_enabled:
            function(*args)
            return
        signature = tuple(
            (arg.shape, arg.dtype) if isinstance(arg, Tensor) else arg for arg in args
        )
        key = (function.__name__, signature)
        if key not in self.graphs and key in self._stable_keys:
            self._try_capture(key, function, args)
        if key in self.graphs:
            self.graphs[key].replay(args)
        elif self.is_enabled:
            self._warm_up(key, function, args)
        else:
            function(*args)

    def set_training_mode(self, mode: bool) -> None:
        """Call `network.train(mode)`, in which a model may count epochs or freeze layers."""
        self.network.train(mode)
        if self._state and (name := self._find_state_change()):
            self._disable(f"{name} changes between epochs")

    def clear(self) -> None:
        """Delete the graphs, which frees their memory."""
        self.graphs.clear()
        self._stable_keys.clear()
        self._static_tensors.clear()

    def _warm_up(
        self, key: Hashable, function: Callable[..., None], args: tuple[object, ...]
    ) -> None:
        if self._state is None:
            self._find_state_change()
        function(*args)
        if not (name := self._find_state_change()):
            self._stable_keys.add(key)
        elif key in self._called_keys:
            self._disable(f"{name} changes between steps")
        else:
            self.clear()
        self._called_keys.add(key)

    def _find_state_change(self) -> str | None:
        """Take a new snapshot, and name a variable that differs from the last one."""
        if not self.is_enabled:
            return None
        try:
            earlier, self._state = self._state, PythonState(self.network, self.device)
            return self._state.find_change(earlier) if earlier else None
        except Exception as error:  # reading a user's objects can raise anything
            self._disable(f"its Python state cannot be read ({_describe_error(error)})")
            return None

    def _try_capture(
        self, key: Hashable, function: Callable[..., None], args: tuple[object, ...]
    ) -> None:
        try:
            # Cyclic garbage, as a JIT compiler leaves it, can hold an eager call's autograd nodes.
            # They would run on the default stream, which invalidates the capture.
            gc.collect()
            static_args = [self._get_static_arg(index, arg) for index, arg in enumerate(args)]
            graph = _Graph(self._capture(lambda: function(*static_args)), static_args)
            replayed = self._compute_effect(lambda: graph.replay(args))
            eager = self._compute_effect(lambda: function(*_clone_tensors(args)))
            # If two eager calls differ too, the cause is a nondeterministic kernel, not the graph.
            if torch.equal(replayed, eager) or not torch.equal(
                eager, self._compute_effect(lambda: function(*_clone_tensors(args)))
            ):
                self.graphs[key] = graph
            else:
                self._disable("a replayed step differs from an eager one")
        except Exception as error:  # a fault that is not due to capturing recurs in the eager call
            if name := self._find_state_change():  # an eager step would start from that state
                raise UserError(
                    f"{type(self.network).__name__} cannot be captured in a CUDA graph "
                    f"({_describe_error(error)}), and the attempt left {name} changed. Set the "
                    f"environment variable {VARIABLE}=0, and run this again."
                ) from None
            self._disable(f"it cannot be captured ({_describe_error(error)})")

    def _get_static_arg(self, index: int, arg: object) -> object:
        """The input buffer for `arg`. Graphs share it, or each tile of a scene would have one."""
        if not isinstance(arg, Tensor):
            return arg
        key = (index, arg.shape, arg.stride(), arg.dtype)
        if key not in self._static_tensors:
            self._static_tensors[key] = arg.clone()
        return self._static_tensors[key]

    def _compute_effect(self, function: Callable[[], None]) -> Tensor:
        """The bytes of all tensors and of the generator after `function`, which is then undone."""
        assert self._state is not None
        tensors = [tensor.detach() for tensor in (*self._state.tensors, *self.outputs)]
        initial_values = _clone_tensors(tensors)
        try:
            with fork_random_state(self.device):
                function()
                next_draw = torch.rand(1, device=self.device)
            return torch.cat(
                [t.contiguous().view(-1).view(torch.uint8) for t in (*tensors, next_draw)]
            )
        finally:
            for tensor, value in zip(tensors, initial_values, strict=True):
                tensor.copy_(value)

    def _capture(self, function: Callable[[], None]) -> torch.cuda.CUDAGraph:
        torch.cuda.empty_cache()
        required_bytes = FREE_MEMORY_FACTOR * torch.cuda.max_memory_allocated()
        if not self.graphs and torch.cuda.mem_get_info()[0] < required_bytes:
            raise MemoryError("too little GPU memory is free")
        self._stream = self._stream or torch.cuda.Stream(self.device)
        pool = next((graph.cuda_graph.pool() for graph in self.graphs.values()), None)
        generator = torch.cuda.default_generators[self.device.index]
        generator_state, graph = generator.clone_state(), torch.cuda.CUDAGraph()
        try:
            with (
                torch.cuda.stream(self._stream),  # restores the current stream after a failure too
                torch.cuda.graph(graph, pool, self._stream, capture_error_mode="thread_local"),
                _forbid_synchronization(),
            ):
                function()
        except Exception:
            generator.graphsafe_set_state(generator_state)  # else it stays in capture mode
            raise
        return graph

    def _disable(self, reason: str) -> None:
        self.is_enabled, self._state = False, None
        self.clear()
        logging.getLogger("hsibench").warning(
            "%s trains eagerly, without CUDA graphs: %s.", type(self.network).__name__, reason
        )


@contextmanager
def _forbid_synchronization() -> Iterator[None]:
    """Raise an error before a read-back reaches CUDA, where it would invalidate the capture."""
    previous_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode(previous_mode)


def _clone_tensors(values: Iterable[Any]) -> list[Any]:
    return [value.clone() if isinstance(value, Tensor) else value for value in values]


def _describe_error(error: BaseException) -> str:
    while error.__context__:
        error = error.__context__
    return str(error).partition("\n")[0].rstrip(".")
