"""The text headers of raw rasters, ENVI's and ESRI's: parsing, and the checks that GDAL omits."""

import gzip
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from hsibench.errors import UserError

# GDAL's cost grows with the square of the band count.
MAX_BANDS = 10_000
REQUIRED_ENVI_KEYS = ("samples", "lines", "bands", "data type")
INTERLEAVES = ("bsq", "bil", "bip")
KEY_CHOICES = {"interleave": INTERLEAVES, "layout": INTERLEAVES, "byte order": ("0", "1")}
# To nanometres. Nanometres and micrometres are told apart by their values, not by their unit.
UNIT_FACTORS = {
    r"angstr.*|a|å": 0.1,
    r"mm|millim.*": 1e6,
    r"cm|centim.*": 1e7,
    r"m|met(er|re)s?": 1e9,
}
NON_WAVELENGTH_UNIT = re.compile(r"wavenumber|.hz|index|cm-1", re.I)

type Header = Mapping[str, str]


def parse_envi_header(text: str) -> dict[str, str]:
    """The `key = value` fields of `text`, with keys in lower case and spaces for underscores."""
    fields = re.findall(r"^([^;=\n]+)=[ \t]*(\{[^{}]*\}|.*)", text, re.M)
    return {normalize_key(key): value.strip() for key, value in fields}


def normalize_key(key: str) -> str:
    """`key` in lower case, with spaces for underscores. GDAL accepts no other variation."""
    return key.lower().replace("_", " ").strip()


def read_header(path: Path) -> tuple[str | None, Header]:
    """The GDAL driver for the header at `path`, "ENVI", "EHdr" or None, and its fields."""
    # Free text, such as `description`, is often in a legacy encoding.
    text = path.read_text(encoding="utf-8", errors="surrogateescape")
    if text.upper().startswith("ENVI"):
        return "ENVI", parse_envi_header(text)
    fields = dict(re.findall(r"^[ \t]*(\w+)[ \t]+(\S+)", text.lower(), re.M))
    return "EHdr" if "nrows" in fields else None, fields


def split_list(value: str) -> list[str]:
    """The items of `value`, a list such as '{a, b}'."""
    return [item for item in map(str.strip, value.strip("{}[] \n").split(",")) if item]


def parse_numbers(value: str) -> tuple[float, ...]:
    """The numbers of `value`, a list such as '{1, 2.5}'; empty if any item is not a number."""
    try:
        return tuple(map(float, re.findall(r"[^{}\[\],\s]+", value)))
    except ValueError:
        return ()


def scale_wavelengths(values: Sequence[float], unit: str) -> tuple[float, ...] | None:
    """`values` in nanometres or micrometres; None if `unit` is not a length."""
    if NON_WAVELENGTH_UNIT.match(unit):
        return None
    factors = (f for pattern, f in UNIT_FACTORS.items() if re.fullmatch(pattern, unit, re.I))
    factor = next(factors, 1)
    return tuple(value * factor for value in values)


def check_band_count(path: Path, band_count: int) -> None:
    """Raise a UserError if the raster at `path` has a `band_count` over MAX_BANDS."""
    if band_count > MAX_BANDS:
        raise UserError(
            f"{path}: {band_count:,} bands are over the limit of {MAX_BANDS:,}. Check the header."
        )


def check_header(path: Path, driver: str | None, header: Header, data_suffix: str) -> None:
    """Refuse a header if GDAL would guess, or ignore, a part of it.

    Args:
        path: The header.
        driver: GDAL's driver for it.
        header: Its fields.
        data_suffix: The data file's suffix, in lower case.
    """
    if driver is None:
        raise UserError(
            f"{path}: an ENVI header starts with the word ENVI, and an ESRI header has NROWS. "
            "Save it as plain text, without a byte-order mark."
        )
    band_count = int(header.get("bands" if driver == "ENVI" else "nbands", 1))
    check_band_count(path, band_count)
    if driver == "EHdr":
        required_keys = ["byteorder"] if header.get("nbits") != "8" else []
        required_keys += ["layout"] if band_count > 1 and data_suffix != ".bil" else []
        required_keys += ["pixeltype"] if header.get("nbits") == "32" else []
    else:
        required_keys = [*REQUIRED_ENVI_KEYS, *(["interleave"] if band_count > 1 else [])]
        required_keys += ["byte order"] if header.get("data type") != "1" else []
    if missing_keys := [key for key in required_keys if not header.get(key)]:
        raise UserError(
            f"{path}: the mandatory key '{missing_keys[0]}' is missing, so the layout of the "
            "values is unknown. Add it, or export the file again."
        )
    for key, choices in KEY_CHOICES.items():
        if header.get(key, choices[0]).lower()[:3] not in choices:
            raise UserError(f"{path}: '{key} = {header[key]}' is not {' or '.join(choices)}.")
    is_band_sequential = header.get("interleave", "bsq").lower() == "bsq"
    for kind in ("minor", "major") if is_band_sequential else ("minor",):
        if _sum_frame_offsets(header, kind):
            raise UserError(
                f"{path}: '{kind} frame offsets' put extra bytes between the values, which is not "
                "supported. Export the file again without frame offsets."
            )


def check_file_size(path: Path, header: Header, shape: tuple[int, ...], item_size: int) -> None:
    """Refuse a data file whose size contradicts its header. GDAL would read zeros or noise.

    Args:
        path: The data file.
        header: Its header's fields.
        shape: (bands, rows, cols).
        item_size: The bytes of one value.
    """
    band_count, rows, cols = shape
    band_size = rows * cols * item_size
    offset = header.get("header offset", header.get("skipbytes"))
    expected = (
        int(offset or 0) + band_count * band_size + rows * _sum_frame_offsets(header, "major")
    )
    actual = path.stat().st_size
    if header.get("file compression") == "1":
        with gzip.open(path) as file:
            actual = file.seek(0, io.SEEK_END)
    # Without a declared offset, extra bytes might precede the values as well as follow them.
    if not expected <= actual < expected + (1 if offset is None else band_size):
        cause = "It is truncated, or its" if actual < expected else "Its"
        raise UserError(
            f"{path}: has {actual:,} bytes, but its header describes {expected:,} ({rows} x {cols} "
            f"x {band_count} values of {item_size} bytes). {cause} header is incomplete or belongs "
            "to another file: check 'header offset' and 'data type', or copy both again."
        )


def _sum_frame_offsets(header: Header, kind: str) -> int:
    return sum(map(int, split_list(header.get(f"{kind} frame offsets", ""))))
