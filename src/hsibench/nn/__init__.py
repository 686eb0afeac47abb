"""Layers that several methods share, and `Mamba` for users' networks."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hsibench.nn.mamba import Mamba

__all__ = ["Mamba"]


def __getattr__(name: str) -> object:
    # By a computed name, so that methods without a scan neither load it nor hash its source.
    if name == "Mamba":
        return import_module(f"{__name__}.mamba").Mamba
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
