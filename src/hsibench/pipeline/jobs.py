"""A suite as jobs: each with its output, its log, its inputs and its `hsibench` arguments."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from hsibench.config.workflow import WorkflowConfig, load_workflow_config
from hsibench.config.workspace import LOGS, PACKAGE, PUBLISHED, RESULTS, RUNS, list_configs
from hsibench.data.spec import SceneSpec
from hsibench.data.store import get_prepared_path, has_other_data
from hsibench.errors import UserError
from hsibench.files import write_text
from hsibench.hashing import hash_values
from hsibench.models.sources import find_sources
from hsibench.pipeline import RULES
from hsibench.report.directory import METRICS, PAGE, list_output_files
from hsibench.runs import integrity
from hsibench.runs.identity import get_analysis_filename
from hsibench.runs.plan import OutputPlan, SuitePlan, check_plan, plan_suite
from hsibench.runs.records import DamagedFileError
from hsibench.runs.run import PIXELS, RECORD, WEIGHTS, Run, get_cli_reference

# For each job that was found intact, the sizes and modification times of its files.
VERIFIED = Path(".snakemake/hsibench-verified.json")
REPORT_SOURCES = ("report", "metrics.py", "runs/store.py", "pipeline/exports.py")

Rule = Literal["prepare", "train", "analyse", "profile", "report"]


@dataclass(frozen=True, eq=False)
class Job:
    """One job of the workflow.

    Attributes:
        rule: The rule that runs it.
        title: How messages name it.
        output: The file that it writes last.
        log: Its log file.
        inputs: The outputs of the jobs that it needs.
        get_arguments: Returns its arguments to `hsibench`. It is called only if the job runs.
        run: The run that it trains, analyzes or profiles.
    """

    rule: Rule
    title: str
    output: Path
    log: Path
    inputs: tuple[Path, ...]
    get_arguments: Callable[[], Sequence[object]]
    run: Run | None = None

    @property
    def is_network(self) -> bool:
        return self.run is not None and self.run.spec.input != "control"

    @property
    def result_path(self) -> Path:
        """The run's directory, or the profile."""
        return self.output if self.rule == "profile" else self.output.parent


class Pipeline:
    """Every job of `config` and the `plan` of its suite, with profiles for `device_type`."""

    def __init__(self, config: WorkflowConfig, plan: SuitePlan, device_type: str = "cpu") -> None:
        self.config, self.plan, self.device_type = config, plan, device_type
        self.report_directory = RESULTS / plan.name
        self.scenes = {run.scene.name: run.scene for run in plan.runs}
        self._scene_paths = {name: get_prepared_path(scene) for name, scene in self.scenes.items()}
        self._arguments_by_settings: dict[str, list[str]] = {}
        self.scene_jobs = list(map(self._create_scene_job, self.scenes.values()))
        self.profile_jobs = list(map(self._create_profile_job, plan.profiled_runs))
        self.report_job = self._create_report_job()

    @cached_property
    def train_jobs(self) -> list[Job]:
        return list(map(self._create_train_job, self.plan.runs))

    @cached_property
    def result_jobs(self) -> list[Job]:
        """The jobs that write to results/runs. A run without weights cannot be analyzed."""
        analyzed_runs = filter(self.keeps_weights, self.plan.analyzed_runs)
        return [*self.train_jobs, *map(self._create_analyse_job, analyzed_runs), *self.profile_jobs]

    @cached_property
    def jobs_by_output(self) -> dict[str, Job]:
        jobs = (*self.scene_jobs, *self.result_jobs, self.report_job)
        return {job.output.as_posix(): job for job in jobs}

    @cached_property
    def report_key(self) -> str:
        """A hash of all that decides the report's content."""
        groups = self.plan.groups
        roots = [PACKAGE / name for name in REPORT_SOURCES]
        paths = sorted(path for root in roots for path in (root, *root.rglob("*")))
        sources = [path for path in paths if path.is_file() and "__pycache__" not in path.parts]
        return hash_values(
            self.plan.title,
            [(o.name, o.suite_title, o.note, o.config.model_dump()) for o in self.plan.outputs],
            [(group.search, [run.id for run in group.runs]) for group in groups],
            [job.output.as_posix() for job in self.result_jobs],
            {group.method.name: group.method.config.model_dump_json() for group in groups},
            {name: scene.config.model_dump_json() for name, scene in self.scenes.items()},
            [hashlib.sha256(path.read_bytes()).hexdigest() for path in sources],
        )

    @cached_property
    def report_files(self) -> dict[Path, OutputPlan | None]:
        """The files of a complete report, each with the table or figure that it belongs to."""
        outputs = {name: o for o in self.plan.outputs for name in list_output_files(o)}
        names = (PAGE, METRICS, *outputs)
        return {self.report_directory / name: outputs.get(name) for name in names}

    def keeps_weights(self, run: Run) -> bool:
        """Return whether `run` has weights or an analysis, or will have once it is trained."""
        directory = RUNS / run.directory
        if not (directory / RECORD).exists():
            return run.spec.seed < self.config.keep_weights
        return (directory / WEIGHTS).exists() or (directory / get_analysis_filename()).exists()

    def find_damaged_jobs(self) -> dict[Job, str]:
        """Return the jobs whose stored files are damaged, each with the file and the cause.

        Files that were found intact are read again only when their size or time has changed.
        """
        verified: dict[str, str] = {}
        with suppress(OSError, ValueError):
            verified = json.loads(VERIFIED.read_bytes())
        previous, damaged = dict(verified), {}
        for job in filter(lambda job: job.output.exists(), self.result_jobs):
            name, signature = job.output.as_posix(), _describe_files(job)
            if verified.get(name) == signature:
                continue
            if not (cause := _find_damage(job)):
                verified[name] = signature
                continue
            damaged[job] = cause
            if job.rule == "analyse" and not job.output.with_name(WEIGHTS).exists():
                damaged.setdefault(self.jobs_by_output[job.inputs[0].as_posix()], cause)
        if verified != previous:
            write_text(VERIFIED, json.dumps(verified))
        return damaged

    def list_input_files(self) -> Iterator[Path]:
        """Yield the rules, the YAML files, and the files of custom scenes and models."""
        yield from Path(RULES).parent.rglob("*.*")
        for kind in ("method", "scene", "suite"):
            yield from list_configs(kind).values()
        for scene in self.scenes.values():
            yield from (scene.path, *(() if scene.is_public else scene.list_files()))
        for method in {run.method.name: run.method for run in self.plan.runs}.values():
            yield method.path
            if method.is_custom:
                yield from (*find_sources(method).modules, *find_sources(method).data_files)

    def _select_run(self, run: Run) -> list[str]:
        """Return the arguments that select `run`, which are the same for every seed."""
        key = run.spec.model_dump_json(exclude={"seed"})
        if key not in self._arguments_by_settings:
            self._arguments_by_settings[key] = run.format_arguments()
        return self._arguments_by_settings[key]

    def _create_scene_job(self, scene: SceneSpec) -> Job:
        path = self._scene_paths[scene.name]
        arguments = ["prepare", get_cli_reference("scene", scene)]
        log = LOGS / "prepare" / f"{path.stem}.log"
        return Job("prepare", f"the scene {scene.name}", path, log, (), arguments.copy)

    def _create_train_job(self, run: Run) -> Job:
        directory = RUNS / run.directory

        def get_arguments() -> list[object]:
            return [
                *("train", *self._select_run(run), "--seed", run.spec.seed, "--out", directory),
                *("--set", f"checkpoint_seconds={self.config.checkpoint_seconds}"),
                "--keep-weights" if self.keeps_weights(run) else "--no-keep-weights",
                *("--expect-id", run.id),
            ]

        log, inputs = LOGS / "train" / f"{run.directory}.log", (self._scene_paths[run.scene.name],)
        return Job("train", _describe_run(run), directory / RECORD, log, inputs, get_arguments, run)

    def _create_analyse_job(self, run: Run) -> Job:
        output = RUNS / run.directory / get_analysis_filename()

        def get_arguments() -> list[object]:
            return [
                *("analyse", output.parent, "--scene", get_cli_reference("scene", run.scene)),
                *("--method", get_cli_reference("method", run.method)),
            ]

        inputs = (output.with_name(RECORD), self._scene_paths[run.scene.name])
        log = LOGS / "analyse" / f"{run.directory}{output.stem.removeprefix('analysis')}.log"
        title = f"the maps of {_describe_run(run)}"
        return Job("analyse", title, output, log, inputs, get_arguments, run)

    def _create_profile_job(self, run: Run) -> Job:
        output = RUNS / run.get_profile_path(self.device_type)

        def get_arguments() -> list[object]:
            return ["profile", *self._select_run(run), "--out", output]

        log = (
            LOGS
            / "profile"
            / run.directory.with_name(f"{output.stem.removeprefix('profile-')}.log")
        )
        title = f"the profile of {run.spec.method} on {run.spec.scene}"
        inputs = (self._scene_paths[run.scene.name],)
        return Job("profile", title, output, log, inputs, get_arguments, run)

    def _create_report_job(self) -> Job:
        config = self.config
        arguments: list[object] = ["report", RUNS, "--exact", "--out", self.report_directory]
        for option, values in (
            ("--suite", [config.suite]),
            ("--device", [self.device_type] if self.profile_jobs else ()),
            ("--output", config.outputs or ()),
            ("--scene", config.scenes or ()),
            ("--method", config.methods or ()),
            ("--seeds", [config.seeds] if config.seeds else ()),
            ("--set", [f"{key}={json.dumps(value)}" for key, value in config.set.items()]),
        ):
            arguments += [argument for value in values for argument in (option, value)]
        output, log = self.report_directory / PAGE, LOGS / "report" / self.plan.name
        return Job("report", "the report", output, Path(f"{log}.log"), (), arguments.copy)


def load_pipeline(overrides: Mapping[str, object]) -> Pipeline:
    """Plan the suite of params/config.yaml and the --config `overrides`; refuse what cannot run."""
    config = load_workflow_config(overrides)
    plan = plan_suite(config)
    if (directory := RESULTS / plan.name) in (PUBLISHED, RUNS):
        raise UserError(
            f"suite: the report of '{plan.name}' would go to {directory}, which holds records. "
            "Rename the suite's file."
        )
    check_plan(plan)
    return Pipeline(config, plan)


def _describe_run(run: Run) -> str:
    return f"{run.spec.method} on {run.spec.scene}, seed {run.spec.seed}"


def _describe_files(job: Job) -> str:
    names = (RECORD, PIXELS, WEIGHTS) if job.rule == "train" else (job.output.name,)
    # A run is also checked against its prepared scene, once that exists.
    paths = [*map(job.output.with_name, names), *(job.inputs if job.rule == "train" else ())]
    statuses = (path.stat() for path in paths if path.exists())
    return " ".join(f"{s.st_ino}:{s.st_size}:{s.st_mtime_ns}" for s in statuses)


def _find_damage(job: Job) -> str | None:
    assert job.run is not None
    if job.rule == "profile":
        return integrity.find_profile_damage(job.output, job.run.id)
    if job.rule == "analyse":
        return integrity.find_analysis_damage(job.output)
    cause = integrity.find_damage(job.output.parent, job.run.id)
    if not cause and job.run.scene.is_public:
        digest = integrity.read_run_record(job.output.parent).scene.digest
        if has_other_data(job.run.scene, digest):
            return f"{job.output}: it was trained on another cube than the verified one"
    if not cause and (weights := job.output.with_name(WEIGHTS)).exists():
        try:
            integrity.read_weights(weights, job.run.id)
        except DamagedFileError as error:
            return f"{error.path}: {error.cause}"
    return cause
