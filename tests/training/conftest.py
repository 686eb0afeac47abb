import json
import textwrap

import pytest
import torch

HEADER = """\
import itertools, random
import numpy as np
import torch
from torch import nn
from torch.nn import functional as F
"""


@pytest.fixture
def write_method(tmp_path):
    """Writes a custom method whose class is `Net`, and returns the path of its YAML."""

    def write(source, **keys):
        (tmp_path / "net.py").write_text(HEADER + textwrap.dedent(source))
        path = tmp_path / "net.yaml"
        path.write_text(json.dumps({"source": "net.py:Net", "patch": 3, "epochs": 2} | keys))
        return str(path)

    return write


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request):
    return request.param


@pytest.fixture
def resume(tmp_path, monkeypatch):
    """Calls `run(checkpoint=...)`, interrupts it after `step_count` steps, and calls it again."""
    from hsibench.training.checkpoint import Checkpoint
    from hsibench.training.trainer import Trainer

    def run_interrupted(run, step_count):
        original_step, steps = Trainer.step, []

        def step(trainer, batch):
            steps.append(trainer.state.step)
            if len(steps) == step_count + 1:
                raise KeyboardInterrupt
            original_step(trainer, batch)

        with monkeypatch.context() as patch:
            patch.setattr(Trainer, "step", step)
            with pytest.raises(KeyboardInterrupt):
                run(checkpoint=Checkpoint(tmp_path / "state.pt", 0))
            result = run(checkpoint=Checkpoint(tmp_path / "state.pt"))
        assert steps[step_count + 1] == step_count
        return result

    return run_interrupted
