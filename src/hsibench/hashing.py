"""Hashes of values and source files. Comments, formatting and the Python version change none."""

import ast
import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from platformdirs import user_cache_path

from hsibench.config.workspace import PACKAGE
from hsibench.errors import UserError
from hsibench.files import write_text

# Code that cannot change a result: a resolved config is hashed by value, and the rest only
# identifies, stores or reports the work.
UNHASHED_PATHS = (
    *("config/", "environment.py", "errors.py", "files.py", "hashing.py", "models/sources.py"),
    *("runs/identity.py", "runs/integrity.py", "runs/records.py", "runs/run.py"),
    "runs/load.py",
)


class Import(NamedTuple):
    """A name that a file may import. `level` is the number of leading dots."""

    level: int
    name: str


class ParsedSource(NamedTuple):
    """The hash of a file's syntax tree, and everything that the file may import."""

    hash: str
    imports: tuple[Import, ...]


def hash_values(*values: object) -> str:
    """Twelve hexadecimal digits that identify JSON-serializable `values`."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:12]


def hash_source_files(*roots: Path) -> str:
    """A hash of the package's files `roots`, and of every file of the package that they import."""
    return hash_package_files(find_imported_files(*roots))


def hash_package_files(paths: Iterable[Path]) -> str:
    """A hash of the names and syntax trees of `paths`, which lie in the package."""
    index = _get_package_index()
    return hash_values({name: index[name]["hash"] for name in map(_get_relative_name, paths)})


def find_imported_files(*roots: Path) -> set[Path]:
    """The files that `hash_source_files` covers for `roots`."""
    index, visited = _get_package_index(), set()
    pending = set(map(_get_relative_name, roots))
    while pending:
        visited |= pending
        pending = {name for importer in pending for name in index[importer]["imports"]} - visited
    return {PACKAGE / name for name in visited}


def _get_relative_name(path: Path) -> str:
    return "/".join(path.parts[len(PACKAGE.parts) :])


def _get_package_index() -> dict[str, Any]:
    """The `hash` and the `imports` of each of the package's files, by relative name."""
    statuses = ((name, os.stat(f"{PACKAGE}/{name}")) for name in _list_package_files())  # noqa: PTH116
    return _load_package_index(tuple((n, s.st_mtime_ns, s.st_size) for n, s in statuses))


def _list_package_files() -> Iterator[str]:
    for directory, subdirectories, names in PACKAGE.walk():
        subdirectories[:] = [name for name in subdirectories if not name.startswith(("_", "."))]
        prefix = _get_relative_name(directory)
        yield from (f"{prefix}/{n}".lstrip("/") for n in names if n.endswith(".py") and n[0] != ".")


@lru_cache(maxsize=1)
def _load_package_index(file_versions: tuple[tuple[str, int, int], ...]) -> dict[str, Any]:
    """Parsing the package would add half a second to every job, so the index is kept on disk."""
    names = sorted(name for name, *_ in file_versions)
    key = hash_values({n: hashlib.sha256((PACKAGE / n).read_bytes()).hexdigest() for n in names})
    cache_path = user_cache_path(PACKAGE.name) / "sources" / f"{key}.json"
    with suppress(OSError, ValueError):
        return json.loads(cache_path.read_bytes())
    index = {}
    for name in names:
        source = parse_source(PACKAGE / name)
        imported_names = {
            _get_relative_name(path)
            for level, module in source.imports
            if not level and module.partition(".")[0] == PACKAGE.name
            for path in find_module_files(PACKAGE.parent, module)
        }
        hashed_names = sorted(n for n in imported_names if not n.startswith(UNHASHED_PATHS))
        index[name] = {"hash": source.hash, "imports": hashed_names}
    with suppress(OSError):
        write_text(cache_path, json.dumps(index))
    return index


def find_module_files(directory: Path, name: str) -> Iterator[Path]:
    """The files under `directory` that importing the dotted `name` runs, `__init__.py` included."""
    for part in filter(None, name.split(".")):
        directory /= part
        yield from filter(Path.is_file, (Path(f"{directory}.py"), directory / "__init__.py"))
        if not directory.is_dir():
            return


def parse_source(path: Path) -> ParsedSource:
    """Parse the Python file `path` as it is now."""
    try:
        return _parse_bytes(path.read_bytes(), path.is_relative_to(PACKAGE))
    except SyntaxError as error:
        raise UserError(f"{path}, line {error.lineno}: {error.msg}. Correct the file.") from None


@lru_cache(maxsize=1024)
def _parse_bytes(source: bytes, is_in_package: bool) -> ParsedSource:
    imports: list[Import] = []

    def canonicalize(node: object) -> object:
        """Nested lists without docstrings, or the empty fields that each Python version adds."""
        if isinstance(node, list):
            return [canonicalize(item) for item in node if not _is_docstring(item)]
        if not isinstance(node, ast.AST):
            return ascii(node)
        import_count = len(imports)
        if isinstance(node, ast.Import | ast.ImportFrom | ast.Call | ast.Constant):
            imports.extend(_list_imports(node))
        fields = [[k, canonicalize(v)] for k, v in ast.iter_fields(node) if v not in (None, [])]
        if is_in_package and getattr(getattr(node, "test", None), "id", "") == "TYPE_CHECKING":
            del imports[import_count:]
        return [type(node).__name__, *fields]

    return ParsedSource(hash_values(canonicalize(ast.parse(source))), tuple(imports))


def _list_imports(node: ast.AST) -> list[Import]:
    match node:
        case ast.Import(names=names):
            return [Import(0, alias.name) for alias in names]
        case ast.ImportFrom(module=module, names=names, level=level):
            return [Import(level, f"{module or ''}.{alias.name}") for alias in names]
        case ast.Call(
            func=ast.Name(id="import_module" | "__import__") | ast.Attribute(attr="import_module"),
            args=[ast.Constant(value=str(name)), *_],
        ):
            return [Import(len(name) - len(name.lstrip(".")), name)]
        case ast.Constant(value=str(name)) if re.fullmatch(r"hsibench(\.\w+)+", name):
            return [Import(0, name)]  # a module in a table of lazy imports
    return []


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
