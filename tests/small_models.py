"""Settings that shrink a large network enough for tests: tests/small/METHOD.yaml."""

from pathlib import Path

from hsibench.config.loading import read_yaml
from hsibench.config.method import load_method
from hsibench.config.workspace import list_configs

NETWORKS = [name for name in list_configs("method") if load_method(name).config.input != "control"]


def read_small_settings(name):
    path = Path(__file__).with_name("small") / f"{name}.yaml"
    return read_yaml(path) if path.exists() else {}


def find_smallest_patch(name, at_least=1):
    limit = load_method(name).config.limits.get("patch")
    return next(
        side for side in range(at_least, 17) if not (limit and limit.describe_violation(side))
    )


def get_small_settings(name):
    """The method's test size, at the smallest patch of at least 5 that it takes."""
    return read_small_settings(name) | {"patch": find_smallest_patch(name, at_least=5)}
