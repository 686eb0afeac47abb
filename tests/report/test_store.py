import shutil

import pytest
from report.fake_records import ENVIRONMENT

from hsibench.errors import UserError
from hsibench.runs.store import RunStore


def read_oa_and_runs(workspace):
    table = workspace.read_table("per_class_toy")
    return table["OA"]["CNN: A"], table["Runs"]["CNN: A"]


def test_store_earlier_code_substitutes_with_note_unless_exact(workspace):
    workspace.outdate(workspace.plan_suite("per_class", seeds=1).list_runs("b")[0])
    assert workspace.build_report().missing == 0
    assert "Results of B were made by an earlier version" in workspace.read_text("per_class_toy.md")
    assert workspace.build_report(exact=True).missing == 1


@pytest.mark.parametrize("exact", [False, True])
def test_store_current_and_earlier_code_uses_current_runs_only(workspace, exact):
    runs = workspace.plan_suite("per_class", methods=["a"]).list_runs("a")
    workspace.set_oa("a", [20, 30, 60])
    for run in runs[:2]:
        workspace.outdate(run)
    assert workspace.build_report(exact).missing == 2
    assert read_oa_and_runs(workspace) == ("60.00", "1/3")


def test_store_two_earlier_versions_uses_the_one_with_most_runs(workspace):
    runs = workspace.plan_suite("per_class", methods=["a"]).list_runs("a")
    workspace.set_oa("a", [20, 30, 60])
    for run, code in zip(runs, ["first", "first", "second"], strict=True):
        workspace.outdate(run, code)
    workspace.build_report()
    assert read_oa_and_runs(workspace) == ("25.00", "2/3")


@pytest.mark.parametrize("change", [{"digest": "other"}, {"wavelengths": [500.0]}])
def test_store_scene_files_absent_does_not_mix_versions_of_the_data(workspace, tmp_path, change):
    runs = workspace.plan_suite("per_class", methods=["a"]).list_runs("a")
    workspace.set_oa("a", [20, 30, 60])
    workspace.edit_record(runs[2], scene=workspace.read_record(runs[2])["scene"] | change)
    (tmp_path / "params/scenes/toy.npy").unlink()
    workspace.plan_suite("per_class", methods=["a"], write_records=False).build_report()
    assert read_oa_and_runs(workspace) == ("25.00", "2/3")


@pytest.mark.parametrize("exact", [False, True])
def test_store_one_scene_name_with_different_data_refuses(workspace, exact):
    run = workspace.plan_suite("per_class", methods=["a"]).list_runs("a")[1]
    workspace.edit_record(run, scene=workspace.read_record(run)["scene"] | {"digest": "other"})
    with pytest.raises(UserError, match="read different data under the name toy"):
        workspace.build_report(exact)


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(("method", "seed"), [("a", 1), ("b", 0)])
def test_store_record_in_another_runs_directory_is_named(workspace, exact, method, seed):
    path = workspace.plan_suite("per_class").get_path(workspace.list_runs("a")[0])
    shutil.copy(workspace.get_path(workspace.list_runs(method)[seed]), path)
    message = f"{path}: holds {method} on toy, seed {seed}"
    with pytest.raises(UserError, match=message):
        workspace.build_report(exact)
    with pytest.raises(UserError, match=message):
        list(RunStore(workspace.writer.root))


def test_store_record_with_edited_settings_is_named(workspace):
    run = workspace.plan_suite("per_class", methods=["a"]).list_runs("a")[0]
    workspace.edit_record(run, spec=workspace.read_record(run)["spec"] | {"patch": 3})
    with pytest.raises(UserError, match="not the run that this path names"):
        workspace.build_report(exact=True)


def test_store_copied_run_counts_once(workspace):
    first, second = workspace.plan_suite("per_class", methods=["a"], seeds=2).list_runs("a")
    workspace.set_oa("a", [20, 30])
    for name in ("copy", "another copy"):
        shutil.copytree(workspace.get_path(first).parent, workspace.writer.root / name)
    workspace.remove_runs(first)
    workspace.build_report()
    assert read_oa_and_runs(workspace) == ("25.00", "2")
    assert sorted(run.record.id for run in RunStore(workspace.writer.root)) == sorted(
        [first.id, second.id]
    )


@pytest.mark.parametrize("name", ["profile.json", "profile-2024.json", "run.json"])
@pytest.mark.parametrize("content", [b'{"name": "me", "format": 9}', b"[1]", b"\xff not JSON"])
def test_store_unrelated_json_file_is_ignored(workspace, name, content):
    workspace.plan_suite("cost", methods=["a", "b"], seeds=1).remove_runs(*workspace.list_runs("b"))
    (workspace.writer.root / workspace.list_runs("b")[0].get_profile_path("cpu")).unlink()
    (workspace.writer.root / name).write_bytes(content)
    assert workspace.build_report().missing == 1


def test_store_truncated_record_outside_the_workflow_is_named(workspace):
    run = workspace.plan_suite("per_class", methods=["a"]).list_runs("a")[0]
    (workspace.outdate(run) / "run.json").write_text('{"form')
    with pytest.raises(UserError, match=r"run\.json: cannot be read"):
        workspace.build_report()


def test_store_missing_directory_is_named(tmp_path):
    with pytest.raises(UserError, match="runs: no such directory"):
        RunStore(tmp_path / "runs")


def test_store_profiles_of_two_device_types_are_never_mixed(workspace):
    workspace.plan_suite("cost", methods=["a", "b", "control"], seeds=1)
    runs = [workspace.list_runs(name)[0] for name in ("a", "b", "control")]
    on_gpu = ENVIRONMENT.model_copy(update={"device": "cuda"})

    def list_devices(**options):
        profiles = map(RunStore(workspace.writer.root, **options).find_profile, runs)
        return [profile and profile.record.environment.device for profile in profiles]

    workspace.writer.write_profile(runs[0], environment=on_gpu)
    assert list_devices() == ["cpu", "cpu", "cpu"]
    assert list_devices(device_type="cuda") == ["cuda", None, "cpu"]
    workspace.writer.write_profile(runs[1], environment=on_gpu)
    assert list_devices() == list_devices(exact=True) == ["cuda", "cuda", "cpu"]
    assert list_devices(device_type="cpu") == ["cpu", "cpu", "cpu"]
