"""The neural tangent kernel of an architecture, and the engines that evaluate it."""

import math
from dataclasses import replace

from jax.sharding import Mesh

from ganntk.config.architecture import Dense, Layers, resolve_network
from ganntk.errors import InputError
from ganntk.kernel.fused import FusedEngine, is_fusable
from ganntk.kernel.inner_product import InnerProductEngine
from ganntk.kernel.neural_tangents import NeuralTangentsEngine
from ganntk.kernel.tiling import Kernel

__all__ = ["Kernel", "approximate_kernel", "build_kernel"]

# Inner products save nothing at 64 values and a third of the time at 320. Up to here they would
# also meet the patches of drawings, whose flat backgrounds raise their rounding noise a
# hundredfold.
MAX_EXACT_VALUES = 8 * 8 * 3


def build_kernel(
    architecture: str | Layers,
    shape: tuple[int, ...],
    engine: str = "auto",
    mesh: Mesh | None = None,
) -> Kernel:
    """The kernel for images of `shape` (height, width, channels)."""
    height, width, channels = shape
    layers = resolve_network(architecture, height, width)
    if engine == "fused" and not is_fusable(layers):
        raise InputError(
            "the fused engine runs only conv, dense and relu layers",
            'use the engine "auto" to run this architecture on neural-tangents',
        )
    use_fused = engine != "neural-tangents" and is_fusable(layers)
    engine_class = FusedEngine if use_fused else NeuralTangentsEngine
    return Kernel(engine_class(layers, (height, width, channels)), mesh)


def approximate_kernel(kernel: Kernel) -> Kernel:
    """`kernel` from inner products if it is a fused dense network on many values, or unchanged."""
    engine = kernel.engine
    if not isinstance(engine, FusedEngine) or not isinstance(engine.layers[0], Dense):
        return kernel
    if math.prod(engine.shape) <= MAX_EXACT_VALUES:
        return kernel
    return replace(kernel, engine=InnerProductEngine(engine))
