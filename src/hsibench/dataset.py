"""A scene's patches as a PyTorch dataset, for training loops outside hsibench."""

from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from hsibench.config.loading import validate_config
from hsibench.config.run import Padding, Scaling, ScalingPixels, TrainConfig
from hsibench.data.scene import TEST, TRAIN, VALIDATION, Scene
from hsibench.data.splits import get_scaler_fit_mask
from hsibench.data.transforms import ScaledCube, fit_scaler
from hsibench.errors import UserError, suggest_choices
from hsibench.training.loaders import PatchExtractor

SUBSETS = {"train": TRAIN, "validation": VALIDATION, "test": TEST}


class PatchDataset(Dataset[tuple[Tensor, int]]):
    """Pairs of a float32 (bands, patch, patch) tensor and its center's class, counted from 0.

    Args:
        scene: The scene. Class index k stands for `scene.class_ids[k]`.
        split: A map from `make_split`.
        subset: Whose pixels to take, in row-major order.
        patch: The side of a patch.
        padding: How the scene is extended past its borders.
        scaling: As the setting of that name. It is the same for the three subsets of a split.
        scaling_pixels: The pixels that the scaling and PCA are fitted on.
        pca: The number of whitened principal components, if any.

    Attributes:
        positions: (n, 2), the row and column of each item.
        targets: (n,), the class index of each item.
    """

    def __init__(
        self,
        scene: Scene,
        split: NDArray[np.uint8],
        subset: Literal["train", "validation", "test"],
        patch: int = 9,
        *,
        padding: Padding = "reflect",
        scaling: Scaling = "standard",
        scaling_pixels: ScalingPixels = "non_test",
        pca: int | None = None,
    ) -> None:
        split = np.asarray(split)
        if subset not in SUBSETS:
            hint = suggest_choices(subset, SUBSETS)
            raise UserError(f"PatchDataset: unknown subset '{subset}'. {hint}")
        if split.shape != scene.labels.shape or not scene.labels[split == SUBSETS[subset]].all():
            raise UserError(
                f"PatchDataset: split does not select labelled pixels of {scene.name}. Pass the "
                "result of make_split for this scene."
            )
        settings: dict[str, object] = {
            "patch": patch,
            "padding": padding,
            "scaling": scaling,
            "pca": pca,
        }
        settings["scaling_pixels"] = scaling_pixels
        config = validate_config(TrainConfig, settings, "PatchDataset")
        fit_mask = get_scaler_fit_mask(split, config) & scene.valid_mask
        image = ScaledCube.from_array(
            scene.cube, fit_scaler(scene.cube, fit_mask, scaling, config.pca)
        )
        pixel_mask = split == SUBSETS[subset]
        self.positions = np.argwhere(pixel_mask)
        self.targets = scene.labels[pixel_mask].astype(np.int64) - 1
        padded = torch.from_numpy(image.read(0, image.rows, patch, padding))
        self._extractor = PatchExtractor(padded, patch)
        self._corners = self._extractor.find_corners(pixel_mask)

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        patches = self._extractor.gather(self._corners[index].view(1))
        return patches[0].contiguous(), int(self.targets[index])
