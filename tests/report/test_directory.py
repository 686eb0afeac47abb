import os
import re
import time
from pathlib import Path

import pytest

from hsibench.errors import UserError
from hsibench.report import directory
from hsibench.report.directory import MANIFEST, check_report_directory, write_report_directory


def read_files(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def write_format_1_report(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("earlier build")
    (root / MANIFEST).write_text("".join(f"{name}\n" for name in names))


@pytest.mark.parametrize(
    "name", ["report.pdf", "metrics.json", "tables/per_class_toy.tex", "figures/splits_toy.png"]
)
def test_build_report_foreign_file_refuses_and_changes_nothing(workspace, name):
    workspace.plan_suite("per_class", "splits", methods=["a"], seeds=1)
    (workspace.out / name).parent.mkdir(parents=True)
    (workspace.out / name).write_text("my own")
    with pytest.raises(UserError, match=re.escape(f"{workspace.out / name}: not written by")):
        workspace.build_report()
    assert read_files(workspace.out) == {workspace.out / name: b"my own"}


def test_build_report_edited_table_refuses_until_it_is_moved(workspace):
    workspace.plan_suite("per_class", methods=["a"], seeds=1).build_report()
    path = workspace.out / "tables/per_class_toy.tex"
    path.write_text("edited")
    before = read_files(workspace.out)
    with pytest.raises(UserError, match=r"per_class_toy\.tex: not written by hsibench, or edited"):
        check_report_directory(workspace.plan, workspace.out)
    with pytest.raises(UserError, match=r"per_class_toy\.tex"):
        workspace.build_report()
    assert read_files(workspace.out) == before
    path.rename(path.with_name("mine.tex"))
    workspace.build_report()
    assert path.with_name("mine.tex").read_text() == "edited" != path.read_text()


def test_write_directory_smaller_build_deletes_only_unchanged_own_files(tmp_path):
    root = tmp_path / "out"
    write_report_directory(root, {"tables/a.md": "a", "tables/b.md": "b", "report.pdf": b"c"})
    kept = [root / "tables/b.md", root / "notes.txt", tmp_path / "outside.txt"]
    for path in kept:
        path.write_text("my own")
    with (root / MANIFEST).open("a") as manifest:
        manifest.write("../outside.txt\n..\n")
    write_report_directory(root, {})
    assert set(read_files(tmp_path)) == {*kept, root / MANIFEST}


def test_write_directory_format_1_manifest_replaces_and_deletes_listed_files(tmp_path):
    write_format_1_report(tmp_path, ["tables/a.md", "report.pdf"])
    write_report_directory(tmp_path, {"tables/a.md": "new"})
    assert (tmp_path / "tables/a.md").read_text() == "new"
    assert not (tmp_path / "report.pdf").exists()


def test_write_directory_format_1_file_modified_later_refuses(tmp_path):
    write_format_1_report(tmp_path, ["tables/a.md"])
    os.utime(tmp_path / MANIFEST, (time.time() - 3600,) * 2)
    with pytest.raises(UserError, match=r"a\.md: not written by hsibench"):
        write_report_directory(tmp_path, {"tables/a.md": "new"})


def test_write_directory_interrupted_build_is_still_its_own(tmp_path, monkeypatch):
    write_report_directory(tmp_path, {"a": "old", "b": "old"})
    write_atomically = directory.write_atomically

    def interrupt_at_b(path):
        if path.name == "b":
            raise KeyboardInterrupt
        return write_atomically(path)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(directory, "write_atomically", interrupt_at_b)
        write_report_directory(tmp_path, {"a": "new", "b": "new"})
    write_report_directory(tmp_path, {"a": "newer", "b": "newer"})
    assert [(tmp_path / name).read_text() for name in "ab"] == ["newer", "newer"]


def test_build_report_directory_is_a_file_names_it(workspace):
    workspace.plan_suite("per_class", methods=["a"], seeds=1)
    Path("out").write_text("a file")
    with pytest.raises(UserError, match="out: cannot be written"):
        workspace.build_report()
