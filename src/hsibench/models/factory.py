"""Turning a method's `source` into an object."""

import inspect
import re
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from types import ModuleType
from typing import Any

from hsibench.config.method import MethodSpec
from hsibench.config.run import TrainConfig
from hsibench.errors import UserError, suggest_choices
from hsibench.models.sources import check_loaded_modules, import_custom_module, wrap_model_errors

# What the name of a constructor's parameter usually stands for. The first match counts.
PARAMETER_PATTERNS = {
    "classes": r"class|^n_?(out|label)|^out(put)?_?(ch|dim|feat|size)",
    "patch": r"patch|window|spatial|^im(g|age)_?size",
    "bands": r"band|^in(put)?_?(ch|dim|feat)|^(n|num)?_?channels?$",
}


def create_model(
    method: MethodSpec,
    settings: TrainConfig,
    bands: int,
    classes: int,
    wavelengths: Sequence[float] | None = None,
    seed: int = 0,
) -> Any:
    """Call the class of `method` with `settings.model`, and with the values that it asks for.

    Those are `bands`, `classes`, `settings.patch`, `wavelengths` and `seed`. It asks by a parameter
    of that name, or by the `arguments` of its YAML.
    """
    previous_modules = set(sys.modules)
    constructor = _find_constructor(method)
    signature = inspect.signature(constructor)
    values = {
        "bands": bands,
        "classes": classes,
        "patch": settings.patch,
        "wavelengths": wavelengths,
        "seed": seed,
    }
    sources = {key: key for key in values if key in signature.parameters}
    if "seed" in sources and signature.parameters["seed"].default is not inspect.Parameter.empty:
        del sources["seed"]  # a default seed is deliberate, as for a fixed random projection
    sources |= method.config.arguments
    arguments = {name: values[source] for name, source in sources.items()} | settings.model
    try:
        signature.bind(**arguments)
    except TypeError as error:
        guess = str(guess_arguments(method, settings) or "{NAME: bands}").replace("'", "")
        raise UserError(
            f"{method.path}: {method.class_name} cannot be built: {error}. It is given the keys "
            f"under 'model:', and any of {', '.join(values)} that it names. Map other names to "
            f"those, as in\n  arguments: {guess}"
        ) from None
    if method.constructor or not method.is_custom:
        return constructor(**arguments)
    with wrap_model_errors(method):
        model = constructor(**arguments)
    check_loaded_modules(method, previous_modules)
    return model


def guess_arguments(method: MethodSpec, settings: TrainConfig) -> dict[str, str]:
    """The `arguments` that the parameter names of the class of `method` suggest, if they are new.

    Parameters that `settings.model` gives are left out.
    """
    names = list(inspect.signature(_find_constructor(method)).parameters)
    arguments: dict[str, str] = dict(method.config.arguments)
    for value, pattern in PARAMETER_PATTERNS.items():
        unassigned = (
            name for name in names if name not in arguments and name not in settings.model
        )
        name = next((name for name in unassigned if re.search(pattern, name.lower())), None)
        if name and value not in (*names, *arguments.values()):
            arguments[name] = value
    return arguments if arguments != method.config.arguments else {}


def _find_constructor(method: MethodSpec) -> Callable[..., Any]:
    if method.constructor:
        return method.constructor
    module = _import(method)
    if not callable(getattr(module, method.class_name, None)):
        defined = [name for name, value in vars(module).items() if inspect.isclass(value)]
        raise UserError(
            f"{method.path}: source: {method.code} has no class '{method.class_name}'. "
            f"{suggest_choices(method.class_name, defined)}"
        )
    return getattr(module, method.class_name)


def _import(method: MethodSpec) -> ModuleType:
    return import_custom_module(method) if method.is_custom else import_module(method.module)
