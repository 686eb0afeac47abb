"""Matching a new cube to the one that a model was trained on: its bands and its value scale."""

import logging
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hsibench.data.io.cubes import CubeReader, Floats
from hsibench.data.scene import ValueRanges, ValueScale, find_valid_pixels
from hsibench.errors import UserError

SAMPLE_PIXELS = 4096
MAX_WAVELENGTH_ERROR_NM = 10
# Bands that the new cube marks as bad get the training mean, as single missing values do.
MAX_MISSING_BAND_FRACTION = 0.1
# How far the median magnitude of a cube may lie outside the range of the training scene's pixels.
MAGNITUDE_MARGIN = 3
# That range for a format-1 run, as a factor around the mean spectrum, which is all that it stores.
FORMAT_1_SPREAD = 2.5
# A mean spectrum with the training scene's shape may differ from it by at most this factor.
MIN_SHAPE_COSINE, MAX_GAIN = 0.999, 1.7

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingCube:
    """What a run stores about its cube. All but `usable_bands` cover the usable bands only."""

    usable_bands: NDArray[np.bool_]
    wavelengths: Sequence[float] | None
    mean: Floats
    value_scale: ValueScale | None
    value_ranges: ValueRanges | None


def measure_value_ranges(cube: Floats, valid_mask: NDArray[np.bool_]) -> ValueRanges:
    """The ranges of a sample of the pixels of `cube` that `valid_mask` selects."""
    spectra = cube.reshape(-1, cube.shape[2])[_sample_indices(valid_mask, SAMPLE_PIXELS)]
    values = np.column_stack([spectra, _measure_magnitudes(spectra)])
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of an all-NaN band
        percentiles = np.nan_to_num(np.nanpercentile(values, (1, 99), axis=0))
    low, high = (tuple(float(f"{value:.5g}") for value in row) for row in percentiles)
    return ValueRanges(low[:-1], high[:-1], (low[-1], high[-1]))


def match_bands(reader: CubeReader, training: TrainingCube) -> NDArray[np.intp]:
    """For each band that the model reads, the index of the same band in `reader`."""
    band_count, indices = len(training.usable_bands), np.flatnonzero(training.usable_bands)
    if reader.array.wavelengths and training.wavelengths:
        actual, expected = np.array(reader.array.wavelengths), np.array(training.wavelengths)
        spacing = np.median(np.abs(np.diff(expected))) if len(expected) > 1 else np.inf
        tolerance = min(spacing / 2, MAX_WAVELENGTH_ERROR_NM)
        if reader.bands != band_count or np.abs(actual[indices] - expected).max() > tolerance:
            indices = np.abs(actual - expected[:, None]).argmin(axis=1)
        if (errors := np.abs(actual[indices] - expected)).max() > tolerance:
            worst = errors.argmax()
            raise UserError(
                f"{reader.array}: has {reader.bands} bands with wavelengths from {actual.min():g} "
                f"to {actual.max():g} nm, but the model was trained on {band_count} from "
                f"{expected.min():g} to {expected.max():g} nm. The nearest to {expected[worst]:g} "
                f"nm is {actual[indices[worst]]:g} nm. Resample the cube to the model's bands, or "
                "train on a scene like this one."
            )
    elif reader.bands != band_count:
        if reader.array.band_axis is None and reader.array.shape[1] == band_count:
            raise UserError(
                f"{reader.array}: only its middle axis has the model's {band_count} bands. If it "
                "is rows x bands x cols, give a scene YAML with 'band_axis: middle'."
            )
        first = reader.array.shape[0]
        is_uncertain = reader.array.band_axis is None and first != reader.bands
        raise UserError(
            f"{reader.array}: has {reader.bands} bands"
            f"{f' (or {first}, if they come first)' if is_uncertain else ''}, but the model was "
            f"trained on {band_count}. Use a cube with the same bands, or train on a scene like "
            "this one."
        )
    return indices


def match_values(
    reader: CubeReader,
    band_indices: NDArray[np.intp],
    training: TrainingCube,
    conversion: ValueScale | None = None,
) -> tuple[Callable[[int, int], Floats], NDArray[np.bool_]]:
    """Check the values of a cube against the training scene's, and convert them if declared.

    Args:
        reader: The cube, after `prepare_rows`.
        band_indices: The result of `match_bands`.
        training: What the run stores.
        conversion: From the cube's values to the training file's, in place of declared scales.

    Returns:
        A function from (start, stop) rows to spectra on the training scene's scale, and the
        (rows, cols) mask of the pixels that have data.
    """
    is_identity = np.array_equal(band_indices, np.arange(reader.bands))

    def read_bands(start: int, stop: int) -> Floats:
        values = reader.read_rows(start, stop)
        return values if is_identity else values.take(band_indices, axis=2)

    valid_mask, samples = np.empty((reader.rows, reader.cols), bool), []
    for start, stop in reader.iter_row_ranges():
        values = read_bands(start, stop)
        valid_mask[start:stop] = find_valid_pixels(values)
        count = -(-SAMPLE_PIXELS * (stop - start) // reader.rows)
        spectra = values.reshape(-1, len(band_indices))
        samples.append(spectra[_sample_indices(valid_mask[start:stop], count)])
    if not valid_mask.any():
        return read_bands, valid_mask
    sample = np.concatenate(samples)
    _check_missing_bands(reader, band_indices[np.isnan(sample).all(axis=0)], len(band_indices))

    declared_scale = reader.array.value_scale and reader.array.value_scale.select(band_indices)
    scales = (conversion, None) if conversion else (declared_scale, training.value_scale)
    gain, offset = _compute_conversion(*scales)
    # Where only one file declares a scale, the other holds either physical or stored values.
    candidates = {False: sample, True: sample * gain + offset}
    should_convert = scales[0] != scales[1] and (
        bool(conversion or all(scales))
        or _measure_distance(candidates[True], training) < _measure_distance(sample, training)
    )
    if mismatch := _describe_mismatch(candidates[should_convert], training):
        raise UserError(f"{reader.array}: {mismatch}")
    if not should_convert:
        return read_bands, valid_mask
    logger.info("%s: values are converted to the training scene's scale.", reader.array)
    return lambda start, stop: read_bands(start, stop) * gain + offset, valid_mask


def _sample_indices(mask: NDArray[np.bool_], count: int) -> NDArray[np.intp]:
    """At most `count` flat indices of `mask`. A regular stride could align with a column."""
    indices = np.flatnonzero(mask)
    return np.random.default_rng(0).choice(indices, min(count, len(indices)), replace=False)


def _check_missing_bands(reader: CubeReader, indices: NDArray[np.intp], model_bands: int) -> None:
    message = (
        f"{reader.array}: {len(indices)} of the model's {model_bands} bands are bad or missing"
    )
    if len(indices) > max(1, MAX_MISSING_BAND_FRACTION * model_bands):
        raise UserError(
            f"{message}, the first being band {indices[0] + 1}. List them in 'bad_bands' of the "
            "training scene, and train again."
        )
    if len(indices):
        logger.info("%s, and get the training scene's mean.", message)


def _compute_conversion(
    source: ValueScale | None, target: ValueScale | None
) -> tuple[Floats, Floats]:
    """The gain and offset from values stored with `source` to values stored with `target`."""
    (source_gain, source_offset), (target_gain, target_offset) = (
        np.array([scale.gains, scale.offsets] if scale else [[1], [0]])
        for scale in (source, target)
    )
    gain, offset = source_gain / target_gain, (source_offset - target_offset) / target_gain
    return gain.astype(np.float32), offset.astype(np.float32)


def _measure_magnitudes(spectra: Floats) -> Floats:
    return np.asarray(np.nanmean(np.abs(spectra), axis=1), np.float32)


def _measure_distance(spectra: Floats, training: TrainingCube) -> float:
    """The absolute log ratio of the magnitude of `spectra` to the training scene's."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(
            np.abs(np.log(np.median(_measure_magnitudes(spectra)) / np.abs(training.mean).mean()))
        )


def _describe_mismatch(spectra: Floats, training: TrainingCube) -> str | None:
    """Why `spectra` cannot come from the training scene's kind of product, if that is evident.

    Each test must pass a crop that holds one class of the training scene.
    """
    has_values = ~np.isnan(spectra).all(axis=0)
    spectra, expected = spectra[:, has_values], training.mean[has_values].astype(np.float64)
    actual = np.nanmean(spectra, axis=0, dtype=np.float64)
    if _is_permutation(actual, expected):
        return (
            "its mean spectrum has the training scene's values in another order: "
            f"{actual[0]:.4g} to {actual[-1]:.4g} from the first band to the last, against "
            f"{expected[0]:.4g} to {expected[-1]:.4g}. Save the bands in the same order."
        )
    darkest, median, brightest = np.percentile(_measure_magnitudes(spectra), (1, 50, 99))
    # A dark or bright surface has another spectral shape than the scene's mean.
    actual_norm, expected_norm = np.linalg.norm(actual), np.linalg.norm(expected)
    has_same_shape = actual @ expected > MIN_SHAPE_COSINE * actual_norm * expected_norm
    is_rescaled = has_same_shape and not 1 / MAX_GAIN < actual_norm / expected_norm < MAX_GAIN
    if ranges := training.value_ranges:
        min_magnitude, max_magnitude = ranges.magnitude
        is_rescaled &= darkest < min_magnitude / 1.25 or brightest > max_magnitude * 1.25
        low, high = np.array([ranges.low, ranges.high])[:, has_values]
        medians = np.nanmedian(spectra, axis=0)
        has_outliers = np.mean((medians < 2 * low - high) | (medians > 2 * high - low)) > 0.25
    elif abs(expected.mean()) > 0.5 * (magnitude := np.abs(expected).mean()):
        min_magnitude, max_magnitude = magnitude / FORMAT_1_SPREAD, magnitude * FORMAT_1_SPREAD
        has_outliers = np.False_
    else:  # the mean of centred values tells nothing of their magnitude
        return None
    is_in_range = min_magnitude / MAGNITUDE_MARGIN <= median <= max_magnitude * MAGNITUDE_MARGIN
    if is_in_range and not (is_rescaled or has_outliers):
        return None
    return (
        f"its value scale or its bands are not the training scene's. Its band means range from "
        f"{actual.min():.4g} to {actual.max():.4g}, and the model was trained on "
        f"{expected.min():.4g} to {expected.max():.4g}. If only the unit differs, multiply the "
        "values, as `hsibench predict --scale FACTOR --offset VALUE` does. Otherwise train on a "
        "scene like this one."
    )


def _is_permutation(actual: NDArray[np.float64], expected: NDArray[np.float64]) -> bool:
    """Whether two mean spectra differ, but are nearly equal once each is sorted."""
    distance = np.linalg.norm(actual - expected)
    return bool(
        len(actual) >= 6
        and distance > 0.5 * np.linalg.norm(expected - expected.mean())
        and distance > 10 * np.linalg.norm(np.sort(actual) - np.sort(expected))
    )
