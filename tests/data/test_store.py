"""Fingerprints, prepared files and the metadata that planning uses."""

import hashlib
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rasterio
from rasterio import Affine

from hsibench.data import store
from hsibench.data.io.paths import list_primary_files
from hsibench.data.scene import Scene
from hsibench.data.spec import load_scene_spec
from hsibench.data.store import get_prepared_path, get_scene_metadata, load_scene, prepare_scene
from hsibench.errors import UserError
from hsibench.hashing import find_imported_files


def test_fingerprint_other_names_and_paths_is_unchanged(save, write_spec, toy_cube):
    moved = save.npy("other name.npy", toy_cube)
    reworded = write_spec(cube=moved, title="A", classes=["a", "b", "c"], display_bands=[1, 2, 3])
    assert reworded.fingerprint == write_spec().fingerprint


@pytest.mark.parametrize(
    "keys",
    [
        {"cube": np.ones((20, 18, 6))},
        {"labels": np.ones((20, 18))},
        {"bad_bands": 1},
        {"nodata": 5},
        {"unlabelled": 14},
        {"band_axis": "first"},
        {"wavelengths": [400] * 6},
    ],
)
def test_fingerprint_other_arrays_or_keys_changes(keys, write_spec):
    assert write_spec().fingerprint != write_spec(**keys).fingerprint


def test_fingerprint_envi_covers_header_and_data(save, write_spec, toy_cube):
    before = write_spec(cube=save.envi("c.img", toy_cube)).fingerprint
    assert write_spec(cube="c.img").fingerprint == before
    save.envi("c.img", toy_cube, extra="data ignore value = 5")
    assert write_spec(cube="c.img").fingerprint != before
    assert write_spec(cube=save.envi("c.img", toy_cube + 1)).fingerprint != before


def test_load_scene_writes_nothing(write_spec):
    load_scene(write_spec())
    assert not Path("data").exists()


def test_load_scene_prepared_file_uses_current_names(write_spec, monkeypatch):
    spec = write_spec(classes=["a", "b", "c"])
    digest = load_scene(spec).digest
    assert prepare_scene(spec) == get_prepared_path(spec)
    monkeypatch.delattr(store, "_read_sources")
    scene = load_scene(write_spec(title=2024, classes={10: "A&B_1 %"}))
    assert (scene.digest, scene.title) == (digest, "2024")
    assert scene.class_names == ("Class 1", "A&B_1 %", "Class 14")


@pytest.mark.parametrize(("names", "expected"), [("abc", "abc"), ("abcdefghijklmn", "ajn")])
def test_classes_list_names_present_or_all_ids(names, expected, load_custom_scene):
    assert load_custom_scene(classes=list(names)).class_names == tuple(expected)


def test_scene_metadata_is_same_before_and_after_preparing(write_spec):
    train, test = np.zeros((2, 20, 18), int)
    train[0, :3], test[1, :2], test[2, :5] = 4, 4, 9
    spec = write_spec(train=train, test=test, bad_bands=2)
    expected = store.SceneMetadata(20, 18, 5, {4: 5, 9: 5}, False, {4: 3})
    assert get_scene_metadata(spec) == expected
    prepare_scene(spec)
    assert get_scene_metadata(spec) == expected


def test_fingerprint_public_scene_imports_no_numpy(save):
    script = (
        "import sys; from hsibench.data.spec import load_scene_spec;"
        "load_scene_spec('houston2013').fingerprint; print('numpy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


def test_load_scene_damaged_prepared_file_is_rewritten(write_spec, toy_cube):
    path = prepare_scene(write_spec())
    content = path.read_bytes()
    path.write_bytes(content[:500])
    np.testing.assert_array_equal(load_scene(write_spec()).cube, toy_cube)
    assert path.stat().st_size == len(content)


def test_prepared_path_other_reader_source_changes(write_spec, monkeypatch):
    before = get_prepared_path(write_spec()), write_spec().fingerprint
    hashed_names = {path.name for path in find_imported_files(store.READER_SOURCE)}
    assert hashed_names >= {"cubes.py", "labels.py", "rasters.py", "vectors.py", "hdf5.py"}
    assert not hashed_names & {"maps.py", "inspect.py", "colors.py"}
    monkeypatch.setattr(store, "_hash_readers", lambda: "edited")
    assert get_prepared_path(write_spec()) != before[0]
    assert write_spec().fingerprint == before[1]


def test_prepared_path_other_world_file_changes(save, write_spec, toy_ids):
    before = get_prepared_path(write_spec(labels=save.tif("l.tif", toy_ids)))
    Path("l.tfw").write_text("30\n0\n0\n-30\n15\n15\n")
    assert get_prepared_path(spec := write_spec(labels="l.tif")) != before
    assert {path.name for path in spec.list_files()} == {"field.yaml", "cube.npy", "l.tif", "l.tfw"}


def has_format_1_fingerprint(spec):
    """Whether it is the hash of the files and keys alone, as in every format-1 run id."""
    keys = {"unlabelled", "nodata", "bad_bands", "band_axis", "wavelengths"}
    identity = {"reader": 1, **spec.config.model_dump(include=keys)}
    for role, reference in spec.config.files.items():
        files = list_primary_files(Path(reference.path))
        identity[role] = [None, [hashlib.sha256(f.read_bytes()).hexdigest() for f in files]]
    expected = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
    return spec.fingerprint == expected


def replace_pixel(cube, value, band=slice(None)):
    cube = cube.copy()
    cube[3, 4, band] = value
    return cube


def test_fingerprint_correctly_read_scene_is_that_of_format_1(save, write_spec, toy_cube, toy_ids):
    fields = (
        "wavelength = {400, 500, 600, 700, 800, 900}\nbbl = {0,1,1,1,1,1}\ndata ignore value = 5"
    )
    with rasterio.open(save.tif("d.tif", toy_cube), "r+") as file:
        file.descriptions = [f"{value} nm" for value in range(400, 1000, 100)]
    for keys in (
        {},
        {"cube": "d.tif"},
        {"cube": replace_pixel(toy_cube, -9999, 2), "nodata": -9999},
        {"cube": np.insert(toy_cube, 2, -9999, axis=2)},
        {"cube": save.envi("c.img", toy_cube, extra=fields)},
        {"cube": save.mat("c.mat", cube=toy_cube, wavelength=np.arange(400, 1000, 100))},
        {"cube": save.tif("t.tif", toy_cube, nodata=-1), "labels": save.tif("l.tif", toy_ids)},
    ):
        assert has_format_1_fingerprint(write_spec(**keys)), keys


def test_fingerprint_formerly_misread_scene_changes(save, write_spec, toy_cube, toy_ids):
    shifted = save.tif("l.tif", toy_ids, transform=save.transform @ Affine.translation(2, 0))
    angstroms = "wavelength units = Angstroms\nwavelength = {4000, 5000, 6000, 7000, 8000, 9000}"
    for keys in (
        {"cube": replace_pixel(toy_cube, -9999, 2)},
        {"cube": replace_pixel(toy_cube, -9999), "nodata": -9999},
        {"cube": replace_pixel(toy_cube, -3, 2).astype(np.uint16)},
        {"classes": {0: "Water"}},
        {"cube": save.tif("t.tif", toy_cube), "labels": shifted},
        {"cube": save.envi("a.img", toy_cube, extra=angstroms)},
        {"cube": save.envi("m.img", toy_cube, extra="minor frame offsets = {2, 0}")},
    ):
        assert not has_format_1_fingerprint(write_spec(**keys)), keys


def test_from_arrays_gives_same_scene_as_files(load_custom_scene, toy_cube, toy_ids):
    toy_cube[2, 2] = -5
    keys = {"nodata": -5, "bad_bands": [2], "wavelengths": [0.4, 0.5, 0.6, 0.7, 0.8, 0.9]}
    train = toy_ids * (np.arange(20)[:, None] < 5)
    expected = load_custom_scene(train=train, test=toy_ids - train, **keys)
    scene = Scene.from_arrays(
        toy_cube, train=train, test=toy_ids - train, name="a.b", class_names=("a", "b", "c"), **keys
    )
    assert (scene.fingerprint, scene.name) == (expected.fingerprint, "a.b")
    assert scene.class_names == ("a", "b", "c")
    assert store.SceneMetadata.from_scene(scene) == get_scene_metadata(
        load_scene_spec("field.yaml")
    )
    assert toy_cube[2, 2, 0] == -5


def test_from_arrays_masked_values_and_class_zero_are_understood(toy_cube, toy_ids):
    cube = np.ma.masked_array(toy_cube[:6, :6], np.zeros((6, 6, 6), bool))
    cube[0, 0] = np.ma.masked
    scene = Scene.from_arrays(cube, toy_ids[:6, :6].tolist(), class_names={0: "Water"})
    assert (scene.class_ids, scene.class_names[0]) == ((0, 1, 10, 14), "Water")
    assert np.argwhere(scene.labels == 0).tolist() == [[0, 0]]


@pytest.mark.parametrize(
    ("labels", "keys", "message"),
    [
        (None, {}, "has no labels"),
        (np.ones((18, 20)), {}, "seems transposed"),
        (np.full((20, 18), 0.5), {}, "0.5, which is not a class id"),
        (np.eye(20, 18) + 1, {"wavelengths": [400]}, "1 wavelengths for 6 bands"),
    ],
)
def test_from_arrays_invalid_argument_is_refused(labels, keys, message, toy_cube):
    with pytest.raises(UserError, match=message):
        Scene.from_arrays(toy_cube, labels, **keys)
