from types import SimpleNamespace

import numpy as np

from hsibench.data.scene import TEST
from hsibench.runs import profile


def test_measure_test_time_with_shared_stem_is_not_extrapolated(monkeypatch):
    clock = SimpleNamespace(seconds=0)

    def predict_logits(image, pixel_mask):
        clock.seconds += pixel_mask.reshape(-1, 3, 50).any((0, 2)).sum()  # 1 s for each section
        return []

    monkeypatch.setattr(profile, "time", SimpleNamespace(perf_counter=lambda: clock.seconds))
    module = SimpleNamespace(shared_stem=abs, after_stem=abs)
    estimator = SimpleNamespace(module=module, predict_logits=predict_logits)
    setup = SimpleNamespace(split=np.full((100, 150), TEST), image=None, estimator=estimator)
    assert profile.measure_test_time(setup, SimpleNamespace(effective_patch=5)) == 3
