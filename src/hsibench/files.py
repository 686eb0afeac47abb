"""Writing files atomically, and never over an input."""

import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from hsibench.errors import UserError

# What a killed process leaves of `write_atomically`.
PARTIAL_FILES = f".partial-{'[0-9a-f]' * 8}-*"


def check_output(path: Path, input_paths: Iterable[Path]) -> None:
    """Refuse to write `path` if it is a directory or one of `input_paths`, under any name."""
    if path.is_dir():
        raise UserError(f"{path}: is a directory. Give the path of a file to write.")
    for input_path in input_paths if path.exists() else ():
        if input_path.exists() and path.samefile(input_path):
            raise UserError(
                f"{path}: writing it would replace {input_path}, which this command or its scene "
                "reads. Choose another path."
            )


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` if the block succeeds."""
    # Creating `new` would turn new/../cube.tif, which no guard has found, into an existing file.
    for parent in path.parents:
        if parent.name == ".." and not parent.parent.is_dir():
            raise UserError(f"{path}: there is no directory {parent.parent}. Remove '..'.")
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_name(f".partial-{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield partial_path
        with partial_path.open("rb+") as file:
            os.fsync(file.fileno())  # else a power failure can keep the name and lose the bytes
        partial_path.replace(path)
    finally:
        partial_path.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically."""
    with write_atomically(path) as partial_path:
        partial_path.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, as UTF-8."""
    write_bytes(path, text.encode())
