"""Which edits change a run's id, for built-in methods and for custom models."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from toy import ROOT, TINY_NET, run_command

from hsibench.config.method import load_method
from hsibench.config.run import TrainConfig
from hsibench.config.workspace import PACKAGE, PUBLISHED, list_configs
from hsibench.errors import UserError
from hsibench.hashing import UNHASHED_PATHS
from hsibench.models.factory import create_model
from hsibench.models.sources import export_sources, find_sources
from hsibench.runs.identity import (
    SHARED_COMPONENTS,
    find_component_files,
    get_code_id,
    hash_component,
    read_lock,
)

HELPER = "FACTOR = 2\n"
MODEL = """
{imports}

class Net:
    def __init__(self):
        {construction}
        self.factor = FACTOR
"""
# The model's imports, and the file that defines FACTOR.
IMPORT_FORMS = {
    "sibling": ("from blocks import FACTOR", "params/methods/blocks.py"),
    "relative": ("from .blocks import FACTOR", "params/methods/blocks.py"),
    "parent": ("from ..blocks import FACTOR", "params/blocks.py"),
    "workspace_root": ("from blocks import FACTOR", "blocks.py"),
    "package_init": (
        "import pkg.layers\nFACTOR = pkg.FACTOR",
        "params/methods/pkg/__init__.py",
    ),
    "sys_path": (
        "import sys, pathlib\n"
        "sys.path.insert(0, str(pathlib.Path(__file__).parents[3] / ('l' + 'ib')))\n"
        "from blocks import FACTOR",
        "../lib/blocks.py",
    ),
    "computed_name": (
        "import importlib\nFACTOR = importlib.import_module('blo' + 'cks').FACTOR",
        "params/methods/blocks.py",
    ),
    "run_path": (
        "import runpy\nFACTOR = runpy.run_path(__file__[:-6] + 'blocks.py')['FACTOR']",
        "params/methods/blocks.py",
    ),
}


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    (tmp_path / "workspace").mkdir()
    monkeypatch.chdir(tmp_path / "workspace")
    monkeypatch.setattr(sys, "path", sys.path.copy())


def write_files(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def write_model(imports, construction="pass", keys=""):
    model = MODEL.format(imports=imports, construction=construction)
    yaml = f"source: net.py:Net\n{keys}"
    write_files({"params/methods/net.py": model, "params/methods/net.yaml": yaml})


def get_custom_id(name="net"):
    return get_code_id(load_method(name))


def get_factor(name="net"):
    return create_model(load_method(name), TrainConfig(), 4, 3).factor


def test_lock_matches_source():
    sources = [load_method(name).config.source for name in list_configs("method")]
    actual = {component: hash_component(component) for component in (*SHARED_COMPONENTS, *sources)}
    locked = {name: entry["source_hash"] for name, entry in read_lock()["components"].items()}
    assert actual == locked, "run: make code-ids"


def test_code_id_of_custom_model_equals_format_1():
    assert get_custom_id(TINY_NET) == "a76879b48eed"  # as computed at commit 6a86821


def test_code_ids_equal_those_of_published_records():
    records = [json.loads(p.read_text()) for p in (ROOT / PUBLISHED).glob("runs/*/*/*/run.json")]
    published = {(record["spec"]["method"], record["code"]) for record in records}
    assert len(published) >= 19
    assert {(name, get_custom_id(name)) for name, _ in published} == published


@pytest.mark.parametrize(
    ("source", "is_same"),
    [
        ('"""Docs."""\nFACTOR = (  # why\n 2\n)\n', True),
        ("FACTOR = 3\n", False),
        ("FACTOR = 2.0\n", False),
    ],
)
def test_code_id_ignores_only_comments_and_formatting(workspace, source, is_same):
    write_model(HELPER)
    before = get_custom_id()
    write_model(source)
    assert (get_custom_id() == before) is is_same


@pytest.mark.parametrize("form", IMPORT_FORMS)
def test_edited_helper_changes_code_id_and_model(workspace, tmp_path, monkeypatch, form):
    imports, helper_path = IMPORT_FORMS[form]
    write_model(imports)
    write_files({helper_path: HELPER, "params/methods/pkg/layers.py": "", "notes.py": "a = 1"})
    before = get_custom_id()
    assert get_factor() == 2
    write_files({"notes.py": "a = 2"})
    assert get_custom_id() == before
    write_files({helper_path: "FACTOR = 3\n"})
    after = get_custom_id()
    assert after != before and get_factor() == 3

    exported = export_sources(load_method("net"))
    monkeypatch.chdir(tmp_path)
    write_files({Path("copy", name): content.decode() for name, content in exported.items()})
    shutil.rmtree("workspace")
    shutil.rmtree("lib", ignore_errors=True)
    (config_path,) = map(str, Path("copy").rglob("net.yaml"))
    assert (get_custom_id(config_path), get_factor(config_path)) == (after, 3)


def test_traced_sources_exclude_standard_library(workspace):
    write_model("import importlib, this")
    assert [path.name for path in find_sources(load_method("net")).modules] == ["net.py"]


def test_helper_on_python_path_changes_code_id(workspace, tmp_path, monkeypatch):
    write_model("from external_blocks import FACTOR")
    write_files({"../lib/external_blocks.py": HELPER})
    monkeypatch.syspath_prepend(tmp_path / "lib")
    before = get_custom_id()
    write_files({"../lib/external_blocks.py": "FACTOR = 3\n"})
    assert get_custom_id() != before


def test_swapped_helpers_change_code_id(workspace):
    write_model("from first import FACTOR\nimport second")
    write_files({"first.py": HELPER, "second.py": "FACTOR = 3\n"})
    before = get_custom_id()
    write_files({"second.py": HELPER, "first.py": "FACTOR = 3\n"})
    assert get_custom_id() != before


@pytest.mark.parametrize(
    "construction",
    [
        "FACTOR = __import__('la' + 'te').FACTOR",
        "import runpy; FACTOR = runpy.run_path('params/methods/late.py')['FACTOR']",
        "exec(__import__('pathlib').Path('params/methods/late.py').read_text(), globals())",
        "import importlib.util as u; s = u.spec_from_file_location('m', 'params/methods/late.py');"
        "s.loader.exec_module(m := u.module_from_spec(s)); FACTOR = m.FACTOR",
    ],
)
def test_untracked_code_is_refused_until_listed(workspace, construction):
    write_model("", construction)
    write_files({"params/methods/late.py": HELPER})
    with pytest.raises(UserError, match=r'dependencies: \["late.py"\]'):
        get_factor()
    write_model("", construction, "dependencies: [late.py]")
    assert get_factor() == 2


def test_edited_dependency_changes_code_id(workspace):
    write_model(HELPER, keys="dependencies: [pretrained.bin]")
    with pytest.raises(UserError, match=r"dependencies: there is no file .*pretrained\.bin"):
        get_custom_id()
    write_files({"params/methods/pretrained.bin": "1"})
    before = get_custom_id()
    write_files({"params/methods/pretrained.bin": "2"})
    assert get_custom_id() != before


@pytest.mark.parametrize(
    ("imports", "message"),
    [
        ("def f(:", r"net\.py, line 2: invalid syntax"),
        ("import absent", r"net\.py, line 2: ModuleNotFoundError: .*'absent'\. Install it"),
        ("import importlib, absent", r"net\.py, line 2: ModuleNotFoundError"),
        ("raise SystemExit", r"net\.py, line 2: SystemExit.*__main__"),
        ("1 / 0", r"net\.py, line 2: ZeroDivisionError"),
    ],
)
def test_import_error_names_line(workspace, imports, message):
    write_model(imports)
    with pytest.raises(UserError, match=message):
        get_factor()


def test_edit_between_planning_and_import_is_refused(workspace):
    write_model(HELPER)
    get_code_id(method := load_method("net"))
    write_model("FACTOR = 3")
    with pytest.raises(UserError, match="changed after this job started"):
        create_model(method, TrainConfig(), 4, 3)


def test_components_exclude_other_methods_and_report():
    methods = [load_method(name) for name in list_configs("method")]
    for method in methods:
        paths = find_component_files(method.config.source) | find_component_files("trainer")
        base_models = {load_method("vit").code} if method.name == "deepvit" else set()
        assert paths & {other.code for other in methods} == {method.code} | base_models
        assert not any(path.is_relative_to(PACKAGE / "report") for path in paths)


def test_components_cover_every_loaded_module():
    script = (
        "import sys, golden_cases as g; g.run_case(g.read_expected('lmamba')['default']['config']);"
        "[print(m.__file__) for n, m in sys.modules.items() if n.startswith('hsibench.')]"
    )
    output = run_command(sys.executable, "-c", script, cwd=ROOT / "tests").stdout
    loaded = {Path(line) for line in output.splitlines() if line.endswith(".py")}
    assert PACKAGE / "data" / "reader.py" in loaded
    hashed = find_component_files("trainer") | find_component_files("hsibench.models.lmamba:LMamba")
    unhashed = {path.relative_to(PACKAGE).as_posix() for path in loaded - hashed}
    # The scan's check only compares a backend with the reference.
    assert {name for name in unhashed if not name.startswith(UNHASHED_PATHS)} <= {"scan/check.py"}


def test_edited_package_changes_code_ids_until_lock_is_updated(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "src/hsibench", ignore=shutil.ignore_patterns("*.pyc"))
    shutil.copytree(ROOT / "params", tmp_path / "params")
    script = """
import json
from hsibench.config.method import load_method
from hsibench.runs import identity

def update_lock():
    lock = identity.read_lock()
    for component, entry in lock["components"].items():
        entry["source_hash"] = identity.hash_component(component)
    identity.LOCK_PATH.write_text(json.dumps(lock))

def get_ids():
    return {name: identity.get_code_id(load_method(name)) for name in ("svm", "cnn2d")}

assert identity.PACKAGE.is_relative_to(identity.Path.cwd())
update_lock()
expected = get_ids()
for name in ("training/device.py", "training/process_state.py", "data/io/cubes.py"):
    with (identity.PACKAGE / name).open("a") as file:
        file.write("EDITED = True")
    print([method for method, code_id in get_ids().items() if code_id != expected[method]])
    update_lock()
    assert get_ids() == expected
"""
    variables = {"PYTHONPATH": tmp_path / "src", "XDG_CACHE_HOME": tmp_path}
    output = run_command(sys.executable, "-c", script, cwd=tmp_path, **variables).stdout
    assert output.splitlines() == ["['cnn2d']", "['cnn2d']", "['svm', 'cnn2d']"]


def test_import_keeps_entries_that_sys_path_already_had(workspace, tmp_path, monkeypatch):
    sys.path.append(first_directory := str(Path.cwd()))
    for directory in (first_directory, tmp_path):
        monkeypatch.chdir(directory)
        write_model(HELPER)
        assert get_factor() == 2
    assert first_directory in sys.path
    assert str(Path(first_directory, "params", "methods")) not in sys.path
