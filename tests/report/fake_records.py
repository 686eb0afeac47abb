"""Fake records for a plan: real splits and scores, with noisy labels for predictions."""

import zlib

import numpy as np

from hsibench.data.scene import TEST, TRAIN, UNUSED, VALIDATION, Scene
from hsibench.data.splits import make_split
from hsibench.metrics import compute_confusion_matrix, compute_metrics, measure_leakage
from hsibench.runs import records
from hsibench.runs.identity import get_analysis_filename
from hsibench.runs.run import PIXELS, RECORD

ENVIRONMENT = records.Environment(
    device="cpu",
    hardware="Test CPU",
    threads=2,
    precision="fp32",
    scan_backend=None,
    versions={},
    commit=None,
)
STREAMS = ("FULL", "VIS")


def create_labels(rows=60, cols=48):
    """Classes 2, 5 and 9 as broad stripes, and class 11 too small to outlast a gap."""
    labels = np.array([2, 5, 9], np.int16)[3 * np.arange(rows) // rows, None].repeat(cols, axis=1)
    labels[:, -1] = 0
    labels[:3, :3] = 11
    return labels


class RecordWriter:
    """Writes records under `root` for scenes given as {name: label map}."""

    def __init__(self, root, label_maps, streams=STREAMS):
        self.root, self.label_maps, self.streams = root, label_maps, streams
        self.splits = {}
        root.mkdir(parents=True, exist_ok=True)

    def write_plan(self, plan):
        analyzed_ids = {run.id for run in plan.analyzed_runs if run.spec.seed == 0}
        for run in plan.runs:
            pixels = self.write_run(run)
            if run.id in analyzed_ids:
                self.write_analysis(run, pixels)
        for run in plan.profiled_runs:
            self.write_profile(run)

    def write_run(self, run, error_rate=None):
        """`error_rate` is the fraction of pixels with a random class; by default, the method's."""
        labels, spec = self.label_maps[run.spec.scene], run.spec
        ids, split = self._get_split(run)
        test = split == TEST
        prediction = np.where(test, self._predict(run, error_rate), 0)
        confusion = compute_confusion_matrix(labels[test], prediction[test], ids)
        roles = {"train": TRAIN, "validation": VALIDATION, "test": TEST, "unused": UNUSED}
        counts = {
            name: np.bincount(labels[split == role], minlength=ids[-1] + 1)[ids].tolist()
            for name, role in roles.items()
        }
        records.RunRecord(
            **self._get_common_fields(run),
            scene=records.SceneInfo(
                title=run.scene.title,
                digest=str(zlib.crc32(labels.tobytes())),
                rows=labels.shape[0],
                cols=labels.shape[1],
                usable_bands=[True],
                wavelengths=None,
                class_ids=ids,
                class_names=[f"Recorded {class_id}" for class_id in ids],
            ),
            metrics=compute_metrics(confusion),
            confusion=confusion.tolist(),
            counts=records.Counts(**counts),
            leakage=measure_leakage(labels, split, spec.patch if spec.input == "patch" else None),
            fit=_create_history(spec),
            seconds=records.Seconds(train=1, test=1),
        ).write(self.root / run.directory / RECORD)
        pixels = records.PixelMaps(split, prediction, labels)
        pixels.write(self.root / run.directory / PIXELS)
        return pixels

    def write_analysis(self, run, pixels):
        """The vote is perfect, and map i is highest on the i-th class."""
        labels, rng = pixels.labels, np.random.default_rng(0)
        ids = np.array(self._get_split(run)[0])
        embedded = np.repeat(ids, 0 if run.spec.input == "control" else 20)
        centers = 8 * rng.normal(size=(ids[-1] + 1, 2))
        pairs = [f"{a}→{b}" for a in self.streams for b in self.streams]
        names = pairs if run.spec.input == "scene" else []
        maps = [0.2 + 0.1 * (labels == ids[i % len(ids)]) for i in range(len(names))]
        records.Analysis(
            prediction=self._predict(run, None),
            vote=labels,
            false_colour=rng.integers(60, 200, (ids[-1] + 1, 3), np.uint8)[labels],
            embedding=centers[embedded] + rng.normal(size=(len(embedded), 2)),
            embedded_labels=embedded,
            maps=np.array(maps, np.float32).reshape(-1, *labels.shape),
            map_names=np.array(names, dtype=str),
            run_id=np.array(run.id),
        ).write(self.root / run.directory / get_analysis_filename())

    def write_profile(self, run, **changes):
        size = None if run.spec.input == "control" else 1000 + _hash_text(run.method.name) % 10**6
        values = {
            "params": size,
            "macs": size and 81 * size,
            "scan_macs": 0,
            "uncounted": [],
            "train_ms_per_sample": 1,
            "predict_ms_per_sample": 1,
            "seconds": records.Seconds(train=(size or 50) / 700, test=(size or 50) / 9000),
        }
        profile = records.ProfileRecord(**self._get_common_fields(run) | values | changes)
        profile.write(self.root / run.get_profile_path(profile.environment.device))

    def _get_common_fields(self, run):
        return {"id": run.id, "code": run.code, "spec": run.spec, "environment": ENVIRONMENT}

    def _predict(self, run, error_rate):
        labels, ids = self.label_maps[run.spec.scene], self._get_split(run)[0]
        if error_rate is None:
            error_rate = 0.02 + _hash_text(run.method.name) % 100 / 400
            error_rate *= (
                2 if run.spec.split.gap else (0.1 / (run.spec.split.fraction or 0.1)) ** 0.3
            )
        rng = np.random.default_rng(_hash_text(run.spec.model_dump_json()))
        wrong = (rng.random(labels.shape) < error_rate) | (labels == 0)
        return np.where(wrong, rng.choice(ids, labels.shape), labels).astype(labels.dtype)

    def _get_split(self, run):
        key = run.spec.scene, run.spec.split, run.spec.seed
        if key not in self.splits:
            labels = self.label_maps[run.spec.scene]
            ids = np.unique(labels[labels > 0]).tolist()
            scene = Scene(
                name=run.spec.scene,
                title=run.scene.title,
                cube=np.zeros((*labels.shape, 1), np.float32),
                labels=np.searchsorted([0, *ids], labels).astype(np.int16),
                class_ids=tuple(ids),
                class_names=tuple(map(str, ids)),
                usable_bands=np.ones(1, bool),
                wavelengths=None,
                display_bands=(0, 0, 0),
                fixed_split=None,
            )
            self.splits[key] = ids, make_split(scene, run.spec.split, run.spec.seed)
        return self.splits[key]


def _create_history(spec):
    rng = np.random.default_rng(_hash_text(spec.model_dump_json()))
    if spec.input == "control":
        return records.TrainingHistory(validation_oa=rng.uniform(50, 90))
    decay = np.exp(-np.arange(spec.epochs) / (10 + _hash_text(spec.method) % 20))
    losses = decay * rng.uniform(1.8, 2.2, spec.epochs)
    scores = (95 - 30 * losses).tolist()
    if not spec.validation_curve:
        scores[:-1] = [None] * (spec.epochs - 1)
    return records.TrainingHistory(
        epoch=spec.epochs, validation_oa=scores[-1], losses=losses.tolist(), validation_oas=scores
    )


def _hash_text(text):
    return zlib.crc32(text.encode())
