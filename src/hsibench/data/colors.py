"""The colors of classes and of false-color images, the same in every figure and map."""

import colorsys
import itertools
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

# Far from each other, and from the black and white that stand for unlabelled pixels.
PALETTE = (
    "e6194b 3cb44b ffe119 4363d8 f58231 911eb4 42d4f4 f032e6 bfef45 fabed4 469990 "
    "dcbeff 9a6324 fff2a8 800000 aaffc3 808000 ffc08a 1a1a9c a9a9a9 0b5d2a 5f5f7a"
)
GOLDEN_RATIO = (5**0.5 - 1) / 2
STRETCH_PERCENTILES = (2, 98)


def get_class_colors(count: int) -> NDArray[np.uint8]:
    """(count, 3) distinct default colors. A class's color depends on its index alone."""
    colors = dict.fromkeys(tuple(bytes.fromhex(code)) for code in PALETTE.split())
    for step in itertools.count():
        if len(colors) >= count:
            break
        channels = colorsys.hsv_to_rgb(
            step * GOLDEN_RATIO % 1, (0.9, 0.5)[step % 2], (0.95, 0.75, 0.55)[step % 3]
        )
        colors[tuple(round(255 * channel) for channel in channels)] = None
    return np.array(list(colors)[:count], np.uint8).reshape(count, 3)


def resolve_class_colors(
    class_ids: Sequence[int], custom_colors: Mapping[int, str]
) -> NDArray[np.uint8]:
    """(classes, 3) for `class_ids`: the '#rrggbb' in `custom_colors`, or else the default."""
    colors = get_class_colors(len(class_ids))
    for index, class_id in enumerate(class_ids):
        if class_id in custom_colors:
            colors[index] = tuple(bytes.fromhex(custom_colors[class_id][1:]))
    return colors


def colorize_map(labels: NDArray[np.integer], colors: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """(rows, cols, 3) for `labels` that index `colors` from 1, with 0 in black."""
    return np.insert(colors, 0, 0, axis=0)[labels]


def compose_false_color(
    cube: NDArray[np.floating], display_bands: Sequence[int]
) -> NDArray[np.uint8]:
    """(rows, cols, 3): the `display_bands` of `cube`, stretched, with missing values in black."""
    image = cube[..., list(display_bands)].astype(np.float64)
    low, high = np.nanpercentile(image, STRETCH_PERCENTILES, axis=(0, 1))
    stretched = (image - low) / np.where(high > low, high - low, 1)
    return np.rint(255 * np.nan_to_num(stretched).clip(0, 1)).astype(np.uint8)
