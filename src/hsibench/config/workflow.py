"""params/config.yaml, and Snakemake's --config. docs/settings.md explains each key."""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import Field, field_validator

from hsibench.config.loading import read_yaml, validate_config
from hsibench.config.run import Count
from hsibench.config.suite import SuiteFilter
from hsibench.config.workspace import PARAMS


class WorkflowConfig(SuiteFilter):
    """The keys added here change how jobs run, and never their results."""

    keep_weights: Count = 1
    checkpoint_seconds: Annotated[float, Field(gt=0)] = 180
    device: Literal["auto", "cpu", "cuda"] = "auto"
    jobs_per_gpu: Literal["auto"] | int = "auto"

    @field_validator("jobs_per_gpu", mode="before")
    @classmethod
    def _check_jobs_per_gpu(cls, value: object) -> object:
        if value != "auto" and not (type(value) is int and value > 0):
            raise ValueError(f"expected auto or a positive integer, not {value!r}")
        return value


def load_workflow_config(overrides: Mapping[str, object]) -> WorkflowConfig:
    """Read params/config.yaml, and replace its keys with `overrides`, which are from --config."""
    path = PARAMS / "config.yaml"
    saved = read_yaml(path) if path.exists() else {}
    validate_config(WorkflowConfig, saved, path)
    return validate_config(WorkflowConfig, saved | dict(overrides), "--config")
