import json
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
import rasterio
from scipy.io import savemat

from hsibench.data.spec import load_scene_spec
from hsibench.data.store import load_scene

ENVI_TYPES = {"u1": 1, "i2": 2, "f4": 4, "u2": 12}
ENVI_AXES = {"bsq": (2, 0, 1), "bil": (0, 2, 1), "bip": (0, 1, 2)}
TRANSFORM = rasterio.Affine(30, 0, 366015, 0, -30, 5807085)


def _save_npy(name, array):
    np.save(name, array)
    return name


def _save_npz(name, **arrays):
    np.savez(name, **arrays)
    return name


def _save_mat(name, **arrays):
    savemat(name, arrays)
    return name


def _save_mat73(name, array, chunks=None):
    with h5py.File(name, "w", userblock_size=512) as file:
        file.create_dataset("x", data=array.T, chunks=chunks).attrs["MATLAB_class"] = b"double"
        file.create_dataset("note", data=np.ones((3, 1), "u2")).attrs["MATLAB_class"] = b"char"
    with Path(name).open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    return name


def _save_envi(name, array, interleave="bsq", dtype="<i2", extra=""):
    array = np.atleast_3d(array)
    rows, cols, bands = array.shape
    Path(name).write_bytes(array.transpose(ENVI_AXES[interleave]).astype(dtype).tobytes())
    header = Path(name).with_suffix(".hdr")
    header.write_text(
        f"ENVI\nsamples = {cols}\nlines = {rows}\nbands = {bands}\ninterleave = {interleave}\n"
        f"data type = {ENVI_TYPES[dtype[1:]]}\nbyte order = {int(dtype[0] == '>')}\n{extra}\n"
    )
    return str(header)


def _save_tif(name, array, crs="EPSG:32633", transform=TRANSFORM, **options):
    planes = np.atleast_3d(array).transpose(2, 0, 1)
    count, height, width = planes.shape
    with rasterio.open(
        name, "w", "GTiff", width, height, count, crs, transform, array.dtype, **options
    ) as raster:
        raster.write(planes)
    return name


def _save_hdf5(name, datasets, attributes=(), **options):
    """`attributes` holds those of each dataset, and the file's under "/"."""
    with h5py.File(name, "w") as file:
        for key, values in datasets.items():
            file.create_dataset(key, data=values, **(options if np.ndim(values) == 3 else {}))
        for key, values in dict(attributes).items():
            file[key].attrs.update(values)
    return name


@pytest.fixture
def save(tmp_path, monkeypatch):
    """Writers that return the file's name, in an empty workspace with downloads off."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HSIBENCH_OFFLINE", "1")
    monkeypatch.setattr("hsibench.data.store._header_cache", {})
    return SimpleNamespace(
        npy=_save_npy,
        npz=_save_npz,
        mat=_save_mat,
        mat73=_save_mat73,
        envi=_save_envi,
        tif=_save_tif,
        hdf5=_save_hdf5,
        transform=TRANSFORM,
    )


@pytest.fixture
def toy_cube():
    return np.random.default_rng(0).integers(1, 9000, (20, 18, 6)).astype(np.int16)


@pytest.fixture
def toy_ids():
    """A map with gaps in its class ids."""
    return np.random.default_rng(1).choice(np.array([0, 1, 10, 14], np.uint8), (20, 18))


@pytest.fixture
def write_spec(save, toy_cube, toy_ids):
    """Write a scene YAML. Arrays become .npy files, and the toy arrays fill in for missing keys."""

    def write(**keys):
        keys = {"cube": toy_cube, **({} if "train" in keys else {"labels": toy_ids}), **keys}
        for key, value in keys.items():
            if isinstance(value, np.ndarray):
                keys[key] = save.npy(f"{key}.npy", value)
        Path("field.yaml").write_text(json.dumps(keys))
        return load_scene_spec("field.yaml")

    return write


@pytest.fixture
def load_custom_scene(write_spec):
    return lambda **keys: load_scene(write_spec(**keys))
