"""Making a workspace for the installed package."""

import shutil
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from hsibench.config.workspace import PARAMS, PIPELINE
from hsibench.errors import UserError, suggest_choices

# The rules and the packaged methods, scenes and suites stay in the package, and follow an upgrade.
COPIED_PATHS = (
    *("Snakefile", "dvc.yaml", ".dvcignore", ".dvc/config", ".dvc/.gitignore", ".gitignore"),
    *("params/config.yaml", "profiles", "examples"),
)
CONFIG_DIRECTORIES = ("methods", "scenes", "suites")


def init_workspace(directory: Path, config_names: Sequence[str] = ()) -> list[Path]:
    """Write the files that `directory` lacks, and return the user's own that were kept instead.

    Args:
        directory: The workspace, new or existing.
        config_names: Packaged YAML files to copy for editing, as in "methods/lmamba".
    """
    packaged = {
        f"{path.parent.name}/{path.stem}": path for path in (PIPELINE / PARAMS).glob("*/*.yaml")
    }
    for name in config_names:
        if name not in packaged:
            raise UserError(f"--copy: no packaged file '{name}'. {suggest_choices(name, packaged)}")

    kept = []
    for source in (*_list_copied_files(), *map(packaged.__getitem__, config_names)):
        target = directory / source.relative_to(PIPELINE)
        if not target.exists(follow_symlinks=False):
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
        elif not (target.is_file() and target.read_bytes() == source.read_bytes()):
            kept.append(target)
    for config_directory in (directory / PARAMS / name for name in CONFIG_DIRECTORIES):
        config_directory.mkdir(exist_ok=True)
        if not any(config_directory.iterdir()):
            (config_directory / ".gitkeep").touch()  # dvc.yaml names it, so a clone needs it
    if not (directory / ".git").exists() and shutil.which("git"):
        subprocess.run(["git", "init", "--quiet"], cwd=directory, check=True)  # DVC needs it
    return kept


def _list_copied_files() -> Iterator[Path]:
    for root in (PIPELINE / name for name in COPIED_PATHS):
        paths = sorted(root.rglob("*")) if root.is_dir() else [root]
        yield from (path for path in paths if path.is_file() and "__pycache__" not in path.parts)
