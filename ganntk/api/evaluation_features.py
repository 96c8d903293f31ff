"""The metrics of `evaluate` that need a pretrained network."""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from ganntk.backend.devices import Devices
from ganntk.backend.task_pool import map_on_devices
from ganntk.metrics import distribution
from ganntk.models.dinov2 import DINOV2_SMALL, Dinov2
from ganntk.models.hub import Pretrained, WeightsUnavailableError, find_weights
from ganntk.models.resnet import RESNET18, Resnet18
from ganntk.progress import Progress
from ganntk.storage import array_cache
from ganntk.storage.outputs import parse_path
from ganntk.types import Pixels

TASK_SIZE = 16  # images for one device at a time
# The relative KID needs a denominator that is clearly above zero.
MIN_GAUSSIAN_KID_ERRORS = 2


class Encoder(Protocol):
    def embed_batches(self, images: Pixels) -> Iterator[np.ndarray]: ...


@dataclass(frozen=True)
class FeatureNetwork:
    name: str
    weights: Pretrained
    load: Callable[[Path], Encoder]
    key_prefix: str  # the main network has none, and gives more metrics than the KID


NETWORKS = (
    FeatureNetwork("DINOv2", DINOV2_SMALL, Dinov2, ""),
    FeatureNetwork("ResNet-18", RESNET18, Resnet18, "resnet_"),
)


@dataclass(frozen=True)
class ComparisonSets:
    columns: Mapping[str, Pixels]  # "generated" and the baselines
    reference: Pixels  # the reals with which every column is compared
    gaussian: Pixels  # the denominator of the relative KID. Its column is the first of these


def compute_feature_metrics(
    network: FeatureNetwork,
    sets: ComparisonSets,
    weights: str | Path | None,
    devices: Devices,
    progress: Progress,
) -> tuple[dict[str, dict[str, float]], list[str]]:
    """The metrics of each column, and any remarks. Without the weights there are no metrics."""
    try:
        encoder = network.load(find_weights(network.weights, parse_path(weights), progress))
    except WeightsUnavailableError as error:
        return {}, [f"The {network.name} metrics are left out: {error.message}; {error.hint}."]

    def embed(name: str, images: Pixels) -> np.ndarray:
        label = f"{network.name} on {name} images"
        compute = functools.partial(_embed, encoder, images, devices, label, progress)
        if name == "generated":
            return compute()
        arrays = array_cache.load_or_compute(
            network.weights.sha256, [images], lambda: {"features": compute().astype(np.float32)}
        )
        return arrays["features"].astype(float)

    real, gaussian = embed("reference", sets.reference), embed("gaussian", sets.gaussian)
    gaussian_kid, gaussian_error = distribution.kid(gaussian, real)
    table, remarks = {}, []
    for name, images in sets.columns.items():
        features = gaussian[: len(images)] if name == "gaussian" else embed(name, images)
        kid, kid_error = distribution.kid(features, real)
        row = {"kid": kid, "kid_error": kid_error}
        if gaussian_kid > MIN_GAUSSIAN_KID_ERRORS * gaussian_error:
            row |= {
                "relative_kid": kid / gaussian_kid,
                "relative_kid_error": kid_error / gaussian_kid,
            }
        if not network.key_prefix:
            row["frechet"] = distribution.frechet_distance(features, real)
            row |= distribution.compute_neighbourhood_metrics(features, real)
        table[name] = {network.key_prefix + key: value for key, value in row.items()}
    if "relative_kid" not in row:
        remarks.append(
            f"{network.name} cannot distinguish the Gaussian fit from the real images, "
            "so it gives no relative KID."
        )
    min_count = min(len(real), len(sets.columns["real"]))  # it is no larger than "generated"
    if "frechet" in row and min_count <= real.shape[1]:
        remarks.append(
            f"With {min_count} images for {real.shape[1]} features, the Fréchet distance is mostly "
            "sampling error, and the count limits coverage. Read them against the real column."
        )
    return table, remarks


def _embed(
    encoder: Encoder, images: Pixels, devices: Devices, label: str, progress: Progress
) -> np.ndarray:
    """Equal images, which the copier of a small set has, are embedded once."""
    rows: dict[bytes, int] = {}
    first_indices = [rows.setdefault(image.tobytes(), index) for index, image in enumerate(images)]
    unique, inverse = np.unique(first_indices, return_inverse=True)

    def embed_task(start: int) -> np.ndarray:
        return np.concatenate([*encoder.embed_batches(images[unique[start : start + TASK_SIZE]])])

    batches: list[np.ndarray] = []
    with progress.task(label, len(unique), "image") as update:
        for batch in map_on_devices(devices, embed_task, range(0, len(unique), TASK_SIZE)):
            batches.append(batch)
            update(sum(map(len, batches)), "")
    return np.asarray(np.concatenate(batches)[inverse])
