"""Errors that the user can correct."""

import difflib
import errno
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

ERROR = "Error: "
DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class UserError(Exception):
    """Names the file or key, the cause and the remedy. Commands print it without a traceback."""


def suggest_choices(name: str, valid_names: Iterable[str]) -> str:
    """The end of a message about an unknown `name`: the nearest of `valid_names`, then all."""
    choices = sorted(valid_names)
    if not choices:
        return "There are none to choose from."
    nearest = difflib.get_close_matches(name.lower(), choices, n=1, cutoff=0.5)
    hint = f"Did you mean '{nearest[0]}'? " if nearest else ""
    return f"{hint}Valid: {', '.join(choices)}."


@contextmanager
def exit_on_user_error() -> Iterator[None]:
    """End the program with one message, and no traceback, for an error that the user can fix."""
    try:
        yield
    except UserError as error:
        sys.exit(f"{ERROR}{error}")
    except MemoryError:
        sys.exit(f"{ERROR}out of memory. Run fewer jobs at once (--cores), or crop the scene.")
    except OSError as error:
        if error.errno in DISK_FULL_ERRNOS:
            sys.exit(f"{ERROR}the disk is full ({error}). Free some space and run this again.")
        if error.filename is None:
            raise
        sys.exit(f"{ERROR}{error.filename}: {error.strerror}. Check the path and its permissions.")
