import json
from pathlib import Path

import numpy as np
import pytest
import rasterio
from matplotlib.image import imread
from scipy.io import loadmat

from hsibench.data.colors import compose_false_color, get_class_colors
from hsibench.data.inspect import describe_scene, draw_scene, format_scene
from hsibench.data.io.maps import check_map_path, write_class_map
from hsibench.data.reader import open_cube
from hsibench.errors import UserError

NAMES = ("Forêt", "$x^$ & 1%", "007")
NAMES_BY_ID = dict(zip((1, 10, 14), NAMES, strict=True))


@pytest.fixture
def scene(load_custom_scene, toy_cube):
    train, test = np.zeros((2, 20, 18), int)
    train[:2], train[2:4], test[4:8], test[8:12] = 1, 10, 10, 14
    toy_cube[0, 0, :2] = -1
    return load_custom_scene(train=train, test=test, nodata=-1, bad_bands="3-4", classes=NAMES)


def test_describe_scene_returns_json_with_file_band_count(scene):
    fields = json.loads(json.dumps(describe_scene(scene)))
    assert (fields["rows"], fields["cols"], fields["bands"], fields["usable_bands"]) == (
        20,
        18,
        6,
        4,
    )
    assert fields["class_counts"] == {"1": 36, "10": 108, "14": 72}
    assert fields["train_counts"] == {"1": 36, "10": 36, "14": 0}
    assert (fields["missing_values"], fields["pixels_with_missing_values"]) == (2, 1)


def test_format_scene_lists_dropped_bands_and_classes(scene):
    text = " ".join(format_scene(scene).split())
    assert "6, of which 4 are used (dropped: 3-4)" in text
    assert "14 007 72 0 72" in text


def test_draw_scene_shows_every_class(scene):
    draw_scene(scene, Path("scene.png"))
    pixels = np.rint(imread("scene.png")[::8, ::8, :3] * 255)
    for color in get_class_colors(3):
        assert (pixels == color).all(axis=2).mean() > 0.01


def test_get_class_colors_are_distinct_and_stable():
    colors = get_class_colors(255)
    assert len(np.unique(colors, axis=0)) == 255
    np.testing.assert_array_equal(get_class_colors(9), colors[:9])


def test_compose_false_color_missing_values_are_black():
    cube = np.arange(300, dtype=np.float32).reshape(10, 10, 3)
    cube[5, 5] = np.nan
    image = compose_false_color(cube, (2, 1, 0))
    assert image[[0, 5, 9], [0, 5, 9]].tolist() == [[0] * 3, [0] * 3, [255] * 3]


@pytest.mark.parametrize(
    ("name", "read"), [("m.NPY", np.load), ("m.mat", lambda path: loadmat(path)["prediction"])]
)
def test_write_class_map_large_ids_are_kept(name, read, save):
    ids = np.array([[1, 70000], [300, 0]])
    write_class_map(
        Path("new directory", name),
        ids,
        dict(zip((1, 300, 70000), NAMES, strict=True)),
        get_class_colors(3),
        None,
    )
    np.testing.assert_array_equal(read(f"new directory/{name}"), ids)


def test_write_class_map_png_has_class_colors(save):
    write_class_map(Path("m.png"), np.array([[14, 1, 0]]), NAMES_BY_ID, get_class_colors(3), None)
    expected = [*get_class_colors(3)[[2, 0]].tolist(), [0, 0, 0]]
    assert np.rint(imread("m.png")[0, :, :3] * 255).tolist() == expected


def test_write_class_map_geotiff_keeps_georeference(save, toy_cube, toy_ids):
    with open_cube(save.tif("c.tif", toy_cube), band_count=6) as cube:
        write_class_map(
            Path("m.tif"), toy_ids, NAMES_BY_ID, get_class_colors(3), cube.array.georeference
        )
    with rasterio.open("c.tif") as source, rasterio.open("m.tif") as written:
        assert (written.crs, written.transform) == (source.crs, source.transform)
        assert list(written.colormap(1)[10][:3]) == get_class_colors(3)[1].tolist()
        assert written.tags(1)["class_1"] == "Forêt"
        np.testing.assert_array_equal(written.read(1), toy_ids)
    assert sorted(path.name for path in Path().iterdir()) == ["c.tif", "m.tif"]


def test_check_map_path_unknown_suffix_is_refused():
    with pytest.raises(UserError, match=r"m\.jpg: unknown map format.*\.tif"):
        check_map_path(Path("m.jpg"))
