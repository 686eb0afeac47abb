"""Connecting the jobs and their resources to Snakemake. The only module that uses its internals."""

import atexit
import logging
import re
import shlex
import sys
from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from snakemake.io import ancient
from snakemake.iocontainers import Wildcards
from snakemake.logging import logger

from hsibench.config.workspace import RUNS
from hsibench.errors import UserError, exit_on_user_error
from hsibench.pipeline import hooks
from hsibench.pipeline.estimate import estimate_core_seconds
from hsibench.pipeline.exports import is_report_current
from hsibench.pipeline.gpus import may_have_gpu
from hsibench.pipeline.jobs import Job, Pipeline
from hsibench.pipeline.limits import RESOURCE_NAMES, ResourceLimits
from hsibench.pipeline.versioning import uses_dvc

if TYPE_CHECKING:
    from snakemake.jobs import Job as SnakemakeJob
    from snakemake.workflow import Workflow

# Snakemake's metadata decides nothing here, and runs that were pulled or copied have none.
ROUTINE_MESSAGE = re.compile(
    r"Select jobs|Execute \d+ jobs|Cannot restore|Restored previous version|--keep-incomplete"
    r"|RuleException:\nCalledProcessError|Missing metadata for file|\d+ jobs have missing prov"
)


class WorkflowAdapter:
    """Gives the rules their inputs, commands and resources.

    Args:
        workflow: The `workflow` object of the Snakefile.
        pipeline: The jobs of the suite.
    """

    limits: ResourceLimits

    def __init__(self, workflow: Workflow, pipeline: Pipeline) -> None:
        self.workflow, self.pipeline = workflow, pipeline
        self.pending_jobs: dict[Job, None] = {}  # ordered
        self._forced_outputs: set[Path] = set()
        # Snakemake asks again for every waiting job whenever one finishes.
        self._get_request = cache(lambda job, attempt: self.limits.compute_request(job, attempt))
        self._get_priority = cache(_compute_priority)
        logger.addFilter(self._filter_log_record)

        # The executor and --forcerun are unknown while the Snakefile is read, but known here.
        build_dag = workflow._build_dag

        def configure_and_build_dag() -> None:
            with exit_on_user_error():
                self._configure()
            build_dag()

        workflow._build_dag = configure_and_build_dag

    def bind[T](self, method: Callable[[Job], T], output: str) -> Callable[[Wildcards], T]:
        """Return a function of wildcards that calls `method` on the job that makes `output`."""
        return lambda wildcards: method(self._find_job(output, wildcards))

    def bind_resources(self, output: str) -> dict[str, Callable[[Wildcards, int], int | None]]:
        """Return a function for each resource of the jobs with the pattern `output`."""

        def bind_resource(name: str) -> Callable[[Wildcards, int], int | None]:
            return lambda wildcards, attempt: self._get_request(
                self._find_job(output, wildcards), attempt
            ).get(name)

        return {name: bind_resource(name) for name in RESOURCE_NAMES}

    def get_inputs(self, job: Job) -> list[str]:
        """Return the inputs of `job`. A path holds its content's hash, so its age is irrelevant."""
        paths = job.inputs
        if job not in self.pending_jobs and self.workflow.executor_plugin:
            # ancient() protects only an existing input: a scene fetched again would rerun the job.
            paths = tuple(filter(Path.exists, paths))
        return [str(p) if p in self._forced_outputs else ancient(str(p)) for p in paths]

    def get_command(self, job: Job) -> str:
        """Return the shell command of `job`."""
        options: list[object] = []
        arguments = list(job.get_arguments())
        if slots := self.limits.count_slots(job):
            options += ["--gpus", len(self.limits.gpus)]
            options += ["--slots-per-gpu", self.limits.slots_per_gpu, "--slots", slots]
        elif job.run:
            device = self.pipeline.config.device if self.limits.uses_gpu(job) else "cpu"
            arguments += ["--device", device]
        if job.run and uses_dvc():
            options += ["--back-up", job.result_path]
        if job.rule == "train" and job.output in self._forced_outputs:
            arguments.append("--force")
        launcher = [sys.executable, "-m", "hsibench.pipeline.launcher", *options]
        return shlex.join(map(str, [*launcher, "hsibench", *arguments]))

    def get_priority(self, job: Job) -> int:
        """Return a higher number for a longer `job`, so that none is left running alone."""
        return self._get_priority(job)

    def get_core_count(self, wildcards: Wildcards) -> int:
        """Return the cores of a job that no other may run beside; the cluster's profile sets it."""
        return self.limits.cores or 1

    def list_results(self, wildcards: Wildcards) -> list[str]:
        """Return every record, analysis and profile."""
        return [str(job.output) for job in self.pipeline.result_jobs]

    def list_report_files(self, wildcards: Wildcards) -> list[str]:
        """Return the outputs of the report."""
        return list(map(str, self.pipeline.report_files))

    def list_scene_pointers(self, wildcards: Wildcards) -> list[str]:
        """Return the DVC file of each scene that is present or about to be."""
        needed = {path for job in self.pending_jobs for path in job.inputs}
        scenes = [job.output for job in self.pipeline.scene_jobs]
        pointers = [f"{path}.dvc" for path in scenes if path in needed or path.exists()]
        return pointers if uses_dvc() else []

    def finish(self) -> None:
        """Run the hook for a workflow that succeeded."""
        with exit_on_user_error():
            finished = self._select_jobs(self.workflow.dag.finished_jobs)
            hooks.finish(self.pipeline, finished)

    def explain_failure(self) -> None:
        """Run the hook for a workflow that failed or was interrupted."""
        dag, scheduler = self.workflow.dag, self.workflow.scheduler
        with exit_on_user_error():
            hooks.explain_failure(
                self.pipeline,
                failed=self._select_jobs([*scheduler.failed, *scheduler.running]),
                remaining=self._select_jobs(dag.needrun_jobs()),
            )

    def _configure(self) -> None:
        workflow, config = self.workflow, self.pipeline.config
        names = set(workflow.global_resources) & {"gpu", "mem_mb"}
        given = {name: workflow.global_resources[name].value for name in names}
        executes = bool(workflow.executor_plugin)  # not so for --dag, --report or --summary
        runs_jobs = executes and not (workflow.dryrun or workflow.touch)
        is_local = workflow.is_main_process and self._is_local()

        self.limits = ResourceLimits(config, cores=None)
        # Probing imports PyTorch, so it waits until a network turns out to be pending.
        expects_gpu = not is_local or (given.get("gpu") != 0 and may_have_gpu())
        damaged = self._plan_jobs("cuda" if expects_gpu and config.device != "cpu" else "cpu")
        if is_local and executes:
            pending = list(self.pending_jobs)
            if runs_jobs:
                hooks.start_fork_server(pending)  # which imports while the GPUs are probed
            self.limits = ResourceLimits.detect(config, workflow.cores, given, pending)
            for name, amount in self.limits.totals.items():
                workflow.register_resource(name, amount)
            lacks_gpu = not self.limits.gpus and any(job.is_network for job in pending)
            if lacks_gpu and self.pipeline.device_type == "cuda":
                damaged = self._plan_jobs("cpu")
        if not workflow.is_main_process:
            return

        pipeline, pending = self.pipeline, list(self.pending_jobs)
        # In this order, so that the report's code is hashed before any job, and not after edits.
        is_current = is_report_current(pipeline) and not pending
        stale_jobs = [*damaged, *([] if is_current else [pipeline.report_job])]
        workflow.dag.forcefiles.update(job.output.as_posix() for job in stale_jobs)
        announce = partial(hooks.print_status, pipeline, pending, damaged, self.limits, is_current)
        if runs_jobs:
            hooks.prepare_dvc(pipeline, pending)
            announce()
        elif executes:
            atexit.register(announce)  # below a dry run's list of jobs, where it is seen

    def _plan_jobs(self, device_type: str) -> dict[Job, str]:
        """Find the pending jobs with profiles for `device_type`, and return the damaged ones."""
        dag = self.workflow.dag
        self.pipeline = Pipeline(self.pipeline.config, self.pipeline.plan, device_type)
        damaged = hooks.check_results(self.pipeline) if self.workflow.is_main_process else {}
        forced_rules = {rule.name for rule in dag.forcerules}
        self.pending_jobs, self._forced_outputs = {}, set()
        for job in self.pipeline.result_jobs:
            # A cluster's job step is always forced, whatever the reason for its submission.
            is_forced = job.rule in forced_rules or job.output.as_posix() in dag.forcefiles
            if not job.output.exists():
                self.pending_jobs[job] = None
            elif is_forced or job in damaged or job.inputs[0] in self._forced_outputs:
                self.pending_jobs[job] = None
                self._forced_outputs.add(job.output)
        return damaged

    def _is_local(self) -> bool:
        if self.workflow.dryrun:  # which replaces the executor, but keeps this setting of it
            return not (self.workflow.nodes and self.workflow.execution_settings.use_threads)
        return self.workflow.local_exec

    def _find_job(self, output: str, wildcards: Wildcards) -> Job:
        path = output.format(**wildcards) if wildcards else output
        if path not in self.pipeline.jobs_by_output:
            raise UserError(
                f"{path}: the suite {self.pipeline.plan.name} has no such job. Give the --config "
                f"that made it, or a path under {RUNS} that `snakemake --summary` lists."
            )
        return self.pipeline.jobs_by_output[path]

    def _select_jobs(self, snakemake_jobs: Iterable[SnakemakeJob]) -> list[Job]:
        outputs = {str(path) for job in snakemake_jobs for path in job.output}
        return [job for output, job in self.pipeline.jobs_by_output.items() if output in outputs]

    def _filter_log_record(self, record: logging.LogRecord) -> bool:
        """Leave out each job's block, unless asked for; `explain_failure` names failed jobs."""
        settings = self.workflow.output_settings
        if settings.verbose:
            return True
        event = str(getattr(record, "event", ""))
        if event == "job_info":
            return settings.dryrun or settings.printshellcmds
        if event == "job_error":  # on a cluster, it holds the scheduler's message
            return settings.show_failed_logs or not self.workflow.local_exec
        return not ROUTINE_MESSAGE.match(str(record.msg))


def _compute_priority(job: Job) -> int:
    assert job.run is not None
    return 1 + int(estimate_core_seconds(job.run, job.rule == "train"))
