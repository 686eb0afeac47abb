"""Tuning memory management. That cannot be undone, so a program has to opt in. Imports no torch."""

import ctypes
import gc
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from malloc.h

_is_enabled = False


def enable_malloc_tuning() -> None:
    """Let this module take effect. For a program that owns its process, such as the CLI."""
    global _is_enabled
    _is_enabled = True


@contextmanager
def freeze_imported_objects() -> Iterator[None]:
    """If the block is the first to import torch, keep the garbage collector off its objects."""
    if not _is_enabled or "torch" in sys.modules:
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def configure_malloc() -> None:
    """Keep freed memory in the process, if `enable_malloc_tuning` was called.

    By default glibc returns large blocks to the kernel, and each step then incurs a page fault
    for every 4 KB of its activations: a third of 3D-CNN's time. It does not suit whole-scene
    methods, whose few large tensors would fragment the heap.
    """
    if _is_enabled and platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, -1)
