"""Full-size networks against the counts measured on their authors' code (reference_counts.csv)."""

import csv
from pathlib import Path

import pytest
import torch

from hsibench.config.method import load_method
from hsibench.config.resolve import parse_assignments, resolve_config
from hsibench.models.factory import create_model
from hsibench.training.macs import count_macs, count_parameters

with Path(__file__).with_name("reference_counts.csv").open() as file:
    ROWS = list(csv.DictReader(file))


@pytest.mark.parametrize("row", ROWS, ids=lambda row: f"{row['method']}-{row['scene']}")
def test_parameter_and_mac_counts_match_reference_counts(row):
    method, bands = load_method(row["method"]), int(row["bands"])
    settings = resolve_config(method, row["scene"], parse_assignments(row["settings"].split()))
    with torch.device("meta"):  # skips the random initialization
        network = create_model(method, settings, bands, int(row["classes"]))
    assert count_parameters(network) == int(row["params"])
    if not row["macs"]:
        return
    for tensor in (*network.to_empty(device="cpu").parameters(), *network.buffers()):
        tensor.detach().zero_()
    rows, cols = int(row["rows"]), int(row["cols"])
    # A whole-scene method's cost is proportional to the pixels, so a corner of the scene serves.
    shape = (16, 16) if method.config.input == "scene" else (rows, cols)
    macs = count_macs(network, torch.zeros(1, bands, *shape))
    assert macs.uncounted == ()
    total = (macs.total - macs.scan) * rows * cols / (shape[0] * shape[1])
    assert total == pytest.approx(int(row["macs"]), rel=0.03)
