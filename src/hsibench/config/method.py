"""A method's YAML: its source, its authors' hyper-parameters, and the limits of its settings."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator

from hsibench.config.loading import StrictModel, read_yaml, validate_config
from hsibench.config.run import Input, TrainConfig
from hsibench.config.workspace import PACKAGE, find_config_path, resolve_user_path
from hsibench.errors import UserError, suggest_choices

InputLayout = Literal["image", "volume", "volume_bands_last"]
# What a constructor can be given, besides the keys under `model`.
ConstructorValue = Literal["bands", "classes", "patch", "wavelengths", "seed"]


class Constraint(StrictModel):
    """The values that one setting, or each item of a list, may take.

    Attributes:
        divides: Another setting, which must be a multiple of this one.
        as_long_as: Another list, which must have as many items as this one.
    """

    min: float | None = None
    max: float | None = None
    multiple_of: int | None = None
    one_of: list[Any] | None = None
    divides: str | None = None
    as_long_as: str | None = None

    def describe_conflict(self, value: Any, settings: Mapping[str, Any]) -> str | None:
        """How `value` must agree with another of `settings`, or None if it does."""
        if self.divides and (not value or settings[self.divides] % value):
            return f"It must divide {self.divides}, which is {settings[self.divides]}."
        if self.as_long_as and len(value) != len(other := settings[self.as_long_as]):
            return f"Give one value for each of {self.as_long_as}, which is {other}."
        return None

    def describe_violation(self, value: Any) -> str | None:
        """What is allowed instead, or None if `value` is."""
        if isinstance(value, list):
            if not value:
                return "Give at least one value."
            return next(filter(None, map(self.describe_violation, value)), None)
        if self.one_of is not None:
            valid = map(str, self.one_of)
            return None if value in self.one_of else suggest_choices(str(value), valid)
        step = self.multiple_of or 1
        too_low = self.min is not None and value < self.min
        too_high = self.max is not None and value > self.max
        if not (too_low or too_high or (self.multiple_of and value % step)):
            return None
        rules = []
        if self.min is not None:
            rules.append(f"at least {self.min:g}")
        if self.max is not None:
            rules.append(f"at most {self.max:g}")
        if self.multiple_of:
            first = -(-int(self.min or 1) // step) * step
            rules.append(f"a multiple of {step} ({first}, {first + step}, {first + 2 * step}, ...)")
        return f"It must be {' and '.join(rules)}."


class CostEstimate(StrictModel):
    """Costs at the method's own settings on Indian Pines: for planning, and shown in no table.

    Attributes:
        ms_per_sample: Of training, on one CPU core. A whole-scene method's sample is a pixel.
        memory_mb: Of a training step.
        weights_mb: On disk.
        grows_with: The power of each setting that time and memory grow with.
    """

    ms_per_sample: float = 5
    memory_mb: float = 1000
    weights_mb: float = 10
    grows_with: dict[str, float] = Field(default_factory=dict)


class MethodConfig(TrainConfig):
    """The keys of a method's YAML: these, and any setting as the method's default."""

    source: str
    title: str | None = None
    family: str = "Own"
    input: Input = "patch"
    input_layout: InputLayout = "image"
    arguments: dict[str, ConstructorValue] = Field(default_factory=dict)
    citation: str = ""
    limits: dict[str, Constraint] = Field(default_factory=dict)
    scenes: dict[str, dict[str, Any]] = Field(default_factory=dict)
    needs_wavelengths: dict[str, Any] | None = None
    rough: CostEstimate = CostEstimate()
    suites: list[str] | None = None
    dependencies: list[str] = Field(default_factory=list)
    python_path: list[str] = Field(default_factory=list)

    @field_validator("source")
    @classmethod
    def _require_class_name(cls, source: str) -> str:
        if not source.rpartition(":")[0]:
            raise ValueError("give the file and its class, as in 'my_net.py:MyNet'")
        return source

    def get_interface(self) -> dict[str, Any]:
        """The keys that decide how the class is called, where they are not the defaults."""
        return self.model_dump(include={"input_layout", "arguments"}, exclude_defaults=True)


@dataclass(frozen=True, eq=False)
class MethodSpec:
    """A method that was found and validated. Its source is hashed once for each instance.

    Attributes:
        name: The stem of its YAML file.
        path: That file.
        config: Its content.
        constructor: For a method that has no files, the class that was passed to the Python API.
    """

    name: str
    path: Path
    config: MethodConfig
    constructor: Callable[..., object] | None = None

    @property
    def title(self) -> str:
        return self.config.title or self.name

    @property
    def module(self) -> str:
        """A dotted name inside hsibench, or the path of a user's file relative to the YAML."""
        return self.config.source.rpartition(":")[0]

    @property
    def class_name(self) -> str:
        return self.config.source.rpartition(":")[2]

    @property
    def is_custom(self) -> bool:
        return self.module.endswith(".py")

    @property
    def code(self) -> Path:
        """The file that defines the class."""
        if self.is_custom:
            return resolve_user_path(self.path, self.module)
        return PACKAGE.parent.joinpath(*self.module.split(".")).with_suffix(".py")


def load_method(name: str) -> MethodSpec:
    """The method called `name`, or that of the YAML file at that path."""
    path = find_config_path("method", name)
    method = MethodSpec(path.stem, path, validate_config(MethodConfig, read_yaml(path), path))
    if not method.code.is_file():
        raise UserError(
            f"{path}: source: there is no file {method.code}. "
            "Give its path relative to the YAML, as in 'my_net.py:MyNet'."
        )
    if "split" in method.config.model_fields_set:
        raise UserError(f"{path}: split: all methods share a split. Set it in the suite instead.")
    return method


def describe_class(constructor: Callable[..., object], keys: Mapping[str, object]) -> MethodSpec:
    """The method that `constructor` builds, with `keys` in place of a YAML file."""
    if hasattr(constructor, "state_dict") and not isinstance(constructor, type):
        name = type(constructor).__name__
        raise UserError(f"Pass the class {name}, not an instance: each seed initializes its own.")
    name = getattr(constructor, "__name__", "model")
    config = validate_config(MethodConfig, {"source": f"{name}.py:{name}", **keys}, name)
    return MethodSpec(name, Path(name), config, constructor)
