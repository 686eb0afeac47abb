"""Users' networks: their interfaces, their errors, and their gradients in bf16."""

import random
import sys

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from toy import (
    ROOT,
    TINY_NET,
    has_same_weights,
    make_run_config,
    make_scene,
    make_toy_arrays,
    run_command,
    run_toy_experiment,
    write_toy,
)

from hsibench.config.method import load_method
from hsibench.data.spec import load_scene_spec
from hsibench.errors import UserError
from hsibench.runs.experiment import prepare_run
from hsibench.runs.identity import get_code_id
from hsibench.runs.preflight import check_run
from hsibench.runs.run import plan_run
from hsibench.training import process_state
from hsibench.training.checks import run_checks
from hsibench.training.runtime import Runtime

VOLUME_NET = """
class Net(nn.Module):
    def __init__(self, input_channels, n_classes, patch_size=5):
        super().__init__()
        self.conv = nn.Conv3d(1, 2, 3)
        self.head = nn.Linear(2 * (input_channels - 2) * (patch_size - 2) ** 2, n_classes)
    def forward(self, x):
        assert x.ndim == 5
        features = self.conv(x).relu().view(len(x), -1)
        return self.head(features), features
"""
ARGUMENTS = {"input_channels": "bands", "n_classes": "classes", "patch_size": "patch"}
LINEAR_NET = """
class Net(nn.Module):
    def __init__(self, bands, classes):
        super().__init__()
        self.head = nn.Linear(bands, classes)
    def forward(self, x):
        return self.head(x.mean((2, 3)))
"""
# An operator whose bf16 kernel is faulty, though no list names it.
FAULTY_NET = (
    LINEAR_NET.replace(
        "return self.head(x.mean((2, 3)))", "return Faulty.apply(self.head(x.mean((2, 3))))"
    )
    + """
class Faulty(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, grad: grad / 2 if grad.dtype == torch.bfloat16 else grad)
"""
)


def prepare(method, settings=()):
    return prepare_run(*make_run_config(method, settings), make_scene(*make_toy_arrays()), "cpu")


def list_check_errors(method, settings=()):
    return [error for _, error in run_checks(*make_run_config(method, settings)) if error]


def test_volume_network_with_other_argument_names_and_tuple_output_runs_unedited(write_method):
    method = write_method(
        VOLUME_NET, input_layout="volume", arguments=ARGUMENTS, epochs=30, lr=0.01
    )
    assert list_check_errors(method) == []
    result = run_toy_experiment(method)
    assert result.metrics.oa > 90
    estimator, mask = result.setup.estimator, np.eye(24, 20, dtype=bool)
    ((_, features),) = estimator.extract_features(result.setup.image, mask)
    assert features.shape == (20, 2 * 10)
    assert estimator.measure_cost(result.setup.data, lambda _: 1.0).macs == 20 * 27 + 20 * 3


@pytest.mark.parametrize(
    ("layout", "shape"), [("volume", (2, 1, 5, 3, 4)), ("volume_bands_last", (2, 1, 3, 4, 5))]
)
def test_input_layout_gives_contiguous_shape(layout, shape):
    x = Runtime(input_layout=layout).arrange_input(torch.rand(2, 3, 4, 5).movedim(-1, 1))
    assert x.shape == shape and x.is_contiguous()


def test_code_id_covers_input_layout_and_arguments(write_method):
    keys = [{}, {"input_layout": "volume"}, {"arguments": ARGUMENTS}, {"input_layout": "image"}]
    ids = [get_code_id(load_method(write_method(VOLUME_NET, **each))) for each in keys]
    assert len(set(ids)) == 3 and ids[0] == ids[3]


@pytest.mark.parametrize(
    ("source", "keys", "hint"),
    [
        (
            VOLUME_NET,
            {},
            "arguments: {n_classes: classes, patch_size: patch, input_channels: bands}",
        ),
        (VOLUME_NET, {"arguments": ARGUMENTS}, "net.yaml:\n  input_layout: volume"),
        (
            VOLUME_NET.replace("n_classes,", "n_classes=16,")
            .replace(", patch_size=5", "")
            .replace("patch_size", "3"),
            {"arguments": {"input_channels": "bands"}},
            "arguments: {input_channels: bands, n_classes: classes}\n  input_layout: volume",
        ),
        (
            LINEAR_NET.replace("(bands, c", "(49 * bands, c").replace("mean((2, 3))", "flatten(1)"),
            {},
            "patch: 7",
        ),
        (LINEAR_NET.replace("(bands, c", "(30, c"), {}, "pca: 30"),
    ],
    ids=["arguments", "layout", "default_argument", "patch", "pca"],
)
def test_check_shape_error_suggests_key(write_method, source, keys, hint):
    with pytest.raises(UserError) as error:
        list_check_errors(write_method(source, **keys))
    assert str(error.value).endswith(hint)


def test_constructor_that_names_seed_receives_it(write_method):
    method = write_method("""
        def Net(classes, seed):
            return nn.Sequential(nn.Flatten(), nn.LazyLinear(seed), nn.Linear(seed, classes))
    """)
    assert run_toy_experiment(method, seed=6).setup.estimator.module[1].out_features == 6


def test_check_lazy_layers_pass(write_method):
    method = write_method("""
        def Net(classes):
            return nn.Sequential(nn.Flatten(), nn.LazyLinear(classes))
    """)
    assert list_check_errors(method) == []


@pytest.mark.parametrize(
    "statement",
    ["return loss", "return loss, self.parameters()", "return [(loss, None)]", "yield loss"],
)
def test_objectives_that_returns_or_yields_trains_like_default_loss(write_method, statement):
    expected = run_toy_experiment(write_method(LINEAR_NET))
    hook = f"""
    def objectives(self, x, labels):
        loss = F.cross_entropy(self(x), labels)
        {statement}
    """
    assert has_same_weights(run_toy_experiment(write_method(LINEAR_NET + hook)), expected)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("pass", "a value of type NoneType"),
        ("return self(x)", r"a tensor of shape \(\d+, 3\)"),
        ("return self(x).sum(), self(x).sum()", "a value of type tuple"),
        ("yield from ()", "no loss"),
    ],
)
def test_objectives_without_scalar_loss_is_refused(write_method, statement, message):
    method = write_method(
        f"{LINEAR_NET}    def objectives(self, x, labels):\n        {statement}\n"
    )
    with pytest.raises(UserError, match=f"Net.objectives gave {message}"):
        run_toy_experiment(method, {"precision": "fp32"})


def test_auxiliary_loss_example_passes_checks_and_learns():
    method = str(ROOT / "examples" / "auxiliary_net.yaml")
    assert list_check_errors(method) == []
    assert run_toy_experiment(method).metrics.oa > 90


@pytest.mark.parametrize("layer", ["self.norm(y)", "F.layer_norm(y, [3], None, self.norm.bias)"])
def test_layer_norm_in_cpu_bf16_has_exact_gradient(write_method, layer):
    source = LINEAR_NET.replace(
        "return self.head(x.mean((2, 3)))", f"y = self.head(x.mean((2, 3)))\n        return {layer}"
    )
    source = source.replace(
        "        self.head =", "        self.norm = nn.LayerNorm(3)\n        self.head ="
    )
    estimator = prepare(write_method(source, precision="bf16")).estimator
    with estimator.runtime.autocast(estimator.device):
        logits = estimator.module(torch.rand(5000, 12, 1, 1))
    logits.sum().backward()
    assert estimator.module.norm.bias.grad.tolist() == [5000] * 3  # in bf16 the sum stalls at 256


@pytest.mark.parametrize(("side", "dtype"), [(2, torch.float32), (3, torch.bfloat16)])
def test_convolution_of_map_below_kernel_runs_in_fp32(side, dtype):
    with Runtime(bf16=True, is_custom=True).autocast(torch.device("cpu")):
        assert (
            F.conv2d(torch.rand(1, 2, side, side), torch.rand(2, 2, 3, 3), padding=1).dtype == dtype
        )


@pytest.mark.parametrize(
    ("source", "precision"),
    [
        (None, "bf16"),
        (FAULTY_NET, "fp32"),
        (
            LINEAR_NET.replace(
                "return self.head(x.mean((2, 3)))",
                "return torch.complex(*[self.head(x.mean((2, 3)))] * 2).real",
            ),
            "fp32",
        ),
    ],
    ids=["sound", "wrong_gradient", "no_kernel"],
)
def test_auto_precision_uses_bf16_only_with_correct_gradients(
    write_method, source, precision, monkeypatch
):
    monkeypatch.setattr("torch.cpu.get_capabilities", lambda: {"avx512_bf16": True}, raising=False)
    method = write_method(source) if source else TINY_NET
    result = run_toy_experiment(method, {"epochs": 1})
    assert result.setup.estimator.get_device_info().precision == precision
    assert has_same_weights(
        result, run_toy_experiment(method, {"epochs": 1, "precision": precision})
    )


def test_check_wrong_bf16_gradients_fails_only_if_bf16_is_forced(write_method):
    method = write_method(FAULTY_NET)
    assert list_check_errors(method) == []
    (error,) = list_check_errors(method, {"precision": "bf16"})
    assert "the gradient of head.weight is off by 50%" in error


def test_preserve_process_state_restores_what_a_gpu_run_sets(write_method, monkeypatch):
    def get_state():
        flags = [getattr(owner, name) for owner, name, _ in process_state.CUDA_FLAGS]
        return (
            [*flags, torch.are_deterministic_algorithms_enabled(), torch.get_num_threads()],
            torch.backends.cuda.matmul.fp32_precision,
            torch.get_rng_state().tolist(),
            random.getstate(),
            np.random.get_state()[1].tolist(),  # noqa: NPY002
            list(sys.path),
        )

    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    expected = get_state()
    with process_state.preserve_process_state():
        process_state.configure_process(torch.device("cuda"))
        run_toy_experiment(write_method(LINEAR_NET), seed=12345)
        torch.set_num_threads(torch.get_num_threads() + 1)
        assert torch.are_deterministic_algorithms_enabled() and not torch.backends.cudnn.allow_tf32
    assert get_state() == expected


def test_check_run_loss_setting_with_objectives_is_refused_before_any_job(tmp_path):
    scene = load_scene_spec(str(write_toy(tmp_path)))
    with pytest.raises(UserError, match=r"Set label_smoothing=0\.0 for this method"):
        check_run(plan_run(load_method("mtgan"), scene, {"label_smoothing": 0.1}))


def test_train_command_imports_no_compiler(tmp_path):
    """Importing it takes as long as importing torch."""
    args = ["lmamba", "--scene", write_toy(tmp_path), "--set", "epochs=1", "--set", "patch=5"]
    process = run_command(
        "hsibench", "train", *args, "--out", tmp_path / "run", PYTHONPROFILEIMPORTTIME=1
    )
    assert "hsibench.training.trainer" in process.stdout
    assert "torch._dynamo" not in process.stdout and "fvcore" not in process.stdout


def add_statements(constructor="pass", forward="pass"):
    source = LINEAR_NET.replace("self.head =", f"{constructor}\n        self.head =")
    return source.replace("return", f"{forward}\n        return")


@pytest.mark.parametrize(
    ("source", "keys", "message"),
    [
        (add_statements(forward="assert not self.training"), {}, r"line \d+: AssertionError"),
        (add_statements(forward="return self.head(x.mean((2, 3))).detach()"), {}, "require grad"),
        (LINEAR_NET + "    def objectives(self, x, y): return z", {}, r"line \d+: NameError"),
        (LINEAR_NET + "    def get_extra_state(self): return {}", {}, "not a dense tensor"),
        ("Net = 3", {}, "has no class 'Net'"),
        (LINEAR_NET, {"limits": {"optimizer": {"min": 1}}}, "limit does not apply"),
        (LINEAR_NET, {"needs_wavelengths": {"absent": 1}}, "unknown key 'absent'"),
        (LINEAR_NET, {"dependencies": ["~absent.bin"]}, "there is no file"),
    ],
)
def test_model_error_gives_one_message(write_method, source, keys, message):
    with pytest.raises(UserError, match=message):
        run_toy_experiment(write_method(source, **keys), {"epochs": 1, "patch": 3})


def test_complex_parameter_trains_and_bf16_buffer_is_stored(write_method):
    source = add_statements(
        "self.gain = nn.Parameter(torch.ones(1) + 1j); "
        "self.register_buffer('shift', torch.ones(1).bfloat16())",
        "x = x * self.gain.abs()",
    )
    estimator = run_toy_experiment(write_method(source), {"epochs": 1, "patch": 3}).setup.estimator
    weights = estimator.state_dict()
    assert weights["gain"].real != 1 and weights["gain"].imag != 1 and weights["shift"] == 1
    estimator.load_state_dict(weights)


def test_constructor_with_default_seed_keeps_it(write_method):
    method = write_method("""
        def Net(classes, seed=4):
            return nn.Sequential(nn.Flatten(), nn.LazyLinear(seed), nn.Linear(seed, classes))
    """)
    assert run_toy_experiment(method, seed=6).setup.estimator.module[1].out_features == 4
