"""The part of a run's id that stands for code.

code_ids.json maps the source hash of each component to a code id that refactors keep. Source that
the lock does not list, whether custom or edited locally, is identified by its own hash.
"""

import json
import uuid
from functools import lru_cache
from pathlib import Path
from typing import Any

from hsibench.config.method import MethodSpec
from hsibench.config.workspace import PACKAGE
from hsibench.data.io.paths import hash_file
from hsibench.hashing import (
    find_imported_files,
    find_module_files,
    hash_package_files,
    hash_source_files,
    hash_values,
)
from hsibench.models.sources import find_package_files, find_sources

LOCK_PATH = Path(__file__).with_name("code_ids.json")
# Each component's root files, and the packages that it leaves to others. A built-in model is one
# more component, named by its `source`.
SHARED_COMPONENTS = {
    "experiment": (["runs/experiment.py", "data/store.py"], ["training", "nn", "scan"]),
    "trainer": (["runs/experiment.py", "data/store.py"], ["scan"]),
    "library": (["nn/mamba.py", "scan/__init__.py"], []),
    "analysis": (["runs/analysis.py"], ["scan"]),
}


@lru_cache(maxsize=256)
def get_code_id(method: MethodSpec) -> str:
    """The id of all the code that a run of `method` executes."""
    components = ["experiment" if method.config.input == "control" else "trainer"]
    library_files = find_package_files(method) if method.is_custom else set()
    if library_files:
        components.append("library")
    code_ids = list(map(_get_component_id, components))
    if internal_files := library_files - find_component_files("library"):
        code_ids.append(hash_package_files(internal_files))
    # A shared component has no code id while it computes what it did in format 1.
    code_ids = list(filter(None, code_ids))
    return hash_values(get_model_id(method), code_ids) if code_ids else get_model_id(method)


@lru_cache(maxsize=256)
def get_model_id(method: MethodSpec) -> str:
    """The id of the code that gives the weights of `method` their meaning."""
    source_id, interface = _get_source_id(method), method.config.get_interface()
    return hash_values(source_id, interface) if interface else source_id


def _get_source_id(method: MethodSpec) -> str:
    if not method.is_custom:
        return str(_get_component_id(method.config.source))
    if method.constructor:  # it may depend on any state of its process
        return uuid.uuid4().hex[:12]
    sources = find_sources(method)
    model_id = _hash_custom_modules(method, list(sources.modules.values()))
    file_hashes = [(path.name, hash_file(path)) for path in sources.data_files]
    if len(sources.modules) > 2:  # else two helpers could swap their contents unnoticed
        file_hashes += sorted((path.name, value) for path, value in sources.modules.items())
    return hash_values(model_id, file_hashes) if file_hashes else model_id


def matches_format_1_code(method: MethodSpec, code: str, commit: str | None) -> bool:
    """Whether the model of `method` made a format-1 record, which has a `code` but no model id."""
    if method.config.get_interface():
        return False
    if not method.is_custom:
        entry = read_lock()["components"].get(method.config.source, {})
        is_released = entry.get("code_id") == get_model_id(method)
        return is_released and (code == entry["code_id"] or not str(commit).endswith("-dirty"))
    # Format 1 hashed only the files under the model's directory.
    directory = method.code.resolve().parent
    hashes = {p: h for p, h in find_sources(method).modules.items() if p.is_relative_to(directory)}
    without_packages = [h for path, h in hashes.items() if path.name != "__init__.py"]
    candidates = (list(hashes.values()), without_packages)
    return code in (_hash_custom_modules(method, candidate) for candidate in candidates)


@lru_cache(maxsize=1)
def get_analysis_filename() -> str:
    """The file, in a run's directory, that the current code writes maps and features to."""
    return f"analysis-{_get_component_id('analysis')}.npz"


@lru_cache(maxsize=256)
def hash_timed_source(method: MethodSpec) -> str:
    """A hash of the source that a profile of `method` times. A speed-up changes it."""
    return hash_source_files(PACKAGE / "runs" / "profile.py", *find_package_files(method))


def find_component_files(component: str) -> set[Path]:
    """The files of a shared `component`, or of the built-in model with that `source`."""
    if component not in SHARED_COMPONENTS:
        roots = find_module_files(PACKAGE.parent, component.partition(":")[0])
        return find_imported_files(*roots) - find_component_files("experiment")
    root_names, excluded_packages = SHARED_COMPONENTS[component]
    paths = find_imported_files(*(PACKAGE / name for name in root_names))
    return {path for path in paths if path.parts[len(PACKAGE.parts)] not in excluded_packages}


def hash_component(component: str) -> str:
    """The source hash of `component`, which any edit of its syntax trees changes."""
    return hash_values(component, hash_package_files(find_component_files(component)))


def read_lock() -> dict[str, Any]:
    """The content of code_ids.json."""
    return json.loads(LOCK_PATH.read_bytes())


def _get_component_id(component: str) -> str | None:
    source_hash, entry = hash_component(component), read_lock()["components"].get(component)
    return entry["code_id"] if entry and entry["source_hash"] == source_hash else source_hash


def _hash_custom_modules(method: MethodSpec, hashes: list[str]) -> str:
    # Format 1 hashed a model's files together with hsibench's, whose hashes remain as a salt.
    salts = read_lock()["format_1_file_hashes"]
    salt = salts["trainer"] + (salts["library"] if find_package_files(method) else [])
    return hash_values(hash_values(sorted(hashes + salt)), method.class_name)
