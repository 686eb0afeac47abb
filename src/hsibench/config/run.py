"""The settings of a run. docs/settings.md explains each."""

import json
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from hsibench.config.loading import StrictModel


def _reject_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"give a number, not {str(value).lower()}")
    return value


Count = Annotated[int, Field(ge=1), BeforeValidator(_reject_boolean)]
SplitKind = Literal["random", "count", "fixed", "buffered", "all"]
Scaling = Literal[
    "standard", "minmax", "minmax_band", "minmax_centred", "max_centred", "percentile", "none"
]
ScalingPixels = Literal["non_test", "all"]
Padding = Literal["zeros", "reflect", "symmetric"]
Augment = Literal["none", "dihedral", "flip_or_rotate"]
Input = Literal["patch", "scene", "control"]

MAX_PATCH = 63
POLYNOMIAL_POWER = 0.9
FOCAL_GAMMA = 2

# The keys that each kind of split uses, besides those of validation.
SPLIT_KEYS = {
    "random": {"fraction"},
    "count": {"per_class"},
    "buffered": {"fraction", "per_class", "gap"},
    "fixed": set(),
    "all": set(),
}
# Two ways to give one size.
SPLIT_ALTERNATIVES = (("fraction", "per_class"), ("validation", "validation_per_class"))
SPLIT_DEFAULTS = {"fraction": 0.1, "gap": 9}

# A run's id always covers these. It covers a later setting only where that departs from format 1.
FORMAT_1_SETTINGS = {
    *("method", "scene", "seed", "input", "epochs", "patch", "batch", "drop_last", "tile"),
    *("optimizer", "lr", "lr_decay", "lr_decay_every", "momentum", "weight_decay", "scaling"),
    *("pca", "padding", "augment", "select", "validate_every", "precision", "split", "model"),
}
FORMAT_1_SPLIT_SETTINGS = {"kind", "fraction", "per_class", "validation", "gap"}
# What a record without the key means. For any other later setting, that is its default.
FORMAT_1_VALUES = {"precise_batch_norm": False, "scaling_pixels": "all"}


def _parse_off_as_none(value: object) -> object:
    return None if value in (0, "none", "None", "off") else value


OptionalCount = Annotated[Count | None, BeforeValidator(_parse_off_as_none)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_reject_boolean)]


class SplitConfig(StrictModel):
    """How labelled pixels are divided. Keys that the kind does not use are None."""

    kind: SplitKind = "random"
    fraction: Annotated[float, Field(gt=0, lt=1)] | None = 0.1
    per_class: Count | None = None
    validation: Annotated[float, Field(ge=0, lt=1)] = 0.01
    validation_per_class: Count | None = None
    gap: Count | None = None

    @model_validator(mode="before")
    @classmethod
    def _fill_defaults_of_kind(cls, values: object) -> object:
        if not isinstance(values, dict):
            return values
        kind = str(values.get("kind", "random"))
        used_keys = SPLIT_KEYS.get(kind, set()) - (
            {"fraction"} if values.get("per_class") else set()
        )
        if kind == "all" or values.get("validation_per_class"):
            values = {"validation": 0.0} | values
        return values | {
            key: default if key in used_keys else None
            for key, default in SPLIT_DEFAULTS.items()
            if values.get(key) is None
        }

    @model_validator(mode="after")
    def _check_alternatives(self) -> Self:
        for keys in SPLIT_ALTERNATIVES:
            if all(getattr(self, key) for key in keys):
                raise ValueError(f"give {' or '.join(keys)}, not both")
        return self

    @property
    def has_validation(self) -> bool:
        return bool(self.validation or self.validation_per_class)


class TrainConfig(StrictModel):
    """Everything that decides a run's result, given its method's code, its scene and its seed."""

    epochs: Count = 100
    patch: Annotated[Count, Field(le=MAX_PATCH)] = 9
    batch: Count = 64
    drop_last: bool = False
    tile: Annotated[Count, Field(ge=16)] = 256
    batch_per_class: OptionalCount = None

    optimizer: Literal["adam", "adamw", "sgd"] = "adam"
    lr: Annotated[float, Field(gt=0)] = 1e-3
    scheduler: Literal["step", "cosine", "polynomial"] = "step"
    warmup_epochs: Annotated[int, Field(ge=0), BeforeValidator(_reject_boolean)] = 0
    lr_decay: Annotated[float, Field(gt=0, le=1)] = 1.0
    lr_decay_every: Count = 10
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.0
    weight_decay: Annotated[float, Field(ge=0)] = 0.0
    max_grad_norm: Annotated[NonNegative | None, BeforeValidator(_parse_off_as_none)] = None

    loss: Literal["cross_entropy", "focal"] = "cross_entropy"
    label_smoothing: Annotated[float, Field(ge=0, lt=1)] = 0.0
    class_weights: Literal["none", "balanced"] = "none"

    scaling: Scaling = "standard"
    scaling_pixels: ScalingPixels = "non_test"
    pca: OptionalCount = None
    padding: Padding = "reflect"
    augment: Augment = "none"
    mixup_alpha: NonNegative = 0.0
    noise_std: NonNegative = 0.0

    select: Literal["last", "best", "first_best"] = "last"
    validate_every: Count = 1
    validation_curve: bool = False
    early_stopping_epochs: OptionalCount = None
    precise_batch_norm: bool = True
    precision: Literal["auto", "fp32", "bf16"] = "auto"

    split: SplitConfig = SplitConfig()
    model: dict[str, Any] = Field(default_factory=dict)

    @field_validator("model")
    @classmethod
    def _require_json(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        for key, value in arguments.items():
            try:
                json.dumps(value, sort_keys=True)
            except TypeError:
                raise ValueError(
                    f"the value of '{key}' cannot be stored in a record. Give numbers, text, or "
                    "lists of them, and create other objects in the constructor"
                ) from None
        return arguments

    def describe_validation_opt_out(self) -> str | None:
        """If training validates periodically, the assignment that turns that off."""
        reasons = {
            "select=last": self.select != "last",
            "early_stopping_epochs=0": self.early_stopping_epochs,
            "validation_curve=false": self.validation_curve,
        }
        return " and ".join(assignment for assignment, is_on in reasons.items() if is_on) or None


class RunConfig(TrainConfig):
    """One method, on one scene, with one seed and its settings."""

    method: str
    scene: str
    seed: Annotated[int, Field(ge=0, lt=2**32)]
    input: Input

    @property
    def effective_patch(self) -> int | None:
        """`patch`, or None for a method that reads no patches."""
        return self.patch if self.input == "patch" else None

    def get_identity_values(self) -> dict[str, Any]:
        """The settings that a run's id hashes. Configs with equal values give equal results."""
        values = self.model_dump()
        if self.input == "control":
            del values["precise_batch_norm"]
        if self.split.kind == "buffered":
            del values["scaling_pixels"]
        values["split"] = _drop_format_1_values(
            values["split"], SplitConfig, FORMAT_1_SPLIT_SETTINGS
        )
        return _drop_format_1_values(values, RunConfig, FORMAT_1_SETTINGS)


def _drop_format_1_values(
    values: dict[str, Any], model: type[StrictModel], always_hashed: set[str]
) -> dict[str, Any]:
    return {
        key: value
        for key, value in values.items()
        if key in always_hashed
        or value != FORMAT_1_VALUES.get(key, model.model_fields[key].default)
    }
