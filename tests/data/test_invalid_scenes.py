"""Each error in a scene's YAML or files gets its own message."""

import gzip
import os
from pathlib import Path

import numpy as np
import pytest

from hsibench.data.store import load_scene
from hsibench.errors import UserError

ROWS = np.arange(20)[:, None] + np.zeros(18, int)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"lables": "l.npy"}, "unknown key 'lables'. Did you mean 'labels'"),
        ({"cube": None}, "cube: this key is required"),
        ({"cube": ["a", "b"]}, "cube: expected a path or"),
        ({"cube": "gone.mat"}, "there is no file gone.mat"),
        ({"labels": None}, "has no labels"),
        ({"train": ROWS}, "'train' and 'test' go together"),
        ({"train": ROWS, "test": ROWS, "labels": ROWS}, "either 'labels', or"),
        ({"train": ROWS, "test": ROWS * (ROWS == 3)}, "overlap at 18 pixels"),
        ({"train": ROWS, "test": ROWS * 0}, "'test' map has no labelled pixel"),
        ({"labels": ROWS / 2}, "holds 0.5, which is not a class id"),
        ({"labels": np.where(ROWS, ROWS, np.inf)}, "holds inf, which is not a class id"),
        ({"labels": ROWS > 9}, "only the class 1 .* at least two"),
        ({"labels": ROWS * 0}, "no labelled pixel"),
        ({"labels": np.where(ROWS, ROWS, 255)}, r"either 'unlabelled: \[0, 255\]', or"),
        ({"labels": np.arange(360).reshape(20, 18) + 300}, "360 classes, over the limit of 255"),
        ({"labels": ROWS[:-1]}, "label map is 19 x 18, but the cube .* is 20 x 18 x 6"),
        ({"labels": ROWS.T}, "seems transposed"),
        ({"labels": np.ones((20, 18, 3))}, "a label map is rows x cols"),
        ({"cube": np.ones((360, 6))}, "a cube has three axes"),
        ({"cube": np.ones((20, 6, 18))}, "add 'band_axis: middle'"),
        ({"cube": np.ones((6, 6, 6)), "labels": ROWS[:6, :6]}, "'band_axis: first' or"),
        ({"cube": np.ones((20, 18, 6))}, "every band of the cube is constant"),
        ({"cube": np.ones((20, 18, 6), complex)}, "holds complex128 values"),
        ({"cube": np.array([{}], object)}, "pickled objects, which are never loaded"),
        ({"bad_bands": [0]}, r"'0' is not a band number \(from 1\)"),
        ({"bad_bands": "5-7"}, "has 6 bands, but 'bad_bands' names band 7"),
        ({"display_bands": [1, 2, 7]}, "there is no band 7"),
        ({"classes": ["a", "b"]}, "2 names for the 3 classes 1, 10, 14"),
        ({"classes": {0: "Water"}, "unlabelled": 0}, "0 is in both 'classes' and 'unlabelled'"),
        ({"labels": ROWS - 1}, "0 could be a class, since -1 already marks unlabelled"),
        ({"labels": np.where(ROWS > 9, 255, ROWS), "unlabelled": 255}, "0 could be a class"),
        ({"colors": {1: "no such colour"}}, "colors: expected a list of colours"),
        ({"colors": ["red"]}, "colors: 1 colours for 3 classes"),
        ({"labels": {"path": "cube.npy", "attribute": "a"}}, "is not a vector file"),
        ({"classes": "Water"}, "classes: expected a list of names"),
        ({"wavelengths": [400, 500]}, "2 wavelengths for 6 bands"),
        ({"wavelengths": [0.4, 0.5, 600, 700, 800, 900]}, "all in nanometres or all in micro"),
    ],
)
def test_load_scene_invalid_input_names_cause(keys, message, load_custom_scene):
    with pytest.raises(UserError, match=message):
        load_custom_scene(**keys)


@pytest.mark.parametrize(
    ("keys", "last"),
    [({"unlabelled": 255}, 19), ({"unlabelled": 0}, 255), ({"classes": {255: "Snow"}}, 255)],
)
def test_labels_255_settled_by_yaml_is_accepted(keys, last, load_custom_scene):
    assert load_custom_scene(labels=np.where(ROWS, ROWS, 255), **keys).class_ids[-1] == last


def test_select_array_two_candidates_lists_both(save, load_custom_scene, toy_cube):
    save.mat("c.mat", raw=toy_cube, corrected=toy_cube + 1)
    with pytest.raises(UserError, match=r"raw \(20 x 18 x 6\), corrected .*variable: raw"):
        load_custom_scene(cube="c.mat")
    with pytest.raises(UserError, match="Did you mean 'corrected'"):
        load_custom_scene(cube={"path": "c.mat", "variable": "corected"})
    scene = load_custom_scene(cube={"path": "c.mat", "variable": "corrected"})
    np.testing.assert_array_equal(scene.cube, toy_cube + 1)


@pytest.mark.parametrize(
    ("write", "name"),
    [
        (lambda save, name, a: save.npy(name, a), "c.npy"),
        (lambda save, name, a: save.npz(name, x=a), "c.npz"),
        (lambda save, name, a: save.mat(name, x=a), "c.mat"),
        (lambda save, name, a: save.mat73(name, a), "c.mat"),
        (lambda save, name, a: save.tif(name, a), "c.tif"),
        (lambda save, name, a: save.envi(name, a), "c.img"),
    ],
)
def test_load_scene_truncated_file_is_refused(write, name, save, load_custom_scene, toy_cube):
    write(save, name, toy_cube)
    os.truncate(name, Path(name).stat().st_size - 1000)
    with pytest.raises(UserError, match=f"{name}: .*truncated"):
        load_custom_scene(cube=name)


def test_envi_too_narrow_dtype_is_refused(save, load_custom_scene, toy_cube):
    header = Path(save.envi("c.img", toy_cube, dtype="<f4"))
    header.write_text(header.read_text().replace("data type = 4", "data type = 2"))
    with pytest.raises(UserError, match="has 8,640 bytes, but its header describes 4,320"):
        load_custom_scene(cube="c.img")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.mat", b"version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer"),
        ("c.mat", b"\n<!DOCTYPE html><html>", "is an HTML page"),
        ("c.tif", b"", "is an empty file"),
        ("c.hdr", b"ENVI\n", "has no data file beside it"),
        ("c.img", b"12345", "unknown format.*c.hdr beside it"),
    ],
)
def test_open_arrays_placeholder_file_is_named(name, content, message, load_custom_scene):
    Path(name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        load_custom_scene(cube=name)


def test_open_arrays_oversized_header_is_refused(write_spec):
    with Path("huge.npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**5, 10**5, 200)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(UserError, match="100000 x 100000 x 200 is over the limit"):
        load_scene(write_spec(cube="huge.npy"))


def test_fingerprint_oversized_file_is_refused_before_hashing(
    save, write_spec, toy_cube, monkeypatch
):
    monkeypatch.setattr("hsibench.data.spec.LARGE_FILE_BYTES", 100)
    monkeypatch.setattr("hsibench.data.io.lazy.MAX_VALUES", 100)
    with pytest.raises(UserError, match="20 x 18 x 6 is over the limit"):
        _ = write_spec(cube=save.envi("c.img", toy_cube)).fingerprint


def test_envi_byte_order_mark_is_named(save, load_custom_scene, toy_cube):
    header = Path(save.envi("c.img", toy_cube))
    header.write_text(header.read_text(), encoding="utf-8-sig")
    with pytest.raises(UserError, match=r"c\.hdr: .*without a byte-order mark"):
        load_custom_scene(cube="c.img")


def test_select_array_no_candidate_lists_contents_only(save, load_custom_scene, toy_cube):
    save.mat("c.mat", Y=toy_cube.reshape(-1, 6), bands=np.arange(6))
    message = r"none of its arrays is a cube with three axes: Y \(360 x 6\), bands \(1 x 6\)"
    with pytest.raises(UserError, match=message) as error:
        load_custom_scene(cube="c.mat")
    assert "variable" not in str(error.value)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        *(
            (f"{key} =", "other =", f"the mandatory key '{key}' is missing")
            for key in ("samples", "bands", "data type", "interleave", "byte order")
        ),
        ("byte order", "byte  order", "the mandatory key 'byte order' is missing"),
        ("bsq", "bqs", "'interleave = bqs' is not bsq or bil or bip"),
        ("lines", "minor frame offsets = {2, 0}\nlines", "'minor frame offsets' put extra bytes"),
        ("bands = 6", "bands = 60000", "60,000 bands are over the limit of 10,000"),
    ],
)
def test_envi_invalid_header_is_refused(old, new, message, save, load_custom_scene, toy_cube):
    header = Path(save.envi("c.img", toy_cube))
    header.write_text(header.read_text().replace(old, new))
    with pytest.raises(UserError, match=message):
        load_custom_scene(cube="c.img")


def test_envi_compressed_file_is_refused_only_if_truncated(save, load_custom_scene, toy_cube):
    save.envi("c.img", toy_cube, extra="file compression = 1")
    content = Path("c.img").read_bytes()
    Path("c.img").write_bytes(gzip.compress(content))
    np.testing.assert_array_equal(load_custom_scene(cube="c.img").cube, toy_cube)
    for truncated in (gzip.compress(content)[:2000], gzip.compress(content[:2000])):
        Path("c.img").write_bytes(truncated)
        with pytest.raises(UserError, match="truncated"):
            load_custom_scene(cube="c.img")


@pytest.mark.parametrize(("suffix", "key"), [("bsq", "layout"), ("bil", "pixeltype")])
def test_esri_header_with_ambiguous_default_is_refused(suffix, key, load_custom_scene, toy_cube):
    toy_cube.astype("<f4").tofile(f"c.{suffix}")
    Path("c.hdr").write_text("BYTEORDER I\nNROWS 20\nNCOLS 18\nNBANDS 6\nNBITS 32\n")
    with pytest.raises(UserError, match=f"the mandatory key '{key}' is missing"):
        load_custom_scene(cube="c.hdr")


@pytest.mark.parametrize("fill", [9999, 32767])
def test_labels_undeclared_fill_value_is_refused(fill, load_custom_scene, toy_ids):
    ids = np.where(toy_ids == 0, np.int16(fill), toy_ids)
    with pytest.raises(UserError, match=f"the label {fill} could be a class"):
        load_custom_scene(labels=ids)
    assert load_custom_scene(labels=ids, unlabelled=fill).digest == load_custom_scene().digest
