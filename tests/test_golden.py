import pytest
from golden_cases import (
    find_changed_cuda_flags,
    find_differences,
    list_cases,
    read_expected,
    run_case,
)

from hsibench.training.process_state import CUDA_FLAGS


@pytest.mark.parametrize(("method", "name"), list_cases())
def test_run_matches_golden_case(method, name):
    expected = read_expected(method)[name]
    assert find_differences(run_case(expected["config"]), expected) == []


@pytest.mark.parametrize(
    "change", [{"precision": "bf16"}, {"lr": 0.0011}, {"augment": "none"}, {"seed": 0}]
)
def test_golden_case_detects_changed_computation(change):
    expected = read_expected("lmamba")["default"]
    actual = run_case(expected["config"] | change) | {"config": expected["config"]}
    assert find_differences(actual, expected)


def test_cuda_flags_keep_fp32_exact_and_deterministic(monkeypatch):
    assert find_changed_cuda_flags() == []
    with_tf32 = [(o, name, value or name == "allow_tf32") for o, name, value in CUDA_FLAGS]
    monkeypatch.setattr("hsibench.training.process_state.CUDA_FLAGS", with_tf32)
    assert find_changed_cuda_flags() == ["TF32 in convolutions", "TF32 in products"]
