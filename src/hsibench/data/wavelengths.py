"""Band centres in nanometres, from a scene's YAML, a file that it names, or the cube's metadata."""

import io
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from hsibench.config.scene import FileRef
from hsibench.data.io import envi
from hsibench.data.io.arrays import open_arrays
from hsibench.data.io.containers import WAVELENGTH_NAME, find_arrays
from hsibench.data.io.lazy import LazyArray, filter_arrays, filter_by_name, select_array
from hsibench.data.io.paths import CONTAINER_SUFFIXES
from hsibench.data.spec import SceneSpec
from hsibench.errors import UserError, suggest_choices

# From the ultraviolet to the thermal infrared. In micrometres the range is disjoint from this.
NANOMETER_RANGE = (100, 20_000)
CENTER_HEADING = re.compile(r"wave|cent|lambda|λ|^wv?l", re.I)
NUMBER = re.compile(r"([-+]?(?:\d+[.,]?\d*|\.\d+)(?:e[-+]?\d+)?) ?(?:nm|[uµμ]m)?", re.I)
# Only where it cannot be a decimal mark: 1,001.5 or 1.001,5 or 1 001.
THOUSANDS_SEPARATOR = re.compile(r"(?<=\d)(,(?=\d{3}\.)|\.(?=\d{3},)|[\xa0\u202f](?=\d{3}\b))")


def get_wavelengths(spec: SceneSpec, cube: LazyArray, band_count: int) -> tuple[float, ...] | None:
    """The centre of each of the `band_count` bands: from `spec`, or else from `cube`."""
    values, error_context = spec.config.wavelengths, f"{spec.path}: wavelengths"
    if values is None:
        if len(cube.wavelengths or ()) != band_count:
            return None
        return _convert_to_nanometers(cube.wavelengths or (), cube.bad_bands)
    if isinstance(values, FileRef):
        error_context = str(path := spec.find_file(values))
        values = tuple(_read_wavelength_file(path, values.variable, band_count))
    if len(values) != band_count:
        raise UserError(
            f"{error_context}: {len(values)} wavelengths for {band_count} bands. "
            "Give one for each band of the cube's file, bad bands included."
        )
    if (wavelengths := _convert_to_nanometers(values)) is None:
        raise UserError(
            f"{error_context}: values from {min(values):g} to {max(values):g} are not band "
            "centres. Give them all in nanometres or all in micrometres."
        )
    return wavelengths


def _convert_to_nanometers(
    values: Sequence[float], bad_bands: Sequence[int] = ()
) -> tuple[float, ...] | None:
    """None if the `values` outside `bad_bands` are band numbers, or in neither unit."""
    if list(values) == list(range(1, len(values) + 1)):
        return None
    low, high = NANOMETER_RANGE
    for factor in (1, 1000):
        if all(low <= v * factor <= high or n in bad_bands for n, v in enumerate(values, 1)):
            return tuple(round(value * factor, 3) for value in values)
    return None


def _read_wavelength_file(path: Path, variable: str | None, band_count: int) -> Sequence[float]:
    if path.suffix.lower() in CONTAINER_SUFFIXES:
        with open_arrays(path) as arrays:
            vectors = filter_arrays(
                filter_by_name(arrays, variable, "wavelengths"),
                lambda array: array.squeezed_shape == (band_count,),
                f"a list of {band_count} wavelengths",
            )
            vector = select_array(find_arrays(vectors, WAVELENGTH_NAME) or vectors, "wavelengths")
            return vector.wavelengths or vector.read().ravel().astype(float).tolist()
    is_header = path.suffix.lower() == ".hdr"
    try:
        text = path.read_text("utf-8-sig", "surrogateescape" if is_header else "strict")
    except UnicodeDecodeError as error:
        raise UserError(
            f"{path}: is not UTF-8 text (byte {error.start}). Save it as UTF-8, which a "
            "spreadsheet calls 'CSV UTF-8'."
        ) from None
    if "wavelength" in (header := envi.parse_envi_header(text)) and "{" in header["wavelength"]:
        values = _parse_numbers(re.findall(r"[^{},\s]+", header["wavelength"]))
        return envi.scale_wavelengths(values, header.get("wavelength units", "")) or ()
    columns = _read_columns(path, text, band_count)
    cells = columns[_select_column(path, columns, variable)]
    values = _parse_numbers(cells)
    if len(values) < band_count <= len(cells):
        row, cell = next((n, cell) for n, cell in enumerate(cells, 1) if not NUMBER.fullmatch(cell))
        raise UserError(f"{path}: wavelength {row} is '{cell}'. Write a number such as 1100.5.")
    return values


def _parse_numbers(cells: Iterable[str]) -> list[float]:
    return [float(match[1].replace(",", ".")) for match in map(NUMBER.fullmatch, cells) if match]


def _read_columns(path: Path, text: str, band_count: int) -> dict[str, list[str]]:
    """The columns of `text` that hold numbers, by heading or else by position."""
    import pandas as pd

    lines = [line for line in text.splitlines() if line.strip() and not line.startswith("#")]
    data_lines = [line for line in lines if re.match(r"\W*\d", line)] or lines
    _check_decimal_commas(path, lines, data_lines)
    # pandas would infer the separator from the first line, which may be a title.
    separator = next((mark for mark in ";\t|," if mark in "".join(data_lines)), r"\s+")
    column_count = max((len(re.split(r"[;|,\s]", line)) for line in lines), default=1)
    try:
        table = pd.read_csv(
            io.StringIO("\n".join(lines)),
            sep=separator,
            names=range(column_count),
            dtype=str,
            keep_default_na=False,
        )
    except pd.errors.ParserError as error:
        raise UserError(f"{path}: is not a table ({error}). Write one wavelength a line.") from None
    table = table.fillna("").map(lambda cell: cell.strip().strip("[]{}\"' "))
    table = table.replace(THOUSANDS_SEPARATOR, "", regex=True)
    table = table[table.ne("").any(axis=1)].reset_index(drop=True)
    is_number = table.map(lambda cell: bool(NUMBER.fullmatch(cell)))
    data = table[is_number.any(axis=1)]
    if data.empty:
        raise UserError(f"{path}: holds no numbers. Save it as UTF-8, one wavelength a line.")
    if len(data) == 1 or len(data) < is_number.sum(axis=None) == band_count:  # a wrapped list
        return {"1": [cell for cell in data.to_numpy().flat if cell]}
    columns: dict[str, list[str]] = {}
    for index in data.columns[is_number.any()]:
        heading = table.at[data.index[0] - 1, index] if data.index[0] else ""
        columns[heading if heading not in ("", *columns) else str(index + 1)] = data[index].tolist()
    return columns


def _check_decimal_commas(path: Path, lines: list[str], data_lines: list[str]) -> None:
    """Refuse rows like '400,5' that neither headings nor band numbers disambiguate."""
    comma_lines = {line for line in lines if "," in line}
    if not comma_lines or comma_lines - set(data_lines):
        return
    if not all(re.fullmatch(r"\s*\d+(,\d+)?\s*", line) for line in data_lines):
        return
    if [int(line.split(",")[0]) for line in data_lines] != list(range(1, len(data_lines) + 1)):
        raise UserError(
            f"{path}: '{data_lines[0]}' could be one number or two. Write decimals with a point, "
            "or name the two columns in a first line."
        )


def _select_column(path: Path, columns: dict[str, list[str]], variable: str | None) -> str:
    if variable is not None:
        if variable not in columns:
            raise UserError(
                f"{path}: has no column '{variable}'. {suggest_choices(variable, columns)}"
            )
        return variable
    names = list(columns)
    preferences: tuple[Callable[[str], object], ...] = (
        lambda name: _convert_to_nanometers(_parse_numbers(columns[name])),
        CENTER_HEADING.search,
        lambda name: min(_parse_numbers(columns[name])) >= NANOMETER_RANGE[0],
    )
    for preference in preferences:
        names = list(filter(preference, names)) or names
    if len(names) > 1:
        raise UserError(
            f"{path}: cannot tell which column holds the band centres: {', '.join(names)}. Choose "
            f'one, as in wavelengths: {{path: {path.name}, variable: "{names[0]}"}}.'
        )
    return names[0]
