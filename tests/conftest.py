import logging
import os
import sys

import pytest

# Tests run side by side, and their tensors are too small to gain from threads.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture
def run_cli(monkeypatch, capsys):
    """Run `hsibench` in this process, and return its output or its error message."""
    from hsibench import cli

    monkeypatch.setattr(logging.getLogger("hsibench"), "handlers", [])

    def run(*args, fails=False):
        monkeypatch.setattr(sys, "argv", ["hsibench", *map(str, args)])
        with pytest.raises(SystemExit) as exit_info:
            cli.main()
        assert bool(exit_info.value.code) == fails, exit_info.value.code
        return capsys.readouterr().out + str(exit_info.value.code or "")

    return run
