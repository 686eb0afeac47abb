"""What was read of a scene: as data, as text and as a figure."""

import itertools
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hsibench.data.colors import colorize_map, compose_false_color, resolve_class_colors
from hsibench.data.scene import TEST, TRAIN, Scene
from hsibench.errors import UserError
from hsibench.files import write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FONT_FAMILY = "DejaVu Sans"
FIGURE_SUFFIXES = (".png", ".pdf", ".svg")
FIGURE_WIDTH_INCHES = 10
LEGEND_WIDTH_CHARACTERS = 130


def describe_scene(scene: Scene) -> dict[str, Any]:
    """`scene` as JSON data. `bands` counts the file's, and band numbers are the file's, from 1."""
    rows, cols, usable_count = scene.cube.shape
    missing_counts = np.array([np.isnan(row).sum(axis=1) for row in scene.cube])
    counts = {name: scene.count_classes(labels > 0) for name, labels in _get_maps(scene).items()}
    wavelengths, grid, crs = scene.wavelengths, scene.georeference, None
    if grid:
        from hsibench.data.io.rasters import format_crs

        crs = format_crs(grid.crs)
    return {
        "name": scene.name,
        "title": scene.title,
        "rows": rows,
        "cols": cols,
        "crs": crs,
        "pixel_size": grid and grid.pixel_size,
        "control_points": len(grid.control_points) if grid else 0,
        "bands": len(scene.usable_bands),
        "usable_bands": usable_count,
        "dropped_bands": (np.flatnonzero(~scene.usable_bands) + 1).tolist(),
        "wavelength_range_nm": [min(wavelengths), max(wavelengths)] if wavelengths else None,
        "value_range": [float(np.nanmin(scene.cube)), float(np.nanmax(scene.cube))],
        "missing_values": int(missing_counts.sum()),
        "pixels_with_missing_values": int(np.count_nonzero(missing_counts)),
        "nodata_pixels": int(np.count_nonzero(~scene.valid_mask)),
        "excluded_labels": dict(scene.excluded_counts),
        "class_names": dict(zip(scene.class_ids, scene.class_names, strict=True)),
        "class_counts": counts["Labels"],
        "train_counts": counts.get("Training"),
        "test_counts": counts.get("Test"),
    }


def format_scene(scene: Scene) -> str:
    """The contents of `describe_scene(scene)` as text."""
    from tabulate import tabulate

    fields = describe_scene(scene)
    bands = str(fields["bands"])
    if fields["dropped_bands"]:
        bands += f", of which {fields['usable_bands']} are used"
        bands += f" (dropped: {_format_ranges(fields['dropped_bands'])})"
    pixel_size, wavelength_range = fields["pixel_size"], fields["wavelength_range_nm"]
    missing = "{missing_values:,} in {pixels_with_missing_values:,} pixels".format_map(fields)
    lines = {
        "Size": f"{fields['rows']} rows x {fields['cols']} columns",
        "CRS": fields["crs"] or "none",
        "Pixel size": pixel_size and "{:g} x {:g}".format(*pixel_size),
        "Control points": fields["control_points"],
        "Bands": bands,
        "Wavelengths": "{:g} to {:g} nm".format(*wavelength_range)
        if wavelength_range
        else "not known",
        "Values": "{:g} to {:g}".format(*fields["value_range"]),
        "Missing values": missing if fields["missing_values"] else "none",
        "No-data pixels": fields["nodata_pixels"] and f"{fields['nodata_pixels']:,}",
        "Excluded labels": "\n".join(f"{k}: {n:,}" for k, n in scene.excluded_counts.items()),
    }
    columns = {"Pixels": "class_counts", "Training": "train_counts", "Test": "test_counts"}
    counts = {heading: fields[key] for heading, key in columns.items() if fields[key]}
    rows = [
        [key, name, *(f"{column[key]:,}" for column in counts.values())]
        for key, name in fields["class_names"].items()
    ]
    rows.append(["", "Total", *(f"{sum(column.values()):,}" for column in counts.values())])
    alignments = ("right", "left", *("right" for _ in counts))
    classes = tabulate(rows, ["Id", "Class", *counts], colalign=alignments, disable_numparse=True)
    properties = tabulate([line for line in lines.items() if line[1]], tablefmt="plain")
    return f"{scene.title}\n{properties}\n\n{classes}"


def draw_scene(scene: Scene, path: Path) -> None:
    """Save to `path` the false-color image of `scene` beside its label maps, over a legend."""
    from matplotlib import rc_context

    from hsibench.data.fonts import find_system_fonts, get_glyphs

    if path.suffix.lower() not in FIGURE_SUFFIXES:
        raise UserError(f"{path}: unknown picture format. Use {', '.join(FIGURE_SUFFIXES)}.")
    codes = frozenset(map(ord, "".join((scene.title, *scene.class_names))))
    families = [FONT_FAMILY, *find_system_fonts(codes - get_glyphs((FONT_FAMILY,)))]
    with rc_context({"font.family": families}), write_atomically(path) as partial_path:
        _create_figure(scene).savefig(partial_path)


def _create_figure(scene: Scene) -> Figure:
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    colors, names = resolve_class_colors(scene.class_ids, scene.class_colors), scene.class_names
    panels = {"False colour": compose_false_color(scene.cube, scene.display_bands)}
    panels |= {name: colorize_map(labels, colors) for name, labels in _get_maps(scene).items()}
    rows, cols = scene.labels.shape
    column_count = 1 if cols > 2 * rows else len(panels)
    row_count = len(panels) // column_count
    panel_height = min(FIGURE_WIDTH_INCHES / column_count * rows / cols, 7) + 0.35
    legend_columns = max(1, LEGEND_WIDTH_CHARACTERS // (max(map(len, names)) + 10))
    height = row_count * panel_height + 0.2 * math.ceil(len(names) / legend_columns) + 0.5
    figure = Figure((FIGURE_WIDTH_INCHES, height), layout="constrained", dpi=200)
    figure.suptitle(scene.title, parse_math=False)
    for axes, name in zip(figure.subplots(row_count, column_count), panels, strict=True):
        axes.imshow(panels[name], interpolation="none")
        axes.set_title(name)
        axes.set_axis_off()
    patches = [Patch(color=color / 255) for color in colors]
    legend = figure.legend(
        patches, names, loc="outside lower center", ncols=legend_columns, frameon=False, fontsize=9
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def _get_maps(scene: Scene) -> dict[str, NDArray[np.int16]]:
    maps = {"Labels": scene.labels}
    if scene.fixed_split is not None:
        maps["Training"] = scene.labels * (scene.fixed_split == TRAIN)
        maps["Test"] = scene.labels * (scene.fixed_split == TEST)
    return maps


def _format_ranges(numbers: list[int]) -> str:
    """Ascending `numbers` as text such as '1, 4-6'."""
    groups = itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    runs = [[number for _, number in group] for _, group in groups]
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
