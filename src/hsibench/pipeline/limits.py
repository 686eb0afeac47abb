"""What the machine offers and what each job requests. Nothing here enters a run's identity."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import psutil

from hsibench.config.method import MethodSpec
from hsibench.config.workflow import WorkflowConfig
from hsibench.config.workspace import PACKAGE
from hsibench.errors import UserError
from hsibench.models.sources import find_package_files
from hsibench.pipeline.estimate import estimate_gpu_memory_mb, estimate_memory_mb
from hsibench.pipeline.gpus import Gpu, detect_gpus
from hsibench.pipeline.jobs import Job

RESOURCE_NAMES = ("core_slot", "gpu", "gpu_slot", "mem_mb")
MAX_JOBS_PER_GPU = 8  # under `auto`; more only add contexts to switch between
USABLE_MEMORY_FRACTION = 0.9
# A cluster job also holds two Snakemake processes, the job's and the job step's. Its estimate gets
# a margin, since the scheduler kills a job that exceeds its request.
JOB_STEP_MB, CLUSTER_MARGIN = 1000, 1.5


def uses_scan(method: MethodSpec) -> bool:
    """Return whether the model of `method` imports the selective scan."""
    return PACKAGE / "scan" / "__init__.py" in find_package_files(method)


@dataclass(frozen=True)
class ResourceLimits:
    """The resources of one invocation.

    Attributes:
        config: Gives `device` and `jobs_per_gpu`.
        cores: The cores that local jobs share; None on a cluster, whose scheduler places the jobs.
        gpus: The local GPUs that jobs may use.
        memory_mb: What local jobs may hold together; None if the user has set `mem_mb`.
    """

    config: WorkflowConfig
    cores: int | None
    gpus: Sequence[Gpu] = ()
    memory_mb: int | None = None

    @classmethod
    def detect(
        cls, config: WorkflowConfig, cores: int, given: Mapping[str, int], jobs: Sequence[Job]
    ) -> Self:
        """Return the limits of this machine for `jobs`, within `cores` and --resources `given`."""
        networks = {job.run.method for job in jobs if job.run and job.is_network}
        gpus = []
        if networks and config.device != "cpu":
            gpus = detect_gpus(given.get("gpu"), any(map(uses_scan, networks)))
            if config.device == "cuda" and not gpus:
                raise UserError(
                    "device is cuda, but PyTorch sees no GPU or --resources gives none. Set device "
                    "to auto, or install a CUDA build of PyTorch."
                )
        memory_mb = int(USABLE_MEMORY_FRACTION * psutil.virtual_memory().total / 2**20)
        return cls(config, cores, gpus, None if "mem_mb" in given else memory_mb)

    @property
    def slots_per_gpu(self) -> int:
        if self.config.jobs_per_gpu != "auto":
            return self.config.jobs_per_gpu
        return min(math.ceil((self.cores or 1) / max(len(self.gpus), 1)), MAX_JOBS_PER_GPU)

    @property
    def totals(self) -> dict[str, int]:
        """The limits to add to Snakemake's. With --jobs it no longer counts cores itself."""
        slots = len(self.gpus) * self.slots_per_gpu
        totals = {"core_slot": self.cores, "gpu_slot": slots, "mem_mb": self.memory_mb}
        return {name: amount for name, amount in totals.items() if amount}

    def uses_gpu(self, job: Job) -> bool:
        """Return whether `job` runs on a GPU. A login node's own GPUs say nothing of a cluster."""
        has_gpus = self.config.device != "cpu" if self.cores is None else bool(self.gpus)
        return job.is_network and has_gpus

    def compute_request(self, job: Job, attempt: int = 1) -> dict[str, int]:
        """Return the resources of `job`. On a cluster each further `attempt` doubles the memory."""
        assert job.run is not None
        on_gpu = self.uses_gpu(job)
        memory_mb = estimate_memory_mb(job.run, on_gpu)
        if self.cores is None:
            # The profile may take the GPU away, and the step's activations then need main memory.
            memory_mb = max(memory_mb, estimate_memory_mb(job.run, on_gpu=False))
            memory_mb = int(CLUSTER_MARGIN * memory_mb + JOB_STEP_MB) * 2 ** (attempt - 1)
            return {"gpu": int(on_gpu), "mem_mb": memory_mb}
        # Not `gpu`, or --resources gpu=1 would admit one job at a time.
        cores = self.cores if job.rule == "profile" else 1
        return {"core_slot": cores, "gpu_slot": self.count_slots(job), "mem_mb": memory_mb}

    def count_slots(self, job: Job) -> int:
        """Return the slots of a local GPU that `job` holds: under `auto`, its share of memory."""
        if not (job.run and job.is_network and self.gpus):
            return 0
        if job.rule == "profile":
            return self.slots_per_gpu
        if self.config.jobs_per_gpu != "auto":
            return 1
        free_mb = USABLE_MEMORY_FRACTION * max(min(gpu.free_mb for gpu in self.gpus), 1)
        share = min(estimate_gpu_memory_mb(job.run) / free_mb, 1)
        return math.ceil(share * self.slots_per_gpu)
