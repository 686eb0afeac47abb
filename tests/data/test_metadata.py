"""Metadata in headers, sidecars and HDF5 products."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import rasterio
import rasterio.shutil
from rasterio.control import GroundControlPoint

from hsibench.data.inspect import describe_scene, format_scene
from hsibench.data.io.maps import write_confidence_map
from hsibench.data.scene import ValueScale
from hsibench.errors import UserError

NANOMETERS = (400, 500, 600, 700, 800, 900)
BAND_FIELDS = "wavelength = {400, 500, 600,\n700, 800, 900}\nbbl = {0, 0, 1, 1, 1, 1}"
LEGEND_FIELDS = (
    "classes = 4\nclass names = {%s, Water, 玉米, Road}\n"
    "class lookup = {0,0,0, 0,0,255, 255,255,0, 9,9,9}"
)
CLASS_MAP = np.arange(360).reshape(20, 18) % 4


@pytest.mark.parametrize(("unit", "factor"), [("Angstroms", 10), ("Millimeters", 1e-6)])
def test_envi_wavelength_unit_is_converted(unit, factor, save, load_custom_scene, toy_cube):
    values = ", ".join(str(value * factor) for value in NANOMETERS)
    header = save.envi(
        "c.img", toy_cube, extra=f"wavelength units = {unit}\nwavelength = {{{values}}}"
    )
    assert load_custom_scene(cube=header).wavelengths == NANOMETERS
    assert load_custom_scene(wavelengths=header).wavelengths == NANOMETERS


def test_envi_header_overrides_stale_aux_xml(save, load_custom_scene, toy_cube):
    with rasterio.open(
        "c.img", "w", "ENVI", 18, 20, 6, transform=save.transform, dtype="int16"
    ) as file:
        file.update_tags(ns="ENVI", bbl="{1, 1, 1, 1, 1, 1}")
        for number in file.indexes:
            file.update_tags(number, wavelength=1000 + number)
    assert load_custom_scene(cube=save.envi("c.img", toy_cube)).wavelengths[0] == 1001
    scene = load_custom_scene(cube=save.envi("c.img", toy_cube, extra=BAND_FIELDS))
    assert scene.wavelengths == NANOMETERS[2:]


def test_geotiff_sidecar_header_is_used_if_it_matches(save, load_custom_scene, toy_cube):
    save.tif("c.tif", toy_cube)
    save.envi("c.img", toy_cube, extra=BAND_FIELDS)
    assert load_custom_scene(cube="c.tif").wavelengths == NANOMETERS[2:]
    save.envi("c.img", toy_cube[1:], extra=BAND_FIELDS)
    assert load_custom_scene(cube="c.tif").wavelengths is None


@pytest.mark.parametrize(
    "write",
    [
        lambda file, n, value: file.update_tags(n, wavelength=value),
        lambda file, n, value: file.update_tags(n, "IMAGERY", CENTRAL_WAVELENGTH_UM=value / 1000),
        lambda file, n, value: file.set_band_description(n, f"band {n} ({value} Nanometers)"),
        lambda file, n, value: file.update_tags(ns="ENVI", wavelength=list(NANOMETERS)),
    ],
)
def test_geotiff_wavelengths_any_convention_are_read(write, save, load_custom_scene, toy_cube):
    with rasterio.open(save.tif("c.tif", toy_cube), "r+") as file:
        for number, value in enumerate(NANOMETERS, 1):
            write(file, number, value)
    assert load_custom_scene(cube="c.tif").wavelengths == NANOMETERS


@pytest.mark.parametrize("name", ["l.img", "copy.tif"])
def test_label_file_class_names_and_colors_are_used(name, save, load_custom_scene):
    save.envi("l.img", CLASS_MAP, dtype="<u1", extra=LEGEND_FIELDS % "Unclassified")
    rasterio.shutil.copy("l.img", "copy.tif", driver="GTiff")
    scene = load_custom_scene(labels=name, classes={3: "Street"}, colors={3: "red"})
    assert scene.class_names == ("Water", "玉米", "Street")
    assert scene.class_colors == {1: "#0000ff", 2: "#ffff00", 3: "#ff0000"}


def test_label_file_attribute_table_gives_class_names(save, load_custom_scene):
    fields = "".join(f"<FieldDefn><Usage>{usage}</Usage></FieldDefn>" for usage in (5, 2))
    rows = "".join(f"<Row><F>{key}</F><F>{name}</F></Row>" for key, name in ((3, "c"), (1, "a")))
    save.tif("l.tif", CLASS_MAP.astype("u1"))
    Path("l.tif.aux.xml").write_text(
        f"<PAMDataset><PAMRasterBand band='1'><GDALRasterAttributeTable>{fields}{rows}"
        "</GDALRasterAttributeTable></PAMRasterBand></PAMDataset>"
    )
    assert load_custom_scene(labels="l.tif").class_names == ("a", "Class 2", "c")


def test_label_file_naming_zero_needs_yaml_decision(save, load_custom_scene):
    save.envi("l.img", CLASS_MAP, dtype="<u1", extra=LEGEND_FIELDS % "Snow")
    with pytest.raises(UserError, match="0 could be a class, since the file names it 'Snow'"):
        load_custom_scene(labels="l.img")
    assert load_custom_scene(labels="l.img", classes={0: "Snow"}).class_ids == (0, 1, 2, 3)
    assert load_custom_scene(labels="l.img", classes={0: "Unlabelled"}).class_ids == (1, 2, 3)


def test_inspect_prints_crs_and_pixel_size(save, load_custom_scene, toy_cube):
    text = " ".join(format_scene(load_custom_scene(cube=save.tif("c.tif", toy_cube))).split())
    assert "CRS EPSG:32633 Pixel size 30 x 30" in text


def test_ground_control_points_reach_written_map(save, load_custom_scene, toy_cube):
    points = [(0, 0, 10, 50), (0, 18, 10.1, 50), (20, 0, 10, 49.9)]
    gcps = [GroundControlPoint(*point) for point in points]
    scene = load_custom_scene(cube=save.tif("c.tif", toy_cube, "EPSG:4326", None, gcps=gcps))
    write_confidence_map(Path("m.tif"), scene.cube[..., 0], scene.georeference)
    with rasterio.open("m.tif") as file:
        assert [(p.row, p.col, p.x, p.y) for p in file.gcps[0]] == points
        assert file.gcps[1] == "EPSG:4326"


def test_hdf5_neon_layout_is_understood(save, load_custom_scene, toy_cube, toy_ids):
    toy_cube[0, 0, 0] = -7
    group = "SITE/Reflectance"
    datasets = {
        "Reflectance_Data": toy_cube,
        "Metadata/Spectral_Data/Wavelength": NANOMETERS,
        "Metadata/Ancillary_Imagery/Weather_Quality_Indicator": toy_cube[..., :3],
        "Metadata/Coordinate_System/EPSG Code": b"32633",
        "Metadata/Coordinate_System/Map_Info": b"UTM, 1, 1, 366015, 5807085, 30, 30, 33, North",
    }
    attributes = {f"{group}/Reflectance_Data": {"Data_Ignore_Value": -7.0, "Scale_Factor": 1e4}}
    attributes[group] = {"Band_Window_1_Nanometers": [850, 950]}
    save.hdf5("c.h5", {f"{group}/{key}": value for key, value in datasets.items()}, attributes)
    scene = load_custom_scene(cube="c.h5", labels=save.tif("l.tif", toy_ids))
    assert scene.digest == load_custom_scene(nodata=-7, bad_bands=6).digest
    assert (scene.wavelengths, scene.value_scale) == (NANOMETERS[:5], ValueScale((1e-4,), (0,)))
    assert scene.georeference.transform == save.transform[:6]


def test_hdf5_emit_layout_is_understood(save, load_custom_scene, toy_cube):
    toy_cube[0, 0, 1] = -7
    latitudes, longitudes = np.indices((20, 18)) / 100
    datasets = {
        "reflectance": toy_cube,
        "sensor_band_parameters/wavelengths": NANOMETERS,
        "sensor_band_parameters/good_wavelengths": [0, 1, 1, 1, 1, 1],
        "location/lat": latitudes,
        "location/lon": longitudes,
    }
    save.hdf5("c.nc", datasets, {"reflectance": {"_FillValue": [-7.0]}})
    scene = load_custom_scene(cube={"path": "c.nc", "variable": "/reflectance"})
    assert scene.digest == load_custom_scene(nodata=-7, bad_bands=1).digest
    assert scene.wavelengths == NANOMETERS[1:]
    assert scene.georeference.control_points[-1] == (19.5, 17.5, 0.17, 0.19)


def test_hdf5_prisma_layout_is_understood(save, load_custom_scene, toy_cube):
    group, lines = "HDFEOS/SWATHS/PRS_L2D_HCO/Data Fields", toy_cube.transpose(0, 2, 1)
    vnir, swir = np.insert(lines[:, 2::-1], 0, 0, axis=1), lines[:, :2:-1]
    datasets = {"VNIR_Cube": vnir, "SWIR_Cube": swir, "VNIR_PIXEL_L2_ERR_MATRIX": vnir * 0}
    attributes = {
        "List_Cw_Vnir": [0, 600, 500, 400],
        "List_Cw_Swir": [900, 800, 700],
        "Epsg_Code": 32633,
        **{"L2ScaleVnirMin": 0, "L2ScaleVnirMax": 65535, "L2ScaleSwirMin": 1},
        "L2ScaleSwirMax": 1 + 2 * 65535,
        **{"Product_ULcorner_easting": 366030, "Product_ULcorner_northing": 5807070},
        **{"Product_LRcorner_easting": 366540, "Product_LRcorner_northing": 5806500},
    }
    save.hdf5("c.he5", {f"{group}/{k}": v for k, v in datasets.items()}, {"/": attributes})
    scene = load_custom_scene(cube="c.he5")
    np.testing.assert_array_equal(scene.cube, toy_cube)
    assert (scene.wavelengths, scene.value_scale.gains) == (NANOMETERS, (1, 1, 1, 2, 2, 2))
    assert scene.georeference.transform == save.transform[:6]


def save_netcdf(name, values, dimensions, attributes=(), **coordinates):
    """Write `values` with named `dimensions`. By default, y runs from south to north."""
    coordinates = {
        "y": 5807070.0 - 30 * np.arange(20)[::-1],
        "x": 366030.0 + 30 * np.arange(18),
        **coordinates,
    }
    with h5py.File(name, "w") as file:
        file.create_dataset("crs", data=0).attrs["crs_wkt"] = rasterio.CRS.from_epsg(32633).to_wkt()
        file.create_dataset("data", data=values).attrs.update(attributes)
        for axis, dimension in enumerate(dimensions.split()):
            file[dimension] = coordinates.get(dimension, np.arange(values.shape[axis]))
            file[dimension].make_scale(dimension)
            file["data"].dims[axis].attach_scale(file[dimension])
    return name


@pytest.mark.parametrize("dimensions", ["band y x", "channel y x", "time band y x"])
@pytest.mark.parametrize("mapping", ["crs", "crs: x y", ""])
def test_netcdf_south_up_cube_gets_flipped_labels(
    dimensions, mapping, save, load_custom_scene, toy_cube, toy_ids
):
    values = np.array(toy_cube[::-1].transpose(2, 0, 1), ndmin=len(dimensions.split()))
    save_netcdf("c.nc", values, dimensions, {"grid_mapping": mapping})
    scene = load_custom_scene(cube="c.nc", labels=save.tif("l.tif", toy_ids))
    np.testing.assert_array_equal(scene.cube[::-1], toy_cube)
    np.testing.assert_array_equal(scene.labels[::-1], load_custom_scene().labels)
    assert describe_scene(scene)["crs"] == ("EPSG:32633" if mapping else None)


@pytest.mark.parametrize("dimensions", ["y x", "time y x"])
def test_netcdf_south_up_labels_are_flipped(dimensions, save, load_custom_scene, toy_cube, toy_ids):
    values = np.array(toy_ids[::-1], ndmin=len(dimensions.split()))
    legend = {"flag_values": [1, 10, 14], "flag_meanings": "water corn road"}
    labels = save_netcdf("l.nc", values, dimensions, legend)
    scene = load_custom_scene(cube=save.tif("c.tif", toy_cube), labels=labels)
    assert scene.digest == load_custom_scene().digest
    assert scene.class_names == ("water", "corn", "road")


@pytest.mark.parametrize("step", [0, 1])
def test_netcdf_without_map_coordinates_has_no_grid(
    step, save, load_custom_scene, toy_cube, toy_ids
):
    save_netcdf("c.nc", toy_cube, "y x band", x=step * np.arange(18), y=step * np.arange(20))
    assert load_custom_scene(cube="c.nc", labels=save.tif("l.tif", toy_ids)).georeference is None


@pytest.mark.parametrize("bottom_up", ["YES", "NO"])
def test_netcdf_from_gdal_equals_source(bottom_up, save, load_custom_scene, toy_cube, toy_ids):
    for name, values in (("c.nc", toy_cube), ("l.nc", toy_ids)):
        options = {"driver": "netCDF", "FORMAT": "NC4", "WRITE_BOTTOMUP": bottom_up}
        rasterio.shutil.copy(save.tif("source.tif", values), name, **options)
    scene = load_custom_scene(cube="c.nc", labels="l.nc")
    assert scene.digest == load_custom_scene(labels="l.nc").digest == load_custom_scene().digest
    assert scene.georeference.transform == save.transform[:6]


@pytest.mark.parametrize("name", ["_FillValue", "data_ignore_value", "NoDataValue"])
def test_hdf5_text_attributes_are_parsed(name, save, load_custom_scene, toy_cube):
    toy_cube[0, 0, 1] = -7
    attributes = {"/": {"wavelength": str(list(NANOMETERS))}, "a/b": {name: np.bytes_("-7.0")}}
    scene = load_custom_scene(cube=save.hdf5("c.h5", {"a/b": toy_cube}, attributes))
    assert (scene.digest, scene.wavelengths) == (load_custom_scene(nodata=-7).digest, NANOMETERS)


def test_netcdf_unsigned_attribute_is_applied(load_custom_scene, toy_cube):
    cube = toy_cube.astype(np.uint16) * 7
    cube[0, 0, 0] = 65530
    attributes = {"_Unsigned": "true", "_FillValue": np.int16(-6)}
    scene = load_custom_scene(cube=save_netcdf("c.nc", cube.view(np.int16), "y x band", attributes))
    np.testing.assert_array_equal(scene.cube, np.where(cube == 65530, np.nan, cube))
