"""The input of a table's or figure's builder: its series in display order, and their names."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from hsibench.config.resolve import flatten_settings
from hsibench.config.suite import OutputConfig
from hsibench.runs.plan import BUFFERED, RANDOM, OutputPlan
from hsibench.runs.store import RunSeries, RunStore

TRANSDUCTIVE_MARK, DEPARTURE_MARK, REDUCED_EPOCHS_MARK = "†", "‡", "§"
METRIC_TITLES = {"oa": "OA", "aa": "AA", "kappa": "Kappa", "f1": "F1", "miou": "mIoU"}
SPLIT_TITLES = {RANDOM: "Random split", BUFFERED: "Buffered split"}
NOT_RUN = "not run"


@dataclass(frozen=True)
class OutputContext:
    """An output with its stored runs.

    Attributes:
        plan: The output.
        series: By scene, then method and variant. Methods follow the output's `methods`, or else
            are grouped by family with the controls last.
        suite_methods: The names of the whole suite's methods, which fix each one's plot style.
    """

    plan: OutputPlan
    series: Sequence[RunSeries]
    suite_methods: Sequence[str]

    @classmethod
    def load(cls, plan: OutputPlan, store: RunStore, suite_methods: Sequence[str]) -> OutputContext:
        series = store.collect_series(plan)
        if not plan.config.methods:
            scenes = deduplicate(one.scene.name for one in series)
            families = deduplicate(one.method.config.family for one in series)
            series.sort(
                key=lambda one: (
                    scenes.index(one.scene.name),
                    one.is_control,
                    families.index(one.method.config.family),
                )
            )
        return cls(plan, series, suite_methods)

    @property
    def config(self) -> OutputConfig:
        return self.plan.config

    @property
    def heading(self) -> str:
        title = self.config.title or self.plan.kind.title
        return f"{title}, {self.series[0].scene.title}" if self.plan.kind.is_per_scene else title

    @cached_property
    def series_by_scene(self) -> list[list[RunSeries]]:
        return list(group_by(self.series, lambda series: series.scene.name).values())

    @cached_property
    def has_untested_classes(self) -> bool:
        return any(None in r.metrics.per_class for series in self.series for r in series.records)

    @cached_property
    def variant_keys(self) -> list[str]:
        """The settings that the output's variants set."""
        return deduplicate(key for group in self.plan.groups for key in group.overrides)

    def with_series(self, series: Iterable[RunSeries]) -> OutputContext:
        return replace(self, series=list(series))

    def keep_one_series_per_split(self) -> OutputContext:
        """Keep the method with the most runs, since all methods share each split."""
        by_split = group_by(self.series, lambda series: series.variant).values()
        return self.with_series(max(group, key=lambda one: len(one.runs)) for group in by_split)

    def get_label(self, series: RunSeries) -> str:
        """Return the method's title, with the marks that the notes explain."""
        marks = {
            TRANSDUCTIVE_MARK: self.config.notes and series.spec.input == "scene",
            DEPARTURE_MARK: self.config.notes and self.find_departures(series),
            REDUCED_EPOCHS_MARK: series.reduced_epochs,
        }
        return series.method.title + "".join(mark for mark, applies in marks.items() if applies)

    def find_departures(self, series: RunSeries) -> dict[str, tuple[object, object]]:
        """Return (value, the method's own value) for `pca` and each `model.*` that differs.

        Settings that a variant or a search varies are left out.
        """
        own_settings = get_own_settings(series)
        return {
            key: (value, own_settings[key])
            for key, value in flatten_settings(
                {"pca": series.spec.pca, "model": series.spec.model}
            ).items()
            if value != own_settings[key]
            and key not in {*self.variant_keys, *series.group.search}
            and not is_location(series)
        }


def get_own_settings(series: RunSeries) -> dict[str, Any]:
    """Return what the YAML of the method of `series` sets for its scene, with dotted keys."""
    config = series.method.config
    preset = config.scenes.get(series.scene.name, {})
    settings = flatten_settings(dict(config)) | flatten_settings(preset)
    return settings | {"pca": settings["pca"] or None}


def is_location(series: RunSeries) -> bool:
    """Return whether `series` is of the control that measures leakage and reads no spectrum."""
    return series.method.module == "hsibench.models.location"


def get_class_names(scene_series: Sequence[RunSeries]) -> dict[int, str]:
    """Return the name of each class id, ascending, of the one scene of `scene_series`."""
    scene = scene_series[0].scene
    for record in (record for series in scene_series for record in series.records):
        ids = record.scene.class_ids
        # Renaming a class retrains nothing, so the YAML's names are newer than a record's.
        is_list = not scene.class_names and len(scene.config.classes) in (len(ids), max(ids))
        names = scene.resolve_class_names(ids) if is_list else record.scene.class_names
        return {i: scene.class_names.get(i, name) for i, name in zip(ids, names, strict=True)}
    return {i: name for i, name in sorted(scene.class_names.items()) if i or scene.has_class_zero}


def group_by[Value, Key: Hashable](
    values: Iterable[Value], key: Callable[[Value], Key]
) -> dict[Key, list[Value]]:
    """Group `values` by `key`, in the order of each group's first member."""
    groups = defaultdict(list)
    for value in values:
        groups[key(value)].append(value)
    return dict(groups)


def group_by_method(series: Iterable[RunSeries]) -> list[list[RunSeries]]:
    """Return the `series` of each method."""
    return list(group_by(series, lambda one: one.method.name).values())


def deduplicate[Key: Hashable](values: Iterable[Key]) -> list[Key]:
    """Return each of `values` once, in order."""
    return list(dict.fromkeys(values))


def join_names(names: Iterable[str], conjunction: str = "and") -> str:
    """Join `names` as in "a, b and c"."""
    *others, last = names
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def join_titles(series: Iterable[RunSeries]) -> str:
    """Join the titles of the methods of `series`, each once."""
    return join_names(deduplicate(one.method.title for one in series))


def format_count(count: int, noun: str) -> str:
    """Format `count` and `noun` as in "1 run" and "2 runs"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_percent(fraction: float) -> str:
    """Format `fraction` as in "0.5%"."""
    return f"{100 * fraction:g}%"
