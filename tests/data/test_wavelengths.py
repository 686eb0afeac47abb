from pathlib import Path

import numpy as np
import pytest

from hsibench.errors import UserError

NM = (400.5, 470.0, 550.25, 650.0, 1650.75, 2200.5)
MICROMETERS = [0.4005, 0.47, 0.55025, 0.65, 1.65075, 2.2005]
TEXTS = {
    "column": "\n".join(map(str, MICROMETERS)),
    "row": " ".join(map(str, NM)),
    "wrapped list": "[400.5, 470, 550.25,\n 650, 1650.75,\n 2200.5]",
    "with units": "\n".join(f"{value} nm" for value in NM),
    "table": "band,fwhm,centre\n" + "".join(f"{n},9.5,{v}\n" for n, v in enumerate(NM, 1)),
    "table without headings": "".join(f"{n}\t{v}\t9.5\n" for n, v in enumerate(NM)),
    "spreadsheet": "\ufeffMy sensor\r\n\r\nBand;Wavelength\r\n"
    + "".join(f"{n};{v}\r\n".replace(".", ",") for n, v in enumerate(MICROMETERS, 1)),
    "thousands separators": "".join(f'{n},"{v:,}"\n' for n, v in enumerate(NM, 1)),
    "ENVI header": "ENVI\nbands = 6\nwavelength = {400.5, 470, 550.25,\n650, 1650.75, 2200.5}",
}


@pytest.mark.parametrize("given", [list(NM), MICROMETERS, np.array(MICROMETERS, np.float32)])
def test_wavelengths_either_unit_gives_nanometers(given, load_custom_scene):
    assert load_custom_scene(wavelengths=given).wavelengths == NM


@pytest.mark.parametrize("file_format", TEXTS)
def test_wavelengths_text_file_gives_same_values(file_format, load_custom_scene):
    Path("w.csv").write_bytes(TEXTS[file_format].encode())
    assert load_custom_scene(wavelengths="w.csv").wavelengths == NM


def test_wavelengths_from_header_cover_usable_bands(save, load_custom_scene, toy_cube):
    extra = f"wavelength units = Micrometers\nwavelength = {{{str(MICROMETERS)[1:-1]}}}"
    assert (
        load_custom_scene(cube=save.envi("c.img", toy_cube, extra=extra), bad_bands=1).wavelengths
        == NM[1:]
    )


def test_wavelengths_band_numbers_in_header_are_ignored(save, load_custom_scene, toy_cube):
    header = save.envi("c.img", toy_cube, extra="wavelength = {1, 2, 3, 4, 5, 6}")
    assert load_custom_scene(cube=header).wavelengths is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("400,5\n470\n550,25\n650\n1650,75\n2200,5", "'400,5' could be one number or two"),
        (TEXTS["table"].replace("470.0", "n/a"), "wavelength 2 is 'n/a'"),
        ("low,high\n" + "400.5,410.5\n" * 6, "which column holds the band centres: low, high"),
        ("band,wavelength\n", "holds no numbers"),
    ],
)
def test_wavelengths_ambiguous_file_is_refused(text, message, load_custom_scene):
    Path("w.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        load_custom_scene(wavelengths="w.csv")


def test_wavelengths_variable_selects_column(load_custom_scene):
    Path("w.csv").write_text("low,high\n" + "".join(f"{v - 5},{v}\n" for v in NM))
    assert load_custom_scene(wavelengths={"path": "w.csv", "variable": "high"}).wavelengths == NM


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"wavelengths": NM}, (3, 2, 1)),
        ({"wavelengths": NM, "bad_bands": 1}, (2, 1, 0)),
        ({"display_bands": [6, 4, 1], "bad_bands": 2}, (4, 2, 0)),
        ({}, (4, 3, 1)),
    ],
)
def test_display_bands_index_usable_bands(keys, expected, load_custom_scene):
    assert load_custom_scene(**keys).display_bands == expected


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_wavelengths_other_encoding_is_refused(encoding, load_custom_scene):
    Path("w.csv").write_text("Wellenlänge\n" + TEXTS["column"], encoding)
    with pytest.raises(UserError, match="is not UTF-8 text"):
        load_custom_scene(wavelengths="w.csv")


def test_wavelengths_header_without_data_file_is_read(load_custom_scene):
    Path("sensor.hdr").write_text(TEXTS["ENVI header"])
    assert load_custom_scene(wavelengths="sensor.hdr").wavelengths == NM
    with pytest.raises(UserError, match="has no data file beside it"):
        load_custom_scene(cube="sensor.hdr")
