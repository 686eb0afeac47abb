"""CUDA graphs. Without a GPU, a stub records what would be captured and replays it eagerly."""

import gc
import itertools
import weakref
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from small_models import NETWORKS, get_small_settings
from toy import (
    TINY_NET,
    has_same_weights,
    make_run_config,
    make_scene,
    make_toy_arrays,
    run_toy_experiment,
)

from hsibench.errors import UserError
from hsibench.models.protocols import concatenate_outputs
from hsibench.runs.experiment import prepare_run
from hsibench.training.cuda_graph import VARIABLE, GraphRunner
from hsibench.training.python_state import PythonState

HAS_GPU = torch.cuda.is_available()
DEVICE = "cuda" if HAS_GPU else "cpu"
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")

TEMPLATE = """
CALLS, COUNTER = 0, itertools.count()

class Schedule:
    calls = 0

def count_calls():
    global CALLS
    CALLS += 1
    return CALLS

class Net(nn.Module):
    def __init__(self, bands, classes):
        super().__init__()
        self.head, self.calls, self.epoch = nn.Linear(bands, classes), 0, 0
        self.rng, self.cache, self.history = np.random.default_rng(0), {{}}, []
        self.register_buffer("average", torch.zeros(()))

    def train(self, mode=True):
        {in_train}
        return super().train(mode)

    def forward(self, x):
        scale = 1
        if self.training:
            {in_forward}
        return self.head(scale * x.mean((2, 3)))
"""


@pytest.fixture
def captured(monkeypatch):
    """The list of graphs that are captured."""
    graphs, initialize, capture = [], GraphRunner.__init__, GraphRunner._capture

    def record(runner, function):
        graphs.append(capture(runner, function) if HAS_GPU else SimpleNamespace(replay=function))
        return graphs[-1]

    def enable(runner, *args):
        initialize(runner, *args)
        runner.is_enabled = True

    monkeypatch.setattr(GraphRunner, "_capture", record)
    if not HAS_GPU:
        monkeypatch.setattr(GraphRunner, "__init__", enable)
    return graphs


def run_eagerly(run, monkeypatch):
    monkeypatch.undo()
    monkeypatch.setenv(VARIABLE, "0")
    return run()


@pytest.mark.parametrize("name", NETWORKS)
def test_network_with_graphs_equals_eager_run(name, captured, resume, caplog, monkeypatch):
    settings = get_small_settings(name) | {
        "epochs": 4 if HAS_GPU else 3,
        "batch": 18,
        "drop_last": False,
    }
    settings |= {"select": "best", "lr_decay": 0.5, "lr_decay_every": 2, "validate_every": 1}
    run = partial(
        run_toy_experiment, name, settings, make_scene(*make_toy_arrays(bands=40)), device=DEVICE
    )
    results = [run()]
    assert "eagerly" not in caplog.text and len(captured) >= 2
    if HAS_GPU:
        results.append(resume(run, step_count=2))
    expected = run_eagerly(run, monkeypatch)
    for result in results:
        assert result.fit == expected.fit
        assert has_same_weights(result, expected)


@pytest.mark.parametrize(
    ("statement", "variable"),
    [
        ("self.calls += 1; scale = 1 + (self.calls > 7)", "`calls`"),
        ("Schedule.calls += 1; scale = 1 + (Schedule.calls > 7)", "`calls`"),
        ("scale = 1 + (count_calls() > 7)", "`CALLS`"),
        ("scale = 1 + (next(COUNTER) > 7)", "`COUNTER`"),
        ("self.history.append(0); scale = len(self.history)", "`history`"),
        ("scale = 1 + (random.random() < 0.5)", "`random`"),
        ("scale = np.random.rand()", "`numpy.random`"),
        ("scale = self.rng.random()", "`rng`"),
        ("self.average = scale = 0.9 * self.average + 0.1", "`average`"),
        pytest.param("scale = float(torch.rand(()))", "CPU generator", marks=needs_gpu),
        pytest.param("scale = float(x.max())", "cannot be captured", marks=needs_gpu),
        pytest.param(
            "scale = torch.tensor(2.0).to(x.device)", "cannot be captured", marks=needs_gpu
        ),
        pytest.param(
            "torch.cuda.synchronize(); x = F.dropout(x)", "cannot be captured", marks=needs_gpu
        ),
    ],
)
def test_model_that_varies_between_steps_trains_eagerly_and_says_so(
    statement, variable, write_method, captured, caplog, monkeypatch
):
    method = write_method(TEMPLATE.format(in_forward=statement, in_train=""), batch=16, epochs=4)
    run = partial(run_toy_experiment, method, device=DEVICE)
    result = run()
    (message,) = (message for message in caplog.messages if "Net trains eagerly" in message)
    assert variable in message
    assert has_same_weights(result, run_eagerly(run, monkeypatch))


def test_model_that_counts_epochs_trains_eagerly_and_says_so(
    write_method, captured, caplog, monkeypatch
):
    source = TEMPLATE.format(
        in_forward="scale = 1 + (self.epoch > 2)", in_train="self.epoch += mode"
    )
    run = partial(run_toy_experiment, write_method(source, batch=16, epochs=4), device=DEVICE)
    result = run()
    assert "`epoch` changes between epochs" in caplog.text
    assert has_same_weights(result, run_eagerly(run, monkeypatch))


@pytest.mark.parametrize(
    "statement",
    [
        "scale = self.cache.setdefault(len(x), x.new_ones(len(x), 1))",
        "scale = self.average.add_(1).clone()",
    ],
)
def test_model_with_cache_or_buffer_counter_is_captured(
    statement, write_method, captured, caplog, monkeypatch
):
    method = write_method(TEMPLATE.format(in_forward=statement, in_train=""), batch=16, epochs=4)
    run = partial(run_toy_experiment, method, device=DEVICE)
    result = run()
    assert "eagerly" not in caplog.text and len(captured) >= 2
    assert has_same_weights(result, run_eagerly(run, monkeypatch))


def test_model_with_unreadable_state_trains_eagerly(captured, caplog, monkeypatch):
    monkeypatch.setattr(PythonState, "_visit", lambda *_: 1 / 0)
    assert run_toy_experiment(TINY_NET, device=DEVICE).metrics.oa > 90
    assert "its Python state cannot be read" in caplog.text and not captured


def test_graph_that_differs_from_eager_step_is_not_used(captured, caplog, monkeypatch):
    stale_graph = SimpleNamespace(replay=lambda: None)
    monkeypatch.setattr(GraphRunner, "_capture", lambda *_: stale_graph)
    run = partial(run_toy_experiment, TINY_NET, {"epochs": 3, "noise_std": 0.1}, device=DEVICE)
    result = run()
    assert "a replayed step differs from an eager one" in caplog.text
    assert has_same_weights(result, run_eagerly(run, monkeypatch))


@pytest.fixture
def runner(captured):
    """A runner whose one output is a scalar."""
    total = torch.zeros((), device=DEVICE)
    return GraphRunner(torch.nn.Identity(), total.device, [total])


def test_runner_with_unrepeatable_graph_of_repeatable_function_stays_eager(runner, monkeypatch):
    (total,), values = runner.outputs, itertools.count(100)
    faulty_graph = SimpleNamespace(replay=lambda: total.fill_(next(values)))
    monkeypatch.setattr(runner, "_capture", lambda _: faulty_graph)
    for _ in range(3):
        runner.run(total.add_, 1)
    assert total == 3 and not runner.is_enabled


def test_runner_with_nondeterministic_function_keeps_graph(runner):
    (total,), values = runner.outputs, itertools.count()
    for _ in range(2):
        runner.run(lambda: total.fill_(next(values)))
    assert len(runner.graphs) == 1


def test_runner_with_equal_tiles_shares_input_buffer(runner):
    (total,) = runner.outputs
    for origin in (1, 2, 3) * 3:
        tile = torch.full((2,), float(origin), device=DEVICE)
        runner.run(lambda x, origin: total.add_(origin * x.sum()), tile, origin)
    assert total == 3 * 2 * (1 + 4 + 9) and len(runner.graphs) == 3
    assert len({graph.static_args[0].data_ptr() for graph in runner.graphs.values()}) == 1


def test_runner_before_capture_frees_cyclic_garbage_of_eager_call(runner):
    references, live_counts = [], []

    def create_garbage():
        live_counts.append(sum(reference() is not None for reference in references))
        cycle = [runner.outputs[0] + 1]
        cycle.append(cycle)
        references.append(weakref.ref(cycle[0]))

    gc.disable()
    try:
        for _ in range(2):
            runner.run(create_garbage)
    finally:
        gc.enable()
    assert live_counts[:2] == [0, 0]


@needs_gpu
@pytest.mark.parametrize("name", NETWORKS)
def test_gpu_weights_on_cpu_give_same_logits(name):
    settings = get_small_settings(name) | {"epochs": 2, "precision": "fp32"}
    scene = make_scene(*make_toy_arrays(bands=40))
    on_gpu = run_toy_experiment(name, settings, scene, device="cuda").setup
    on_cpu = prepare_run(*make_run_config(name, settings), scene, "cpu")
    on_cpu.estimator.load_state_dict(on_gpu.estimator.state_dict())
    mask = np.eye(24, 20, dtype=bool)
    actual, expected = (
        concatenate_outputs(setup.estimator.predict_logits(setup.image, mask))
        for setup in (on_gpu, on_cpu)
    )
    assert np.linalg.norm(actual - expected) < 1e-3 * np.linalg.norm(expected)


def test_failed_capture_that_leaves_python_state_changed_is_refused(captured, monkeypatch):
    network = torch.nn.Linear(1, 1)
    network.outputs = []

    def fail_halfway(runner, function):
        network.outputs.append(0)
        raise RuntimeError("read-back")

    monkeypatch.setattr(GraphRunner, "_capture", fail_halfway)
    runner = GraphRunner(network, torch.device(DEVICE), [])
    runner.run(step := lambda: None)
    with pytest.raises(UserError, match=f"`outputs` changed.*{VARIABLE}=0"):
        runner.run(step)
