"""The later job on a run's weights: whole maps, the window vote, features and inspection maps."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from hsibench.data.colors import compose_false_color
from hsibench.data.scene import TEST, Scene, create_id_table
from hsibench.data.transforms import ScaledCube
from hsibench.models.protocols import concatenate_outputs
from hsibench.runs.load import LoadedRun
from hsibench.runs.records import Analysis, PixelMaps

EMBEDDED_PER_CLASS = 60


def compute_analysis(trained: LoadedRun, scene: Scene, pixels: PixelMaps) -> Analysis:
    """Compute what figures need of the run `trained` on `scene`, whose split is in `pixels`."""
    estimator, image = trained.estimator, ScaledCube.from_array(scene.cube, trained.scaler)
    shape, valid_mask, ids = scene.labels.shape, scene.valid_mask, create_id_table(scene.class_ids)
    logits = np.zeros((*shape, len(scene.class_ids)), np.float32)
    logits[valid_mask] = concatenate_outputs(estimator.predict_logits(image, valid_mask))
    votes = compute_window_vote(logits, trained.record.spec.effective_patch or 1)
    embedded_mask = _sample_test_pixels(pixels)
    features = concatenate_outputs(estimator.extract_features(image, embedded_mask))
    maps = estimator.compute_inspection_maps(image)
    return Analysis(
        prediction=ids[valid_mask * (logits.argmax(axis=-1) + 1)],
        vote=ids[valid_mask * (votes + 1)],
        false_colour=compose_false_color(scene.cube, scene.display_bands),
        embedding=_embed_features(features).astype(np.float32),
        embedded_labels=pixels.labels[embedded_mask][: len(features)],
        maps=np.array(list(maps.values()), np.float32).reshape(-1, *shape),
        map_names=np.array(list(maps), dtype=np.str_),
    )


def compute_window_vote(logits: NDArray[np.float32], patch: int) -> NDArray[np.intp]:
    """For each pixel, the class with the highest sum of `logits` over the patches that cover it."""
    # An even window spans -P/2..P/2-1, so those that cover a pixel are centred at -P/2+1..P/2.
    shift = patch % 2 - 1
    summed = ndimage.uniform_filter(logits, patch, mode="constant", origin=shift, axes=(0, 1))
    return summed.argmax(axis=-1)


def _sample_test_pixels(pixels: PixelMaps) -> NDArray[np.bool_]:
    """The same pixels for every method, and as many of a rare class as of a common one."""
    rng, mask = np.random.default_rng(0), np.zeros(pixels.split.shape, dtype=bool)
    test_mask = pixels.split == TEST
    for class_id in np.unique(pixels.labels[test_mask]):
        indices = np.flatnonzero(test_mask & (pixels.labels == class_id))
        mask.flat[rng.permutation(indices)[:EMBEDDED_PER_CLASS]] = True
    return mask


def _embed_features(features: NDArray[np.float32]) -> NDArray[np.floating]:
    if min(features.shape) < 2 or not np.ptp(features, axis=0).any():
        return np.zeros((len(features), 2))
    from sklearn.manifold import TSNE

    perplexity = min(30, (len(features) - 1) / 3)
    return TSNE(perplexity=perplexity, max_iter=500, random_state=0).fit_transform(features)
