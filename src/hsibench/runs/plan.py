"""From a suite to the runs behind each of its tables and figures."""

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from hsibench.config.loading import read_yaml, validate_config
from hsibench.config.method import MethodSpec, load_method
from hsibench.config.resolve import Overrides, flatten_settings
from hsibench.config.run import SplitConfig
from hsibench.config.suite import (
    LR_FACTOR,
    OUTPUT_KINDS,
    OutputConfig,
    OutputKind,
    SearchConfig,
    SuiteConfig,
    SuiteFilter,
)
from hsibench.config.workspace import find_config_path, list_configs
from hsibench.data.spec import SceneSpec, load_scene_spec
from hsibench.data.store import get_scene_metadata
from hsibench.errors import UserError, suggest_choices
from hsibench.hashing import hash_values
from hsibench.runs.preflight import check_run
from hsibench.runs.run import Run, plan_run

RANDOM, BUFFERED = "random", "buffered"  # the variants of the kinds that compare splits
# Grid points that differ only in these settings share a profile.
COST_NEUTRAL_SETTINGS = {"lr", "lr_decay", "lr_decay_every", "weight_decay", "label_smoothing"}


@dataclass(frozen=True)
class RunGroup:
    """The runs of a method and a variant on a scene.

    Attributes:
        variant: Its name; empty in an output without variants.
        overrides: The variant's settings, with dotted keys.
        search: The values of each searched setting that the method reads; usually empty.
        grid: For each grid point, a run for each seed. Without a search there is one point.
    """

    variant: str
    overrides: Overrides
    search: Mapping[str, Sequence[object]]
    grid: tuple[tuple[Run, ...], ...]

    @cached_property
    def runs(self) -> tuple[Run, ...]:
        return tuple(itertools.chain.from_iterable(self.grid))

    @property
    def method(self) -> MethodSpec:
        return self.runs[0].method

    @property
    def scene(self) -> SceneSpec:
        return self.runs[0].scene

    @property
    def seed_count(self) -> int:
        return len(self.grid[0])

    @property
    def profiled_runs(self) -> tuple[Run, ...]:
        """For each grid point, the run whose profile gives its cost."""
        first_by_cost: dict[str, Run] = {}
        return tuple(
            first_by_cost.setdefault(run.spec.model_dump_json(exclude=COST_NEUTRAL_SETTINGS), run)
            for run, *_ in self.grid
        )


@dataclass(frozen=True)
class OutputPlan:
    """One table or figure.

    Attributes:
        name: Its file's stem.
        selector: The name that `outputs` selects it by, which leaves out the scene.
        config: Its entry in the suite.
        suite_title: The title of that suite, which may be an included one.
        note: The note of that suite.
        groups: By scene, method, then variant.
    """

    name: str
    selector: str
    config: OutputConfig
    suite_title: str
    note: str
    groups: tuple[RunGroup, ...]

    @property
    def kind(self) -> OutputKind:
        return OUTPUT_KINDS[self.config.kind]


@dataclass(frozen=True)
class SuitePlan:
    """Everything that a suite makes. Every grid point is planned: the report selects among them."""

    name: str
    title: str
    selection: SuiteFilter
    outputs: tuple[OutputPlan, ...]

    @property
    def groups(self) -> list[RunGroup]:
        return [group for output in self.outputs for group in output.groups]

    @cached_property
    def runs(self) -> list[Run]:
        return self._list_runs(lambda _: True)

    @cached_property
    def profiled_runs(self) -> list[Run]:
        """The runs whose cost an output shows."""
        outputs = (output for output in self.outputs if output.kind.reads_profiles)
        return _deduplicate_runs(run for o in outputs for g in o.groups for run in g.profiled_runs)

    @cached_property
    def plotted_runs(self) -> list[Run]:
        """The runs whose maps or features a figure may show."""
        return self._list_runs(lambda output: output.kind.reads_analyses)

    @cached_property
    def analyzed_runs(self) -> list[Run]:
        """The runs whose maps, features or window vote may be shown, if their weights are kept."""
        return self._list_runs(lambda o: o.kind.reads_analyses or o.config.window_vote)

    def _list_runs(self, predicate: Callable[[OutputPlan], bool]) -> list[Run]:
        outputs = filter(predicate, self.outputs)
        return _deduplicate_runs(run for o in outputs for group in o.groups for run in group.runs)


def plan_suite(selection: SuiteFilter) -> SuitePlan:
    """Load the suite of `selection` and those that it includes, and validate every run."""
    path = find_config_path("suite", selection.suite)
    suites = dict(_load_suites(path))
    prefixes = {part: "" if part == path else f"{part.stem}_" for part in suites}
    selectors = [prefixes[part] + output.name for part in suites for output in suites[part].outputs]
    _require_members(str(path), "outputs", selection.outputs, selectors)
    planner = _Planner(selection, suites.values())
    outputs = [
        o for part in suites for o in planner.plan_outputs(part, suites[part], prefixes[part])
    ]
    if not outputs:
        raise UserError(f"{path}: no table or figure is left for these methods. Choose others.")
    first_by_name: dict[str, OutputPlan] = {}
    for output in outputs:
        # Some file systems ignore case.
        if (first := first_by_name.setdefault(output.name.casefold(), output)) is not output:
            sources = (
                f"two scenes of the output {output.selector}"
                if first.selector == output.selector
                else f"the outputs {first.selector} and {output.selector}"
            )
            raise UserError(
                f"{path}: {sources} would both write files named {output.name}. Rename one."
            )
    return SuitePlan(path.stem, suites[path].title or path.stem, selection, tuple(outputs))


def check_plan(plan: SuitePlan) -> None:
    """Raise `UserError` if a scene lacks what a run or an output of `plan` needs."""
    for output in plan.outputs:
        for run, *_ in (point for group in output.groups for point in group.grid):
            check_run(run)
        metadata = get_scene_metadata(output.groups[0].scene)
        check_inset(output, metadata.rows, metadata.cols)


def check_inset(output: OutputPlan, row_count: int, column_count: int) -> None:
    """Raise `UserError` if the `inset` of `output` exceeds `row_count` or `column_count`."""
    top, left, height, width = output.config.inset or (0, 0, 0, 0)
    if top + height > row_count or left + width > column_count:
        raise UserError(
            f"{output.selector}: inset [{top}, {left}, {height}, {width}] extends beyond the "
            f"{row_count} x {column_count} pixels of {output.groups[0].scene.name}. Give [top row, "
            "left column, height, width] inside the scene."
        )


def _load_suites(path: Path, parents: Sequence[Path] = ()) -> Iterator[tuple[Path, SuiteConfig]]:
    if path in parents:
        raise UserError(f"{parents[-1]}: include: {path.stem} includes itself. Remove it.")
    suite = validate_config(SuiteConfig, read_yaml(path), path)
    yield path, suite
    for name in suite.include:
        yield from _load_suites(find_config_path("suite", name), [*parents, path])


class _Planner:
    def __init__(self, selection: SuiteFilter, suites: Collection[SuiteConfig]) -> None:
        self.selection = selection
        self.load_method = cache(load_method)
        self.load_scene = cache(load_scene_spec)
        self.listed_methods = {name for suite in suites for name in suite.methods}
        self.listed_scenes = {name for suite in suites for name in suite.scenes}
        methods = map(self.load_method, list_configs("method"))
        self.custom_methods = [method for method in methods if method.is_custom]
        for name in selection.methods or ():
            self.load_method(name)

    def plan_outputs(self, path: Path, suite: SuiteConfig, prefix: str) -> Iterator[OutputPlan]:
        for key, load in (("methods", self.load_method), ("scenes", self.load_scene)):
            for name in getattr(suite, key):
                try:
                    load(name)
                except UserError as error:
                    raise UserError(f"{path}: {key}: {error}") from None
        # A custom model joins every suite, unless its YAML names some.
        custom_names = [
            method.name
            for method in self.custom_methods
            if method.config.suites is None or path.stem in method.config.suites
        ]
        members = list(dict.fromkeys([*suite.methods, *custom_names]))
        listed_methods = {*self.listed_methods, *custom_names}
        suite_methods = _filter_names(members, self.selection.methods, listed_methods)
        suite_scenes = _filter_names(suite.scenes, self.selection.scenes, self.listed_scenes)
        for output in suite.outputs:
            error_context, selector = f"{path}: {output.name}", prefix + output.name
            if selector not in (self.selection.outputs or [selector]):
                continue
            _require_members(error_context, "scenes", output.scenes, suite.scenes)
            _require_members(error_context, "methods", output.methods, members)
            if output.against:
                compared = output.methods or members
                _require_members(error_context, "against", [output.against], compared)
            methods = [
                n for n in dict.fromkeys(output.methods or suite_methods) if n in suite_methods
            ]
            scenes = [n for n in dict.fromkeys(output.scenes or suite_scenes) if n in suite_scenes]
            scenes = scenes or suite_scenes[:1]
            if output.against and not (output.against in methods and len(methods) > 1):
                continue
            is_per_scene = OUTPUT_KINDS[output.kind].is_per_scene
            for file_scenes in [[name] for name in scenes] if is_per_scene else [scenes]:
                groups = tuple(
                    group
                    for scene, method in itertools.product(file_scenes, methods)
                    for group in self._plan_groups(error_context, suite, output, scene, method)
                )
                if groups:
                    name = f"{selector}_{groups[0].scene.name}" if is_per_scene else selector
                    title = suite.title or path.stem
                    yield OutputPlan(name, selector, output, title, suite.note, groups)

    def _plan_groups(
        self,
        error_context: str,
        suite: SuiteConfig,
        output: OutputConfig,
        scene_name: str,
        method_name: str,
    ) -> Iterator[RunGroup]:
        method, scene = self.load_method(method_name), self.load_scene(scene_name)
        seed_count = min(self.selection.seeds or suite.seeds, output.seeds or 2**32)
        seeds = range(1 if OUTPUT_KINDS[output.kind].is_single_seed else seed_count)
        method_settings = dict(suite.methods.get(method_name, {}))
        method_search = validate_config(
            SearchConfig,
            {"search": method_settings.pop("search", None)},
            f"{error_context}: {method_name}",
        )
        search = _merge_searches([suite, method_search, output], error_context)
        layers = [
            suite.protocol if method.config.input == "patch" else {},
            suite.settings,
            suite.scenes.get(scene_name, {}),
            method_settings,
            output.settings,
            self.selection.set,
        ]

        def plan(*last_layers: Overrides) -> Run:
            return plan_run(method, scene, *layers, *last_layers, error_context=error_context)

        for variant, overrides in _list_variants(output, lambda: plan().spec.split).items():
            fixed_keys = {*flatten_settings(self.selection.set), *overrides}
            fixed_keys |= {LR_FACTOR} if "lr" in fixed_keys else set()
            grid = {key: values for key, values in search.items() if key not in fixed_keys}
            own_lr = _get_own_learning_rate(method, scene_name, method_settings)
            runs_by_settings: dict[str, Run] = {}
            for point in _expand_grid(grid):
                if factor := point.pop(LR_FACTOR, None):
                    # Rounded, so that 0.1 x 0.003 is the same run as lr=0.0003.
                    point["lr"] = float(f"{factor * own_lr:.12g}")
                run = plan(point, overrides)
                runs_by_settings.setdefault(hash_values(run.spec.get_identity_values()), run)
            runs = list(runs_by_settings.values())
            if any(run.spec.split.kind == "all" for run in runs):
                raise UserError(
                    f"{error_context}: split.kind=all leaves no test pixels, so its runs cannot "
                    "enter a table. Use it with `hsibench train`."
                )
            if len(runs) > 1:
                _require_validation_pixels(runs[0].spec.split, error_context)
            yield RunGroup(
                variant,
                overrides,
                {key: values for key, values in grid.items() if _is_varied(key, runs)},
                tuple(tuple(run.replace_settings(seed=seed) for seed in seeds) for run in runs),
            )


def _list_variants(
    output: OutputConfig, get_split: Callable[[], SplitConfig]
) -> dict[str, dict[str, Any]]:
    """Return the settings of each variant of `output`, whose own split is `get_split()`."""
    if output.fractions:
        return {f"{100 * f:g}%": {"split.fraction": f} for f in sorted(output.fractions)}
    if output.counts:
        return {f"{n} per class": {"split.per_class": n} for n in sorted(output.counts)}
    if output.grid:
        return {
            ", ".join(f"{key}={value}" for key, value in point.items()): point
            for point in _expand_grid(output.grid)
        }
    if OUTPUT_KINDS[output.kind].compares_splits:
        if per_class := get_split().per_class:
            return {
                RANDOM: {"split.kind": "count"},
                BUFFERED: {"split.kind": BUFFERED, "split.per_class": per_class},
            }
        return {kind: {"split.kind": kind} for kind in (RANDOM, BUFFERED)}
    return {name: flatten_settings(one) for name, one in output.variants.items()} or {"": {}}


def _merge_searches(configs: Iterable[SearchConfig], error_context: str) -> dict[str, list[object]]:
    """Merge by key, later `configs` winning. An empty search cancels those before it."""
    merged: dict[str, list[object]] = {}
    for search in (config.search for config in configs if config.search is not None):
        replaced = {"lr", LR_FACTOR} if {"lr", LR_FACTOR} & set(search) else set()
        kept = {key: values for key, values in merged.items() if key not in replaced}
        merged = kept | search if search else {}
    return validate_config(SearchConfig, {"search": merged}, error_context).search or {}


def _expand_grid(grid: Mapping[str, Sequence[object]]) -> list[dict[str, Any]]:
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def _get_own_learning_rate(method: MethodSpec, scene: str, method_settings: Overrides) -> float:
    """Return `lr` of the suite's entry for `method`, or else of its YAML."""
    own_lr = (dict(method.config) | method.config.scenes.get(scene, {}) | dict(method_settings))[
        "lr"
    ]
    # Resolving the run refuses NaN, and so a value that is no number.
    return own_lr if isinstance(own_lr, int | float) else math.nan


def _is_varied(key: str, runs: Sequence[Run]) -> bool:
    key = "lr" if key == LR_FACTOR else key
    values = [flatten_settings(run.spec.model_dump())[key] for run in runs]
    return any(value != values[0] for value in values)


def _require_validation_pixels(split: SplitConfig, error_context: str) -> None:
    if not split.has_validation:
        raise UserError(
            f"{error_context}: search selects on validation pixels, and the split has none. "
            "Raise split.validation, or remove search."
        )


def _deduplicate_runs(runs: Iterable[Run]) -> list[Run]:
    return list({run.id: run for run in runs}.values())


def _filter_names(
    members: Iterable[str], selected: Sequence[str] | None, listed: set[str]
) -> list[str]:
    """Return the `members` that are `selected`, then the selected names that are not `listed`."""
    if selected is None:
        return list(members)
    added = [name for name in dict.fromkeys(selected) if name not in listed]
    return [name for name in members if name in selected] + added


def _require_members(
    error_context: str, key: str, names: Sequence[str] | None, members: Collection[str]
) -> None:
    for name in names or ():
        if name not in members:
            raise UserError(
                f"{error_context}: {key}: '{name}' is not in the suite's list. "
                + suggest_choices(name, members)
            )
