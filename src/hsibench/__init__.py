"""A reproducible benchmark for hyperspectral image classification. docs/api.md is the guide."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hsibench import nn
    from hsibench.api import (
        Result,
        create_model,
        load_results,
        load_run,
        load_scene,
        make_split,
        train,
    )
    from hsibench.data.scene import Scene
    from hsibench.dataset import PatchDataset
    from hsibench.errors import UserError
    from hsibench.scan import selective_scan

    __version__: str

__all__ = [
    "PatchDataset",
    "Result",
    "Scene",
    "UserError",
    "create_model",
    "load_results",
    "load_run",
    "load_scene",
    "make_split",
    "nn",
    "selective_scan",
    "train",
]
# Where a name is defined, if not in api.py. Each is imported on first use, since torch is slow.
_MODULES = {
    "PatchDataset": ".dataset",
    "Scene": ".data.scene",
    "UserError": ".errors",
    "selective_scan": ".scan",
}


def __getattr__(name: str) -> object:
    if name == "__version__":
        from importlib.metadata import version

        return version(__name__)
    if name == "nn":
        return import_module(f"{__name__}.nn")
    if name in __all__:
        return getattr(import_module(_MODULES.get(name, ".api"), __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
