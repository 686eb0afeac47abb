"""The files of a custom model: finding, importing and copying them. Imports no torch.

Static analysis finds ordinary imports. A model that changes `sys.path` or loads files itself is
also imported in a subprocess. `check_loaded_modules` refuses whatever both have missed.
"""

import importlib
import inspect
import json
import os
import re
import subprocess
import sys
import sysconfig
import traceback
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from hsibench.config.method import MethodSpec, load_method
from hsibench.config.workspace import PACKAGE, PARAMS, resolve_user_path
from hsibench.errors import DISK_FULL_ERRNOS, ERROR, UserError, exit_on_user_error
from hsibench.hashing import Import, find_imported_files, find_module_files, parse_source

# The model's directory is the innermost of these packages, so `from ..blocks import X` works.
MODULE_PREFIX, PACKAGE_DEPTH = "hsibench_custom", 4
DYNAMIC_IMPORT = re.compile(
    rb"\bsys\.path\b|from sys import|addsitedir|importlib|__import__|runpy|\bexec\(|\bhub\b"
)
# What `import hsibench` lets a model reach as attributes.
LAZY_EXPORTS = ("hsibench.scan", "hsibench.nn.mamba")
# The main script, and the modules that PyTorch generates in temporary directories.
IGNORED_MODULES = ("__main__", "__mp_main__", "_remote_module", "torch.")
TRACE_MARKER = "hsibench-trace:"

# The files and directories that custom models have imported from in this process.
_imported_files: set[Path] = set()
_added_paths: set[str] = set()
# (file, the caller's file) for each Python file that was executed or opened since a custom model
# was last imported.
_executed_files: set[tuple[str, str]] = set()


@dataclass(frozen=True)
class Sources:
    """What a custom model consists of.

    Attributes:
        modules: The hash of each of its Python files, including the one that defines the class.
        data_files: Its other `dependencies`.
        search_paths: The directories in which its absolute imports are found.
    """

    modules: dict[Path, str]
    data_files: tuple[Path, ...]
    search_paths: tuple[Path, ...]


@lru_cache(maxsize=256)
def find_sources(method: MethodSpec) -> Sources:
    """The user's files that the custom `method` executes or lists under `dependencies`."""
    if method.constructor:
        return Sources({}, (), ())
    dependencies = list(_list_dependencies(method))
    roots = [method.code.resolve(), *(path for path in dependencies if path.suffix == ".py")]
    search_paths = _list_search_paths(method)
    modules = _follow_user_imports(roots, search_paths)
    if any(DYNAMIC_IMPORT.search(path.read_bytes()) for path in modules):
        traced_files, added_paths = _trace_import(method)
        search_paths += added_paths
        modules = _follow_user_imports([*roots, *traced_files], search_paths)
    data_files = tuple(path for path in dependencies if path.suffix != ".py")
    hashes = {path: parse_source(path).hash for path in modules}
    return Sources(hashes, data_files, tuple(dict.fromkeys(search_paths)))


def find_package_files(method: MethodSpec) -> set[Path]:
    """The files of hsibench that the model of `method`, custom or built-in, imports."""
    if not method.is_custom:
        return find_imported_files(method.code)
    imports = (i for path in find_sources(method).modules for i in parse_source(path).imports)
    names = {name for level, name in imports if not level and name.split(".")[0] == PACKAGE.name}
    if names or (method.constructor and "hsibench.scan" in sys.modules):
        names |= set(LAZY_EXPORTS)
    return find_imported_files(*(p for n in names for p in find_module_files(PACKAGE.parent, n)))


def imports_internals(method: MethodSpec) -> bool:
    """Whether the custom `method` imports a module of hsibench other than the package itself."""
    imports = (i for path in find_sources(method).modules for i in parse_source(path).imports)
    names = (name for level, name in imports if not level and name.split(".")[0] == PACKAGE.name)
    return any(len(list(find_module_files(PACKAGE.parent, name))) > 1 for name in names)


def import_custom_module(method: MethodSpec) -> ModuleType:
    """Execute the files of `method` afresh, even if this process has imported them before."""
    for path, source_hash in find_sources(method).modules.items():
        if parse_source(path).hash != source_hash:
            raise UserError(f"{path}: changed after this job started. Start it again.")
        _imported_files.add(path)
        if DYNAMIC_IMPORT.search(path.read_bytes()):
            _install_audit_hook()
    for name, path in _list_user_modules().items():
        if path in _imported_files:
            del sys.modules[name]
    _executed_files.clear()
    return _execute_module(method)


@cache
def _install_audit_hook() -> None:
    """Fill `_executed_files` from now on, since `exec` and `runpy` bypass `sys.modules`."""

    def record_file(event: str, args: tuple[Any, ...]) -> None:
        if event not in ("exec", "open"):
            return
        name = str(getattr(args[0], "co_filename", args[0]))
        if name.endswith(".py") and (hook_frame := inspect.currentframe()):
            for frame, _ in traceback.walk_stack(hook_frame.f_back):
                module = str(frame.f_globals.get("__name__"))
                # A warning opens the file that it quotes through `linecache`.
                is_loader = module.split(".")[0] in sys.stdlib_module_names or module == "torch.hub"
                if module == "linecache" or not is_loader:
                    _executed_files.add((name, frame.f_code.co_filename))
                    return

    sys.addaudithook(record_file)


def _execute_module(method: MethodSpec) -> ModuleType:
    search_paths = [str(path) for path in _list_search_paths(method)]
    # Those of the last model go, since its helpers could shadow this one's.
    other_paths = [path for path in sys.path if path not in _added_paths]
    _added_paths.clear()
    _added_paths.update(set(search_paths) - set(other_paths))
    sys.path[:] = [path for path in other_paths if path not in search_paths] + search_paths
    importlib.invalidate_caches()

    path, name = method.code.resolve(), MODULE_PREFIX
    for directory in reversed(path.parents[:PACKAGE_DEPTH]):
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__path__ = [str(directory)]
        name += "._"
    spec = spec_from_file_location(name.removesuffix("_") + path.stem.replace(".", "_"), path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = module_from_spec(spec)
    # A .pyc file would outlive an edit that keeps the size and is made within the same second.
    dont_write_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        raise UserError(describe_exception(method, error)) from None
    finally:
        sys.dont_write_bytecode = dont_write_bytecode
    return module


@contextmanager
def wrap_model_errors(method: MethodSpec) -> Iterator[None]:
    """Turn an exception of the block into one message, if `method` is a user's file."""
    try:
        yield
    except (Exception, SystemExit) as error:
        is_disk_error = isinstance(error, OSError) and error.errno in DISK_FULL_ERRNOS
        has_own_message = is_disk_error or isinstance(error, UserError | MemoryError)
        if has_own_message or method.constructor or not method.is_custom:
            raise
        raise UserError(describe_exception(method, error)) from error


def describe_exception(method: MethodSpec, error: BaseException) -> str:
    """A message for an `error` of the code of `method`, with the last of the user's lines."""
    frames = traceback.extract_tb(error.__traceback__)
    frames[:] = [frame for frame in frames if _is_user_file(Path(frame.filename))]
    location = f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else method.code
    hint = "Correct the file."
    if isinstance(error, ModuleNotFoundError):
        hint = f"Install it, or add its directory to python_path in {method.path}."
    if isinstance(error, SystemExit):
        hint = "Move a script's code, such as argparse, under `if __name__ == '__main__':`."
    return f"{location}: {type(error).__name__}: {str(error).rstrip('.')}. {hint}"


def check_loaded_modules(method: MethodSpec, previous_modules: Collection[str]) -> None:
    """Refuse a user's file that was imported after `previous_modules` and is not in the id."""
    loaded = {path for name, path in _list_user_modules().items() if name not in previous_modules}
    # Libraries execute files that they generate, so only the user's own calls count.
    for name, caller in list(_executed_files):
        if _is_user_file(path := Path(name).absolute()) and _is_user_file(Path(caller).absolute()):
            loaded.add(path.resolve())
    sources = find_sources(method)
    if untracked := sorted(loaded - {*sources.modules, *sources.data_files}):
        names = [os.path.relpath(path, method.path.parent.resolve()) for path in untracked]
        raise UserError(
            f"{method.path}: {method.class_name} loads {', '.join(names)} by a name computed "
            "at run time, so an edit there would not rerun it. Add to this file: "
            f"dependencies: {json.dumps(names)}"
        )


def export_sources(method: MethodSpec) -> dict[Path, bytes]:
    """The YAML and files of `method` by relative path, in a form that works in any directory."""
    if method.constructor or not method.is_custom:
        return {}
    sources, config_path = find_sources(method), method.path.resolve()
    files = [*sources.modules, *sources.data_files]
    root = Path(os.path.commonpath([path.parent for path in (config_path, *files)]))
    installed_paths = [Path(entry).resolve() for entry in sys.path]
    search_paths = [
        directory
        for directory in dict.fromkeys([*sources.search_paths, *installed_paths])
        if any(path.is_relative_to(directory) for path in sources.modules)
    ]
    root = min([root, *search_paths], key=lambda path: len(path.parts))

    def relate(path: Path) -> str:
        return Path(os.path.relpath(path.resolve(), config_path.parent)).as_posix()

    config = method.config.model_dump(mode="json", exclude_unset=True) | {
        "source": f"{relate(method.code)}:{method.class_name}",
        "dependencies": [relate(path) for path in _list_dependencies(method)],
        "python_path": [relate(directory) for directory in search_paths],
    }
    contents = {path: path.read_bytes() for path in files}
    contents[config_path] = json.dumps(config, indent=2).encode()  # JSON is YAML
    return {path.relative_to(root): content for path, content in contents.items()}


def _list_dependencies(method: MethodSpec) -> Iterator[Path]:
    for name in method.config.dependencies:
        path = resolve_user_path(method.path, name).resolve()
        if not path.exists():
            raise UserError(
                f"{method.path}: dependencies: there is no file {path}. Write paths relative to "
                "the YAML's directory."
            )
        for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
            if file.is_file() and "__pycache__" not in file.parts:
                yield file


def _list_search_paths(method: MethodSpec) -> list[Path]:
    """The model's directory, its `python_path`, its workspace and the current directory."""
    config_path = method.path.resolve()
    paths = [method.code.parent]
    paths += (resolve_user_path(config_path, name) for name in method.config.python_path)
    if config_path.parent.parent.name == PARAMS.name:
        paths.append(config_path.parents[2])
    return list(dict.fromkeys(path.resolve() for path in (*paths, Path())))


def _follow_user_imports(roots: list[Path], search_paths: list[Path]) -> set[Path]:
    visited, pending = set(), set(roots)
    while pending:
        visited.add(importer := pending.pop())
        for imported in parse_source(importer).imports:
            pending |= _resolve_import(importer, imported, search_paths) - visited
    return visited


def _resolve_import(importer: Path, imported: Import, search_paths: list[Path]) -> set[Path]:
    top_name = imported.name.partition(".")[0]
    if imported.level:
        directories = list(importer.parents[imported.level - 1 : imported.level])
    elif top_name == PACKAGE.name or top_name in sys.stdlib_module_names:
        directories = []
    else:
        directories = [*search_paths, *_find_import_roots(top_name)]
    candidates = ({p.resolve() for p in find_module_files(d, imported.name)} for d in directories)
    return next(filter(None, candidates), set())


def _find_import_roots(top_name: str) -> list[Path]:
    """The directories from which PYTHONPATH or an editable install provides `top_name`."""
    with suppress(ImportError, ValueError):
        if spec := find_spec(top_name):
            locations = spec.submodule_search_locations or filter(None, [spec.origin])
            return [path.parent for path in map(Path, locations) if _is_user_file(path)]
    return []


def _is_user_file(path: Path) -> bool:
    return path.is_absolute() and not _is_installed(path.parent) and path.exists()


@cache
def _is_installed(directory: Path) -> bool:
    """Whether `directory` lies in hsibench, the standard library or a target of pip."""
    if directory.resolve() in (PACKAGE, Path(sysconfig.get_path("stdlib")).resolve()):
        return True
    if directory.name.endswith("-packages") or any(directory.glob("*.dist-info")):
        return True
    return directory != directory.parent and _is_installed(directory.parent)


def _list_user_modules() -> dict[str, Path]:
    # vars(), since some libraries' modules import more on any attribute look-up.
    modules = {k: vars(v) for k, v in list(sys.modules.items()) if isinstance(v, ModuleType)}
    files = {name: attributes.get("__file__") for name, attributes in modules.items()}
    return {
        name: Path(file).resolve()
        for name, file in files.items()
        if not name.startswith(IGNORED_MODULES)
        if isinstance(file, str) and not _is_installed(path := Path(file).parent) and path.name
    }


def _trace_import(method: MethodSpec) -> tuple[list[Path], list[Path]]:
    """The user's files that importing `method` executes, and the directories that it adds."""
    command = [sys.executable, "-P", "-m", __name__, str(method.path)]
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode:
        raise UserError(f"\n{process.stderr}".rpartition(f"\n{ERROR}")[2].strip())
    files, added_paths = json.loads(process.stdout.rpartition(TRACE_MARKER)[2].splitlines()[0])
    return list(map(Path, files)), list(map(Path, added_paths))


def _print_trace(config_path: str) -> None:
    method, initial_paths = load_method(config_path), set(sys.path)
    _install_audit_hook()
    _execute_module(method)
    paths = {Path(name).absolute() for name, _ in list(_executed_files)}
    paths |= set(_list_user_modules().values())
    files = [str(path.resolve()) for path in paths if path.suffix == ".py" and _is_user_file(path)]
    added_paths = [str(Path(path).resolve()) for path in sys.path if path not in initial_paths]
    print(f"{TRACE_MARKER}{json.dumps([files, added_paths])}")


if __name__ == "__main__":
    with exit_on_user_error():
        _print_trace(sys.argv[1])
