"""Every caption and its notes, derived from the planned settings and the stored runs."""

from collections.abc import Iterator

from hsibench.report.context import (
    DEPARTURE_MARK,
    REDUCED_EPOCHS_MARK,
    TRANSDUCTIVE_MARK,
    OutputContext,
    deduplicate,
    format_count,
    group_by,
    group_by_method,
    join_names,
    join_titles,
)
from hsibench.report.settings import (
    SettingsSummary,
    describe_setting,
    describe_training_pixels,
    describe_validation_pixels,
    describe_variant,
    format_value,
    summarize_settings,
)
from hsibench.report.table import Caption


def build_caption(
    context: OutputContext,
    subject: str,
    *notes: str,
    remark: str = "",
    aggregation: str = "Mean ± sd",
) -> Caption:
    """Return the caption of a table or a figure.

    Args:
        context: The output.
        subject: What it shows; the scenes' titles complete the sentence.
        notes: The notes of its kind; empty ones are left out.
        remark: Sentences that belong in the caption itself, even with `notes: false`.
        aggregation: How it combines several runs; "of 5 runs" completes the sentence.
    """
    scenes, shows_methods = context.series_by_scene, context.plan.kind.shows_methods
    settings = summarize_settings(scenes) if shows_methods else SettingsSummary()
    has_search = shows_methods and any(series.group.search for series in context.series)
    sentences = [
        _end_sentence(context.config.title or ""),
        f"{subject} on {join_names(scene[0].scene.title for scene in scenes)}.",
        _describe_splits(context),
        _describe_headline(context, settings),
        "Each seed uses the grid point that is best on its validation pixels."
        if has_search
        else "",
        *_describe_runs(context, aggregation),
        remark,
        _end_sentence(context.plan.note),
    ]
    all_notes = [
        *(describe_marks(context) if shows_methods else ()),
        *notes,
        _describe_untested_classes(context) if shows_methods else "",
        *_describe_settings(context, settings),
        _describe_missing_runs(context),
    ]
    shown_notes = [*(all_notes if context.config.notes else ()), _describe_outdated(context)]
    return Caption(" ".join(filter(None, sentences)), list(filter(None, shown_notes)))


def describe_marks(context: OutputContext) -> Iterator[str]:
    """Yield the meaning of each mark beside a method's title in `context`."""
    if any(series.spec.input == "scene" for series in context.series):
        yield f"{TRANSDUCTIVE_MARK} Transductive: reads the whole scene, test spectra included."
    departures = deduplicate(
        f"{series.method.title} with "
        + join_names(
            f"{describe_setting(key, value).removeprefix('model.')} (its own: {format_value(own)})"
            for key, (value, own) in changes.items()
        )
        for series in context.series
        if (changes := context.find_departures(series))
    )
    if departures:
        yield f"{DEPARTURE_MARK} Departs from the method's own model: {'; '.join(departures)}."
    reduced = deduplicate(
        f"{series.method.title} ran {series.reduced_epochs} of its {series.spec.epochs} epochs"
        for series in context.series
        if series.reduced_epochs
    )
    if reduced:
        yield f"{REDUCED_EPOCHS_MARK} Not the full protocol: {'; '.join(reduced)}."


def _end_sentence(text: str) -> str:
    text = text.strip()
    return text if not text or text[-1] in ".!?。" else f"{text}."


def _describe_splits(context: OutputContext) -> str:
    scenes_by_text = group_by(
        context.series_by_scene,
        lambda scene: describe_training_pixels(series.spec.split for series in scene),
    )
    parts = [
        f"{text} ({join_names(scene[0].scene.title for scene in scenes)})"
        for text, scenes in scenes_by_text.items()
    ]
    return f"Training on {'; '.join(parts if len(parts) > 1 else scenes_by_text)}."


def _describe_headline(context: OutputContext, settings: SettingsSummary) -> str:
    if not settings.headline:
        return ""
    text = ", ".join(settings.headline)
    if settings.exceptions:
        text += ", unless noted" if context.config.notes else ", for most methods"
    return f"{text[0].upper()}{text[1:]}."


def _describe_runs(context: OutputContext, aggregation: str) -> Iterator[str]:
    planned = sum(series.group.seed_count for series in context.series)
    finished = sum(len(series.runs) for series in context.series)
    most = max(len(series.runs) for series in context.series)
    if most == 1:
        yield "Seed 0." if context.plan.kind.is_single_seed else "One run each."
    elif most:
        yield f"{aggregation} of {'up to ' if finished < planned else ''}{most} runs."
    if finished < planned:
        yield f"Incomplete: {planned - finished:,} of {format_count(planned, 'run')} missing."


def _describe_untested_classes(context: OutputContext) -> str:
    if not context.has_untested_classes:
        return ""
    counts = [
        f"{scene[0].scene.title}, as few as {min(tested)} of {total}"
        for scene in context.series_by_scene
        if (scores := [r.metrics.per_class for series in scene for r in series.records])
        if min(tested := [len(s) - s.count(None) for s in scores]) < (total := len(scores[0]))
    ]
    return (
        f"Classes with test pixels in a run: {'; '.join(counts)}. Means over classes, such as AA, "
        "cover those classes only."
    )


def _describe_settings(context: OutputContext, settings: SettingsSummary) -> Iterator[str]:
    splits = [series.spec.split for series in context.series]
    yield f"Validation: {' or '.join(deduplicate(map(describe_validation_pixels, splits)))}."
    if any(
        min(record.counts.train) < (record.spec.split.per_class or 0)
        for series in context.series
        for record in series.records
    ):
        yield "A class that is too small for its count of training pixels gives fewer."
    if context.config.variants and context.variant_keys:
        variants = group_by(context.series, lambda series: series.variant)
        parts = (
            f"{name} ({describe_variant(series, context.variant_keys) or 'unchanged'})"
            for name, series in variants.items()
        )
        yield f"Variants: {', '.join(parts)}."
    if settings.common:
        unless = ", unless noted" if settings.exceptions else ""
        yield f"Settings{unless}: {', '.join(settings.common)}."
    yield from (f"{titles}: {', '.join(texts)}." for titles, texts in settings.exceptions.items())
    if context.plan.kind.shows_methods:
        if any(split.gap for split in splits):
            yield "Under a buffered split, scaling is fitted on the pixels near training pixels."
        if not all(series.is_control for series in context.series):
            yield "All other hyper-parameters are each method's own."


def _describe_missing_runs(context: OutputContext) -> str:
    """Name the incomplete methods of a figure, which has no column of run counts."""
    counts = []
    for method in group_by_method(context.series):
        planned = sum(series.group.seed_count for series in method)
        finished = sum(len(series.runs) for series in method)
        if finished < planned:
            counts.append(f"{method[0].method.title} {finished}/{planned}")
    is_needed = counts and not context.plan.kind.is_table
    return f"Runs finished: {', '.join(counts)}." if is_needed else ""


def _describe_outdated(context: OutputContext) -> str:
    outdated = [series for series in context.series if not series.is_current]
    if not outdated:
        return ""
    has_current = any(series.is_current and series.runs for series in context.series)
    subject = f"Results of {join_titles(outdated)}" if has_current else "These results"
    return f"{subject} were made by an earlier version of the code, or of the scene."
