"""The job that measures a method's cost: its size, and its time on this machine."""

import time
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from hsibench.config.run import RunConfig
from hsibench.data.scene import TEST
from hsibench.data.store import load_scene
from hsibench.models.protocols import HasSharedStem
from hsibench.runs.experiment import PreparedRun, prepare_run
from hsibench.runs.records import Environment, ProfileRecord, Seconds
from hsibench.training.timing import measure_median_time

if TYPE_CHECKING:
    from hsibench.runs.run import Run

TEST_SECONDS = 3.0  # beyond about this, the test's time is extrapolated from a part of its pixels
WARM_UP_PIXELS = 64


def profile_run(run: Run, device: str) -> ProfileRecord:
    """Measure the cost of the method of `run` on `device`."""
    setup = prepare_run(run.method, run.spec, load_scene(run.scene), device)
    timer = partial(measure_median_time, seconds=0.5, timeout=10.0)
    cost = setup.estimator.measure_cost(setup.data, timer)
    test_seconds = measure_test_time(setup, run.spec)
    pixel_count = setup.split.size if run.spec.input == "scene" else np.sum(setup.split == TEST)
    return ProfileRecord(
        id=run.id,
        code=run.code,
        spec=run.spec,
        environment=Environment.describe(setup.estimator.get_device_info()),
        params=cost.params,
        macs=cost.macs,
        scan_macs=cost.scan_macs,
        uncounted=list(cost.uncounted),
        train_ms_per_sample=1000 * cost.seconds_per_sample,
        predict_ms_per_sample=1000 * test_seconds / pixel_count,
        seconds=Seconds(train=cost.seconds, test=test_seconds),
    )


def measure_test_time(setup: PreparedRun, config: RunConfig) -> float:
    """The seconds that the estimator of `setup` takes for all test pixels under `config`."""
    test_indices = np.flatnonzero(setup.split == TEST)

    def time_prediction(pixel_count: int) -> float:
        pixel_mask = np.zeros(setup.split.shape, dtype=bool)
        pixel_mask.flat[test_indices[:pixel_count]] = True
        start = time.perf_counter()
        for _ in setup.estimator.predict_logits(setup.image, pixel_mask):
            pass
        return time.perf_counter() - start

    time_prediction(WARM_UP_PIXELS)
    # A shared stem runs once for each section of a strip, so its time is not linear in the pixels.
    has_shared_stem = isinstance(getattr(setup.estimator, "module", None), HasSharedStem)
    if has_shared_stem or not config.effective_patch:
        return time_prediction(len(test_indices))
    # A line through two points, since reading and scaling a strip takes a fixed time.
    count, seconds = WARM_UP_PIXELS, time_prediction(WARM_UP_PIXELS)
    fixed_seconds = seconds
    while count < len(test_indices) and seconds < fixed_seconds + TEST_SECONDS / 4:
        count = min(4 * count, len(test_indices))
        seconds = time_prediction(count)
    if count >= len(test_indices):
        return seconds
    slope = (seconds - fixed_seconds) / (count - WARM_UP_PIXELS)
    return seconds + slope * (len(test_indices) - count)
