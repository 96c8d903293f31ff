"""A network of finite width, from the same layer list as the kernel.

It shares no code with either engine. Weights are standard normal samples that each layer
scales as it runs, the parameterization in which J Jᵀ tends to the kernel.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from ganntk.config import architecture as arch
from ganntk.types import Images, ImageShape

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": jax.nn.relu,
    "erf": lax.erf,
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
}

type Weights = list[Float[Array, "_inputs_and_bias _outputs"]]
type WeightSource = Callable[[Array, int], Array]  # from a layer's inputs and output count


@dataclass(frozen=True)
class FiniteNetwork:
    layers: arch.Layers  # ending in the output layer
    shape: ImageShape
    width: int

    @functools.cached_property
    def _matmul_shapes(self) -> list[tuple[int, int, int]]:
        """Positions, inputs and outputs of each layer that has weights."""
        shapes = []

        def record_shape(inputs: Array, output_count: int) -> Array:
            shapes.append((math.prod(inputs.shape[:-1]), inputs.shape[-1] + 1, output_count))
            return jnp.zeros(shapes[-1][1:])

        jax.eval_shape(lambda: self._compute_output(record_shape, jnp.zeros(self.shape)))
        return shapes

    @property
    def parameter_count(self) -> int:
        return sum(inputs * outputs for _, inputs, outputs in self._matmul_shapes)

    @property
    def multiplication_count(self) -> int:
        return sum(map(math.prod, self._matmul_shapes))

    def sample_weights(self, rng: np.random.Generator) -> Weights:
        return [jnp.asarray(rng.standard_normal(x[1:], np.float32)) for x in self._matmul_shapes]

    def __call__(self, weights: Weights, image: Float[Array, "h w c"]) -> Float[Array, ""]:
        matrices = iter(weights)
        return self._compute_output(lambda *_: next(matrices), image)

    @functools.partial(jax.jit, static_argnums=0)
    def empirical_ntk(self, weights: Weights, images: Images) -> Float[Array, "n n"]:
        """J Jᵀ, for J the Jacobian of the outputs in the parameters."""
        with jax.default_matmul_precision("highest"):
            jacobian = lax.map(lambda image: jax.grad(self)(weights, image), images)
            rows = [part.reshape(len(images), -1) for part in jacobian]
            return jnp.asarray(sum(part @ part.T for part in rows))

    def _compute_output(self, get_weights: WeightSource, image: Array) -> Array:
        *hidden, output_layer = self.layers
        assert isinstance(output_layer, arch.Dense)
        return _apply_affine(
            get_weights, output_layer, self._apply_layers(get_weights, hidden, image).ravel(), 1
        )[0]

    def _apply_layers(
        self, get_weights: WeightSource, layers: Sequence[arch.Layer], x: Array
    ) -> Array:
        for layer in layers:
            match layer:
                case arch.Dense():
                    x = _apply_affine(get_weights, layer, x.ravel(), self.width)
                case arch.Conv():
                    x = _apply_affine(
                        get_weights, layer, jnp.concatenate(_extract_taps(x, layer), 2), self.width
                    )
                case arch.Activation():
                    x = ACTIVATIONS[layer.type](x)
                case arch.AvgPool():
                    x = jnp.stack(_extract_taps(x, layer)).mean(0)
                case arch.GlobalPool():
                    x = x.mean((0, 1))
                case arch.Residual():
                    x = x + self._apply_layers(get_weights, layer.layers, x)
        return x


def _apply_affine(
    get_weights: WeightSource, layer: arch.Affine, x: Array, output_count: int
) -> Array:
    scaled = x * math.sqrt(layer.weight_variance / x.shape[-1])
    bias = jnp.full_like(x[..., :1], math.sqrt(layer.bias_variance))
    return jnp.concatenate([scaled, bias], -1) @ get_weights(x, output_count)


def _extract_taps(x: Array, layer: arch.Conv | arch.AvgPool) -> list[Array]:
    """For each offset in the window, the input at that offset from every output position."""
    size, stride = layer.size, layer.stride
    padding = lax.padtype_to_pads(
        x.shape[:2], (size, size), (stride, stride), layer.padding.upper()
    )
    x = jnp.pad(x, [*padding, (0, 0)])
    rows, columns = (extent - size + 1 for extent in x.shape[:2])
    offsets = itertools.product(range(size), repeat=2)
    return [x[i : i + rows : stride, j : j + columns : stride] for i, j in offsets]
