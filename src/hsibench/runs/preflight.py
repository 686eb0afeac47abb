"""Refusing, before any job starts, a run whose method and scene do not go together."""

import ast
import json
from collections.abc import Mapping
from functools import lru_cache

from hsibench.config.method import MethodSpec
from hsibench.config.resolve import check_loss_settings, flatten_settings
from hsibench.config.run import RunConfig
from hsibench.data.store import SceneMetadata, get_scene_metadata
from hsibench.errors import UserError
from hsibench.runs.run import Run

MIN_SCENE_SIDE = 4  # rows or columns that a whole-scene method needs


def check_run(run: Run) -> None:
    """Refuse `run` if its scene, its settings and its method do not fit together."""
    scene = get_scene_metadata(run.scene)
    check_compatibility(run.method, run.spec, scene, str(run.scene.path), run.scene.class_names)


def check_compatibility(
    method: MethodSpec,
    spec: RunConfig,
    scene: SceneMetadata,
    scene_source: str,
    class_names: Mapping[int, str],
) -> None:
    """Refuse `method` with the settings `spec` on `scene`, if they do not fit together.

    Messages call the scene `scene_source`, and its classes by `class_names`.
    """
    config = method.config
    error_context = f"{spec.method} on {spec.scene}"
    if _defines_objectives(method):
        check_loss_settings(method, spec)
    bands = min(spec.pca or scene.bands, scene.bands)
    if "bands" in config.limits and (hint := config.limits["bands"].describe_violation(bands)):
        source = "pca" if bands == spec.pca else "the scene"
        raise UserError(
            f"{error_context}: {source} gives {bands} bands, which this method cannot take. {hint}"
        )
    if spec.input == "scene" and min(scene.rows, scene.cols) < MIN_SCENE_SIDE:
        raise UserError(
            f"{error_context}: a whole-scene method needs at least {MIN_SCENE_SIDE} rows and "
            f"columns, not {scene.rows} x {scene.cols}. Choose a patch method."
        )
    opt_outs, settings = config.needs_wavelengths or {}, flatten_settings(spec.model_dump())
    has_wavelengths = scene.has_wavelengths and not spec.pca
    defaults = flatten_settings(config.model_dump())
    if opt_outs and not has_wavelengths and all(settings[k] == defaults[k] for k in opt_outs):
        assignments = " or ".join(
            f"{k}={json.dumps(v).strip(chr(34))}" for k, v in opt_outs.items()
        )
        cause = "principal components have none" if spec.pca else f"{scene_source} gives none"
        raise UserError(
            f"{error_context}: this method needs the bands' wavelengths, and {cause}. Add "
            f"'wavelengths' to the scene's YAML (without pca), or set {assignments}."
        )
    if spec.split.kind not in ("fixed", "all"):
        for class_id, count in scene.class_counts.items():
            if count < 2:
                name = class_names.get(class_id, class_id)
                raise UserError(
                    f"{scene_source}: class '{name}' has {count} labelled pixel, and training "
                    f"and testing need one each. Label more, or add 'unlabelled: [{class_id}]'."
                )


@lru_cache(maxsize=256)
def _defines_objectives(method: MethodSpec) -> bool:
    """Whether the class's own body has that hook. The job itself finds one that is inherited."""
    source = method.code.read_bytes() if method.code.is_file() else b""
    return b"objectives" in source and any(
        isinstance(member, ast.FunctionDef) and member.name == "objectives"
        for node in ast.parse(source).body
        if isinstance(node, ast.ClassDef) and node.name == method.class_name
        for member in node.body
    )
