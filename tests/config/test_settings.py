import re
from pathlib import Path

import pytest

from hsibench.config.method import load_method
from hsibench.config.resolve import parse_assignments, resolve_config, resolve_split
from hsibench.config.run import SplitConfig, TrainConfig
from hsibench.config.workflow import WorkflowConfig
from hsibench.errors import UserError


def resolve_settings(method, *layers, fixed=False):
    layers = (parse_assignments(layer.split()) for layer in layers)
    return resolve_config(load_method(method), "toy", *layers, has_fixed_split=fixed)


@pytest.mark.parametrize(
    ("method", "args", "message"),
    [
        ("lmamba", "epoch=3", "unknown setting 'epoch'. Did you mean 'epochs'?"),
        ("lmamba", "split.fractoin=0.2", "Did you mean 'split.fraction'?"),
        ("lmamba", "model.scna=cross", "Did you mean 'model.scan'?"),
        ("lmamba", "model.scan=cros", "cannot take model.scan = cros. Did you mean 'cross'?"),
        ("lmamba", "model.branches=3", "model.branches: 3 is the wrong kind of value"),
        ("lmamba", "model.branches=[]", "Give at least one value"),
        ("lmamba", "split.kind=bufered", "Did you mean 'buffered'?"),
        ("lmamba", "precision=fp16", "precision: 'fp16' is not a choice"),
        ("lmamba", "epochs=0", "epochs: input should be greater than or equal to 1, not 0"),
        ("lmamba", "epochs=true", "epochs: give a number, not true"),
        ("lmamba", "lr=.nan", "lr: input should be a finite number"),
        ("lmamba", "split.fraction=10", "split.fraction: input should be less than 1, not 10"),
        ("lmamba", "epochs", "write KEY=VALUE"),
        ("lmamba", "split.kind=buffered", "patch 15 is larger than split.gap 9"),
        ("lmamba", "split.kind=count", "needs split.per_class"),
        ("lmamba", "split.kind=random split.per_class=5", "do not go together"),
        ("lmamba", "split.kind=fixed", "has no training and test maps"),
        ("lmamba", "select=best split.validation=0", "Raise it, or set select=last"),
        ("cnn2d", "patch=7", "cannot take patch = 7. It must be at least 8"),
        ("vit", "patch=8", "a multiple of 3 (3, 6, 9, ...)"),
        ("dctn", "model.groups=7", "model.groups = 7. It must divide model.width, which is 320"),
        ("gaht", "model.widths=[64,32]", "one value for each of model.widths, which is [64, 32]"),
        ("ss_convnext", "model.depths=[1]", "cannot take model.depths = [1]"),
        ("lmamab", "", "unknown method 'lmamab'. Did you mean 'lmamba'?"),
    ],
)
def test_resolve_config_invalid_setting_raises_with_hint(method, args, message):
    with pytest.raises(UserError, match=re.escape(message)):
        resolve_settings(method, args)


@pytest.mark.parametrize(
    ("layers", "fixed", "expected"),
    [
        ([], False, SplitConfig()),
        ([], True, SplitConfig(kind="fixed", fraction=None)),
        (["split.fraction=0.05"], True, SplitConfig(fraction=0.05)),
        (
            ["split.fraction=0.05", "split.per_class=7"],
            False,
            SplitConfig(kind="count", fraction=None, per_class=7),
        ),
        (
            ["split.fraction=0.05", "split.kind=buffered"],
            False,
            SplitConfig(kind="buffered", fraction=0.05, gap=9),
        ),
        (
            ["split.gap=11", "split.fraction=0.3"],
            False,
            SplitConfig(kind="buffered", fraction=0.3, gap=11),
        ),
        (["split.gap=11", "split.kind=random"], False, SplitConfig()),
    ],
)
def test_resolve_config_split_keys_select_kind(layers, fixed, expected):
    assert resolve_settings("svm", *layers, fixed=fixed).split == expected


def test_resolve_config_exponent_or_quoted_digits_gives_number():
    assert resolve_settings("lmamba", "epochs='30'").epochs == 30
    assert resolve_settings("lmamba", "lr=3e-4").lr == 0.0003


def test_resolve_config_unused_setting_changes_nothing():
    assert resolve_settings("svm", "epochs=3 patch=7") == resolve_settings("svm")
    assert resolve_settings("mambahsi", "patch=7 batch=5") == resolve_settings("mambahsi")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("source: net.py:Net\nepocs: 3", "net.yaml: unknown key 'epocs'. Did you mean 'epochs'?"),
        ("source: net.py:Net\nlr: 1\nlr: 2", "net.yaml, line 3: not valid YAML"),
        ("source: net.py:Net\nlimits: {batch: {divides: ptch}}", "Did you mean 'patch'?"),
        ("source: net.py", "source: give the file and its class"),
        ("source: other.py:Net", "source: there is no file"),
        ("title: Net", "source: this key is required"),
        ("", "expected lines of the form 'key: value'"),
    ],
)
def test_load_method_invalid_file_raises_with_path(text, message, tmp_path):
    (tmp_path / "net.py").touch()
    (tmp_path / "net.yaml").write_text(text)
    with pytest.raises(UserError, match=re.escape(message)):
        resolve_settings(str(tmp_path / "net.yaml"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_read_yaml_windows_encoding_gives_same_values(encoding, tmp_path):
    (tmp_path / "net.py").touch()
    (tmp_path / "net.yaml").write_bytes("source: net.py:Net\r\ntitle: Grün\r\n".encode(encoding))
    assert load_method(str(tmp_path / "net.yaml")).title == "Grün"


def test_settings_page_lists_every_setting():
    manual = (Path(__file__).parents[2] / "docs" / "settings.md").read_text()
    keys = {*TrainConfig.model_fields, *WorkflowConfig.model_fields} - {"split", "model"}
    keys |= {f"split.{key}" for key in SplitConfig.model_fields}
    assert {key for key in keys if f"`{key}`" not in manual} == set()


def test_split_config_buffered_built_directly_equals_resolved():
    split = SplitConfig(kind="buffered")
    assert split.gap == 9
    assert split == resolve_split({"kind": "buffered"})
