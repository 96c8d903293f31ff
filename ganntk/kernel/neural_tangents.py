"""The neural-tangents engine. It defines our kernel, and runs every architecture."""

import functools
import importlib
import importlib.util
import math
import sys
import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import jax
from jaxtyping import Array, Float

from ganntk.config import architecture as arch
from ganntk.types import Images, ImageShape

PACKAGE = "neural_tangents"
_IMPORT_LOCK = threading.Lock()


@functools.cache
def load_stax() -> ModuleType:
    """Load `neural_tangents.stax`, whose package's `__init__` fails to import on current JAX.

    The package's modules are removed from `sys.modules` afterwards, so `import neural_tangents`
    behaves as if this function had never run.

    Returns:
        The `stax` module. Its `kernel_fn(a, b, "ntk")` maps batches of A and B inputs to an
        (A, B) Gram matrix.

    Example:
        >>> import numpy as np, ganntk
        >>> stax = ganntk.load_stax()
        >>> _, _, kernel_fn = stax.serial(stax.Dense(1, b_std=0.1), stax.Erf(), stax.Dense(1))
        >>> kernel_fn(np.ones((3, 5), np.float32), np.ones((2, 5), np.float32), "ntk").shape
        (3, 2)
    """
    with _IMPORT_LOCK:
        if sys.modules.get(PACKAGE) is not None:  # the caller has imported it
            return importlib.import_module(f"{PACKAGE}.stax")
        spec = importlib.util.find_spec(PACKAGE)
        if spec is None:
            raise ModuleNotFoundError(f"No module named {PACKAGE!r}", name=PACKAGE)
        # A failed import of the package leaves some of its submodules behind.
        previous_modules = _remove_package_modules()
        sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
        try:
            return importlib.import_module(f"{PACKAGE}.stax")
        finally:
            _remove_package_modules()
            sys.modules.update(previous_modules)


def _remove_package_modules() -> dict[str, ModuleType]:
    names = [name for name in list(sys.modules) if name.partition(".")[0] == PACKAGE]
    return {name: sys.modules.pop(name) for name in names}


def _build_stax_network(layers: arch.Layers, *, is_flat: bool) -> Any:
    """Widths are 1 because the infinite-width kernel ignores them."""
    stax, parts = load_stax(), []
    for layer in layers:
        match layer:
            case arch.Dense():
                parts += [] if is_flat else [stax.Flatten()]
                parts.append(stax.Dense(1, **_convert_variances(layer)))
            case arch.Conv():
                parts.append(stax.Conv(1, *_convert_window(layer), **_convert_variances(layer)))
            case arch.Activation():
                parts.append({"relu": stax.Relu, "erf": stax.Erf, "gelu": stax.Gelu}[layer.type]())
            case arch.AvgPool():
                parts.append(stax.AvgPool(*_convert_window(layer)))
            case arch.GlobalPool():
                parts.append(stax.GlobalAvgPool())
            case arch.Residual():
                branch = _build_stax_network(layer.layers, is_flat=is_flat)
                parts += [stax.FanOut(2), stax.parallel(branch, stax.Identity()), stax.FanInSum()]
        is_flat = is_flat or isinstance(layer, arch.Dense | arch.GlobalPool)
    return stax.serial(*parts)


def _convert_variances(layer: arch.Affine) -> dict[str, float]:
    return {"W_std": math.sqrt(layer.weight_variance), "b_std": math.sqrt(layer.bias_variance)}


def _convert_window(
    layer: arch.Conv | arch.AvgPool,
) -> tuple[tuple[int, int], tuple[int, int], str]:
    return (layer.size,) * 2, (layer.stride,) * 2, layer.padding.upper()


def build_kernel_function(layers: arch.Layers) -> Callable[[Images, Images | None], Array]:
    """The whole NTK of two batches in one call, as neural-tangents computes it."""
    return functools.partial(_build_stax_network(layers, is_flat=False)[2], get="ntk")


@dataclass(frozen=True)
class NeuralTangentsEngine:
    layers: arch.Layers
    shape: ImageShape
    name = "neural-tangents"

    @property
    def pair_size(self) -> int:
        pixel_count = self.shape[0] * self.shape[1]
        # Pooling pairs every position of one image with every position of the other.
        has_pooling = any(
            isinstance(x, arch.AvgPool | arch.GlobalPool) for x in arch.walk_layers(self.layers)
        )
        return pixel_count**2 if has_pooling else pixel_count

    def compute_features(self, images: Images) -> Images:
        return images

    def compute_tile(self, a: Images, b: Images) -> Float[Array, "a b"]:
        # It warns that a sum needs independent branches. Ours are: a block ends in its own weights.
        with jax.default_matmul_precision("highest"), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "`FanIn` layers assume")
            return build_kernel_function(self.layers)(a, b)

    def add_tile_vjp(
        self, total: Images, a: Images, b: Images, cotangent: Float[Array, "a b"]
    ) -> Images:
        gradient: Array = jax.grad(lambda b: (self.compute_tile(a, b) * cotangent).sum())(b)
        return total + gradient
