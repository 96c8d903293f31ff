"""What is optimised: the pixels themselves, masked pixels, or the weights of a generator."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.sharding import Mesh

from ganntk.backend.filters import to_uint8
from ganntk.backend.sharding import shard_batch
from ganntk.models.generator import Generator, GeneratorInputs
from ganntk.models.latent_prior import fit_prior
from ganntk.models.trained_generator import TrainedGenerator
from ganntk.optimization.optimizers import Bounds
from ganntk.optimization.state import TrainState
from ganntk.types import Images, ImageShape, Pixels

# The moving average of a generator's weights spans about the last 1 / EMA_POWER of the steps, over
# which the decayed rate has made the weights almost stationary.
EMA_POWER = 20
# The weight of the guard's repulsion in a generator's gradient, relative to that gradient's RMS.
# It trades detail against memorisation, which is worst for small sets.
REPULSION_WEIGHT = 50.0


class Parameterization(Protocol):
    @property
    def seed_count(self) -> int:
        """How many random seeds `render` takes at each step."""

    @property
    def activation_count(self) -> int:
        """How many intermediate values `render` holds."""

    @property
    def erases_only(self) -> bool:
        """The argument `erase_only` of the guard."""

    def init_params(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray | None]:
        """The parameters, and their moving average if one is kept."""

    def get_bounds(self) -> Bounds: ...

    def render(self, params: Array, seeds: Array) -> Images:
        """The images on which a step evaluates the loss."""

    def compute_gradient(
        self, render_vjp: Callable[[Images], tuple[Array]], gradient: Images, repulsion: Images
    ) -> Array:
        """The gradient in the parameters, from that in the images."""

    def finish_step(self, state: TrainState, repulsion: Images, bounds: Bounds) -> TrainState:
        """What follows each step of the optimiser."""

    def get_images(self, state: TrainState) -> Pixels:
        """The images of the run."""

    def get_unrounded_images(self, state: TrainState) -> np.ndarray:
        """The same in [0, 1], with the precision that the state has."""

    def export_generator(self, state: TrainState) -> TrainedGenerator | None: ...


@dataclass(frozen=True)
class PixelParameterization:
    image_count: int
    shape: ImageShape
    mean_colour: np.ndarray
    noise_fraction: float  # of uniform noise in the initial images; the rest is `mean_colour`
    dtype: str

    seed_count = 0
    activation_count = 0
    erases_only = False

    def init_params(self, rng: np.random.Generator) -> tuple[np.ndarray, None]:
        noise = self.noise_fraction * rng.random((self.image_count, *self.shape))
        return np.asarray(noise + (1 - self.noise_fraction) * self.mean_colour, self.dtype), None

    def get_bounds(self) -> Bounds:
        return Bounds(np.zeros((), self.dtype), np.ones((), self.dtype))

    def render(self, params: Array, seeds: Array) -> Images:
        return params

    def compute_gradient(
        self, render_vjp: Callable[[Images], tuple[Array]], gradient: Images, repulsion: Images
    ) -> Array:
        return render_vjp(gradient)[0]

    def finish_step(self, state: TrainState, repulsion: Images, bounds: Bounds) -> TrainState:
        return state._replace(params=bounds.project(state.params + repulsion))

    def get_images(self, state: TrainState) -> Pixels:
        return to_uint8(state.params)

    def get_unrounded_images(self, state: TrainState) -> np.ndarray:
        return np.asarray(state.params)

    def export_generator(self, state: TrainState) -> None:
        return None


@dataclass(frozen=True)
class MaskedPixelParameterization(PixelParameterization):
    """Pixels that each have bounds of their own. Equal bounds hold a pixel fixed."""

    def get_bounds(self) -> Bounds:
        shape = (self.image_count, *self.shape)
        return Bounds(np.zeros(shape, self.dtype), np.ones(shape, self.dtype))


@dataclass(frozen=True)
class GeneratorParameterization:
    network: Generator
    labels: np.ndarray  # of the images of a step
    class_names: list[str]
    dtype: str
    mesh: Mesh | None

    erases_only = True

    @property
    def seed_count(self) -> int:
        return len(self.labels)

    @property
    def activation_count(self) -> int:
        return len(self.labels) * self.network.activation_count

    def init_params(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        weights = self.network.init_weights(rng, self.dtype)
        return weights, weights

    def get_bounds(self) -> Bounds:
        return Bounds(np.array(-np.inf, self.dtype), np.array(np.inf, self.dtype))

    def render(self, params: Array, seeds: Array) -> Images:
        def generate(weights: Array, seeds: Array, labels: Array) -> Images:
            return self.network(weights, self._build_inputs(seeds, labels))

        return shard_batch(self.mesh, generate, params, seeds, jnp.asarray(self.labels))

    def _build_inputs(self, seeds: Array, labels: Array) -> GeneratorInputs:
        return self.network.build_inputs(seeds, labels)

    def compute_gradient(
        self, render_vjp: Callable[[Images], tuple[Array]], gradient: Images, repulsion: Images
    ) -> Array:
        rms = jnp.sqrt(jnp.mean(gradient**2))
        return render_vjp(gradient - REPULSION_WEIGHT * rms * repulsion)[0]

    def finish_step(self, state: TrainState, repulsion: Images, bounds: Bounds) -> TrainState:
        rate = jnp.minimum(EMA_POWER / jnp.maximum(state.step, 1).astype(self.dtype), 1)
        ema_params = optax.incremental_update(state.params, state.ema_params, rate)
        return state._replace(ema_params=ema_params)

    def get_images(self, state: TrainState) -> Pixels:
        """Those of the first seeds."""
        seeds = np.arange(len(self.labels), dtype=np.uint32)
        return self.export_generator(state).generate(seeds, self.labels)

    def get_unrounded_images(self, state: TrainState) -> np.ndarray:
        return np.asarray(self.get_images(state) / 255, np.float32)

    def export_generator(self, state: TrainState) -> TrainedGenerator:
        return TrainedGenerator(self.network, np.asarray(state.ema_params), self.class_names)


@dataclass(frozen=True)
class DistilledParameterization(GeneratorParameterization):
    """A generator whose steps take the codes of its teachers in place of seeds."""

    def _build_inputs(self, seeds: Array, labels: Array) -> GeneratorInputs:
        return self.network.attach_labels(seeds, labels)

    def export_generator(self, state: TrainState) -> TrainedGenerator:
        is_used = state.teachers.labels >= 0
        prior = fit_prior(state.teachers.codes[is_used], state.teachers.labels[is_used])
        return replace(super().export_generator(state), prior=prior)
