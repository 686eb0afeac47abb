"""The common form of an array in any file format: its metadata, and a function that reads it."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hsibench.data.scene import Georeference, ValueScale
from hsibench.errors import UserError, suggest_choices

# A hundred times Houston 2013, and more than a whole airborne flight line.
MAX_VALUES = 10**10
MAX_LISTED_ARRAYS = 30

type Window = tuple[slice, ...]
type Predicate = Callable[[LazyArray], bool]


@dataclass(frozen=True)
class LazyArray:
    """One array of a file, of which only the header has been read.

    Attributes:
        path: The file.
        variable: The array's name, in formats that hold several.
        shape: In the axis order of the program that wrote it.
        load: Reads one slice for each axis, in the file's dtype.
        block_shape: The unit in which the file is decoded; None if any window is cheap.
        band_axis: The index of the band axis, where the file determines it.
        nodata: The values that the file declares as missing.
        wavelengths: Band centres in nanometres or micrometres.
        bad_bands: The numbers, from 1, of the bands that the file marks as bad.
        georeference: The pixel grid's map coordinates.
        value_scale: The declared conversion to physical values. It is not applied.
        class_names: For a label map, by class id.
        class_colors: For a label map, "#rrggbb" by class id.
        has_class_ids: False if the ids are only the positions of named regions in the file.
        priority: Among the arrays of a file that fit a role, the highest is selected.
        is_revised: Whether the readers of record format 1 gave other values for this file.
    """

    path: Path
    variable: str | None
    shape: tuple[int, ...]
    load: Callable[[Window], NDArray[np.generic]]
    block_shape: tuple[int, ...] | None = None
    band_axis: int | None = None
    nodata: tuple[float, ...] = ()
    wavelengths: tuple[float, ...] | None = None
    bad_bands: tuple[int, ...] = ()
    georeference: Georeference | None = None
    value_scale: ValueScale | None = None
    class_names: Mapping[int, str] = field(default_factory=dict)
    class_colors: Mapping[int, str] = field(default_factory=dict)
    has_class_ids: bool = True
    priority: int = 0
    is_revised: bool = False

    @classmethod
    def from_values(cls, path: Path, variable: str | None, values: NDArray[np.generic]) -> Self:
        """Wrap `values`, which are in memory. `path` and `variable` name them in messages."""
        return cls(path, variable, values.shape, values.__getitem__)

    def __str__(self) -> str:
        return f"{self.path}, variable '{self.variable}'" if self.variable else str(self.path)

    @property
    def squeezed_shape(self) -> tuple[int, ...]:
        """The shape without axes of length 1."""
        return tuple(length for length in self.shape if length != 1)

    def read(self, window: Window | None = None) -> NDArray[Any]:
        """Read `window`, or the whole array."""
        with wrap_read_errors(self.path):
            values = self.load(window or tuple(slice(0, length) for length in self.shape))
        if values.dtype.kind not in "biuf":
            raise UserError(f"{self}: holds {values.dtype} values. Save it as real numbers.")
        return values


@contextmanager
def wrap_read_errors(path: Path) -> Iterator[None]:
    """Convert any exception that a format library raises for `path` to a UserError."""
    try:
        yield
    except UserError:
        raise
    except MemoryError:
        raise UserError(
            f"{path}: does not fit in memory. Crop the scene, or use a machine with more."
        ) from None
    except Exception as error:
        cause = " ".join(str(error.__cause__ or error).split()).rstrip(".")
        raise UserError(
            f"{path}: is truncated, damaged or not what its suffix says ({cause}). "
            "Copy or download it again."
        ) from None


def format_shape(shape: Sequence[int]) -> str:
    """Format `shape` as '145 x 145 x 200'."""
    return " x ".join(map(str, shape))


def check_size(error_context: object, shape: Sequence[int]) -> None:
    """Raise a UserError that starts with `error_context` if `shape` exceeds MAX_VALUES."""
    if math.prod(shape) > MAX_VALUES:
        raise UserError(
            f"{error_context}: {format_shape(shape)} is over the limit of {MAX_VALUES:,} values. "
            "Check the header, or cut the scene into tiles."
        )


def filter_arrays(
    arrays: Sequence[LazyArray], predicate: Predicate, expected: str
) -> Sequence[LazyArray]:
    """The `arrays` of one file that satisfy `predicate`, which `expected` describes.

    A single array is returned in any case, so that the caller can name its exact mismatch.
    """
    if len(arrays) == 1:
        return arrays
    if matches := list(filter(predicate, arrays)):
        return matches
    raise UserError(
        f"{arrays[0].path}: none of its arrays is {expected}: {_format_arrays(arrays)}. "
        "Check that this is the right file, or save the array in that shape."
    )


def filter_by_name(
    arrays: Sequence[LazyArray], variable: str | None, key: str
) -> Sequence[LazyArray]:
    """The array called `variable`, or all `arrays` if that is None. `key` is the YAML key."""
    if variable is None:
        return arrays
    path, by_name = arrays[0].path, {array.variable: array for array in arrays if array.variable}
    if not by_name:
        raise UserError(f"{path}: holds one unnamed array. Remove 'variable' from '{key}'.")
    if (name := variable.lstrip("/")) not in by_name:
        raise UserError(f"{path}: has no array '{variable}'. {suggest_choices(name, by_name)}")
    return [by_name[name]]


def select_array(candidates: Sequence[LazyArray], key: str) -> LazyArray:
    """The one of `candidates` with the highest priority. `key` is the YAML key."""
    priority = max(array.priority for array in candidates)
    first, *others = (array for array in candidates if array.priority == priority)
    if others:
        raise UserError(
            f"{first.path}: cannot tell which variable is meant for '{key}': "
            f"{_format_arrays([first, *others])}. Choose one in the scene YAML, as in "
            f"'{key}: {{path: {first.path.name}, variable: {first.variable}}}'."
        )
    return first


def _format_arrays(arrays: Sequence[LazyArray]) -> str:
    by_size = sorted(arrays, key=lambda array: -math.prod(array.shape))
    items = [f"{array.variable} ({format_shape(array.shape)})" for array in by_size]
    if len(items) > MAX_LISTED_ARRAYS:
        items[MAX_LISTED_ARRAYS:] = [f"and {len(items) - MAX_LISTED_ARRAYS} more"]
    return ", ".join(items)
