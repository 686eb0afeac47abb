"""Running a trained network over a scene of any size, a strip or a tile at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from hsibench.config.run import RunConfig
from hsibench.data.transforms import ScaledCube, compute_tile_spans
from hsibench.models.protocols import (
    HasFeatures,
    HasInspectionMaps,
    HasSharedStem,
    Outputs,
    concatenate_outputs,
)
from hsibench.training.loaders import PatchExtractor, copy_as_input
from hsibench.training.runtime import Origin, Runtime

# Patch pixels in one forward pass: few enough to stay in a CPU's cache, or enough to fill a GPU.
INFERENCE_BATCH_PIXELS = {"cpu": 2**13, "cuda": 2**17}
# A smaller window counts as this many: a network on one spectrum widens it along the bands.
MIN_SAMPLE_PIXELS = 25
# The values of a shared stem's output that are held at one time.
STEM_OUTPUT_VALUES = {"cpu": 2**24, "cuda": 2**27}

# Maps an input, (batch, channels, rows, cols), and its origin to an output.
BatchFunction = Callable[[Tensor, Origin], Tensor]


@dataclass(frozen=True)
class Predictor:
    """Applies a network, or one of its hooks, to the selected pixels of an image."""

    network: nn.Module
    config: RunConfig
    device: torch.device
    runtime: Runtime

    def predict_logits(self, image: ScaledCube, pixel_mask: NDArray[np.bool_]) -> Outputs:
        """The logits of the pixels of `image` that `pixel_mask` selects."""
        if self.config.input == "patch" and isinstance(self.network, HasSharedStem):
            after_stem = partial(
                replace(self.runtime, input_layout="image").call, self.network.after_stem
            )
            return self._apply_to_patches(after_stem, image, pixel_mask, self.network.shared_stem)
        return self._apply(partial(self.runtime.call, self.network), image, pixel_mask)

    def extract_features(self, image: ScaledCube, pixel_mask: NDArray[np.bool_]) -> Outputs:
        """The network's `features`, or else the input of its last linear layer or convolution."""
        if isinstance(self.network, HasFeatures) and callable(self.network.features):
            return self._apply(partial(self.runtime.call, self.network.features), image, pixel_mask)
        return self._apply(self._get_last_layer_input, image, pixel_mask)

    def compute_inspection_maps(self, image: ScaledCube) -> dict[str, NDArray[np.float32]]:
        """A whole-scene network's `inspection_maps` of all of `image`."""
        network, names = self.network, list[str]()
        if self.config.input != "scene" or not isinstance(network, HasInspectionMaps):
            return {}

        def stack_maps(x: Tensor, origin: Origin) -> Tensor:
            maps = self.runtime.call(network.inspection_maps, x, origin)
            names[:] = maps
            return torch.stack(list(maps.values()))[None]

        all_pixels = np.ones((image.rows, image.cols), bool)
        values = concatenate_outputs(self._apply_to_tiles(stack_maps, image, all_pixels))
        return dict(zip(names, values.T.reshape(-1, *all_pixels.shape), strict=True))

    def _apply(
        self, function: BatchFunction, image: ScaledCube, pixel_mask: NDArray[np.bool_]
    ) -> Outputs:
        if self.config.input == "scene":
            return self._apply_to_tiles(function, image, pixel_mask)
        return self._apply_to_patches(function, image, pixel_mask)

    @torch.no_grad()
    def _apply_to_patches(
        self,
        function: BatchFunction,
        image: ScaledCube,
        pixel_mask: NDArray[np.bool_],
        stem: Callable[[Tensor], Tensor] | None = None,
    ) -> Outputs:
        self.network.eval()
        for start, stop in image.iter_strips(pixel_mask):
            strip = image.read(start, stop, self.config.patch, self.config.padding)
            grid, strip_mask = torch.from_numpy(strip).to(self.device), pixel_mask[start:stop]
            # The row of the result that each pixel takes.
            output_rows = strip_mask.cumsum().reshape(strip_mask.shape) - 1
            outputs = None
            with self.runtime.autocast(self.device):
                sections = self._run_stem(stem, grid, strip_mask) if stem else [(slice(None), grid)]
                for cols, section in sections:
                    mask = strip_mask[:, cols]
                    values = self._apply_to_windows(function, section, mask)
                    if outputs is None:
                        outputs = np.empty((strip_mask.sum(), values.shape[1]), np.float32)
                    outputs[output_rows[:, cols][mask]] = values
            assert outputs is not None
            del strip, grid, sections, section  # else two strips would be in memory at once
            yield start * image.cols + np.flatnonzero(strip_mask), outputs

    def _apply_to_windows(
        self, function: BatchFunction, grid: Tensor, pixel_mask: NDArray[np.bool_]
    ) -> NDArray[np.float32]:
        extractor = PatchExtractor(grid, len(grid) - len(pixel_mask) + 1)
        sample_pixels = max(extractor.side**2, MIN_SAMPLE_PIXELS)
        batch_size = max(1, INFERENCE_BATCH_PIXELS[self.device.type] // sample_pixels)
        corners, outputs = extractor.find_corners(pixel_mask), None
        for start in range(0, len(corners), batch_size):
            values = function(extractor.gather(corners[start : start + batch_size]), None).flatten(
                1
            )
            # One allocation: small tensors that are kept between large ones fragment the heap.
            if outputs is None:
                outputs = values.new_empty((len(corners), values.shape[1]), dtype=torch.float32)
            outputs[start : start + batch_size] = values
        assert outputs is not None
        return outputs.cpu().numpy()

    def _run_stem(
        self, stem: Callable[[Tensor], Tensor], grid: Tensor, pixel_mask: NDArray[np.bool_]
    ) -> Iterator[tuple[slice, Tensor]]:
        """Ranges of the columns of `pixel_mask`, each with the stem's output for their patches."""

        def apply_stem(block: Tensor) -> Tensor:
            return self.runtime.call(stem, copy_as_input(block))[0].movedim(0, -1)

        patch = self.config.patch
        probe = apply_stem(grid[:patch, :patch])
        margin, channel_count = patch - len(probe), probe.shape[-1]
        column_values = (len(grid) - margin) * channel_count
        width = max(patch, STEM_OUTPUT_VALUES[self.device.type] // column_values - len(probe) + 1)
        side = int((INFERENCE_BATCH_PIXELS[self.device.type] / 2) ** 0.5)
        for start in range(0, pixel_mask.shape[1], width):
            if not pixel_mask[:, start : start + width].any():
                continue
            section = grid[:, start : start + width + patch - 1]
            rows, cols = (size - margin for size in section.shape[:2])
            output = probe.new_empty((rows, cols, channel_count))
            for row in range(0, rows, side):
                for col in range(0, cols, side):  # in blocks, which bounds the stem's activations
                    block = section[row : row + side + margin, col : col + side + margin]
                    output[row : row + side, col : col + side] = apply_stem(block)
            yield slice(start, start + width), output

    @torch.no_grad()
    def _apply_to_tiles(
        self, function: BatchFunction, image: ScaledCube, pixel_mask: NDArray[np.bool_]
    ) -> Outputs:
        self.network.eval()
        for rows in compute_tile_spans(image.rows, self.config.tile):
            if not pixel_mask[rows.core].any():
                continue
            strip = torch.from_numpy(image.read(rows.read.start, rows.read.stop))
            for cols in compute_tile_spans(image.cols, self.config.tile):
                row, col = np.nonzero(pixel_mask[rows.core, cols.core])
                if not len(row):
                    continue
                x = copy_as_input(strip[:, cols.read]).to(self.device)
                with self.runtime.autocast(self.device):
                    maps = function(x, (rows.read.start, cols.read.start)).float()
                if maps.shape[2:] != x.shape[2:]:  # features may be coarser than the tile
                    maps = F.interpolate(maps, x.shape[2:])
                core = maps[0, :, rows.inner, cols.inner].cpu().numpy()
                indices = (row + rows.core.start) * image.cols + col + cols.core.start
                yield indices, core[:, row, col].T

    def _get_last_layer_input(self, x: Tensor, origin: Origin) -> Tensor:
        last_input: list[Tensor] = []

        def record_input(layer: nn.Module, args: tuple[Tensor, ...]) -> None:
            last_input[:] = args[:1]

        layers = [m for m in self.network.modules() if isinstance(m, nn.Linear | nn.Conv2d)]
        handles = [layer.register_forward_pre_hook(record_input) for layer in layers]
        logits = self.runtime.call(self.network, x, origin)
        for handle in handles:
            handle.remove()
        features = last_input[0] if last_input else logits
        # In a whole-scene model, only a convolution's input is sure to be laid out as a map.
        is_map = features.ndim == 4 and features.shape[2:] == logits.shape[2:]
        return features if (is_map if logits.ndim == 4 else len(features) == len(x)) else logits
