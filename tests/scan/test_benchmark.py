import pytest
import torch
from torch.testing import assert_close

from benchmarks import peer_scan
from benchmarks import scan as benchmark
from hsibench import selective_scan
from hsibench.scan.check import make_random_operands

CPU = torch.device("cpu")


def test_peers_match_selective_scan():
    (x, delta, A, B, C, *_), _ = make_random_operands(2, 9, 6, 3)
    inputs = x, delta, A, B[:, :, 0], C[:, :, 0]
    actual = [scan(*inputs) for scan in benchmark.get_peers(CPU).values()]
    assert_close(actual, [selective_scan(*inputs)] * 3)


def test_peer_scan_on_mamba_ssm_matches_selective_scan(upstream, monkeypatch):
    monkeypatch.setattr(peer_scan, "get_unsupported_reason", lambda *_: None)
    monkeypatch.setattr(peer_scan, "selected_peers", {})
    (*inputs, D, z, bias), _ = make_random_operands(2, 9, 6, 3, 2)
    options = {"D": D, "z": z, "delta_bias": bias, "delta_softplus": True}
    assert_close(peer_scan.run_peer_scan(*inputs, **options), selective_scan(*inputs, **options))
    assert list(peer_scan.selected_peers.values()) == ["mamba-ssm"]


def test_peer_report_has_row_for_each_shape():
    rows = benchmark.format_peer_report([(1, 3, 4, 2), (2, 4, 4, 2)], CPU, seconds=0).splitlines()[
        -3:
    ]
    labels = [row.split("|")[1].strip() for row in rows]
    assert labels == ["1, 3, 4, 2", "2, 4, 4, 2", "geometric mean"]


def test_gpu_section_rehearsal_reports_no_verdict():
    report = benchmark.run_gpu_section(CPU, seconds=0)
    assert "| 2, 9, 4, 2, 1" in report and "| lmamba" in report and "not measured" in report


@pytest.mark.parametrize(
    ("eager_ratios", "verdict"), [((1, 9), "met"), ((1, 3), "missed"), ((0.9, 90), "missed")]
)
def test_goal_needs_mean_and_minimum(eager_ratios, verdict):
    rows = [{"device ratio": 3, "eager ratio": ratio} for ratio in eager_ratios]
    assert benchmark.describe_goal(rows).endswith(f", {verdict}.")
