"""File suffixes, sidecar files and checksums. Planning uses this, so it imports no NumPy."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from hsibench.errors import UserError
from hsibench.hashing import hash_values

RAW_SUFFIXES = ("", ".img", ".dat", ".raw", ".bsq", ".bil", ".bip", ".bin", ".envi", ".hyspex")
IMAGE_DRIVERS = {".tif": "GTiff", ".tiff": "GTiff", ".png": "PNG"}
HDF5_SUFFIXES = (".h5", ".hdf5", ".he5", ".hdf", ".nc", ".nc4")
CONTAINER_SUFFIXES = (".mat", ".npy", ".npz", *HDF5_SUFFIXES)
VECTOR_SUFFIXES = (".gpkg", ".shp", ".geojson", ".json")
SELF_CONTAINED_SUFFIXES = (*CONTAINER_SUFFIXES, *VECTOR_SUFFIXES, ".txt", ".csv")
SHAPEFILE_SIDECAR_SUFFIXES = (".shx", ".dbf", ".prj", ".cpg")
RASTER_SIDECAR_SUFFIXES = (".prj", ".wld", ".tfw", ".tifw", ".pgw", ".blw", ".clr")


def find_header(data_path: Path) -> Path | None:
    """The ENVI or ESRI header of the raster at `data_path`."""
    names = [f"{data_path.name}.hdr", f"{data_path.stem}.hdr"]
    return next(iter(_find_siblings(data_path, names)), None)


def find_data_file(path: Path) -> Path:
    """The file that holds the pixels: `path` itself, unless that is a header."""
    if len(candidates := _list_data_files(path)) == 1:
        return candidates[0]
    cause = (
        f"could describe {' or '.join(file.name for file in candidates)}"
        if candidates
        else f"has no data file beside it, such as {path.stem}.img"
    )
    raise UserError(f"{path}: this header {cause}. Name the data file instead.")


def list_primary_files(path: Path) -> list[Path]:
    """The data file of `path`, then its raw-format header, GDAL metadata and mask."""
    if len(_list_data_files(path)) != 1:  # a header alone can still give wavelengths
        return [path]
    data_path = find_data_file(path)
    suffix = data_path.suffix.lower()
    if suffix in SELF_CONTAINED_SUFFIXES:
        return [data_path]
    header = None if suffix in IMAGE_DRIVERS else find_header(data_path)
    gdal_files = _find_siblings(data_path, [f"{data_path.name}.aux.xml", f"{data_path.name}.msk"])
    return [data_path, *([header] if header else []), *gdal_files]


def list_secondary_files(path: Path) -> list[Path]:
    """The other files that are read with `path`: world files, projections, attribute tables."""
    data_path = list_primary_files(path)[0]
    suffix = data_path.suffix.lower()
    if suffix == ".shp":
        return _find_by_suffix(data_path, SHAPEFILE_SIDECAR_SUFFIXES)
    if suffix == ".gpkg":  # holds uncommitted edits while a GIS has the file open
        return [f for f in _find_siblings(data_path, [f"{data_path.name}-wal"]) if f.stat().st_size]
    if suffix in SELF_CONTAINED_SUFFIXES:
        return []
    header = find_header(data_path) if suffix in IMAGE_DRIVERS else None
    return [*([header] if header else []), *_find_by_suffix(data_path, RASTER_SIDECAR_SUFFIXES)]


def hash_file(path: Path, algorithm: str = "sha256") -> str:
    """The hexadecimal digest of the bytes at `path`."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, algorithm).hexdigest()
    except OSError as error:
        raise UserError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None


def hash_named_file(path: Path, sha256: str | None = None) -> str:
    """A hash of the name and the bytes of `path`. Pass `sha256` if it is already known."""
    return hash_values(path.name, sha256 or hash_file(path))


def _list_data_files(path: Path) -> list[Path]:
    if path.suffix.lower() != ".hdr":
        return [path]
    return _find_by_suffix(path, RAW_SUFFIXES) or _find_by_suffix(path, (".tif", ".tiff"))


def _find_by_suffix(path: Path, suffixes: Sequence[str]) -> list[Path]:
    return _find_siblings(path, [path.stem + suffix for suffix in suffixes])


def _find_siblings(path: Path, names: Sequence[str]) -> list[Path]:
    """The files beside `path` that have one of `names`, case-insensitively, as GDAL finds them."""
    files = sorted(path.parent.iterdir())
    return [f for name in names for f in files if f.name.lower() == name.lower() and f.is_file()]
