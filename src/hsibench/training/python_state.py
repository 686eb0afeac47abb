"""Snapshots of the host-side state that a network's Python code can read.

A CUDA graph replays kernels and runs no Python. That equals an eager call only if the Python code
would do the same again, which holds when a call leaves this state unchanged.
"""

import pickle
import random
import sys
import sysconfig
from collections import deque
from collections.abc import Iterator
from functools import cache, partial
from itertools import zip_longest
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

LIBRARY_DIRECTORIES = tuple(map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))
IMMUTABLE_TYPES = frozenset({type(None), bool, int, float, complex, str, bytes, range, slice})


class PythonState:
    """The state that is reachable from `network`, whose tensors are on `device`.

    It covers the host's global random generators, the attributes of all modules and of the objects
    that they hold, and the class attributes, closures and globals of all code but libraries'.

    Attributes:
        tensors: Those among that state which are on `device` and can be updated in place.
    """

    def __init__(self, network: nn.Module, device: torch.device) -> None:
        self.tensors: list[Tensor] = []
        self._device = device
        self._visited: dict[int, object] = {}  # holds each object, so that its id is not reused
        self._entries: list[tuple[str, object]] = [
            ("the generator of `random`", random.getstate()),
            ("the generator of `numpy.random`", pickle.dumps(np.random.get_state())),  # noqa: NPY002
        ]
        if device.type != "cpu":
            self._entries.append(
                ("PyTorch's CPU generator", torch.get_rng_state().numpy().tobytes())
            )
        self._visit("network", network)

    def find_change(self, earlier: PythonState) -> str | None:
        """The name of the first variable that differs from `earlier`, or None."""
        if self._entries == earlier._entries:
            return None
        pairs = zip_longest(self._entries, earlier._entries)
        return next((new or old)[0] for new, old in pairs if new != old)

    def _visit(self, name: str, value: object) -> None:
        if type(value) in IMMUTABLE_TYPES:
            self._entries.append((name, value))
        elif isinstance(value, Tensor):
            self._visit_tensor(name, value)
        elif isinstance(value, list | tuple | set | frozenset | deque | dict):
            self._entries.append((name, len(value)))
            if value and self._mark_visited(value):
                for item in (*value, *value.values()) if isinstance(value, dict) else value:
                    self._visit(name, item)
        elif self._mark_visited(value):
            self._visit_object(name, value)

    def _visit_tensor(self, name: str, tensor: Tensor) -> None:
        is_on_device, is_dense = (
            tensor.device.type == self._device.type,
            tensor.layout == torch.strided,
        )
        if self._mark_visited(tensor) and is_on_device and is_dense and 0 not in tensor.stride():
            self.tensors.append(tensor)
        # Replay repeats in-place updates on the device, but not those on the host.
        version = None if is_on_device else tensor._version
        address = tensor.data_ptr() if is_dense else None
        self._entries.append((name, (id(tensor), address, tensor.requires_grad, version)))

    def _visit_object(self, name: str, value: Any) -> None:
        if isinstance(value, MethodType):
            self._visit(name, [value.__self__, value.__func__])
        elif isinstance(value, partial):
            self._visit(name, [value.func, value.args, value.keywords])
        elif isinstance(value, staticmethod | classmethod | property):
            self._visit(name, value.fget if isinstance(value, property) else value.__func__)
        elif isinstance(value, ModuleType | type | FunctionType):
            self._entries.append((name, id(value)))
            if not _is_library(
                value.__name__ if isinstance(value, ModuleType) else value.__module__
            ):
                self._visit_code(name, value)
        elif isinstance(value, Iterator):
            self._entries.append((name, object()))  # its position is unreadable: never equal
        elif isinstance(value, nn.Module) or (
            hasattr(value, "__dict__") and not _is_library(type(value).__module__)
        ):
            self._visit(name, type(value))
            self._visit_attributes(value)
        else:
            try:
                self._entries.append((name, pickle.dumps(value)))
            except Exception:  # each type has its own way to refuse
                self._entries.append((name, repr(value)))

    def _visit_code(self, name: str, value: ModuleType | type | FunctionType) -> None:
        if isinstance(value, FunctionType):
            self._visit(name, [value.__defaults__, value.__kwdefaults__, vars(value)])
            for variable, cell in zip(
                value.__code__.co_freevars, value.__closure__ or (), strict=True
            ):
                self._visit(f"`{variable}`", getattr(cell, "cell_contents", None))
            for variable in _list_names(value.__code__):
                if variable in value.__globals__:
                    self._visit(f"`{variable}`", value.__globals__[variable])
        else:
            self._visit(name, getattr(value, "__bases__", None))
            self._visit_attributes(value)

    def _visit_attributes(self, owner: object) -> None:
        is_module = isinstance(owner, nn.Module)
        attributes = dict(vars(owner))
        if is_module:
            for registry in ("_parameters", "_buffers", "_modules"):
                attributes |= attributes.pop(registry)
        for name, value in attributes.items():
            if is_module:
                # The mode is part of a graph's key, and most modules have a dozen empty hook dicts.
                if name == "training" or (isinstance(value, dict | set) and not value):
                    continue
            elif name.startswith("__") and not isinstance(value, FunctionType):
                continue
            self._visit(f"`{name}`", value)

    def _mark_visited(self, value: object) -> bool:
        """Whether `value` is new."""
        is_new = id(value) not in self._visited
        self._visited[id(value)] = value
        return is_new


@cache
def _is_library(module_name: str | None) -> bool:
    """Whether the module's globals are ignored. The scan's hold caches of compiled kernels."""
    module = sys.modules.get(module_name or "")
    if module is None or module_name == "__main__":
        return False
    if module.__name__.startswith("hsibench."):
        return not module.__name__.startswith(("hsibench.models.", "hsibench.nn."))
    return (getattr(module, "__file__", None) or LIBRARY_DIRECTORIES[0]).startswith(
        LIBRARY_DIRECTORIES
    )


@cache
def _list_names(code: CodeType) -> tuple[str, ...]:
    """The global and attribute names that `code` and its nested functions use."""
    nested = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return (*code.co_names, *(name for inner in nested for name in _list_names(inner)))
