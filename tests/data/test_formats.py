"""The same scene gives the same arrays in every format, whole or by rows."""

import tracemalloc
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pytest
import rasterio

from hsibench.data.io import cubes
from hsibench.data.reader import open_cube

TILED = {"tiled": True, "blockxsize": 16, "blockysize": 16, "compress": "deflate"}
CUBE_WRITERS = {
    "npy": lambda save, a: save.npy("c.npy", a),
    "npy, bands first": lambda save, a: save.npy("c.npy", a.transpose(2, 0, 1).copy()),
    "npy, Fortran order": lambda save, a: save.npy("c.npy", np.asfortranarray(a)),
    "npy, big-endian double": lambda save, a: save.npy("c.npy", a.astype(">f8")),
    "npz": lambda save, a: save.npz("c.npz", anything=a, centres=np.arange(6)),
    "mat": lambda save, a: save.mat("c.mat", anything=a, note="text", other=np.ones((2, 3, 4))),
    "mat, bands first": lambda save, a: save.mat("c.mat", x=a.transpose(2, 0, 1)),
    "mat 7.3": lambda save, a: save.mat73("c.mat", a),
    "mat 7.3, chunked": lambda save, a: save.mat73("c.mat", a, chunks=(2, 5, 11)),
    "mat struct": lambda save, a: save.mat("c.mat", hsi={"Data": a, "info": {"name": "x"}}),
    "mat, bands x pixels": lambda save, a: save.mat(
        "c.mat", Y=a.reshape(-1, 6, order="F").T, nRow=20, nCol=18, bands=np.arange(6)
    ),
    "hdf5": lambda save, a: save.hdf5("c.h5", {"group/cube": a, "x": np.ones(3)}),
    "netcdf, chunked, bands first": lambda save, a: save.hdf5(
        "c.nc", {"cube": a.transpose(2, 0, 1)}, chunks=(2, 11, 5), compression="gzip"
    ),
    "esri": lambda save, a: save_esri(a),
    "tif, by its header": lambda save, a: (
        (save.envi("c.img", a) and Path("c.img").unlink()) or (save.tif("c.tif", a) and "c.hdr")
    ),
    "windows path": lambda save, a: save.npy("c.npy", a) and ".\\c.npy",
    "tif": lambda save, a: save.tif("c.TIF", a),
    "tif, tiled": lambda save, a: save.tif("c.tif", a, **TILED),
    "tif, by band": lambda save, a: save.tif("c.tif", a.astype("f4"), interleave="band"),
    "envi, by its data file": lambda save, a: save.envi("c", a) and "c",
    **{
        f"envi {layout} {dtype}": lambda save, a, o=(layout, dtype): save.envi("c.img", a, *o)
        for layout in ("bsq", "bil", "bip")
        for dtype in ("<u2", ">f4")
    },
}
LABEL_WRITERS = {
    "float": lambda save, a: a.astype(float),
    "NaN": lambda save, a: np.where(a, a, np.nan),
    "negative": lambda save, a: np.where(a, a, np.int16(-1)),
    "third axis": lambda save, a: a[..., None],
    "mat": lambda save, a: save.mat("l.mat", gt=a, scale=2.0, palette=np.ones((4, 3))),
    "mat 7.3": lambda save, a: save.mat73("l.mat", a),
    "tif, no-data 255": lambda save, a: save.tif("l.tif", np.where(a, a, 255), nodata=255),
    "envi": lambda save, a: save.envi("l.dat", a, dtype="<u1"),
}


def save_esri(cube):
    cube.transpose(0, 2, 1).astype("<u2").tofile("c.bil")
    Path("c.hdr").write_text("BYTEORDER I\nLAYOUT BIL\nNROWS 20\nNCOLS 18\nNBANDS 6\nNBITS 16\n")
    return "c.hdr"


@contextmanager
def open_rows(source, band_count=6):
    with open_cube(source, band_count=band_count) as reader, ExitStack() as stack:
        reader.prepare_rows(stack)
        yield reader


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(cubes, "TILE_VALUES", 300)


@pytest.mark.parametrize("file_format", CUBE_WRITERS)
def test_load_scene_any_cube_format_gives_same_cube(
    file_format, save, load_custom_scene, toy_cube, small_tiles
):
    cube = load_custom_scene(cube=CUBE_WRITERS[file_format](save, toy_cube)).cube
    np.testing.assert_array_equal(cube, toy_cube.astype(np.float32), strict=True)
    assert cube.flags.c_contiguous


@pytest.mark.parametrize("file_format", CUBE_WRITERS)
def test_read_rows_any_cube_format_gives_same_rows(
    file_format, save, write_spec, toy_cube, small_tiles
):
    with open_rows(write_spec(cube=CUBE_WRITERS[file_format](save, toy_cube)).path) as cube:
        assert (cube.rows, cube.cols, cube.bands) == toy_cube.shape
        for start, stop in [(0, 7), (5, 19), (17, 25)]:
            expected = toy_cube[start:stop].astype(np.float32)
            np.testing.assert_array_equal(cube.read_rows(start, stop), expected, strict=True)


@pytest.mark.parametrize("file_format", LABEL_WRITERS)
def test_load_scene_any_label_format_gives_same_labels(
    file_format, save, load_custom_scene, toy_ids
):
    scene = load_custom_scene(labels=LABEL_WRITERS[file_format](save, toy_ids))
    assert scene.class_ids == (1, 10, 14)
    assert scene.labels.dtype == np.int16
    np.testing.assert_array_equal(np.array([0, 1, 10, 14])[scene.labels], toy_ids)


def test_load_scene_one_file_gives_cube_and_labels(save, load_custom_scene, toy_cube, toy_ids):
    both = save.mat("all.mat", input=toy_cube, gt=toy_ids)
    assert load_custom_scene(cube=both, labels=both).digest == load_custom_scene().digest


def test_load_scene_train_and_test_maps_give_fixed_split(load_custom_scene, toy_ids):
    top = np.arange(20)[:, None] < 5
    scene = load_custom_scene(train=toy_ids * top, test=toy_ids * ~top)
    assert scene.digest == load_custom_scene().digest
    np.testing.assert_array_equal(scene.fixed_split, (toy_ids > 0) * np.where(top, 1, 3))


def test_roi_export_coordinates_count_from_one(load_custom_scene):
    Path("rois.txt").write_bytes(
        b"; File Dimension: 18 x 20\r\n; ROI npts: 2\r\n; ROI npts: 1\r\n; ID X Y\r\n"
        b" 1 1 1\r\n 2 18 3\r\n\r\n 1 2 20\r\n"
    )
    labels = load_custom_scene(labels="rois.txt").labels
    assert np.argwhere(labels).tolist() == [[0, 0], [2, 17], [19, 1]]
    assert labels[labels > 0].tolist() == [1, 1, 2]


@pytest.mark.parametrize("fill", [np.nan, np.inf, -9999, 0, 7])
def test_load_scene_constant_or_missing_band_is_dropped(fill, load_custom_scene, toy_cube):
    scene = load_custom_scene(cube=np.insert(toy_cube.astype(float), 2, fill, axis=2), nodata=-9999)
    assert scene.digest == load_custom_scene().digest
    assert np.flatnonzero(~scene.usable_bands).tolist() == [2]


def test_bad_bands_from_yaml_and_header_are_dropped(save, load_custom_scene, toy_cube):
    header = save.envi("c.img", toy_cube, extra="bbl = {1, 1, 1,\n 1, 1.0, 0.0}")
    np.testing.assert_array_equal(
        load_custom_scene(cube=header, bad_bands=[1, "3-4"]).cube, toy_cube[..., [1, 4]]
    )


def test_nodata_in_any_format_becomes_nan(save, load_custom_scene, toy_cube):
    toy_cube[3, 4, 1] = toy_cube[5, 6] = -9999
    infinite = np.where(toy_cube < 0, np.inf, toy_cube)
    scenes = [
        load_custom_scene(cube=infinite),
        load_custom_scene(nodata=-9999),
        load_custom_scene(cube=save.tif("c.tif", toy_cube, nodata=-9999)),
        load_custom_scene(cube=save.envi("e.img", toy_cube, extra="data ignore value = -9999")),
    ]
    np.testing.assert_array_equal(np.isnan(scenes[0].cube), toy_cube < 0)
    assert len({scene.digest for scene in scenes}) == 1


def test_geotiff_mask_marks_missing_pixels(save, load_custom_scene, toy_cube, toy_ids):
    with rasterio.open(save.tif("c.tif", toy_cube), "r+") as raster:
        raster.write_mask(toy_ids > 0)
    np.testing.assert_array_equal(
        np.isnan(load_custom_scene(cube="c.tif").cube[..., 0]), toy_ids == 0
    )


@pytest.mark.parametrize(("name", "axes"), [("first", (2, 0, 1)), ("middle", (0, 2, 1))])
def test_band_axis_equal_sides_selects_axis(name, axes, load_custom_scene, toy_cube, toy_ids):
    cube = toy_cube[:6, :6]
    scene = load_custom_scene(cube=cube.transpose(axes), labels=toy_ids[:6, :6], band_axis=name)
    np.testing.assert_array_equal(scene.cube, cube)


def test_open_cube_yaml_without_labels_applies_keys(write_spec, toy_cube):
    toy_cube[0, 0, 0] = -1
    write_spec(labels=None, nodata=-1, bad_bands=6)
    with open_rows("field.yaml") as cube:
        missing = np.isnan(cube.read_rows(0, 1))
    assert missing[0, 0].tolist() == [True, False, False, False, False, True]
    assert missing.sum() == 18 + 1


@pytest.mark.parametrize("order", "CF")
def test_read_rows_large_cube_uses_bounded_memory(order, save, monkeypatch):
    monkeypatch.setattr(cubes, "TILE_VALUES", 2**14)
    whole = np.ones((400, 100, 50), np.float32, order=order)
    save.npy("c.npy", whole)
    tracemalloc.start()
    with open_rows("c.npy", 50) as cube:
        total = sum(int(cube.read_rows(row, row + 10).sum()) for row in range(0, 400, 10))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert total == whole.size
    assert peak < whole.nbytes / 5


@pytest.mark.parametrize("fill", [-9999, -32768, 65535, -3.4e38, 9.96921e36, -999.9, 2**32 - 1])
def test_load_scene_undeclared_fill_value_is_missing(
    fill, load_custom_scene, toy_cube, small_tiles
):
    cube = toy_cube.astype(np.float32)
    cube[3, 4] = cube[15, 6, 2] = fill
    np.testing.assert_array_equal(np.isnan(load_custom_scene(cube=cube).cube), cube != toy_cube)
    np.testing.assert_array_equal(load_custom_scene(cube=cube, nodata=[]).cube, cube)


@pytest.mark.parametrize("fill", [0, -1])
def test_load_scene_flat_pixel_is_nodata(fill, load_custom_scene, toy_cube):
    toy_cube[:2] = toy_cube[5, 5, 3] = fill
    scene = load_custom_scene()
    assert np.isnan(scene.cube[:2]).all() and not np.isnan(scene.cube[2:]).any()
    assert not scene.labels[:2].any()


def test_load_scene_sentinel_within_value_range_is_measurement(load_custom_scene, toy_cube):
    for cube, value in ((toy_cube * -1, -9999), (toy_cube.astype(np.uint16) * 7, 65535)):
        cube[0, 0, 0] = value
        np.testing.assert_array_equal(load_custom_scene(cube=cube).cube, cube)


@pytest.mark.parametrize("dtype", [np.uint16, np.float64])
def test_cube_reader_wrapped_values_are_signed(dtype, load_custom_scene, toy_cube, small_tiles):
    toy_cube[0, 0, 0], toy_cube[19, 0, 0] = -1, -27
    scene = load_custom_scene(cube=toy_cube.astype(np.uint16).astype(dtype))
    np.testing.assert_array_equal(scene.cube, toy_cube)
    with open_rows("cube.npy") as reader:
        np.testing.assert_array_equal(reader.read_rows(0, 1), toy_cube[:1])


@pytest.mark.parametrize("noise", [5, -2, -7000])
def test_cube_reader_wrapped_fill_value_is_missing(noise, load_custom_scene, toy_cube):
    toy_cube[0, 0], toy_cube[5, 5, :2] = -9999, (noise, noise // 100)
    expected = load_custom_scene(nodata=-9999).digest
    assert load_custom_scene(cube=toy_cube.astype(np.uint16)).digest == expected


def test_geotiff_alpha_band_is_mask(save, load_custom_scene, toy_cube, toy_ids):
    save.tif("c.tif", np.dstack([toy_cube, (toy_ids != 1) * np.int16(255)]))
    with rasterio.open("c.tif", "r+") as file:
        file.colorinterp = [*file.colorinterp[:6], rasterio.enums.ColorInterp.alpha]
    scene = load_custom_scene(cube="c.tif", classes=["a", "b", "c"])
    np.testing.assert_array_equal(scene.cube, np.where(toy_ids[..., None] == 1, np.nan, toy_cube))
    assert (scene.class_ids, scene.class_names) == ((10, 14), ("b", "c"))


def test_mat_struct_fields_are_selected_by_dotted_name(save, load_custom_scene, toy_cube, toy_ids):
    save.mat(
        "s.mat", hsi={"Data": toy_cube, "Lat": toy_ids / 3, "sceneLabels": {"labels": toy_ids}}
    )
    save.hdf5("s73.mat", {"hsi/Data": toy_cube.T, "#refs#/a": toy_cube.T})
    labels = {"path": "s.mat", "variable": "hsi.sceneLabels.labels"}
    for cube in ("s.mat", {"path": "s73.mat", "variable": "hsi.Data"}):
        assert load_custom_scene(cube=cube, labels=labels).digest == load_custom_scene().digest


@pytest.mark.parametrize("order", "CF")
def test_mat_pixel_matrix_either_order_is_reshaped(order, save, load_custom_scene):
    cube = np.indices((20, 18, 6)).sum(axis=0) + 1
    save.mat("c.mat", Y=cube.reshape(-1, 6, order=order), nRow=20.0, nCol=18.0)
    np.testing.assert_array_equal(load_custom_scene(cube="c.mat").cube, cube)


def test_mat_pixel_matrix_order_applies_to_sparse_labels(save, load_custom_scene):
    cube = np.indices((20, 18, 6)).sum(axis=0) + 1.0
    cube[..., 0] = np.nan
    ids = np.zeros((20, 18))
    ids[3, 5], ids[11, 2] = 1, 2
    save.mat("c.mat", Y=cube.reshape(-1, 6).T, gt=ids.reshape(1, -1), nRow=20, nCol=18)
    scene = load_custom_scene(cube="c.mat", labels="c.mat")
    np.testing.assert_array_equal(scene.cube, cube[..., 1:])
    np.testing.assert_array_equal(scene.labels, ids)


def test_geotiff_fourth_8_bit_band_is_alpha_only_if_binary(save, load_custom_scene, toy_cube):
    cube = toy_cube[..., :4].astype(np.uint8)
    np.testing.assert_array_equal(load_custom_scene(cube=save.tif("c.tif", cube)).cube, cube)
    cube[..., 3], cube[0, 0, 3] = 255, 0
    scene = load_custom_scene(cube=save.tif("c.tif", cube))
    assert (scene.cube.shape[2], np.count_nonzero(~scene.valid_mask)) == (3, 1)
