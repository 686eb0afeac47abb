from typing import Literal, get_args, get_origin

import pytest
from report.fake_records import create_labels

from hsibench.config.resolve import UNUSED_SETTINGS
from hsibench.config.run import SplitConfig, TrainConfig
from hsibench.report import settings as report_settings
from hsibench.report.captions import build_caption

# Under these, every setting takes effect.
BASE_SETTINGS = {"optimizer": "sgd", "lr_decay": 0.5, "select": "best"}
SPLIT_BASES = {"gap": {"split.kind": "buffered", "patch": 3}}
SETTING_KEYS = [key for key in TrainConfig.model_fields if key not in ("split", "model")]


def get_caption(workspace, *outputs, **keys):
    workspace.plan_suite(*outputs or ["per_class"], write_records=False, seeds=1, **keys)
    caption = build_caption(workspace.load_context(), "Subject")
    return " ".join([caption.text, *caption.notes])


def list_other_values(model, key):
    """Return two valid values of the field, one of which may be its default."""
    field = model.model_fields[key]
    if get_origin(field.annotation) is Literal:
        return [
            value
            for value in get_args(field.annotation)
            if value not in ("fixed", "all") or key != "kind"
        ]
    if field.annotation is bool:
        return [False, True]
    return [0.25, 0.75] if "float" in str(field.annotation) else [17, 19]


@pytest.mark.parametrize("key", SETTING_KEYS)
@pytest.mark.parametrize("scope", ["suite", "method"])
def test_caption_each_setting_changes_it(workspace, key, scope):
    method = "whole" if key in UNUSED_SETTINGS["patch"] else "a"
    workspace.add_method("other", input="scene" if method == "whole" else "patch")
    captions = []
    for value in list_other_values(TrainConfig, key):
        suite_settings, method_settings = ({key: value}, {})[:: 1 if scope == "suite" else -1]
        methods = {method: method_settings, "other": {}, "control": {}}
        captions.append(
            get_caption(workspace, methods=methods, settings=BASE_SETTINGS | suite_settings)
        )
    assert len(set(captions)) == len(captions) > 1


@pytest.mark.parametrize("key", SplitConfig.model_fields)
def test_caption_each_split_setting_changes_it(workspace, key):
    count_settings = {"count": {"split.per_class": 5}}
    base = SPLIT_BASES.get(key, {})
    captions = [
        get_caption(
            workspace,
            methods=["a"],
            scenes={"toy": {f"split.{key}": value} | count_settings.get(value, {})},
            settings=base,
        )
        for value in list_other_values(SplitConfig, key)
    ]
    assert len(set(captions)) == len(captions) > 1


def test_caption_setting_without_wording_appears_under_its_key(workspace, monkeypatch):
    for table in ("SETTING_NAMES", "VALUE_PHRASES", "FORMATTERS"):
        monkeypatch.setattr(report_settings, table, {})
    assert "noise_std 0.05" in get_caption(workspace, settings={"noise_std": 0.05})


def test_caption_training_option_in_a_methods_yaml_is_stated(workspace):
    workspace.add_method("a", title="A", mixup_alpha=0.4, padding="zeros")
    caption = get_caption(workspace)
    assert "A: mixup alpha 0.4." in caption and "padding" not in caption


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, ["precise_batch_norm true", "scaling_pixels non_test"]),
        (
            {"precise_batch_norm": False, "scaling_pixels": "all"},
            ["precise_batch_norm false", "scaling_pixels all"],
        ),
    ],
)
@pytest.mark.parametrize("kind", ["per_class", "leakage", "maps"])
def test_caption_procedure_is_always_stated(workspace, kind, settings, expected):
    caption = get_caption(workspace, kind, settings=settings)
    assert all(text in caption for text in expected)


def test_caption_protocol_states_common_settings_and_exceptions(workspace):
    workspace.plan_suite(
        {"kind": "per_class", "title": "My table"},
        note="A trial",
        seeds=2,
        settings={"split.per_class": 4},
        protocol={"patch": 7, "epochs": 12, "optimizer": "adamw", "lr": 0.02},
        methods={"a": {"model.width": 4}, "b": {}, "c": {"patch": 5, "scaling": "none"}},
    ).build_report()
    text = workspace.read_text("per_class_toy.md")
    assert text.startswith(
        "Table: My table. Accuracy (%) of each class on Toy. Training on 4 random pixels of each "
        "class. Patch 7, 12 epochs, AdamW, learning rate 0.02, unless noted. Mean ± sd of 2 runs. "
        "A trial.\n"
    )
    assert "C: patch 5, scaling none." in text
    assert (
        "A‡" in text
        and "‡ Departs from the method's own model: A with width 4 (its own: 8)" in text
    )


@pytest.mark.parametrize(("pca", "phrase"), [(3, "3 principal components"), (0, "no PCA")])
def test_caption_pca_override_is_marked_as_departure(workspace, pca, phrase):
    workspace.plan_suite("per_class", methods={"ssftt": {"pca": pca}}, seeds=1).build_report()
    text = workspace.read_text("per_class_toy.md")
    assert "SSFTT‡" in text and f"SSFTT with {phrase} (its own: 30)" in text


def test_caption_own_pca_is_not_marked(workspace):
    assert "‡" not in get_caption(workspace, methods=["ssftt", "a"])


def test_caption_pca_beyond_band_count_says_all(workspace):
    caption = get_caption(workspace, scenes=["indian_pines"], methods=["a2s2k_resnet"])
    assert "all principal components" in caption


def test_caption_two_scenes_gives_each_split(workspace):
    workspace.add_scene("other", create_labels(), title="Other")
    scenes = {"toy": {"split.fraction": 0.05}, "other": {"split.per_class": 2}}
    expected = "a random 5% of each class (Toy); 2 random pixels of each class (Other)."
    assert expected in get_caption(workspace, "cost", scenes=scenes)


def test_caption_ablation_gives_each_variants_settings(workspace):
    variants = {"plain": {}, "robust": {"loss": "focal", "model.width": 4}}
    caption = get_caption(workspace, {"kind": "ablation", "variants": variants}, methods=["a"])
    expected = "plain (cross-entropy loss, model.width 8), robust (focal loss, model.width 4)."
    assert f"Variants: {expected}" in caption
