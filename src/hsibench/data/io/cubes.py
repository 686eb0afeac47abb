"""Reading a cube as float32 (rows, cols, bands), whole or by rows, with NaN for missing values."""

import itertools
import math
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import IO

import numpy as np
import psutil
from numpy.typing import NDArray

from hsibench.data.io.lazy import LazyArray, Window, format_shape, wrap_read_errors
from hsibench.errors import UserError

BAND_AXES = {"first": 0, "middle": 1, "last": 2}
TILE_VALUES = 2**21
# A file stored in taller blocks would be decoded many times over if it were read by rows.
MAX_BLOCK_ROWS = 8

# Values that products use for "missing", often without declaring them.
NEGATIVE_FILL_VALUES = (-1e10, -(2**31), -999999, -99999, -32768, -32767, -9999, -8888, -999, -99)
DECIMAL_FILL_VALUES = (-9999.99, -9999.9, -999.99, -999.9, -99.99, -99.9)
POSITIVE_FILL_VALUES = (9999, 32767, 65535, 99999, 999999, 2**31 - 1, 2**32 - 1, 1e10)
FILL_VALUES = np.array(  # rounded to float32, as the cube is
    NEGATIVE_FILL_VALUES + DECIMAL_FILL_VALUES + POSITIVE_FILL_VALUES, np.float32
).tolist()
MAX_MAGNITUDE = 1e19  # beyond it are only fill values, such as 1e20 and -3.4e38
MIN_FLAT_BANDS = 5  # with fewer, a measured spectrum can be 0 in every band
# int16 values from -16384 to -1, when stored as uint16, lie between this and 65535.
MIN_WRAPPED_VALUE = 2**16 - 2**14

type Floats = NDArray[np.float32]


class CubeReader:
    """An open cube. Declared no-data values, infinities and bad bands read as NaN.

    Two undeclared encodings are decoded too, after one pass over the values: fill values, and
    negative values that were stored as uint16.

    Args:
        array: A 3-D array.
        band_axis: The index of its band axis.
        nodata: Missing values, besides those that `array` declares.
        bad_bands: Band numbers from 1, besides those that `array` declares.
        detect_fill_values: False if only declared values are missing.

    Attributes:
        shape: (rows, cols, bands).
        bad_band_mask: (bands,).
        decoded_band_mask: (bands,), where an undeclared encoding has changed a value so far.
    """

    def __init__(
        self,
        array: LazyArray,
        band_axis: int,
        nodata: Sequence[float] = (),
        bad_bands: Sequence[int] = (),
        detect_fill_values: bool = True,
    ) -> None:
        self.array = array
        self._axes = (*(axis for axis in range(3) if axis != band_axis), band_axis)
        self.shape = tuple(array.shape[axis] for axis in self._axes)
        self.rows, self.cols, self.bands = self.shape
        block_shape = array.block_shape or (1, 1, 1)
        self._block_shape = [min(block_shape[axis], array.shape[axis]) for axis in self._axes]
        if max(bad_bands, default=0) > self.bands:
            raise UserError(
                f"{array}: has {self.bands} bands, but 'bad_bands' names band {max(bad_bands)}. "
                "Use this file's band numbers."
            )
        self.bad_band_mask = np.isin(np.arange(1, self.bands + 1), [*bad_bands, *array.bad_bands])
        self.decoded_band_mask = np.zeros(self.bands, bool)
        self._nodata = [*nodata, *array.nodata]
        self._detect_fill_values = detect_fill_values
        self._extreme_values: set[float] = set()
        self._row_copy: tuple[IO[bytes], list[tuple[Window, int]]] | None = None

    def read_all(self) -> Floats:
        """Read the whole cube, with little memory beyond its own."""
        # Training holds the cube and its scaled copy.
        required, available = 2 * 4 * math.prod(self.shape), psutil.virtual_memory().total
        if required > available:
            raise UserError(
                f"{self.array}: training on {format_shape(self.shape)} values needs "
                f"{required / 2**30:.1f} GiB, and this machine has {available / 2**30:.1f}. Crop "
                "the scene to its labels; `hsibench predict` then streams the whole of it."
            )
        with wrap_read_errors(self.array.path):
            cube = np.empty(self.shape, np.float32)
        for window, values in self._scan_tiles():
            cube[window] = values
        for start, stop in self.iter_row_ranges():
            self._decode(cube[start:stop])
        return cube

    def prepare_rows(self, stack: ExitStack) -> None:
        """Make the one pass over the cube that `read_rows` requires.

        A cube that is not stored by rows is copied to a temporary file, until `stack` closes.
        """
        if self._block_shape[0] <= MAX_BLOCK_ROWS:
            for _ in self._scan_tiles():
                pass
            return
        offsets = []
        try:
            file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            for window, values in self._scan_tiles():
                offsets.append((window, file.tell()))
                file.write(values.data)
            file.flush()
        except OSError as error:
            raise UserError(
                f"{self.array}: cannot write a temporary copy ({error.strerror}). "
                f"Set TMPDIR to a directory with {4 * math.prod(self.shape):,} bytes free."
            ) from None
        self._row_copy = file, offsets

    def read_rows(self, start: int, stop: int) -> Floats:
        """Read `cube[start:stop]`, in time and memory proportional to the number of rows."""
        start, stop, _ = slice(start, stop).indices(self.rows)
        if self._row_copy is None:
            window = slice(start, stop), slice(0, self.cols), slice(0, self.bands)
            return self._decode(self._read_window(window))
        file, offsets = self._row_copy
        values = np.empty((stop - start, self.cols, self.bands), np.float32)
        for (rows, cols, bands), offset in offsets:
            first, last = max(start, rows.start), min(stop, rows.stop)
            if first < last:
                part = values[first - start : last - start, cols, bands]
                file.seek(offset + (first - rows.start) * part[0].nbytes)
                part[:] = np.frombuffer(file.read(part.nbytes), np.float32).reshape(part.shape)
        return self._decode(values)

    def iter_row_ranges(self) -> Iterator[tuple[int, int]]:
        """Yield (start, stop) rows that cover the cube, about TILE_VALUES values at a time."""
        height = max(1, TILE_VALUES // (self.cols * self.bands))
        for start in range(0, self.rows, height):
            yield start, min(start + height, self.rows)

    def _scan_tiles(self) -> Iterator[tuple[Window, Floats]]:
        """Yield windows of whole blocks with their values, and collect the extreme values."""
        steps = list(self._block_shape)
        for axis in (2, 1, 0):
            repeats = max(1, TILE_VALUES // math.prod(steps))
            steps[axis] = min(self.shape[axis], steps[axis] * repeats)
        slices = [
            [slice(start, min(start + step, length)) for start in range(0, length, step)]
            for length, step in zip(self.shape, steps, strict=True)
        ]
        for window in itertools.product(*slices):
            values = self._read_window(window)
            self._extreme_values |= _find_extreme_values(values)
            yield window, values

    def _read_window(self, window: Window) -> Floats:
        file_window = tuple(window[self._axes.index(axis)] for axis in range(3))
        raw = self.array.read(file_window).transpose(self._axes)
        with np.errstate(over="ignore"):
            values = raw.astype(np.float32, order="C")
            is_missing = ~np.isfinite(values)  # NaN too: its bit patterns vary
            for nodata in self._nodata:
                is_missing |= values == np.float32(nodata)
        is_missing[..., self.bad_band_mask[window[2]]] = True
        values[is_missing] = np.nan
        return values

    def _decode(self, values: Floats) -> Floats:
        """Decode, in place, whole spectra that `_read_window` gave."""
        is_wrapped, fill_values = _infer_encoding(self._extreme_values)
        if is_wrapped:
            values[mask := values >= MIN_WRAPPED_VALUE] -= 2**16
            self.decoded_band_mask |= mask.any(axis=(0, 1))
        if self._detect_fill_values:
            if self.bands >= MIN_FLAT_BANDS:
                values[_find_flat_pixels(values)] = np.nan
            for fill_value in fill_values:
                values[mask := values == fill_value] = np.nan
                self.decoded_band_mask |= mask.any(axis=(0, 1))
        return values


def list_band_axes(array: LazyArray, stated_axis: str | None) -> list[int]:
    """The axes of `array` that may be its bands, given the YAML's `band_axis` as `stated_axis`."""
    if len(array.shape) != 3:
        return []
    if array.band_axis is not None:
        return [array.band_axis]
    return [BAND_AXES[stated_axis]] if stated_axis else [0, 2]


def _is_fill_value(value: float) -> bool:
    return value in FILL_VALUES or MAX_MAGNITUDE < abs(value) < math.inf


def _find_extreme_values(values: Floats) -> set[float]:
    """The few of `values` from which `_infer_encoding` can judge the whole cube."""

    def find_above(limit: float) -> float:
        return float(values.min(where=values > limit, initial=np.inf))

    def find_below(limit: float) -> float:
        return float(values.max(where=values < limit, initial=-np.inf))

    lows, highs = [float(np.fmin.reduce(values, None))], [float(np.fmax.reduce(values, None))]
    if MIN_WRAPPED_VALUE <= highs[0] < 2**16:
        highs += [find_above(MIN_WRAPPED_VALUE - 1), find_below(MIN_WRAPPED_VALUE)]
    for extremes, find_next in ((lows, find_above), (highs, find_below)):
        while _is_fill_value(extremes[-1]) and len(extremes) < 8:
            extremes.append(find_next(extremes[-1]))
    return set(filter(math.isfinite, lows + highs))


def _infer_encoding(extreme_values: set[float]) -> tuple[bool, list[float]]:
    """Whether negative values were wrapped to uint16, and the fill values in use.

    Both are recognized by an empty interval, which measurements do not have: between 32768 and
    MIN_WRAPPED_VALUE, or between a fill value and half of it.
    """
    negatives = {value - 2**16 for value in extreme_values if value >= MIN_WRAPPED_VALUE}
    others = {value for value in extreme_values if value < MIN_WRAPPED_VALUE}
    is_wrapped = (
        bool(others and negatives - {-1})  # 65535 alone is a fill value
        and all(value.is_integer() and value < 0 for value in negatives)
        and all(0 <= value < 2**15 for value in others)
        # Noise around 0 gives small negative values, which a few bright pixels would not imitate.
        and (max(negatives) >= -4096 or min(negatives) in FILL_VALUES)
    )
    values = others | negatives if is_wrapped else extreme_values
    measured = [value for value in values if not _is_fill_value(value)]
    fill_values = [
        fill_value
        for fill_value in filter(_is_fill_value, values)
        if all(value / fill_value < 0.5 for value in measured)
    ]
    return is_wrapped, fill_values


def _find_flat_pixels(values: Floats) -> NDArray[np.bool_]:
    """The pixels that have one value in every band, which is 0, negative or a fill value."""
    probe = values[..., values.shape[2] // 2]
    mask = ~(probe > 0) | np.isin(probe, FILL_VALUES)
    low, high = (extreme.reduce(values[mask], axis=1) for extreme in (np.fmin, np.fmax))
    mask[mask.copy()] = (low == high) & ((low <= 0) | np.isin(low, FILL_VALUES))
    return mask
