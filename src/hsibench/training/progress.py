"""A progress bar on a terminal, and a line for each tenth of the work in a log."""

import logging
import sys
from collections.abc import Iterator


def track_progress(title: str, start: int, stop: int, losses: list[float]) -> Iterator[int]:
    """Yield the steps from `start` to `stop`, and show `title` and the last item of `losses`."""

    def format_loss() -> str:
        return f"loss {losses[-1]:.4f}" if losses else ""

    if sys.stderr.isatty():
        from tqdm import tqdm

        with tqdm(range(start, stop), title, stop, initial=start, unit="step") as bar:
            for step in bar:
                yield step
                bar.set_postfix_str(format_loss(), refresh=False)
        return
    for step in range(start, stop):
        yield step
        if 10 * (step + 1) // stop > 10 * step // stop:
            percent = 100 * (step + 1) // stop
            logging.getLogger("hsibench").info("%s: %d%% %s", title, percent, format_loss())
