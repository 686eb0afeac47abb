"""mHC-HSI's streams, hyper-connections and clusters."""

import math

import pytest
import torch
from small_models import read_small_settings

from hsibench.config.method import load_method
from hsibench.config.resolve import resolve_config
from hsibench.errors import UserError
from hsibench.models import mhc_hsi
from hsibench.models.factory import create_model
from hsibench.models.mhc_hsi import HyperConnection, StreamEmbedding, group_bands

METHOD = load_method("mhc_hsi")
WAVELENGTHS = (450, 650, 800, 1200, 1600, 2200)


@pytest.fixture(autouse=True)
def set_seed():
    torch.manual_seed(0)


@pytest.fixture
def image():
    return torch.rand(1, 6, 5, 8)


def create_network(wavelengths=WAVELENGTHS, **model):
    settings = resolve_config(METHOD, "toy", read_small_settings("mhc_hsi"), {"model": model})
    return create_model(METHOD, settings, 6, 3, wavelengths).eval()


def test_group_bands_even_centers_match_authors_groups():
    assert [len(bands) for bands in group_bands(200, None, "even").values()] == [29, 28, 76, 67]


def test_group_bands_unsorted_centers_groups_by_range():
    groups = group_bands(6, (2500, 700, 399, 1000, 699.9, 1800), "measured")
    assert groups == {"VIS": [4], "NIR": [1], "SWIR1": [3], "SWIR2": [0, 5]}


def test_empty_stream_is_dropped_with_warning(caplog, image):
    maps = create_network((450, 550, 650, 800, 900, 1020)).inspection_maps(image)
    assert caplog.messages == ["mHC-HSI drops its SWIR2 stream: no band lies in 1800-2500 nm."]
    assert len(maps) == 16


@pytest.mark.parametrize("wavelengths", [None, range(400, 2400, 10)], ids=["none", "before PCA"])
def test_missing_wavelengths_raise_error_with_hint(wavelengths):
    with pytest.raises(UserError, match=r"set model\.band_centres=even"):
        create_network(wavelengths)


@pytest.mark.parametrize("copies", [2, 4])
def test_copied_streams_need_no_wavelengths(copies, image):
    copied = create_network(None, copies=copies)
    assert copied(image).shape == (1, 3, 5, 8)
    assert len(copied.inspection_maps(image)) == copies**2


def test_position_encoding_is_offset_by_origin():
    embedding = StreamEmbedding(1, 8, {}, 0)
    x = torch.zeros(2, 3, 1)
    code = embedding(x, (10, 20))[5, 0] - embedding.full.bias  # row 11, column 22
    expected = [f(c * w) for c in (11, 22) for w in (1, 0.01) for f in (math.sin, math.cos)]
    assert code.tolist() == pytest.approx(expected, abs=1e-5)


def test_hyper_connection_matches_equations():
    connection, streams, output = HyperConnection(3, 4), torch.randn(1, 3, 4), torch.randn(1, 4)
    for parameter in connection.parameters():
        parameter.data.normal_()
    R = streams[0]
    dynamic = connection.project(connection.norm(R).flatten()).tanh()
    M = connection.static + connection.scale * dynamic[:12].view(3, 4)
    q = 2 * (connection.static_write + connection.scale_write * dynamic[12:]).sigmoid()
    S = M[:, 1:].exp()
    for _ in range(20):
        S = S / S.sum(1, keepdim=True)
        S = S / S.sum(0, keepdim=True)
    weights = connection(streams)
    read, written = connection.read(streams, weights), connection.write(streams, weights, output)
    torch.testing.assert_close(read[0], connection.read_norm(M[:, 0].sigmoid() @ R))
    torch.testing.assert_close(written[0], S.T @ R + q[:, None] * output)


def test_hyper_connection_ignores_autocast():
    connection, streams = HyperConnection(5, 20), torch.randn(30, 5, 20)
    with torch.autocast("cpu", torch.bfloat16):
        mixed = connection(streams)
    torch.testing.assert_close(mixed, connection(streams), atol=0, rtol=0)


@pytest.mark.parametrize("skips", [True, False])
def test_cluster_outputs_are_added_at_source_pixels(skips):
    layer, x = mhc_hsi.ClusterGuidedMamba(10, 2, skips), torch.randn(4, 10)
    e = layer.spectral(x) + skips * x
    tokens = torch.cat([e[[2, 0]], e[[1, 2]]], 1)
    first, second = layer.spatial(tokens[None])[0].chunk(2, 1)
    scattered = torch.stack([first[1], second[0], first[0] + second[1], torch.zeros(10)])
    torch.testing.assert_close(layer(x, torch.tensor([[2, 0], [1, 2]])), scattered + skips * e)


def test_inspection_maps_match_last_block_token_scores(image):
    model, token_indices = create_network(), []
    model.blocks[-1].mamba.register_forward_pre_hook(
        lambda _, inputs: token_indices.append(inputs[1])
    )
    model(image)
    maps = model.inspection_maps(image)
    assert list(maps)[:6:5] == ["FULL→FULL", "VIS→FULL"]
    scores = torch.stack(list(maps.values()))
    assert scores.shape == (25, 5, 8)
    highest = scores.flatten(1).sort(descending=True).values[:, :4]
    assert torch.equal(scores.flatten(1).gather(1, token_indices[0]), highest)


def test_activation_checkpointing_gives_identical_gradients(monkeypatch, image):
    model, calls = create_network().train(), []
    model.blocks[0].mamba.register_forward_pre_hook(lambda *_: calls.append(None))

    def compute_gradients():
        torch.manual_seed(0)
        return torch.autograd.grad(model(image).square().sum(), list(model.parameters()))

    expected = compute_gradients()
    monkeypatch.setattr(mhc_hsi, "CPU_MEMORY_BYTES", 0)
    torch.testing.assert_close(compute_gradients(), expected, atol=0, rtol=0)
    assert len(calls) == 3
