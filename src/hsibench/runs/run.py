"""A planned run: its identity, its directory, and the command that makes it."""

import json
import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from hsibench.config.loading import validate_config
from hsibench.config.method import MethodSpec
from hsibench.config.resolve import Overrides, flatten_settings, resolve_config
from hsibench.config.run import RunConfig
from hsibench.config.workspace import Kind, list_configs
from hsibench.data.spec import SceneSpec
from hsibench.hashing import hash_values
from hsibench.runs.identity import get_code_id, hash_timed_source

RECORD = "run.json"
PIXELS = "pixels.npz"
WEIGHTS = "weights.safetensors"
ANALYSES = f"analysis-{'[0-9a-f]' * 12}.npz"
PROFILE_NAME = re.compile(r"profile-[0-9a-f]{12}\.json")
SOURCES = "hsibench-model"  # a copy of a custom model's files


@dataclass(frozen=True, eq=False)
class Run:
    """A config, with the method and the scene that it names."""

    method: MethodSpec
    scene: SceneSpec
    spec: RunConfig

    @property
    def code(self) -> str:
        return get_code_id(self.method)

    @cached_property
    def id(self) -> str:
        return compute_run_id(self.method, self.spec, self.scene.fingerprint)

    @property
    def directory(self) -> Path:
        """Relative to the directory of records."""
        return Path(self.spec.method, self.spec.scene, f"s{self.spec.seed}-{self.id}")

    def get_profile_path(self, device_type: str) -> Path:
        """Return the profile for `device_type`, cpu or cuda, relative to the records' directory."""
        device_type = "cpu" if self.spec.input == "control" else device_type
        key = hash_values(self.id, hash_timed_source(self.method), device_type)
        return self.directory.with_name(f"profile-{key}.json")

    def replace_settings(self, **settings: int) -> Run:
        """A copy with other `settings`, which are not validated again."""
        return replace(self, spec=self.spec.model_copy(update=settings))

    def format_arguments(self) -> list[str]:
        """The arguments, but for the seed, that select this run for `train` or `profile`."""
        defaults = flatten_settings(plan_run(self.method, self.scene).spec.model_dump())
        args = [
            get_cli_reference("method", self.method),
            "--scene",
            get_cli_reference("scene", self.scene),
        ]
        for key, value in flatten_settings(self.spec.model_dump(exclude={"seed"})).items():
            in_split = key.startswith("split.")  # given whole: its keys depend on each other
            if (value is not None) if in_split else (value != defaults[key]):
                args += ["--set", f"{key}={json.dumps(value)}"]
        return args


def plan_run(
    method: MethodSpec, scene: SceneSpec, *layers: Overrides, seed: int = 0, error_context: str = ""
) -> Run:
    """The run of `method` on `scene`. `resolve_config` describes `layers` and `error_context`."""
    spec = resolve_run_config(
        method, scene.name, scene.has_fixed_split, *layers, seed=seed, error_context=error_context
    )
    return Run(method, scene, spec)


def resolve_run_config(
    method: MethodSpec,
    scene_name: str,
    has_fixed_split: bool,
    *layers: Overrides,
    seed: int = 0,
    error_context: str = "",
) -> RunConfig:
    """The validated config of a run with this `seed`. `resolve_config` describes the rest."""
    config = resolve_config(
        method, scene_name, *layers, has_fixed_split=has_fixed_split, error_context=error_context
    )
    names = {"method": method.name, "scene": scene_name, "seed": seed, "input": method.config.input}
    return validate_config(RunConfig, config.model_dump() | names, method.name)


def compute_run_id(method: MethodSpec, spec: RunConfig, scene_fingerprint: str) -> str:
    """The hash of the settings `spec`, of `scene_fingerprint` and of the code of `method`."""
    return hash_values(spec.get_identity_values(), scene_fingerprint, get_code_id(method))


def get_cli_reference(kind: Kind, spec: MethodSpec | SceneSpec) -> str:
    """The name of `spec`, a method or a scene as `kind` says, or its path if it has none."""
    return spec.name if list_configs(kind).get(spec.name) == spec.path else str(spec.path)
