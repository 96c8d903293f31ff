"""A trained generator: everything that `sample` needs, without the training images."""

import dataclasses
import functools
from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ganntk.backend.filters import to_uint8
from ganntk.errors import InputError, format_argument
from ganntk.models.generator import LATENT_SIZE, Generator, GeneratorInputs
from ganntk.models.latent_prior import LatentPrior
from ganntk.storage.checkpoint import Checkpoint, Fingerprint, read_checkpoint, write_checkpoint
from ganntk.types import Pixels, cycle_labels

BATCH_SIZE = 64  # constant, so that an image's rounding does not depend on how many are requested
# The copy rate that passes is the detector's false-positive rate, within these bounds.
ALLOWED_COPY_RATE_RANGE = (0.01, 0.1)
PRIOR_KEYS = LatentPrior("prior.components", "prior.class_starts")


@dataclass(frozen=True)
class CopyCheck:
    """The result of the copy test on the generator's images when training ended."""

    image_count: int
    copy_count: int
    duplicate_count: int  # copies that are almost exact
    false_positive_rate: float  # the fraction of real images that the test flags

    @property
    def passed(self) -> bool:
        allowed_rate = float(np.clip(self.false_positive_rate, *ALLOWED_COPY_RATE_RANGE))
        return self.duplicate_count == 0 and self.copy_count <= self.image_count * allowed_rate


@dataclass(frozen=True)
class TrainedGenerator:
    network: Generator
    weights: np.ndarray
    class_names: list[str]  # empty unless it was trained by class
    prior: LatentPrior | None = None  # of a distilled generator

    def get_default_labels(self, seeds: np.ndarray) -> np.ndarray:
        return cycle_labels(seeds, self.network.class_count)

    def generate(self, seeds: np.ndarray, labels: np.ndarray) -> Pixels:
        return self._interpolate(seeds, labels, seeds, labels, np.zeros(len(seeds), np.float32))

    def interpolate_latents(
        self, seeds: np.ndarray, labels: np.ndarray, frame_count: int
    ) -> Pixels:
        """`frame_count` images from each seed to the next, and from the last to the first."""
        start, frame = np.divmod(np.arange(len(seeds) * frame_count), frame_count)
        end, fractions = (start + 1) % len(seeds), (frame / frame_count).astype(np.float32)
        return self._interpolate(seeds[start], labels[start], seeds[end], labels[end], fractions)

    def _interpolate(self, *columns: np.ndarray) -> Pixels:
        parts = []
        for first in range(0, len(columns[0]), BATCH_SIZE):
            batch = (np.resize(x[first : first + BATCH_SIZE], BATCH_SIZE) for x in columns)
            parts.append(to_uint8(_interpolate_batch(self.network, *self._device_arrays, *batch)))
        return np.concatenate(parts)[: len(columns[0])]

    @functools.cached_property
    def _device_arrays(self) -> tuple[Array, LatentPrior | None]:
        return jnp.asarray(self.weights), jax.tree.map(jnp.asarray, self.prior)


@dataclass(frozen=True)
class GeneratorFile:
    """The content of generator.safetensors."""

    generator: TrainedGenerator
    check: CopyCheck
    neighbour_distances: np.ndarray  # of the copy detector, which are slow to measure
    fingerprint: Fingerprint


def write_generator(path: Path, content: GeneratorFile) -> None:
    generator = content.generator
    metadata = {
        "shape": generator.network.shape,
        "width": generator.network.width,
        "classes": generator.class_names,
        "check": dataclasses.asdict(content.check),
    }
    arrays = {"weights": generator.weights, "distances": content.neighbour_distances}
    arrays |= dict(zip(PRIOR_KEYS, generator.prior or (), strict=False))
    write_checkpoint(path, Checkpoint(arrays, 0.0, content.fingerprint, metadata))


def read_generator(path: Path) -> GeneratorFile:
    hint = f"train with {format_argument('resume', path.parent)} to rebuild it from the checkpoint"
    try:
        stored = read_checkpoint(path)
        metadata, class_names = stored.metadata, stored.metadata["classes"]
        prior, latent_size = None, LATENT_SIZE
        if PRIOR_KEYS.components in stored.arrays:
            prior = LatentPrior(*(stored.arrays[key] for key in PRIOR_KEYS))
            latent_size = prior.components.shape[2]
        network = Generator(
            tuple(metadata["shape"]), metadata["width"], max(len(class_names), 1), latent_size
        )
        return GeneratorFile(
            TrainedGenerator(network, stored.arrays["weights"], class_names, prior),
            CopyCheck(**metadata["check"]),
            stored.arrays["distances"],
            stored.fingerprint,
        )
    except FileNotFoundError:
        raise InputError(f"{path} does not exist", hint) from None
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} does not hold a generator", hint) from error


@functools.partial(jax.jit, static_argnums=0)
def _interpolate_batch(
    network: Generator, weights: Array, prior: LatentPrior | None, *columns: Array
) -> Array:
    seeds, labels, end_seeds, end_labels, fractions = columns
    start, end = (
        network.build_inputs(seeds, labels, prior),
        network.build_inputs(end_seeds, end_labels, prior),
    )
    inputs = GeneratorInputs(
        *(a + fractions[:, None] * (b - a) for a, b in zip(start, end, strict=True))
    )
    if prior is None:
        # Along a quarter circle, on which independent normal samples keep their variance.
        angle = fractions[:, None] * (jnp.pi / 2)
        inputs = inputs._replace(latent=jnp.cos(angle) * start.latent + jnp.sin(angle) * end.latent)
    return network(weights, inputs)
