"""The `hsibench` command. Each command imports what it needs, so that only training loads torch."""

import io
import json
import logging
import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import hsibench
from hsibench.environment import prepare_interpreter
from hsibench.errors import UserError, exit_on_user_error
from hsibench.training.malloc import enable_malloc_tuning

if TYPE_CHECKING:
    from hsibench.runs.run import Run

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

MethodName = Annotated[str, Argument(metavar="METHOD", help="A name from `list`, or a YAML file.")]
SceneName = Annotated[str, Argument(metavar="SCENE", help="A name from `list`, or a YAML file.")]
SceneOption = Annotated[str, Option("--scene", help="A name from `list`, or a YAML file.")]
RunDirectory = Annotated[Path, Argument(metavar="DIR", help="A finished run, with its weights.")]
MethodFile = Annotated[str | None, Option("--method", help="The YAML, if not in params/methods/.")]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting.")
]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"hsibench {hsibench.__version__}")
        raise typer.Exit


@app.callback()
def parse_global_options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """A reproducible benchmark for hyperspectral image classification."""


@app.command()
def train(
    method: MethodName,
    scene: SceneOption,
    out: Annotated[Path, Option(help="The run's directory.")],
    seed: int = 0,
    assignments: Assignments = None,
    device: Device = "auto",
    keep_weights: bool = True,
    force: Annotated[bool, Option("--force", help="Train a finished run again.")] = False,
    expect_id: Annotated[str | None, Option(hidden=True)] = None,
) -> None:
    """Train and test one method. The same command resumes an interrupted run."""
    from hsibench.config.loading import validate_config
    from hsibench.config.resolve import parse_assignments
    from hsibench.config.workflow import WorkflowConfig

    overrides = parse_assignments(assignments or ())
    checkpoint_options = {
        key: overrides.pop(key) for key in ["checkpoint_seconds"] if key in overrides
    }
    seconds = validate_config(WorkflowConfig, checkpoint_options, "--set").checkpoint_seconds
    run = _plan_checked_run(method, scene, overrides, seed)
    if expect_id not in (None, run.id):
        raise UserError("Params, data or code changed after the workflow started. Start it again.")

    from hsibench.runs.records import RunRecord
    from hsibench.runs.train import train_run

    record = train_run(
        run, out, checkpoint_seconds=seconds, keep_weights=keep_weights, device=device, force=force
    )
    if not isinstance(record, RunRecord):
        print(f"Trained on {sum(record.counts.train):,} pixels, with none left to test.")
        print(f"Record: {out / 'run.json'}")
        return
    scores = record.metrics
    tested_count, class_count = sum(map(bool, record.counts.test)), len(record.counts.test)
    coverage = f"on {tested_count} of {class_count} classes  " if tested_count < class_count else ""
    print(
        f"OA {scores.oa:.2f}  AA {scores.aa:.2f}  kappa {scores.kappa:.2f}  {coverage}"
        f"(location alone: OA {record.leakage.location_oa:.2f})\nRecord: {out / 'run.json'}"
    )


@app.command()
def predict(
    directory: RunDirectory,
    cube: Annotated[Path, Argument(help="A cube, or a scene's YAML.")],
    out: Annotated[Path, Option(help="The map: .npy, .mat, .tif or .png.")],
    confidence: Annotated[
        Path | None, Option(help="Also write the probability of each pixel's class to this file.")
    ] = None,
    variable: Annotated[str | None, Option(help="The cube's name in a MAT or HDF5 file.")] = None,
    scale: Annotated[
        float | None, Option(help="Multiply the cube by this, to get the training file's unit.")
    ] = None,
    offset: Annotated[float | None, Option(help="Then add this.")] = None,
    method: MethodFile = None,
    device: Device = "auto",
) -> None:
    """Classify every pixel of a cube with a run's scaling and weights."""
    from hsibench.data.scene import ValueScale
    from hsibench.runs.predict import predict_file

    if scale == 0 or not math.isfinite((scale or 1) + (offset or 0)):
        raise UserError("--scale and --offset must be finite, and --scale must not be 0.")
    is_converted = (scale, offset) != (None, None)
    predict_file(
        directory,
        cube,
        out,
        confidence_path=confidence,
        variable=variable,
        conversion=ValueScale((scale or 1,), (offset or 0,)) if is_converted else None,
        method=method,
        device=device,
    )
    print(f"Map: {out}")


@app.command()
def profile(
    method: MethodName,
    scene: SceneOption,
    assignments: Assignments = None,
    device: Device = "auto",
    as_json: AsJson = False,
    out: Annotated[Path | None, Option(help="Also write the JSON to this file.")] = None,
) -> None:
    """Measure a method's parameters, multiply-adds and speed."""
    from hsibench.config.resolve import parse_assignments

    run = _plan_checked_run(method, scene, parse_assignments(assignments or ()))

    from hsibench.runs.directory import check_profile_path
    from hsibench.runs.profile import profile_run

    if out:
        check_profile_path(out)
    record = profile_run(run, device)
    if out:
        record.write(out)
    if as_json:
        print(record.model_dump_json(indent=1))
        return
    if record.params is not None:
        print(f"{record.params:,} parameters, {record.macs:,} MACs for each classified pixel")
    if record.uncounted:
        print(f"Not counted: {', '.join(record.uncounted)}")
    environment = record.environment
    print(
        f"{record.train_ms_per_sample:.3g} ms a sample to train, "
        f"{record.predict_ms_per_sample:.3g} to predict "
        f"({environment.hardware}, threads: {environment.threads}, {environment.precision})"
    )


@app.command()
def inspect(
    scene: SceneName,
    as_json: AsJson = False,
    draw: Annotated[Path | None, Option(help="Draw the scene into this .png or .pdf.")] = None,
) -> None:
    """Show what was understood of a scene's files."""
    from hsibench.data.inspect import describe_scene, draw_scene, format_scene
    from hsibench.data.spec import load_scene_spec
    from hsibench.data.store import load_scene
    from hsibench.files import check_output

    loaded_scene = load_scene(spec := load_scene_spec(scene))
    if draw:
        check_output(draw, spec.list_files())
        draw_scene(loaded_scene, draw)
    print(
        json.dumps(describe_scene(loaded_scene), indent=1)
        if as_json
        else format_scene(loaded_scene)
    )


@app.command()
def report(
    records: Annotated[Path, Argument(help="A directory of runs, such as results/runs.")],
    suite: Annotated[str, Option(help="A name from `list`, or a YAML file.")],
    out: Annotated[Path, Option(help="The directory for tables, figures and documents.")],
    output: Annotated[list[str] | None, Option(help="Only this output; may be repeated.")] = None,
    scene: Annotated[list[str] | None, Option(help="Only this scene; may be repeated.")] = None,
    method: Annotated[list[str] | None, Option(help="Only this method; may be repeated.")] = None,
    seeds: Annotated[int | None, Option(help="The number of seeds.")] = None,
    assignments: Assignments = None,
    exact: Annotated[bool, Option("--exact", help="Only runs made by the current code.")] = False,
    device: Annotated[str | None, Option(help="Show the profiles of cpu or of cuda.")] = None,
) -> None:
    """Build a suite's tables and figures from run records."""
    from hsibench.config.loading import validate_config
    from hsibench.config.resolve import parse_assignments
    from hsibench.config.suite import SuiteFilter
    from hsibench.runs.plan import plan_suite

    selection = {"suite": suite, "seeds": seeds, "set": parse_assignments(assignments or ())}
    filters = {"outputs": output or None, "scenes": scene or None, "methods": method or None}
    plan = plan_suite(validate_config(SuiteFilter, selection | filters, "report"))

    from hsibench.report.build import build_report
    from hsibench.report.directory import MISSING_JOBS
    from hsibench.runs.store import RunStore

    result = build_report(plan, RunStore(records, exact, device), out)
    print(f"{result.main_table}\n")
    if result.missing:
        print(f"INCOMPLETE: {result.missing} of the suite's runs have no record in {records}.")
        print(f"To run:  {out / MISSING_JOBS}")
    print(f"Tables:  {out / 'tables'}\nFigures: {out / 'figures'}\nPage:    {out / 'report.html'}")
    print(f"PDF:     {result.pdf or 'not made: pdflatex with IEEEtran is missing, or failed'}")


@app.command()
def check(method: MethodName, assignments: Assignments = None) -> None:
    """Run the common model checks on a method."""
    from hsibench.config.method import load_method
    from hsibench.config.resolve import parse_assignments, resolve_config

    method_spec = load_method(method)
    settings = resolve_config(method_spec, "", parse_assignments(assignments or ()))
    if method_spec.config.input == "control":
        raise UserError(f"{method} is a control, and these checks are for networks. Name one.")

    from hsibench.training.checks import run_checks

    failure_count = 0
    for description, error_message in run_checks(method_spec, settings):
        print(f"{'FAIL' if error_message else 'ok  '}  {description}")
        if error_message:
            print(f"      {error_message}")
            failure_count += 1
    if failure_count:
        raise UserError(f"{method_spec.code}: {failure_count} of the checks failed; see above.")


@app.command()
def prepare(scene: SceneName) -> None:
    """Fetch and verify a scene, and keep it under data/scenes/ for quick loading."""
    from hsibench.data import store
    from hsibench.data.spec import load_scene_spec

    print(f"Scene: {store.prepare_scene(load_scene_spec(scene))}")


@app.command()
def analyse(
    directory: RunDirectory, scene: SceneOption, method: MethodFile = None, device: Device = "auto"
) -> None:
    """Add to a run what figures need: its whole map, the window vote and its features."""
    from hsibench.data.spec import load_scene_spec
    from hsibench.runs.analyze import analyze_run

    print(f"Analysis: {analyze_run(directory, load_scene_spec(scene), method, device)}")


@app.command()
def init(
    directory: Annotated[Path, Argument(metavar="DIR")],
    copy: Annotated[
        list[str] | None, Option(help="A packaged YAML to edit, as in methods/lmamba.")
    ] = None,
) -> None:
    """Make a workspace for the packaged workflow. No existing file is changed."""
    from hsibench.pipeline.init import init_workspace

    for path in init_workspace(directory, copy or ()):
        print(f"Kept your own {path}")
    print(f"Workspace: {directory}\nIn it, run: snakemake --cores 4 --resources gpu=1")


@app.command("list")
def list_config_names() -> None:
    """List the methods, scenes and suites."""
    from hsibench.config.loading import read_yaml
    from hsibench.config.workspace import list_configs

    for kind in ("method", "scene", "suite"):
        print(f"{kind.capitalize()}s")
        for name, path in sorted(list_configs(kind).items()):
            print(f"  {name:<18}{read_yaml(path).get('title', '')}".rstrip())


def _plan_checked_run(method: str, scene: str, overrides: dict[str, Any], seed: int = 0) -> Run:
    from hsibench.config.method import load_method
    from hsibench.config.resolve import UNUSED_SETTINGS
    from hsibench.data.spec import load_scene_spec
    from hsibench.runs.run import plan_run

    run = plan_run(load_method(method), load_scene_spec(scene), overrides, seed=seed)
    if unused := sorted(UNUSED_SETTINGS[run.spec.input] & set(overrides)):
        logging.getLogger("hsibench").info("%s does not use: %s.", method, ", ".join(unused))

    from hsibench.runs.preflight import check_run

    check_run(run)
    return run


def main() -> None:
    """The entry point."""
    prepare_interpreter()
    enable_malloc_tuning()
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a class name's characters
        sys.stdout.reconfigure(errors="backslashreplace")
    logger = logging.getLogger("hsibench")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    with exit_on_user_error():
        app(prog_name="hsibench")
