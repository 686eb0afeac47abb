"""Saving a run's state every few minutes, so that it can resume. Imports torch on demand."""

import io
import logging
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hsibench.errors import UserError
from hsibench.files import write_atomically

FORMAT = 1


class Checkpoint:
    """One run's checkpoint at `path`, saved every `seconds`. Without a path it saves nothing."""

    def __init__(self, path: Path | None = None, seconds: float = math.inf) -> None:
        self.path, self.seconds = path, seconds
        self.start_clock()

    @property
    def elapsed(self) -> float:
        """Seconds since `start_clock`, plus those that a loaded state had taken."""
        return time.monotonic() - self._start_time

    def start_clock(self) -> None:
        """Count `elapsed`, and the interval between saves, from now."""
        self._start_time = self._save_time = time.monotonic()

    def load(self) -> dict[str, Any] | None:
        """The saved state, if there is one."""
        import torch

        if self.path is None or not self.path.exists():
            return None
        try:
            saved = torch.load(self.path, map_location="cpu", weights_only=True)
        except Exception as error:
            raise UserError(
                f"{self.path}: cannot be read ({type(error).__name__}). Delete it, and the run "
                "starts again."
            ) from None
        self._start_time -= saved["elapsed"]
        logging.getLogger("hsibench").info("Resuming from %s.", self.path)
        return saved

    def save_if_due(self, get_state: Callable[[], dict[str, Any]]) -> None:
        """Save the result of `get_state`, if `seconds` have passed since the last save."""
        import torch

        if self.path is None or time.monotonic() - self._save_time < self.seconds:
            return
        buffer = io.BytesIO()  # torch would report a full disk as an obscure RuntimeError
        torch.save(get_state() | {"format": FORMAT, "elapsed": self.elapsed}, buffer)
        with write_atomically(self.path) as partial_path:
            partial_path.write_bytes(buffer.getbuffer())
        self._save_time = time.monotonic()

    def remove(self) -> None:
        """Delete the file."""
        if self.path is not None:
            self.path.unlink(missing_ok=True)
