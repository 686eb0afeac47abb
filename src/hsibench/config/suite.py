"""A suite's YAML. docs/suites.md explains each key."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from hsibench.config.loading import StrictModel, parse_yaml
from hsibench.config.resolve import flatten_settings
from hsibench.config.run import Count
from hsibench.errors import suggest_choices


@dataclass(frozen=True)
class OutputKind:
    """A kind of table or figure.

    Attributes:
        builder: `module:function` under hsibench.report, which takes an `OutputContext`.
        title: The heading of an output that has no `title`.
        required_keys: The output needs one of these keys.
        optional_keys: The other keys that it takes, besides those of every kind.
        is_per_scene: It makes a file for each scene.
        is_single_seed: It shows seed 0 only.
        compares_splits: Its variants are a random and a buffered split.
        shows_methods: Its content depends on the methods, and not only on their splits.
        reads_analyses: It needs the job that reads a run's weights.
        reads_profiles: It needs the job that measures a method's cost.
    """

    builder: str
    title: str
    required_keys: tuple[str, ...] = ()
    optional_keys: tuple[str, ...] = ()
    is_per_scene: bool = False
    is_single_seed: bool = False
    compares_splits: bool = False
    shows_methods: bool = True
    reads_analyses: bool = False
    reads_profiles: bool = False

    @property
    def is_table(self) -> bool:
        return self.builder.startswith("tables.")


OUTPUT_KINDS = {
    "per_class": OutputKind(
        "tables.accuracy:build_per_class_table", "Accuracy of each class", is_per_scene=True
    ),
    "ablation": OutputKind(
        "tables.accuracy:build_ablation_table", "Ablation", ("variants",), ("window_vote",)
    ),
    "tuning": OutputKind(
        "tables.accuracy:build_tuning_table",
        "Tuning on validation pixels",
        optional_keys=("variants", "fractions", "counts"),
    ),
    "cost": OutputKind("tables.cost:build_cost_table", "Cost and accuracy", reads_profiles=True),
    "reported": OutputKind(
        "tables.reported:build_reported_table",
        "Measured and reported accuracy",
        ("paper",),
        ("window_vote",),
    ),
    "reported_classes": OutputKind(
        "tables.reported:build_reported_classes_table",
        "Measured and reported accuracy of each class",
        ("paper",),
        is_per_scene=True,
    ),
    "significance": OutputKind(
        "tables.significance:build_significance_table", "Significance", ("against",), ("test",)
    ),
    "ranks": OutputKind("tables.significance:build_ranks_table", "Ranks across scenes"),
    "leakage": OutputKind(
        "tables.splits:build_leakage_table", "Spatial leakage", compares_splits=True
    ),
    "split_counts": OutputKind(
        "tables.splits:build_split_counts_table",
        "Pixels under each split",
        is_per_scene=True,
        compares_splits=True,
        shows_methods=False,
    ),
    "maps": OutputKind(
        "figures.maps:plot_maps",
        "Classification maps",
        optional_keys=("inset", "mask_background"),
        is_per_scene=True,
        is_single_seed=True,
        reads_analyses=True,
    ),
    "tsne": OutputKind(
        "figures.maps:plot_tsne",
        "t-SNE of the features",
        is_per_scene=True,
        is_single_seed=True,
        reads_analyses=True,
    ),
    "residual_maps": OutputKind(
        "figures.maps:plot_residual_maps",
        "Residual maps",
        is_per_scene=True,
        is_single_seed=True,
        reads_analyses=True,
    ),
    "splits": OutputKind(
        "figures.maps:plot_splits",
        "Random and buffered splits",
        is_per_scene=True,
        is_single_seed=True,
        compares_splits=True,
        shows_methods=False,
    ),
    "confusion_matrix": OutputKind(
        "figures.maps:plot_confusion_matrices", "Confusion matrices", is_per_scene=True
    ),
    "training_curves": OutputKind("figures.curves:plot_training_curves", "Training curves"),
    "sensitivity": OutputKind("figures.curves:plot_sensitivity", "Sensitivity", ("grid",)),
    "accuracy_cost": OutputKind(
        "figures.curves:plot_accuracy_cost",
        "Accuracy against cost",
        optional_keys=("costs",),
        reads_profiles=True,
    ),
    "ratio_curve": OutputKind(
        "figures.curves:plot_ratio_curve",
        "Accuracy against the number of training pixels",
        ("fractions", "counts"),
    ),
    "distance": OutputKind(
        "figures.curves:plot_distance",
        "Accuracy against the distance from training pixels",
        compares_splits=True,
    ),
}
KIND_KEYS = {
    key for kind in OUTPUT_KINDS.values() for key in (*kind.required_keys, *kind.optional_keys)
}

Metric = Literal["oa", "aa", "kappa", "f1", "miou"]
Cost = Literal["params", "macs", "train_time", "test_time"]
LR_FACTOR = "lr_factor"  # in a search: multiples of each method's own learning rate
MAX_GRID_POINTS = 1000


def _parse_named_settings(value: object) -> object:
    """A list of names, or a name with nothing after its colon, means no settings."""
    if isinstance(value, list):
        return {str(name): {} for name in value}
    if isinstance(value, dict):
        return {str(name): settings or {} for name, settings in value.items()}
    return value


def _parse_names(value: object) -> object:
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else value


def _parse_values(value: object) -> object:
    """Snakemake's --config leaves the values inside braces as text."""
    if isinstance(value, dict):
        return {key: _parse_values(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_parse_values(item) for item in value]
    return parse_yaml(value, "set") if isinstance(value, str) else value


def _flatten_grid(value: object) -> object:
    return flatten_settings(value) if isinstance(value, dict) else value


def _check_grid_size(grid: dict[str, list[object]]) -> dict[str, list[object]]:
    if (size := math.prod(map(len, grid.values()))) > MAX_GRID_POINTS:
        raise ValueError(f"{size:,} grid points exceed {MAX_GRID_POINTS:,}; list fewer values")
    return grid


def _check_search(search: dict[str, list[Any]]) -> dict[str, list[Any]]:
    if split_key := next((key for key in search if key.startswith("split")), None):
        raise ValueError(
            f"{split_key} cannot be searched, since grid points must share their validation and "
            "test pixels; compare splits in an ablation's variants"
        )
    if "lr" in search and LR_FACTOR in search:
        raise ValueError(f"lr and {LR_FACTOR} both set the learning rate; remove one")
    for factor in search.get(LR_FACTOR, ()):
        if type(factor) not in (int, float) or not 0 < factor < math.inf:
            raise ValueError(f"{LR_FACTOR}: give positive numbers, not {factor!r}")
    return search


Grid = Annotated[
    dict[str, Annotated[list[Any], Field(min_length=1)]],
    BeforeValidator(_flatten_grid),
    AfterValidator(_check_grid_size),
]
Search = Annotated[Grid, AfterValidator(_check_search)]
NamedSettings = Annotated[dict[str, dict[str, Any]], BeforeValidator(_parse_named_settings)]
Index = Annotated[int, Field(ge=0)]
Seeds = Annotated[Count, Field(le=1000)]
Names = Annotated[list[str], BeforeValidator(_parse_names), Field(min_length=1)]


class SearchConfig(StrictModel):
    """The key `search`, which a suite, its entry for a method, and an output all take."""

    search: Search | None = None


class OutputConfig(SearchConfig):
    """One table or figure: a kind, drawn over scenes x methods x variants x seeds."""

    name: Annotated[str, Field(pattern=r"^[\w-]+$")]
    kind: str
    title: str | None = None
    scenes: Names | None = None
    methods: Names | None = None
    seeds: Seeds | None = None
    settings: dict[str, Any] = Field(default_factory=dict)
    metrics: list[Metric] = Field(["oa", "aa", "kappa"], min_length=1)
    leakage: bool = True
    notes: bool = True

    variants: NamedSettings = Field(default_factory=dict)
    fractions: list[float] = Field(default_factory=list)
    counts: list[Count] = Field(default_factory=list)
    grid: Annotated[Grid, Field(max_length=2)] = Field(default_factory=dict)
    against: str | None = None
    test: Literal["t", "wilcoxon", "mcnemar"] = "t"
    paper: Literal["lmamba", "mhc_hsi"] | None = None
    window_vote: bool = False
    costs: list[Cost] = Field(["params", "macs", "test_time"], min_length=1)
    inset: tuple[Index, Index, Count, Count] | None = None
    mask_background: bool = False

    @field_validator("kind")
    @classmethod
    def _check_kind(cls, kind: str) -> str:
        if kind not in OUTPUT_KINDS:
            raise ValueError(f"'{kind}' is not a choice. {suggest_choices(kind, OUTPUT_KINDS)}")
        return kind

    @model_validator(mode="after")
    def _check_kind_keys(self) -> Self:
        kind = OUTPUT_KINDS[self.kind]
        if kind.required_keys and not any(getattr(self, key) for key in kind.required_keys):
            keys = " or ".join(map(repr, kind.required_keys))
            raise ValueError(f"{self.name} is of kind {self.kind}, which needs {keys}; add it")
        given_keys = self.model_dump(include=KIND_KEYS, exclude_defaults=True).keys()
        if unused := sorted(given_keys - {*kind.required_keys, *kind.optional_keys}):
            raise ValueError(f"{self.name}: kind {self.kind} takes no '{unused[0]}'; remove it")
        if len(given := sorted(given_keys & {"variants", "fractions", "counts"})) > 1:
            raise ValueError(f"{self.name}: give '{given[0]}' or '{given[1]}', not both")
        if self.test == "mcnemar" and self.metrics[0] != "oa":
            raise ValueError(f"{self.name}: McNemar's test compares OA only; remove 'metrics'")
        return self


class SuiteConfig(SearchConfig):
    """The tables and figures of a suite, from which its runs follow."""

    title: str | None = None
    note: str = ""
    include: list[str] = Field(default_factory=list)
    seeds: Seeds = 10
    scenes: NamedSettings = Field(default_factory=dict)
    methods: NamedSettings = Field(default_factory=dict)
    settings: dict[str, Any] = Field(default_factory=dict)
    protocol: dict[str, Any] = Field(default_factory=dict)
    outputs: list[OutputConfig] = Field(default_factory=list)

    @model_validator(mode="after")
    def _check_outputs(self) -> Self:
        if not (self.include or self.outputs):
            raise ValueError("a suite needs 'outputs' or 'include'; add one")
        if self.outputs and not (self.scenes and self.methods):
            raise ValueError("a suite with outputs needs 'scenes' and 'methods'; add them")
        names = [output.name for output in self.outputs]
        if repeated := {name for name in names if names.count(name) > 1}:
            raise ValueError(f"two outputs are called '{repeated.pop()}'; rename one")
        return self


class SuiteFilter(StrictModel):
    """Which suite to make, and how to narrow it."""

    suite: str = "quick"
    outputs: Names | None = None
    scenes: Names | None = None
    methods: Names | None = None
    seeds: Seeds | None = None
    set: Annotated[dict[str, Any], BeforeValidator(_parse_values)] = Field(default_factory=dict)
