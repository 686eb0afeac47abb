"""Labels on another grid, as features, and as named regions."""

from pathlib import Path

import numpy as np
import pyogrio
import pytest
import rasterio.warp
import shapely
from rasterio import Affine

from hsibench.data.inspect import format_scene
from hsibench.data.scene import TEST, create_id_table
from hsibench.errors import UserError


@pytest.fixture
def load_labels(save, load_custom_scene, toy_cube):
    """Load the georeferenced toy cube with other labels; return the scene and its map of ids."""

    def load(**keys):
        scene = load_custom_scene(cube=save.tif("c.tif", toy_cube), **keys)
        return scene, create_id_table(scene.class_ids)[scene.labels]

    return load


@pytest.fixture
def save_features(save):
    """Write geometries, given in the toy cube's (col, row), in longitude and latitude."""

    def project(points):
        x, y = save.transform @ tuple(points.T)
        return np.column_stack(rasterio.warp.transform("EPSG:32633", "EPSG:4326", x, y))

    def write(name, geometries, crs="EPSG:4326", **fields):
        wkb = shapely.to_wkb(shapely.transform(geometries, project))
        values = [np.array(v, object if isinstance(v[0], str) else None) for v in fields.values()]
        kind = "Polygon" if name.endswith(".shp") else "Unknown"
        pyogrio.raw.write(name, wkb, values, list(fields), crs=crs, geometry_type=kind)
        return name

    return write


def save_rois(name, regions, heading="; ID X Y"):
    """`regions` maps each name to the row whose first three pixels it holds."""
    header = "".join(f"; ROI name: {region}\n; ROI npts: 3\n" for region in regions)
    body = "".join(f"{n} {n} {row + 1}\n" for row in regions.values() for n in (1, 2, 3))
    Path(name).write_text(f"; File Dimension: 18 x 20\n{header}{heading}\n{body}")
    return name


def test_label_raster_shifted_is_put_on_cube_grid(save, load_labels, toy_ids):
    path = save.tif("l.tif", toy_ids, transform=save.transform @ Affine.translation(2, 0))
    scene, ids = load_labels(labels=path)
    np.testing.assert_array_equal(ids, np.pad(toy_ids[:, :-2], ((0, 0), (2, 0))))
    assert scene.excluded_counts == {"pixels outside the cube": np.count_nonzero(toy_ids[:, -2:])}


def test_label_raster_south_up_is_flipped(save, load_labels, toy_ids):
    transform = save.transform @ Affine.translation(0, 20) @ Affine.scale(1, -1)
    _, ids = load_labels(labels=save.tif("l.tif", toy_ids[::-1], transform=transform))
    np.testing.assert_array_equal(ids, toy_ids)


def test_label_raster_finer_takes_majority(save, load_labels, toy_ids):
    fine = toy_ids.repeat(3, axis=0).repeat(3, axis=1)
    fine[1::3, 1::3] = 10
    _, ids = load_labels(
        labels=save.tif("l.tif", fine, transform=save.transform @ Affine.scale(1 / 3))
    )
    np.testing.assert_array_equal(ids, toy_ids)


def test_label_raster_other_crs_is_reprojected(save, load_labels, toy_ids):
    bounds = rasterio.transform.array_bounds(20, 18, save.transform)
    bounds = rasterio.warp.transform_bounds("EPSG:32633", "EPSG:4326", *bounds)
    transform, warped = (
        rasterio.transform.from_bounds(*bounds, 150, 150),
        np.zeros((150, 150), "u1"),
    )
    rasterio.warp.reproject(
        toy_ids, warped, save.transform, None, None, "EPSG:32633", None, transform, "EPSG:4326"
    )
    _, ids = load_labels(labels=save.tif("l.tif", warped, "EPSG:4326", transform))
    np.testing.assert_array_equal(ids, toy_ids)


@pytest.mark.parametrize(
    ("crs", "shift"), [("EPSG:32633", 100), ("EPSG:32632", 0), ("EPSG:4326", 0)]
)
def test_label_raster_disjoint_is_refused_with_both_grids(crs, shift, save, load_labels, toy_ids):
    path = save.tif("l.tif", toy_ids, crs, save.transform @ Affine.translation(shift, 0))
    with pytest.raises(UserError, match=rf"labels' grid is .*{crs}, and the cube's .*\(366015, "):
        load_labels(labels=path)


@pytest.mark.parametrize("name", ["f.gpkg", "f.shp", "f.geojson"])
def test_polygons_any_format_give_same_map(name, save_features, load_labels, toy_ids):
    rows, cols = np.nonzero(toy_ids)
    boxes = shapely.box(cols, rows, cols + 1, rows + 1)
    save_features(name, boxes, crop=toy_ids[rows, cols].astype(int), area=rows)
    np.testing.assert_array_equal(
        load_labels(labels={"path": name, "attribute": "crop"})[1], toy_ids
    )
    with pytest.raises(UserError, match="which attribute holds the classes: crop, area"):
        load_labels(labels=name)


def test_features_overlapping_or_outside_are_excluded_and_counted(save_features, load_labels):
    boxes = [
        shapely.box(*box) for box in ((0, 0, 3, 2), (2, 0, 5, 2), (0, 0, 1, 1), (30, 0, 31, 1))
    ]
    geometries = [*boxes, shapely.Point(9.9, 7.1), shapely.Point(1, 9)]
    save_features("f.gpkg", geometries, crop=["Wheat", "Corn", "wheat ", "Corn", "Rice", None])
    scene, ids = load_labels(labels="f.gpkg")
    assert scene.class_names == ("Corn", "Rice", "Wheat")
    assert (ids[0, :6].tolist(), ids[7, 9], np.count_nonzero(ids)) == ([3, 3, 0, 1, 1, 0], 2, 9)
    assert list(scene.excluded_counts.values()) == [1, 1, 2]
    assert "pixels where different classes overlap: 2" in format_scene(scene)
    _, ids = load_labels(labels="f.gpkg", classes={0: "Wheat", 5: "Corn", 7: "Rice"})
    assert ids[0, :6].tolist() == [0, 0, -1, 5, 5, -1]
    with pytest.raises(UserError, match="also has Rice, Wheat"):
        load_labels(labels="f.gpkg", classes={1: "Corn"})


def test_features_that_cannot_be_placed_are_refused(save_features, load_labels, load_custom_scene):
    save_features("f.gpkg", shapely.points([(1, 1), (5, 5)]), "EPSG:32633", crop=[1, 2])
    with pytest.raises(UserError, match="no feature lies on the cube"):
        load_labels(labels="f.gpkg")
    with pytest.raises(UserError, match="has no map transform"):
        load_custom_scene(labels="f.gpkg")


def test_features_train_and_test_are_matched_by_name(save_features, load_labels):
    points = shapely.points([(0.5, row + 0.5) for row in range(5)])
    train = save_features("a.gpkg", points[:3], crop=["a", "b", "c"])
    _, ids = load_labels(train=train, test=save_features("b.gpkg", points[3:], crop=["c", "b"]))
    assert ids[:5, 0].tolist() == [1, 2, 3, 3, 2]


def test_roi_exports_are_matched_by_name(load_labels):
    train = save_rois("a.txt", {"Water": 0, "Corn": 1, "Road": 2})
    scene, ids = load_labels(train=train, test=save_rois("b.txt", {"Road": 3, "corn": 4}))
    assert (ids[:5, 0].tolist(), scene.class_names) == ([1, 2, 3, 3, 2], ("Water", "Corn", "Road"))
    with pytest.raises(UserError, match=r"'Sand' of the 'test' file is not among .* Water, Corn"):
        load_labels(train=train, test=save_rois("b.txt", {"Sand": 3, "Corn": 4}))


@pytest.mark.parametrize("heading", ["; ID B1 B2", ";  ID  Map X  Map Y"])
def test_roi_export_without_coordinates_is_refused(heading, load_labels):
    with pytest.raises(UserError, match="without the pixel coordinates X and Y"):
        load_labels(labels=save_rois("a.txt", {"Water": 0, "Corn": 1}, heading))


def test_classification_images_are_matched_by_name(save, load_labels):
    maps = np.zeros((2, 20, 18), int)
    maps[0, 0], maps[0, 1], maps[1, 2], maps[1, 3, :5] = 1, 2, 1, 2
    train, test = (
        save.envi(name, ids, dtype="<u1", extra=f"class names = {{Unclassified, {names}}}")
        for name, ids, names in zip(("a.img", "b.img"), maps, ("a, b", "b, a"), strict=True)
    )
    scene, _ = load_labels(train=train, test=test)
    assert scene.count_classes(scene.fixed_split == TEST) == {1: 5, 2: 18}


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"classes": {0: "Nonemergent wetland"}, "unlabelled": 14}, (0, 1, 10)),
        ({"classes": {0: "Background"}, "unlabelled": 14}, (1, 10)),
        ({"unlabelled": [0, 14]}, (1, 10)),
    ],
)
def test_label_zero_follows_yaml(keys, expected, load_labels, toy_ids):
    scene, ids = load_labels(**keys)
    assert scene.class_ids == expected
    np.testing.assert_array_equal(
        ids, np.where(toy_ids == 14, expected[0] - 1, toy_ids.astype(int))
    )


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_label_raster_in_pixel_coordinates_is_matched_by_index(save, load_labels, toy_ids):
    _, ids = load_labels(labels=save.tif("l.tif", toy_ids, None, Affine.scale(1, -1)))
    np.testing.assert_array_equal(ids, toy_ids)


def test_features_unprojectable_or_subpixel_are_counted(save_features, load_labels):
    boxes = shapely.box([0, 4, 8], 0, [2, 6, 8.4], 2)
    save_features("f.gpkg", boxes, crop=["2.0", "10.0", "3.0"])
    swapped = shapely.to_wkb([shapely.Point(30, 114)])
    options = {"crs": "EPSG:4326", "geometry_type": "Unknown", "append": True}
    pyogrio.raw.write("f.gpkg", swapped, [np.array(["2"], object)], ["crop"], **options)
    scene, ids = load_labels(labels="f.gpkg")
    assert ids[0, :9].tolist() == [2, 2, 0, 0, 10, 10, 0, 0, 0]
    assert scene.excluded_counts == {
        "features outside the cube": 1,
        "polygons that contain no pixel centre": 1,
    }


def test_features_class_zero_needs_yaml_decision(save_features, load_labels):
    boxes = shapely.box([0, 6, 12], 0, [6, 12, 18], 20)
    with pytest.raises(UserError, match="the label 0 could be a class, since a feature has it"):
        load_labels(labels=save_features("a.gpkg", boxes, crop=[0, 1, 2]))
    save_features("b.gpkg", boxes, crop=["Background", "b", "a"])
    scene, _ = load_labels(labels="b.gpkg", classes={0: "Background", 1: "b", 2: "a"})
    assert scene.class_names == ("b", "a")


def test_features_named_train_and_numbered_test_need_ids(save_features, load_labels):
    points = shapely.points([(0.5, row + 0.5) for row in range(4)])
    train = save_features("a.gpkg", points[:2], crop=["b", "a"])
    test = save_features("b.gpkg", points[2:], crop=[1, 2])
    with pytest.raises(UserError, match=r"a\.gpkg has class names and b\.gpkg has class ids"):
        load_labels(train=train, test=test)
    _, ids = load_labels(train=train, test=test, classes=["b", "a"])
    assert ids[:4, 0].tolist() == [1, 2, 1, 2]


def test_shapefile_undeclared_encoding_is_refused(save_features, load_labels):
    save_features("f.shp", shapely.box([0, 4], 0, [2, 6], 2), crop=["水", "玉米"])
    assert load_labels(labels="f.shp")[0].class_names == ("水", "玉米")
    Path("f.cpg").unlink()
    with pytest.raises(UserError, match="does not declare the encoding of 'crop'"):
        load_labels(labels="f.shp")
