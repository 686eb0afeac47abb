"""Adding an analysis to a finished run's directory."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from hsibench.data.scene import TEST
from hsibench.data.spec import SceneSpec
from hsibench.data.store import load_scene
from hsibench.errors import UserError
from hsibench.runs import analysis
from hsibench.runs.identity import get_analysis_filename
from hsibench.runs.integrity import measure_agreement, read_pixels
from hsibench.runs.load import load_run

# Below this the weights do not give the run's predictions. Rounding alone can flip several percent
# of the pixels of a barely trained network.
MIN_RECOMPUTED_AGREEMENT = 0.9


def analyze_run(
    run_directory: Path, scene_spec: SceneSpec, method: str | None = None, device: str = "auto"
) -> Path:
    """Write the maps and features that figures need, and return the file's path.

    Args:
        run_directory: A finished run, with its weights.
        scene_spec: The scene that it was trained on.
        method: The method's name or YAML, if not the workspace's method of the run's name.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
    """
    run, scene = load_run(run_directory, method, device), load_scene(scene_spec)
    if scene.digest != run.record.scene.digest:
        raise UserError(
            f"{run_directory} was not trained on {scene_spec.path} as it is now. Use `hsibench "
            "predict` for another scene."
        )
    pixels = read_pixels(run_directory, run.record)
    result = analysis.compute_analysis(run, scene, pixels)
    if (agreement := measure_agreement(result.prediction, pixels)) < MIN_RECOMPUTED_AGREEMENT:
        raise UserError(
            f"{run_directory}: its weights now give only {agreement:.0%} of its test predictions. "
            f"Check that {run.method.code} is deterministic in evaluation mode and that the files "
            "that it reads are unchanged, or train again."
        )
    # The map must show the predictions that were scored, whatever device it was made on.
    prediction = np.where(pixels.split == TEST, pixels.prediction, result.prediction)
    path = run_directory / get_analysis_filename()
    replace(result, prediction=prediction, run_id=np.array(run.record.id)).write(path)
    return path
