"""Settings as text. Every field of `TrainConfig` and `SplitConfig` gets a phrase.

A setting needs no entry here: without one it appears under its key, as in "tile 128".
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from hsibench.config.resolve import UNUSED_SETTINGS, flatten_settings
from hsibench.config.run import SplitConfig, TrainConfig
from hsibench.config.suite import LR_FACTOR
from hsibench.report.context import (
    deduplicate,
    format_count,
    format_percent,
    get_own_settings,
    group_by,
    group_by_method,
    is_location,
    join_names,
)
from hsibench.runs.store import RunSeries

# Stated in the caption itself. The others go to the notes.
HEADLINE_SETTINGS = ("patch", "epochs", "optimizer", "lr")
# Stated even at their defaults.
ALWAYS_STATED = {*HEADLINE_SETTINGS, "precise_batch_norm", "scaling_pixels"}
# These differ between most methods' YAML files, so they are stated only where a suite overrides
# them or all methods agree. Any other setting is stated wherever it is not at its default.
PER_METHOD_SETTINGS = {
    *("batch", "drop_last", "tile", "lr_decay", "momentum", "weight_decay"),
    *("scaling", "padding", "augment", "select", "validate_every", "precision"),
}

DESCRIBED_SPLIT_KEYS = {
    "kind",
    "fraction",
    "per_class",
    "gap",
    "validation",
    "validation_per_class",
}

# What precedes a value, and names an axis.
SETTING_NAMES = {
    "patch": "patch size",
    "lr": "learning rate",
    "weight_decay": "weight decay",
    "pca": "principal components",
    "augment": "augmentation",
    "warmup_epochs": "warm-up epochs",
    "label_smoothing": "label smoothing",
    "class_weights": "class weights",
    "max_grad_norm": "maximum gradient norm",
    "early_stopping_epochs": "early-stopping epochs",
    "mixup_alpha": "mixup alpha",
    "noise_std": "input noise sd",
    "batch_per_class": "pixels per class and step",
}
# Phrases for single values.
VALUE_PHRASES: dict[str, dict[object, str]] = {
    "optimizer": {"adam": "Adam", "adamw": "AdamW", "sgd": "SGD"},
    "drop_last": {True: "last incomplete batch dropped", False: "last incomplete batch kept"},
    "lr_decay": {1: "no step decay"},
    "weight_decay": {0: "no weight decay"},
    "pca": {None: "no PCA"},
    "augment": {
        "none": "no augmentation",
        "dihedral": "flips and rotations",
        "flip_or_rotate": "a flip or a rotation",
    },
    "select": {
        "last": "last epoch tested",
        "best": "best validation epoch tested",
        "first_best": "earliest best validation epoch tested",
    },
    "precise_batch_norm": {
        True: "BatchNorm statistics recomputed for the tested weights (precise_batch_norm true)",
        False: "BatchNorm's running statistics (precise_batch_norm false)",
    },
    "scaling_pixels": {
        "non_test": "scaling fitted without test pixels (scaling_pixels non_test)",
        "all": "scaling fitted on all pixels (scaling_pixels all)",
    },
    "validation_curve": {True: "validation curve recorded", False: "no validation curve"},
    "scheduler": {name: f"{name} schedule" for name in ("step", "cosine", "polynomial")},
    "loss": {"cross_entropy": "cross-entropy loss", "focal": "focal loss"},
    "class_weights": {"none": "no class weights", "balanced": "balanced class weights"},
}
# Phrases for the other values of a setting.
FORMATTERS: dict[str, Callable[[Any], str]] = {
    "patch": lambda size: f"patch {size}",
    "epochs": lambda epochs: format_count(epochs, "epoch"),
    "pca": lambda count: format_count(count, "principal component"),
    "lr_decay": lambda factor: f"learning rate \N{MULTIPLICATION SIGN}{factor:g}",
    "lr_decay_every": lambda epochs: f"every {format_count(epochs, 'epoch')}",
    "warmup_epochs": lambda epochs: format_count(epochs, "warm-up epoch"),
    "early_stopping_epochs": lambda epochs: (
        f"early stopping after {format_count(epochs, 'epoch')} without improvement"
    ),
    "validate_every": lambda epochs: f"validation every {format_count(epochs, 'epoch')}",
}


@dataclass(frozen=True)
class Phrase:
    """A setting's value as text.

    Attributes:
        text: The phrase.
        is_default: The value is `TrainConfig`'s default.
        is_implied: The caption may omit it, since it says that the rest is each method's own.
    """

    text: str
    is_default: bool = field(default=False, compare=False)
    is_implied: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class SettingsSummary:
    """The phrases that hold for most methods, and those of the methods that differ.

    Attributes:
        headline: For the caption.
        common: For the notes.
        exceptions: By the methods' titles.
    """

    headline: Sequence[str] = ()
    common: Sequence[str] = ()
    exceptions: dict[str, tuple[str, ...]] = field(default_factory=dict)


def format_value(value: object) -> str:
    """Format the `value` of a setting as YAML would."""
    if isinstance(value, float):
        return f"{value:.12g}"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def get_setting_name(key: str) -> str:
    """Return the name in prose of the setting `key`."""
    return SETTING_NAMES.get(key, key)


def describe_setting(key: str, value: object) -> str:
    """Return a phrase for the setting `key` at `value`."""
    if key in VALUE_PHRASES and value in VALUE_PHRASES[key]:
        return VALUE_PHRASES[key][value]
    if key in FORMATTERS and value is not None:
        return FORMATTERS[key](value)
    return f"{get_setting_name(key)} {format_value(value)}"


def describe_training_pixels(splits: Iterable[SplitConfig]) -> str:
    """Return which pixels train under `splits`, as in "a random 1% or 5% of each class"."""
    amounts = defaultdict(list)
    for split in splits:
        amount = str(split.per_class or format_percent(split.fraction or 0))
        noun = "pixel" if split.per_class == 1 else "pixels"
        if split.kind == "fixed":
            template = "the scene's fixed map"
        elif split.gap:
            template = f"{{}} {noun}" if split.per_class else "{}"
            template += f" of each class in clusters buffered by a gap of {split.gap}"
        else:
            template = f"{{}} random {noun}" if split.per_class else "a random {}"
            template += " of each class"
        amounts[template].append(amount)
    return ", or ".join(
        template.format(join_names(deduplicate(values), "or"))
        for template, values in amounts.items()
    )


def describe_validation_pixels(split: SplitConfig) -> str:
    """Return which pixels validate under `split`, and any key that has no wording of its own."""
    values = split.model_dump(exclude=DESCRIBED_SPLIT_KEYS)
    count = split.validation_per_class
    amount = format_count(count, "pixel") if count else format_percent(split.validation)
    others = (describe_setting(f"split.{k}", v) for k, v in values.items() if v is not None)
    return ", ".join([f"{amount} of each class", *others])


def describe_variant(variant_series: Sequence[RunSeries], keys: Sequence[str]) -> str:
    """Describe each of `keys` that has one value in all `variant_series` that read it."""
    phrases: list[str] = []
    for key in keys:
        texts = {
            describe_setting(key, value)
            for series in variant_series
            if key not in {*UNUSED_SETTINGS[series.spec.input], *series.group.search}
            if (value := flatten_settings(series.spec.model_dump())[key]) is not None
            or key in series.group.overrides
        }
        phrases += texts if len(texts) == 1 else []
    return ", ".join(phrases)


def summarize_settings(series_by_scene: Sequence[Sequence[RunSeries]]) -> SettingsSummary:
    """Compare the methods in `series_by_scene`. What a method's variants vary is left out."""
    phrases = {
        variants[0]: _intersect([_describe_series(series, scene) for series in variants])
        for scene in series_by_scene
        for variants in group_by_method(scene)
    }
    networks = [one for series, one in phrases.items() if not series.is_control]
    common = _find_common_phrases(networks or list(phrases.values()))

    def list_exceptions(series: RunSeries) -> tuple[str, ...]:
        return tuple(
            phrase.text
            for key, phrase in phrases[series].items()
            if (phrase.text != common[key] if key in common else not phrase.is_implied)
        )

    titles_by_exceptions = defaultdict(list)
    for method in group_by_method(phrases):
        scene_groups = group_by(method, list_exceptions)
        for exceptions, group in scene_groups.items():
            scenes = join_names(series.scene.title for series in group)
            suffix = f" on {scenes}" if len(scene_groups) > 1 else ""
            titles_by_exceptions[exceptions].append(group[0].method.title + suffix)
    return SettingsSummary(
        [common[key] for key in HEADLINE_SETTINGS if key in common],
        [text for key, text in common.items() if key not in HEADLINE_SETTINGS],
        {join_names(titles): texts for texts, titles in titles_by_exceptions.items() if texts},
    )


def _describe_series(series: RunSeries, scene: Sequence[RunSeries]) -> dict[str, Phrase]:
    spec, own_settings = series.spec, get_own_settings(series)
    fields = type(spec).model_fields
    omitted = {"method", "scene", "seed", "input", "split", "model", "lr_decay_every"}
    omitted |= UNUSED_SETTINGS[spec.input]
    omitted |= set() if spec.optimizer == "sgd" else {"momentum"}
    omitted |= set() if spec.scheduler == "step" else {"lr_decay"}
    omitted |= {"scaling_pixels"} if spec.split.gap else set()
    omitted |= set(TrainConfig.model_fields) if is_location(series) else set()
    phrases = {}
    for key, value in dict(spec, epochs=series.reduced_epochs or spec.epochs).items():
        if key in omitted:
            continue
        text, is_default = describe_setting(key, value), value == fields[key].default
        is_own = value == own_settings.get(key, value)
        if key == "lr_decay" and value != 1:
            text += f" {describe_setting('lr_decay_every', spec.lr_decay_every)}"
            is_own &= spec.lr_decay_every == own_settings["lr_decay_every"]
        if key == "pca" and value and value >= _get_band_count(series):
            text = "all principal components"
        is_implied = is_own and (is_default or key in PER_METHOD_SETTINGS)
        phrases[key] = Phrase(text, is_default, is_implied and key not in ALWAYS_STATED)
    for key, values in series.group.search.items():
        choices = join_names(map(format_value, values))
        if key == LR_FACTOR:
            key, choices = "lr", f"{choices} times the method's own"
        phrases[key] = Phrase(f"{get_setting_name(key)} selected from {choices}")
    if any(one.variant == series.variant and one.spec.split != spec.split for one in scene):
        validation = describe_validation_pixels(spec.split)
        training = describe_training_pixels([spec.split])
        phrases["split"] = Phrase(f"training on {training}, validation on {validation}")
    return phrases


def _get_band_count(series: RunSeries) -> float:
    public = series.scene.config.public
    counts = (sum(record.scene.usable_bands) for record in series.records)
    return next(counts, public.shape[2] if public else math.inf)


def _intersect(variants: Sequence[dict[str, Phrase]]) -> dict[str, Phrase]:
    """Return the phrases that none of `variants` contradicts."""
    merged = {key: phrase for phrases in variants for key, phrase in phrases.items()}
    return {
        key: phrase
        for key, phrase in merged.items()
        if all(phrases.get(key, phrase) == phrase for phrases in variants)
    }


def _find_common_phrases(methods: Sequence[dict[str, Phrase]]) -> dict[str, str]:
    """Return each phrase that most `methods` have, unless it goes without saying."""
    common = {}
    for key in deduplicate(key for phrases in methods for key in phrases):
        candidates = [phrases[key] for phrases in methods if key in phrases]
        phrase, count = Counter(candidates).most_common(1)[0]
        is_unanimous = count == len(methods) and not phrase.is_default
        is_needed = is_unanimous or not all(one.is_implied for one in candidates if one == phrase)
        voter_count = len(candidates if key in HEADLINE_SETTINGS else methods)
        if 2 * count > voter_count and is_needed and not key.startswith("model."):
            common[key] = phrase.text
    return common
