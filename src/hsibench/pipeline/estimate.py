"""Rough time, memory and disk for a job, from the `rough` figures in its method's YAML."""

import math

from hsibench.config.resolve import flatten_settings
from hsibench.data.store import get_scene_metadata
from hsibench.runs.run import Run

START_SECONDS = 1.5  # of one core, to load and scale the scene and to write the record
PROCESS_MB = 700  # Python and PyTorch
CUDA_HOST_MB = 2500  # CUDA's libraries and the kernel compiler, in main memory
CUDA_CONTEXT_MB = 800
GRAPH_MEMORY_FACTOR = 2  # a captured step keeps its activations beside those of eager passes
RECORD_MB = 0.05
REFERENCE_PIXELS = 145 * 145  # `rough` describes Indian Pines
# A GPU's multiprocessor does the work of this many CPU cores, but no step is shorter than this.
CORES_PER_MULTIPROCESSOR, MIN_GPU_STEP_SECONDS = 1.0, 0.001


def estimate_core_seconds(run: Run, is_training: bool) -> float:
    """Return the time that one CPU core needs to train `run`, or else to predict its scene."""
    milliseconds = run.method.config.rough.ms_per_sample * _compute_relative_cost(run)
    return _count_samples(run, is_training) * milliseconds / 1000


def estimate_gpu_seconds(run: Run, is_training: bool, multiprocessor_count: int) -> float:
    """Return the same time for a GPU with `multiprocessor_count`."""
    samples = _count_samples(run, is_training)
    steps = samples / (_count_pixels(run) if run.spec.input == "scene" else run.spec.batch)
    speedup = CORES_PER_MULTIPROCESSOR * multiprocessor_count
    return steps * MIN_GPU_STEP_SECONDS + estimate_core_seconds(run, is_training) / speedup


def estimate_memory_mb(run: Run, on_gpu: bool) -> int:
    """Return the peak main memory of `run`: three copies of the cube, and a step's or CUDA's."""
    working_mb = CUDA_HOST_MB if on_gpu else _estimate_step_mb(run)
    return int(PROCESS_MB + 3 * get_cube_mb(run) + working_mb)


def estimate_gpu_memory_mb(run: Run) -> int:
    """Return the peak GPU memory of `run`."""
    step_mb = GRAPH_MEMORY_FACTOR * _estimate_step_mb(run)
    return int(CUDA_CONTEXT_MB + 2 * get_cube_mb(run) + step_mb)


def estimate_disk_mb(run: Run, keeps_weights: bool) -> float:
    """Return the size of the record of `run` and, with `keeps_weights`, of its weights."""
    weights_mb = run.method.config.rough.weights_mb * min(_compute_relative_cost(run), 1)
    return RECORD_MB + keeps_weights * weights_mb


def get_cube_mb(run: Run) -> float:
    """Return the size of the cube of `run` in float32."""
    return 4 * _count_pixels(run) * get_scene_metadata(run.scene).bands / 2**20


def _count_pixels(run: Run) -> int:
    scene = get_scene_metadata(run.scene)
    return scene.rows * scene.cols


def _count_samples(run: Run, is_training: bool) -> float:
    """Count training samples. A prediction costs about a third of one."""
    spec, scene = run.spec, get_scene_metadata(run.scene)
    if not is_training:
        return _count_pixels(run) / 3
    test_count = sum(scene.class_counts.values())
    train_count: float
    if spec.input == "scene":
        train_count = test_count = _count_pixels(run)
    elif spec.split.kind == "fixed":
        train_count = sum((scene.train_counts or {}).values())
    elif spec.split.per_class:
        train_count = spec.split.per_class * len(scene.class_counts)
    else:
        train_count = (spec.split.fraction or 0) * test_count
    return (1 if spec.input == "control" else spec.epochs) * train_count + test_count / 3


def _estimate_step_mb(run: Run) -> float:
    scene, spec = get_scene_metadata(run.scene), run.spec
    if spec.input == "scene":
        scale = min(scene.rows, spec.tile) * min(scene.cols, spec.tile) / REFERENCE_PIXELS
    else:
        scale = spec.batch / run.method.config.batch
    return run.method.config.rough.memory_mb * scale * _compute_relative_cost(run)


def _compute_relative_cost(run: Run) -> float:
    """Return the cost of a sample, relative to the method's own hyper-parameters."""
    config = run.method.config
    values, defaults = (flatten_settings(settings.model_dump()) for settings in (run.spec, config))
    exponents = {"patch": 2.0} | config.rough.grows_with
    return math.prod((values[key] / defaults[key]) ** power for key, power in exponents.items())
