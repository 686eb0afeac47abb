"""Where a workspace, the current directory, keeps its params, data and results."""

import os
from pathlib import Path
from typing import Literal

from hsibench.errors import UserError, suggest_choices

PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the pipeline inside the package; a checkout has it at its root.
PIPELINE = PACKAGE / "_pipeline" if (PACKAGE / "_pipeline").is_dir() else PACKAGE.parents[1]

PARAMS = Path("params")
RAW = Path("data/raw")
PREPARED = Path("data/scenes")
RESULTS = Path("results")
RUNS = RESULTS / "runs"
PUBLISHED = RESULTS / "published"  # the project's own records and report
LOGS = Path("logs")

Kind = Literal["method", "scene", "suite"]
YAML_SUFFIXES = (".yaml", ".yml")


def is_yaml_path(path: Path) -> bool:
    """Whether the suffix of `path`, in any case, is that of a YAML file."""
    return path.suffix.lower() in YAML_SUFFIXES


def resolve_user_path(config_path: Path, name: str) -> Path:
    """The path that `name` stands for in the YAML file `config_path`."""
    # `Path.expanduser` raises for a name such as ~cube.npy.
    return config_path.parent / os.path.expanduser(name.replace("\\", "/"))  # noqa: PTH111


def list_configs(kind: Kind) -> dict[str, Path]:
    """The YAML file of each name of this `kind`. The workspace's files override packaged ones."""
    return {
        path.stem: path
        for directory in (PIPELINE / PARAMS, PARAMS)
        for path in sorted((directory / f"{kind}s").glob("[!.]*"))
        if is_yaml_path(path)
    }


def find_config_path(kind: Kind, name: str) -> Path:
    """The YAML file of this `kind` that `name`, which may be a path, stands for."""
    if is_yaml_path(Path(name)):
        if not Path(name).is_file():
            raise UserError(f"{name}: no such {kind} file. Check the path.")
        return Path(name)
    known = list_configs(kind)
    if name not in known:
        raise UserError(f"unknown {kind} '{name}'. {suggest_choices(name, known)}")
    return known[name]
