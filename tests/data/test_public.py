"""Public scenes. Downloads go to a server on this machine, from a YAML written here."""

import hashlib
import io
import json
import shutil
import socket
import ssl
import subprocess
import sys
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest

from hsibench.config.method import load_method
from hsibench.data.io import download
from hsibench.data.public import hash_array
from hsibench.data.spec import load_scene_spec
from hsibench.data.store import get_prepared_path, get_scene_metadata, load_scene, prepare_scene
from hsibench.errors import UserError
from hsibench.runs.run import plan_run
from hsibench.runs.store import RunStore
from hsibench.runs.train import train_run

RAW = Path("data/raw/toy")
LABELED_COUNTS = {
    "botswana": 3248,
    "hanchuan": 257530,
    "honghu": 386693,
    "houston2013": 15029,
    "indian_pines": 10249,
    "ksc": 5211,
    "longkou": 204542,
    "pavia_university": 42776,
    "salinas": 54129,
    "salinas_a": 5348,
    "trento": 30214,
    "muufl": 53687,
    "pavia_centre": 148152,
    "chikusei": 77592,
    "dioni": 20024,
    "loukia": 13503,
}


def count_labels(ids):
    return {int(key): int((ids == key).sum()) for key in np.unique(ids[ids > 0])}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        """Send the path's next response.

        It is a status, a (status, headers) pair, a body, or a (body, byte limit) pair.
        """
        self.server.requests.append(self.path)
        self.server.ranges.append(self.headers["Range"])
        responses = self.server.responses.get(self.path, [404])
        response = responses.pop(0) if len(responses) > 1 else responses[0]
        content, option = response if isinstance(response, tuple) else (response, None)
        status, headers, body = content, option or {}, b""
        if isinstance(content, bytes):
            offset = int(self.headers.get("Range", "bytes=0-")[6:-1]) * self.server.accepts_ranges
            status, body = 206 if offset else 200, content[offset:option]
            headers = {"Content-Length": len(content) - offset}
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def do_CONNECT(self):
        self.send_error(407)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(save, monkeypatch):
    monkeypatch.delenv("HSIBENCH_OFFLINE")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "BACKOFF_SECONDS", 0)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.responses, server.requests = {}, []
        server.ranges, server.accepts_ranges = [], True
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def mat_bytes(save, toy_cube, toy_ids):
    return Path(save.mat("toy.mat", cube=toy_cube, gt=toy_ids)).read_bytes()


@pytest.fixture
def toy(server, mat_bytes, toy_cube, toy_ids):
    """Write the YAML of a public scene with one file and the mirrors /a and /b."""

    def write(name="toy.mat", content=mat_bytes, **changes):
        file = {"name": name, "urls": [f"{server.url}/a", f"{server.url}/b"]}
        file["sha256"] = content and hashlib.sha256(content).hexdigest()
        public = {
            **dict.fromkeys(("page", "terms", "credit"), "the toy page"),
            "shape": toy_cube.shape,
            "counts": count_labels(toy_ids),
            "array_sha256": {"cube": hash_array(toy_cube), "labels": hash_array(toy_ids)},
            "sources": [{"gives": ["cube", "labels"], "files": [file]}],
        }
        Path("toy.yaml").write_text(json.dumps({"public": public | changes}))
        RAW.mkdir(parents=True, exist_ok=True)
        return load_scene_spec("toy.yaml")

    return write


@pytest.mark.parametrize("name", LABELED_COUNTS)
def test_packaged_scene_metadata_needs_no_files(name, save):
    spec = load_scene_spec(name)
    counts = get_scene_metadata(spec).class_counts
    assert sum(counts.values()) == LABELED_COUNTS[name]
    assert list(spec.class_names) == list(counts)
    public = spec.config.public
    assert {role for s in public.sources for role in s.gives} == {"cube", *public.label_counts}
    assert len(spec.config.wavelengths or range(public.shape[2])) == public.shape[2]


def test_houston_label_counts_match_official_split(save):
    counts = load_scene_spec("houston2013").config.public.label_counts
    assert [sum(counts[role].values()) for role in ("train", "test")] == [2832, 12197]


def test_indian_pines_offline_loads_from_package(save):
    scene = load_scene(load_scene_spec("indian_pines"))
    assert hashlib.sha256(scene.cube.astype("<u2").data).hexdigest().startswith("36468dd7336c8bd3")
    assert (scene.class_names[8], np.count_nonzero(scene.labels == 9)) == ("Oats", 20)
    assert (scene.wavelengths[0], scene.wavelengths[-1]) == (400.02, 2489.11)


def test_fingerprint_other_mirrors_is_unchanged(toy):
    assert toy().fingerprint == toy(sources=[], credit="other").fingerprint
    assert toy().fingerprint != toy(array_sha256={}).fingerprint


def test_download_two_processes_share_one_request(toy, server, mat_bytes, toy_cube):
    server.responses["/a"] = [mat_bytes]
    spec = toy()
    jobs = [
        subprocess.Popen([sys.executable, "-m", "hsibench", "prepare", "toy.yaml"]) for _ in "ab"
    ]
    assert [job.wait(120) for job in jobs] == [0, 0]
    assert server.requests == ["/a"]
    np.testing.assert_array_equal(load_scene(spec).cube, toy_cube)


def test_download_two_threads_share_one_request(toy, server, mat_bytes, toy_cube):
    server.responses["/a"] = [mat_bytes]
    spec = toy()
    with ThreadPoolExecutor(2) as pool:
        scenes = list(pool.map(load_scene, [spec, spec]))
    prepare_scene(spec)
    assert server.requests == ["/a"]
    np.testing.assert_array_equal([scene.cube for scene in scenes], [toy_cube] * 2)


@pytest.mark.parametrize(
    ("response", "reason", "attempts"),
    [
        (403, "answered HTTP 403", 1),
        (503, "answered HTTP 503", 5),
        (b"<html>Please log in</html>", "sent an HTML page", 1),
        (b"version https://git-lfs.github.com/spec/v1", "sent a Git LFS pointer", 1),
        (b"MATLAB 5.0 other bytes", "sent a file with the wrong checksum", 1),
        ((b"MATLAB 5.0", 0), "the transfer was interrupted after 0 bytes", 4),
        (407, "the proxy answered HTTP 407", 1),
        ((302, {"Location": "/a"}), "redirects in a loop", 31),
    ],
)
def test_download_bad_mirror_is_named_and_skipped(
    response, reason, attempts, toy, server, mat_bytes
):
    server.responses = {"/a": [response], "/b": [404, mat_bytes]}
    with pytest.raises(UserError, match=f"(?s)raw/toy and run.*toy.mat, from .*/a: {reason}"):
        prepare_scene(toy())
    assert server.requests == ["/a"] * attempts + ["/b"]
    assert not [path for path in RAW.rglob("*") if path.suffix == ".mat"]
    assert prepare_scene(toy()).exists()


def test_download_transient_error_is_retried(toy, server, mat_bytes):
    server.responses["/a"] = [503, (mat_bytes, 100), mat_bytes]
    prepare_scene(toy())
    assert server.requests == ["/a"] * 3


def test_download_unreachable_host_is_tried_once(toy, server, caplog):
    server.shutdown()
    server.server_close()
    with pytest.raises(UserError, match="/a: cannot be reached"):
        prepare_scene(toy())
    assert caplog.text.count("Downloading") == 1


def test_download_offline_sends_no_request(toy, server, monkeypatch):
    monkeypatch.setenv("HSIBENCH_OFFLINE", "1")
    with pytest.raises(UserError, match="Downloads are off"):
        prepare_scene(toy())
    assert server.requests == []


def test_download_without_checksum_is_verified_by_content(toy, server, mat_bytes, save):
    server.responses["/a"] = [Path(save.mat("x.mat", x=np.ones((3, 4, 5)))).read_bytes(), mat_bytes]
    with pytest.raises(UserError, match="is 3 x 4 x 5, and this scene is 20 x 18 x 6"):
        prepare_scene(toy(content=None))
    assert prepare_scene(toy(content=None)).exists()


@pytest.mark.parametrize("is_user_file", [False, True])
def test_download_archive_is_unpacked(is_user_file, toy, server, mat_bytes):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("Toy/toy.mat", mat_bytes)
    spec = toy("toy.zip", packed.getvalue())
    if is_user_file:
        (RAW / "toy.zip").write_bytes(packed.getvalue())
    else:
        server.responses["/a"] = [packed.getvalue()]
    assert load_scene(spec).class_ids == (1, 10, 14)


def test_public_scene_other_format_is_accepted(
    toy, server, save, load_custom_scene, toy_cube, toy_ids
):
    spec = toy()
    save.envi(RAW / "mine.img", toy_cube, extra="bbl = {0, 1, 1, 1, 1, 1}")
    save.npy(RAW / "truth.npy", toy_ids.astype(float))
    assert load_scene(spec).digest == load_custom_scene().digest
    assert server.requests == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda cube, ids: (cube + 1, ids), "has the cube's shape but other values"),
        (lambda cube, ids: (cube[..., 1:], ids), "is 20 x 18 x 5, and this scene is"),
        (lambda cube, ids: (cube, ids[::-1]), "class counts of the label map, but at other pixels"),
        (lambda cube, ids: (cube, ids % 14), r"in 2 classes\) are not this scene's"),
    ],
)
def test_public_scene_other_content_is_refused(change, message, toy, save, toy_cube, toy_ids):
    spec = toy()
    cube, ids = change(toy_cube, toy_ids)
    save.mat(RAW / "toy.mat", cube=cube, gt=ids)
    with pytest.raises(UserError, match=message):
        load_scene(spec)


def test_public_scene_damaged_user_file_is_named_and_kept(toy, server, mat_bytes):
    spec = toy()
    (RAW / "toy.mat").write_bytes(mat_bytes[:1000])
    with pytest.raises(UserError, match=r"toy\.mat: is truncated"):
        prepare_scene(spec)
    server.responses["/a"] = [mat_bytes]
    prepare_scene(spec)
    assert (RAW / "toy.mat").read_bytes() == mat_bytes[:1000]


def test_public_scene_fixed_split_requires_both_maps(toy, save, toy_ids):
    train = toy_ids * (np.arange(20)[:, None] < 5)
    spec = toy(train_counts=count_labels(train))
    shutil.copy("toy.mat", RAW)
    with pytest.raises(UserError, match="merged label map, and the official training and test"):
        load_scene(spec)
    save.mat(RAW / "masks.mat", b=toy_ids - train, a=train)
    np.testing.assert_array_equal(load_scene(spec).fixed_split == 1, train > 0)


@pytest.mark.parametrize("accepts_ranges", [True, False])
def test_download_interrupted_transfer_is_resumed(accepts_ranges, toy, server, mat_bytes, toy_cube):
    server.accepts_ranges = accepts_ranges
    server.responses["/a"] = [(mat_bytes, 1000), (mat_bytes, 3000), mat_bytes]
    np.testing.assert_array_equal(load_scene(toy()).cube, toy_cube)
    assert server.ranges == [None, "bytes=1000-", "bytes=3000-"]
    assert not list(RAW.rglob("*.part"))


def test_download_next_command_resumes_partial_file(toy, server, mat_bytes, toy_cube):
    server.responses["/a"] = [(mat_bytes, 3000), 403, mat_bytes]
    with pytest.raises(UserError, match="answered HTTP 403"):
        load_scene(toy())
    np.testing.assert_array_equal(load_scene(toy()).cube, toy_cube)
    assert server.ranges[-1] == "bytes=3000-"


@pytest.mark.parametrize("headers", [{"Retry-After": 290}, {"RateLimit": '"resolvers";r=0;t=290'}])
def test_download_rate_limit_waits_as_asked(headers, toy, server, mat_bytes, monkeypatch):
    monkeypatch.setattr(time, "sleep", (delays := []).append)
    server.responses["/a"] = [(429, headers), mat_bytes]
    load_scene(toy())
    assert (max(delays), server.requests) == (290, ["/a", "/a"])


def test_download_dead_redirect_is_named_and_host_is_kept(toy, server, mat_bytes):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        target = f"http://127.0.0.1:{closed.getsockname()[1]}/gone"
        server.responses["/a"] = [(302, {"Location": target})]
        with pytest.raises(UserError, match=f"redirects to {target}, which cannot be reached"):
            load_scene(toy())
    assert server.requests == ["/a", "/b"]


def test_download_untrusted_certificate_is_named(toy, server):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    options = "-x509 -newkey ed25519 -nodes -subj /CN=localhost -keyout key.pem -out cert.pem"
    subprocess.run(["openssl", "req", *options.split()], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("cert.pem", "key.pem")
    server.socket = context.wrap_socket(server.socket, server_side=True)
    server.url = server.url.replace("http", "https")
    with pytest.raises(UserError, match=r"TLS certificate check .*self.signed"):
        load_scene(toy())


def test_download_proxy_refusal_is_named(toy, server, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("https_proxy", server.url)
    server.url = server.url.replace("http", "https")
    with pytest.raises(UserError, match=r"the proxy failed \(.*407"):
        load_scene(toy())


def test_download_outside_workspace_uses_user_cache(toy, server, mat_bytes, tmp_path, monkeypatch):
    server.responses["/a"] = [mat_bytes]
    monkeypatch.setattr("hsibench.data.spec.user_cache_path", lambda name: tmp_path / name)
    toy()
    Path("empty").mkdir()
    monkeypatch.chdir("empty")
    load_scene(load_scene_spec("../toy.yaml"))
    assert not list(Path().iterdir())
    assert (tmp_path / "hsibench" / RAW / "downloaded" / "toy.mat").read_bytes() == mat_bytes


def test_public_scene_unverifiable_cube_is_identified_by_content(toy, save, toy_cube, toy_ids):
    def get_identity():
        spec = toy(array_sha256={"labels": hash_array(toy_ids)})
        return spec.fingerprint, get_prepared_path(spec)

    published = get_identity()
    swapped = toy_cube.transpose(1, 0, 2).reshape(toy_cube.shape)
    save.mat(RAW / "toy.mat", cube=swapped, gt=toy_ids)
    assert not set(get_identity()) & set(published)
    shutil.copy("toy.mat", RAW)
    assert get_identity() == published


def test_stored_run_on_other_public_cube_is_refused_and_trained_again(toy):
    spec = toy()
    shutil.copy("toy.mat", RAW)
    prepare_scene(spec)
    run = plan_run(load_method("svm"), spec)
    directory = Path("runs", run.directory)
    digest = train_run(run, directory, checkpoint_seconds=60).scene.digest
    record = directory / "run.json"
    record.write_text(record.read_text().replace(digest, "0" * 64))
    with pytest.raises(UserError, match="trained on another cube than the verified one"):
        RunStore(Path("runs")).find_run(run)
    assert train_run(run, directory, checkpoint_seconds=60).scene.digest == digest


def test_public_scene_swapped_axes_is_refused(save):
    scene = load_scene(load_scene_spec("indian_pines"))
    config = json.loads(load_scene_spec("indian_pines").config.public.model_dump_json())
    Path("toy.yaml").write_text(json.dumps({"public": config | {"sources": []}}))
    RAW.mkdir(parents=True)
    save.npz(RAW / "scene.npz", cube=scene.cube.transpose(1, 0, 2), labels=scene.labels)
    with pytest.raises(UserError, match="has the cube's shape but other values"):
        load_scene(load_scene_spec("toy.yaml"))


def test_public_scene_wrapped_values_are_read_as_signed(toy, save, toy_cube, toy_ids):
    toy_cube[:3, 0, 0] = -1, -2, -27
    spec = toy()
    save.mat(RAW / "toy.mat", cube=toy_cube.astype(np.uint16), gt=toy_ids)
    np.testing.assert_array_equal(load_scene(spec).cube, toy_cube)


def test_public_scene_struct_with_negative_labels_is_accepted(toy, save, toy_cube, toy_ids):
    spec, labels = toy(), np.where(toy_ids, toy_ids, -1.0)
    fields = {"Data": toy_cube, "Lat": toy_cube[..., 0] / 7, "sceneLabels": {"labels": labels}}
    save.mat(RAW / "toy.mat", hsi=fields)
    assert load_scene(spec).count_classes() == count_labels(toy_ids)
    assert RAW / "toy.mat" in spec.list_files()


@pytest.mark.parametrize(
    ("name", "format_1_fingerprint", "is_unchanged"),
    [
        ("indian_pines", "dcbe3b8f8cdb", True),
        ("pavia_university", "c567840236c1", True),
        ("houston2013", "2c1e4e759f9b", True),
        ("longkou", "a781a7f5177c", True),
        ("hanchuan", "f3994ae9e92a", True),
        ("ksc", "768e73387694", False),
    ],
)
def test_fingerprint_public_scene_changes_only_if_misread(
    name, format_1_fingerprint, is_unchanged, save
):
    RAW.mkdir(parents=True)
    assert load_scene_spec(name).fingerprint.startswith(format_1_fingerprint) == is_unchanged
