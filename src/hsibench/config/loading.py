"""Reading the YAML files that users type, with messages that name the file and the key."""

import reprlib
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from hsibench.errors import UserError, suggest_choices

MAX_YAML_BYTES = 2**18  # of a file, and of its values once the aliases are expanded
MAX_YAML_DEPTH = 32
MAX_REPORTED_ERRORS = 5


class StrictModel(BaseModel):
    """A frozen model that answers an unknown key with the nearest valid one."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, data: object) -> object:
        for key in data if isinstance(data, Mapping) else ():
            if key not in cls.model_fields:
                hint = suggest_choices(str(key), cls.model_fields)
                raise ValueError(f"unknown key {reprlib.repr(str(key))}. {hint}")
        return data


class _Constructor(SafeConstructor):
    """Keeps what looks like a date as text, since no key takes a date."""

    yaml_constructors = SafeConstructor.yaml_constructors | {
        "tag:yaml.org,2002:timestamp": SafeConstructor.construct_yaml_str
    }

    def construct_document(self, node: Node) -> object:
        _measure_node(node, depth=0)
        return super().construct_document(node)


def parse_yaml(text: str | bytes, error_context: str) -> object:
    """Parse YAML 1.2, in which `1e-3` is a number, `no` is text and a repeated key is an error.

    Args:
        text: The document.
        error_context: The file or option that it came from, which starts any error message.
    """
    parser = YAML(typ="safe", pure=True)
    parser.Constructor = _Constructor
    try:
        if len(text) > MAX_YAML_BYTES:
            raise OverflowError
        return parser.load(text)
    except RecursionError:
        cause = f"is nested more than {MAX_YAML_DEPTH} levels deep. Check its brackets and aliases."
        raise UserError(f"{error_context}: {cause}") from None
    except OverflowError:
        raise UserError(
            f"{error_context}: holds more than {MAX_YAML_BYTES // 1024} KiB, aliases included, "
            "which is the limit for a YAML file. Check the path, or shorten it."
        ) from None
    except Exception as error:  # a malformed tagged value raises whatever its converter does
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
        raise UserError(
            f"{error_context}{line}: not valid YAML: {problem[:200]}. Save it as UTF-8, indent "
            "with spaces, and put text that holds ':', '#' or '\\' in single quotes."
        ) from None


def read_yaml(path: Path) -> dict[str, Any]:
    """The mapping that the YAML file `path` holds."""
    try:
        with path.open("rb") as file:
            data = parse_yaml(file.read(MAX_YAML_BYTES + 1), str(path))
    except OSError as error:
        raise UserError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
    if not isinstance(data, dict):
        raise UserError(f"{path}: expected lines of the form 'key: value'.")
    return data


def validate_config[Model: BaseModel](
    model: type[Model], data: object, error_context: object
) -> Model:
    """Build `model` from `data`, or raise one message that starts with `error_context`."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        messages = islice(_format_errors(error), MAX_REPORTED_ERRORS)
        raise UserError(f"{error_context}: {' '.join(messages)}") from None


def _measure_node(node: Node, depth: int) -> int:
    """The size of `node` with its aliases expanded. Raises as soon as a limit is passed."""
    if depth > MAX_YAML_DEPTH:
        raise RecursionError
    if isinstance(node, ScalarNode):
        return 1 + len(node.value)
    size = 1
    for child in chain.from_iterable(node.value) if isinstance(node, MappingNode) else node.value:
        if (size := size + _measure_node(child, depth + 1)) > MAX_YAML_BYTES:
            raise OverflowError
    return size


def _format_errors(error: ValidationError) -> Iterator[str]:
    for details in error.errors():
        key = ".".join(str(part) for part in details["loc"])
        if details["type"] == "value_error":
            text = str(details["ctx"]["error"]).rstrip(".")[:1000]
        elif details["type"] == "missing":
            text = "this key is required; add it"
        elif details["type"] == "literal_error":
            choices = details["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
            value = str(details["input"])[:80]
            text = f"'{value}' is not a choice. {suggest_choices(value, choices)}".rstrip(".")
        else:
            text = f"{details['msg'].lower()}, not {reprlib.repr(details['input'])}"
        yield f"{key}: {text}." if key else f"{text}."
