"""From a method's hyper-parameters and layers of overrides to the settings of one run."""

from collections.abc import Iterable, Mapping
from typing import Any

from hsibench.config.loading import parse_yaml, validate_config
from hsibench.config.method import MethodSpec
from hsibench.config.run import SPLIT_ALTERNATIVES, SPLIT_KEYS, SplitConfig, TrainConfig
from hsibench.errors import UserError, suggest_choices

Overrides = Mapping[str, Any]

# Settings of the default loss, which a network's own `objectives` would ignore.
LOSS_SETTINGS = ("loss", "label_smoothing", "class_weights", "mixup_alpha")
NO_VALIDATION = {"select": "last", "early_stopping_epochs": None, "validation_curve": False}

# Settings that a kind of method never reads. They keep the method's own value, so that a suite's
# protocol can be imposed on all methods without giving equal runs different identities.
UNUSED_SETTINGS = {
    "patch": {"tile", "batch_per_class"},
    "scene": {"patch", "batch", "drop_last", "padding", "augment"},
    "control": set(TrainConfig.model_fields)
    - {"scaling", "scaling_pixels", "pca", "split", "model"},
}


def flatten_settings(nested: Overrides) -> dict[str, Any]:
    """`nested` with dotted keys: `{split: {gap: 9}}` becomes `{split.gap: 9}`."""
    flat = {}
    for key, value in nested.items():
        if key in ("split", "model") and isinstance(value, Mapping):
            flat.update({f"{key}.{inner}": item for inner, item in value.items()})
        else:
            flat[str(key)] = value
    return flat


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Read the KEY=VALUE arguments of a command line, `assignments`."""
    overrides = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise UserError(f"--set {assignment}: write KEY=VALUE, as in --set epochs=10.")
        overrides[key.strip()] = parse_yaml(value, f"--set {assignment}")
    return overrides


def resolve_config(
    method: MethodSpec,
    scene: str,
    *layers: Overrides,
    has_fixed_split: bool = False,
    error_context: str = "",
) -> TrainConfig:
    """The method's hyper-parameters, then its preset for the scene, then each layer in turn.

    Args:
        method: Whose hyper-parameters to start from.
        scene: The scene's name.
        layers: Overrides with dotted keys; later ones win.
        has_fixed_split: Whether the scene has training and test maps, which are then the default.
        error_context: The file or option that the layers came from, for messages.
    """
    error_context = f"{error_context}: {method.name}" if error_context else method.name
    values = flatten_settings(
        method.config.model_dump(include=set(TrainConfig.model_fields) - {"split"})
    )
    flat_layers = list(map(flatten_settings, (method.config.scenes.get(scene, {}), *layers)))
    known = {*values, *(f"split.{key}" for key in SplitConfig.model_fields)}
    for layer in flat_layers:
        for key, value in layer.items():
            if key not in known:
                raise UserError(
                    f"{error_context}: unknown setting '{key}'. {suggest_choices(key, known)}"
                )
            if key.startswith("model."):
                values[key] = _coerce_to_default_type(values[key], value, f"{error_context}: {key}")
            elif key in values and key not in UNUSED_SETTINGS[method.config.input]:
                values[key] = value
    split_layers = (_get_section(layer, "split") for layer in flat_layers)
    split = resolve_split(
        *split_layers,
        has_fixed_split=has_fixed_split,
        error_context=f"{error_context} on {scene}" if scene else error_context,
    )

    if values["scheduler"] != "step":  # so that no record or caption states a decay that is unused
        del values["lr_decay"], values["lr_decay_every"]
    # The method's own epoch selection yields to the request to train on every label.
    if split.kind == "all" and not split.has_validation:
        assigned_keys = {key for layer in layers for key in layer}
        values |= {key: value for key, value in NO_VALIDATION.items() if key not in assigned_keys}
    top_level = {key: value for key, value in values.items() if "." not in key}
    nested = {"split": split, "model": _get_section(values, "model")}
    settings = validate_config(TrainConfig, top_level | nested, error_context)
    _check_limits(method, settings, error_context)
    return settings


def resolve_split(
    *layers: Overrides, has_fixed_split: bool = False, error_context: str = ""
) -> SplitConfig:
    """The split that `layers` select. Their keys have no `split.` in front.

    `resolve_config` describes the other arguments.
    """
    split: dict[str, Any] = {"kind": "fixed" if has_fixed_split else "random"}
    error_context = error_context or "split"
    for layer in layers:
        if unknown := sorted(set(layer) - set(SplitConfig.model_fields)):
            hint = suggest_choices(unknown[0], SplitConfig.model_fields)
            raise UserError(f"{error_context}: unknown setting '{unknown[0]}'. {hint}")
        split = _merge_split(split, dict(layer), error_context)
    config = validate_config(
        TrainConfig, {"split": _complete_split(split, error_context)}, error_context
    ).split
    if config.kind == "fixed" and not has_fixed_split:
        raise UserError(
            f"{error_context}: split.kind is 'fixed', but the scene has no training and test maps. "
            "Give 'train' and 'test' in its YAML, or choose another kind."
        )
    if config.fraction and config.fraction + config.validation >= 1:
        raise UserError(
            f"{error_context}: split.fraction + split.validation leave no test pixels. Lower one."
        )
    return config


def _get_section(flat: Overrides, name: str) -> dict[str, Any]:
    prefix = f"{name}."
    return {key.removeprefix(prefix): flat[key] for key in flat if key.startswith(prefix)}


def _coerce_to_default_type(default: object, value: object, error_context: str) -> object:
    """`value`, which as a model setting must have the type of `default`."""
    if isinstance(default, float) and type(value) is int:
        return float(value)
    if isinstance(default, list) and isinstance(value, list) and default:
        return [_coerce_to_default_type(default[0], item, error_context) for item in value]
    if default is not None and type(value) is not type(default):
        raise UserError(
            f"{error_context}: {value!r} is the wrong kind of value. Give one like {default!r}."
        )
    return value


def _merge_split(
    split: dict[str, Any], layer: dict[str, Any], error_context: str
) -> dict[str, Any]:
    """Apply `layer`. Where it names no kind, its keys choose one: `per_class` means `count`."""
    given_keys = {key for key, value in layer.items() if value is not None} & SPLIT_KEYS["buffered"]
    if "kind" in layer:
        validate_config(SplitConfig, {"kind": layer["kind"]}, f"{error_context}: split")
    candidates = [layer["kind"]] if "kind" in layer else [split["kind"], *SPLIT_KEYS]
    kind = next((kind for kind in candidates if given_keys <= SPLIT_KEYS[kind]), None)
    if kind is None or given_keys >= {"fraction", "per_class"}:
        assignments = ", ".join(f"split.{key}={value}" for key, value in layer.items())
        raise UserError(
            f"{error_context}: {assignments} do not go together: random takes "
            "fraction; count takes "
            "per_class; buffered takes one of those and gap; fixed and all take none. Remove one."
        )
    # A size in this layer replaces an earlier layer's other form of it.
    replaced_keys = {
        other
        for pair in SPLIT_ALTERNATIVES
        for key, other in (pair, pair[::-1])
        if layer.get(key) is not None
    }
    return {k: v for k, v in split.items() if k not in replaced_keys} | layer | {"kind": kind}


def _complete_split(split: dict[str, Any], error_context: str) -> dict[str, Any]:
    if split["kind"] == "count" and split.get("per_class") is None:
        raise UserError(f"{error_context}: split.kind 'count' needs split.per_class. Set it.")
    return split | dict.fromkeys(SPLIT_KEYS["buffered"] - SPLIT_KEYS[split["kind"]])


def _check_limits(method: MethodSpec, settings: TrainConfig, error_context: str) -> None:
    flat = flatten_settings(settings.model_dump())
    for key in method.config.needs_wavelengths or ():
        if key not in flat:
            hint: str | None = suggest_choices(key, flat)
            raise UserError(f"{method.path}: needs_wavelengths: unknown key '{key}'. {hint}")
    for key, limit in method.config.limits.items():
        for name in (None if key == "bands" else key, limit.divides, limit.as_long_as):
            if name and name not in flat:
                raise UserError(
                    f"{method.path}: limits: unknown key '{name}'. {suggest_choices(name, flat)}"
                )
        value = flat.get(key)
        if value is None:
            continue
        try:
            hint = limit.describe_violation(value) or limit.describe_conflict(value, flat)
        except TypeError:
            raise UserError(
                f"{method.path}: limits: {key} is {value!r}, to which this limit does not apply. "
                "Use as_long_as for two lists, and one_of for text."
            ) from None
        if hint:
            raise UserError(f"{error_context} cannot take {key} = {value}. {hint}")
    if settings.warmup_epochs >= settings.epochs:
        raise UserError(
            f"{error_context}: warmup_epochs is {settings.warmup_epochs}, so the "
            f"{settings.epochs} epochs "
            "would never reach lr. Lower warmup_epochs, or raise epochs."
        )
    split = settings.split
    if split.gap and method.config.input == "patch" and settings.patch > split.gap:
        raise UserError(
            f"{error_context}: patch {settings.patch} is larger than split.gap "
            f"{split.gap}, so test "
            f"patches would overlap training patches. Set patch to {split.gap} or less, or raise "
            "split.gap."
        )
    if (opt_out := settings.describe_validation_opt_out()) and not split.has_validation:
        raise UserError(
            f"{error_context}: training needs validation pixels, but "
            "split.validation is 0. Raise it, or "
            f"set {opt_out}."
        )


def check_loss_settings(method: MethodSpec, config: TrainConfig) -> None:
    """Refuse the settings of `config` that the `objectives` hook of `method` would ignore."""
    defaults = {key: TrainConfig.model_fields[key].default for key in LOSS_SETTINGS}
    if changed := [key for key, default in defaults.items() if getattr(config, key) != default]:
        actual = ", ".join(f"{key} = {getattr(config, key)}" for key in changed)
        expected = ", ".join(f"{key}={defaults[key]}" for key in changed)
        raise UserError(
            f"{method.name} cannot take {actual}: {method.class_name}.objectives replaces the "
            f"loss, and would ignore that. Set {expected} for this method."
        )
