"""Applying a finished run to another cube."""

from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import softmax

from hsibench.config.workspace import list_configs
from hsibench.data.colors import resolve_class_colors
from hsibench.data.io.cubes import CubeReader
from hsibench.data.io.lazy import LazyArray
from hsibench.data.io.maps import check_map_path, write_class_map, write_confidence_map
from hsibench.data.io.paths import hash_named_file, list_primary_files, list_secondary_files
from hsibench.data.matching import TrainingCube, match_bands, match_values
from hsibench.data.reader import find_scene_spec, open_cube, wrap_array
from hsibench.data.scene import Scene, ValueScale, create_id_table
from hsibench.data.spec import load_scene_spec
from hsibench.data.transforms import ScaledCube
from hsibench.errors import UserError
from hsibench.files import check_output
from hsibench.models.sources import find_sources
from hsibench.runs.load import LoadedRun, load_run
from hsibench.runs.run import ANALYSES, PIXELS, RECORD, SOURCES, WEIGHTS


@dataclass(frozen=True)
class Prediction:
    """Maps of (rows, cols).

    Attributes:
        class_map: Class ids. No-data pixels have 0, or -1 if 0 is a class.
        confidence: The probability of that class, with NaN at no-data pixels, if requested.
    """

    class_map: NDArray[np.integer]
    confidence: NDArray[np.float32] | None


def predict_file(
    run_directory: Path,
    source: Path,
    output_path: Path,
    *,
    confidence_path: Path | None = None,
    variable: str | None = None,
    conversion: ValueScale | None = None,
    method: str | None = None,
    device: str = "auto",
) -> None:
    """Classify every pixel of a cube that has data, and write the map.

    Args:
        run_directory: A finished run, with its weights.
        source: The cube, or a scene's YAML or name.
        output_path: The class map.
        confidence_path: Where to write the probability of each pixel's class.
        variable: The cube's name, in a file with several candidates.
        conversion: From the cube's values to the training file's, in place of declared scales.
        method: The method's name or YAML, if not the workspace's method of the run's name.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
    """
    output_paths = [output_path, *([confidence_path] if confidence_path else [])]
    for path in output_paths:
        check_map_path(path)
    if confidence_path and confidence_path.resolve() == output_path.resolve():
        raise UserError(f"{output_path}: is both --out and --confidence. Give two paths.")
    run = load_run(run_directory, method, device)
    scene = run.record.scene
    for path in filter(Path.exists, output_paths):
        _check_overwrite(path, run, run_directory, source)
    with open_cube(source, variable, band_count=len(scene.usable_bands)) as reader:
        prediction = predict_cube(
            run, reader, with_confidence=confidence_path is not None, conversion=conversion
        )
    grid, names = reader.array.georeference, zip(scene.class_ids, scene.class_names, strict=True)
    colors = resolve_class_colors(scene.class_ids, scene.class_colors)
    write_class_map(output_path, prediction.class_map, dict(names), colors, grid)
    if confidence_path and prediction.confidence is not None:
        write_confidence_map(confidence_path, prediction.confidence, grid)


def predict_array(run: LoadedRun, cube: ArrayLike) -> NDArray[np.integer]:
    """The `Prediction.class_map` of `run` for `cube`, which is (rows, cols, bands).

    `cube` has either the bands of the training scene's file, or only its usable ones.
    """
    usable_bands, array = np.array(run.record.scene.usable_bands), wrap_array("cube", cube)
    if len(array.shape) == 3 and array.shape[2] in (len(usable_bands), usable_bands.sum()):
        return predict_cube(run, CubeReader(array, 2), array.shape[2] < len(usable_bands)).class_map
    with open_cube(array, band_count=len(usable_bands)) as reader:
        return predict_cube(run, reader).class_map


def predict_scene(run: LoadedRun, scene: Scene) -> NDArray[np.integer]:
    """The `Prediction.class_map` of `run` for `scene`, matched by its bands and value scale."""
    indices, band_count = np.flatnonzero(scene.usable_bands), len(scene.usable_bands)
    # For each band of the scene's file, the nearest one that `scene.cube` holds.
    nearest = np.abs(np.arange(band_count)[:, None] - indices).argmin(axis=1)
    wavelengths = None
    if scene.wavelengths:
        from scipy.interpolate import make_interp_spline

        interpolate = make_interp_spline(indices, scene.wavelengths, k=min(1, len(indices) - 1))
        wavelengths = tuple(interpolate(np.arange(band_count)).tolist())
    array = LazyArray(
        Path(scene.name),
        None,
        (*scene.labels.shape, band_count),
        lambda window: scene.cube[window[:2]].take(nearest[window[2]], axis=2),
        band_axis=2,
        wavelengths=wavelengths,
        bad_bands=tuple((np.flatnonzero(~scene.usable_bands) + 1).tolist()),
        value_scale=scene.value_scale and scene.value_scale.select(nearest),
    )
    reader = CubeReader(array, 2, detect_fill_values=False)
    # A scene that was made from the `cube` of the training scene has only its usable bands.
    usable_bands = run.record.scene.usable_bands
    is_reduced = not wavelengths and band_count == sum(usable_bands) < len(usable_bands)
    return predict_cube(run, reader, is_reduced).class_map


def predict_cube(
    run: LoadedRun,
    reader: CubeReader,
    has_usable_bands: bool = False,
    with_confidence: bool = False,
    conversion: ValueScale | None = None,
) -> Prediction:
    """Classify a cube by rows, with the scaler and the weights of `run`.

    Args:
        run: The trained method.
        reader: The cube. It is refused if its bands or values do not match the run's.
        has_usable_bands: Whether the bands that the training scene dropped are already removed.
        with_confidence: Whether to compute `Prediction.confidence`.
        conversion: As in `predict_file`.
    """
    scene, estimator = run.record.scene, run.estimator
    predict_probabilities = getattr(estimator, "predict_probabilities", None)
    training = TrainingCube(
        np.array(scene.usable_bands),
        scene.wavelengths,
        run.scaler.fill,
        scene.value_scale,
        scene.value_ranges,
    )
    band_indices = np.arange(reader.bands) if has_usable_bands else match_bands(reader, training)
    with ExitStack() as stack:
        reader.prepare_rows(stack)
        read_rows, valid_mask = match_values(reader, band_indices, training, conversion)
        image = ScaledCube(reader.rows, reader.cols, read_rows, run.scaler)
        labels = np.zeros(valid_mask.shape, np.uint8)
        confidence = np.full(valid_mask.shape, np.nan, np.float32) if with_confidence else None
        for indices, logits in estimator.predict_logits(image, valid_mask):
            labels.flat[indices] = logits.argmax(axis=1) + 1
            if confidence is not None and not predict_probabilities:
                if run.record.spec.input == "control" and np.isin(logits, (0, 1)).all():
                    raise UserError(f"{run.method.name} has no probabilities. Remove --confidence.")
                confidence.flat[indices] = softmax(logits, axis=1).max(axis=1)
        if confidence is not None and predict_probabilities:
            for indices, probabilities in predict_probabilities(image, valid_mask):
                confidence.flat[indices] = probabilities[
                    range(len(indices)), labels.flat[indices] - 1
                ]
    return Prediction(create_id_table(scene.class_ids)[labels], confidence)


def _check_overwrite(path: Path, run: LoadedRun, run_directory: Path, source: Path) -> None:
    """Refuse `path` if it is a file of the cube, of the run, of its model, or of a scene."""
    input_paths = [run_directory / name for name in (RECORD, PIXELS, WEIGHTS)]
    input_paths += [*run_directory.glob(ANALYSES), *(run_directory / SOURCES).rglob("*")]
    if spec := find_scene_spec(source):
        input_paths += spec.list_files()
    elif source.is_file():
        input_paths += [source, *list_primary_files(source), *list_secondary_files(source)]
    if run.method.is_custom:
        input_paths += find_sources(run.method).data_files
    for name in list_configs("scene"):
        with suppress(UserError):  # another scene's malformed YAML is no obstacle
            input_paths += load_scene_spec(name).list_files()
    check_output(path, input_paths)
    if hash_named_file(path) in run.record.scene.file_hashes:
        raise UserError(
            f"{path}: writing it would replace a file of the scene {run.record.spec.scene}, on "
            "which the run was trained. Choose another path."
        )
