"""The kernel, the loss and the discriminator as plain JAX functions, for `jit` and `grad`."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Float

from ganntk.backend.xla import get_matmul_precision
from ganntk.config.architecture import Layers
from ganntk.config.check import check_architecture
from ganntk.discriminator.loss import gram_loss
from ganntk.discriminator.solution import build_labels
from ganntk.discriminator.squaring import compute_dual_weights
from ganntk.errors import InputError
from ganntk.kernel import Kernel, build_kernel

type Architecture = str | Sequence[Mapping[str, Any]] | Layers


def ntk(
    a: ArrayLike,
    b: ArrayLike | None = None,
    *,
    architecture: Architecture,
    engine: str = "auto",
    mesh: Mesh | None = None,
) -> Float[Array, "a b"]:
    """The neural tangent kernel of two batches of images, or of one batch with itself.

    Args:
        a: Images of shape (A, H, W, C), which are not rescaled.
        b: Images of shape (B, H, W, C). The default is `a`.
        architecture: A name such as "fnn" or "cnn-mnist", or a list of layers as dicts.
        engine: "auto", "fused" or "neural-tangents".
        mesh: The devices that share the work. The default is the calling device.

    Returns:
        The matrix K(a, b) of shape (A, B), in float64 if an input is, and otherwise float32.

    Example:
        >>> import numpy as np
        >>> import ganntk
        >>> images = np.random.default_rng(0).random((5, 8, 8, 3), np.float32)
        >>> ganntk.ntk(images, images[:2], architecture="fnn").shape
        (5, 2)
    """
    batches = _convert_images({"a": a} if b is None else {"a": a, "b": b})
    kernel = _build_checked_kernel(architecture, batches[0], engine, mesh)
    return jnp.asarray(_compute_ntk(kernel, *batches))


def loss(
    reals: ArrayLike,
    fakes: ArrayLike,
    *,
    architecture: Architecture,
    time: ArrayLike,
    engine: str = "auto",
    mesh: Mesh | None = None,
) -> Float[Array, ""]:
    """The GA-NTK loss ‖1 - D‖² / (n + m), for D = (I - exp(-λK)) y and y = 1 on `reals`.

    Args:
        reals: Images of shape (n, H, W, C), which are not rescaled.
        fakes: Images of shape (m, H, W, C).
        architecture: A name such as "fnn" or "cnn-mnist", or a list of layers as dicts.
        time: λ, the training time of the discriminator: a positive, finite scalar. Any other
            value raises `InputError`, or gives NaN if it is traced.
        engine: "auto", "fused" or "neural-tangents".
        mesh: The devices that share the work. The default is the calling device.

    Returns:
        A scalar that is differentiable in `reals`, `fakes` and `time` in reverse mode. It is NaN
        if λ‖K‖ is too large to resolve.

    Example:
        >>> import jax
        >>> import numpy as np
        >>> import ganntk
        >>> reals, fakes = np.random.default_rng(0).random((2, 4, 8, 8, 3), np.float32)
        >>> jax.grad(ganntk.loss, argnums=1)(reals, fakes, architecture="fnn", time=1.28).shape
        (4, 8, 8, 3)
    """
    batches = _convert_images({"reals": reals, "fakes": fakes})
    kernel = _build_checked_kernel(architecture, batches[0], engine, mesh)
    return jnp.asarray(_compute_loss(kernel, *batches, _convert_time(time, batches[0].dtype)))


def loss_from_gram(
    gram: ArrayLike, real_count: int | np.integer, *, time: ArrayLike
) -> Float[Array, ""]:
    """The GA-NTK loss for any kernel, from the Gram matrix of the real and generated images.

    Args:
        gram: A positive semi-definite matrix of shape (n + m, n + m), with the real images first.
            Only its symmetric part is used.
        real_count: n, a Python or NumPy integer from 1 to n + m - 1.
        time: λ, as in `loss`.

    Returns:
        The scalar ‖1 - D‖² / (n + m), differentiable in `gram` and `time` in reverse mode.

    Example:
        With K = I, D is 1 - exp(-λ) on the real images and 0 on the generated ones.

        >>> import numpy as np
        >>> import ganntk
        >>> round(float(ganntk.loss_from_gram(np.eye(4), 2, time=np.log(2))), 4)
        0.625
    """
    matrix = jnp.asarray(gram)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"gram must be a square matrix; got shape {matrix.shape}")
    if not isinstance(real_count, int | np.integer) or not 0 < real_count < len(matrix):
        raise InputError(
            f"real_count must be an integer from 1 to {len(matrix) - 1} for a gram of shape "
            f"{matrix.shape}; got {real_count!r}",
            "under jax.jit, make real_count a static argument",
        )
    matrix = matrix.astype(_choose_dtype([matrix]))
    time = _convert_time(time, matrix.dtype)
    return jnp.asarray(_compute_gram_loss(matrix, int(real_count), time))


def predict_discriminator(
    reals: ArrayLike,
    fakes: ArrayLike,
    images: ArrayLike,
    *,
    architecture: Architecture,
    time: ArrayLike,
) -> Float[Array, " images"]:
    """The output on `images` of the discriminator trained to tell `reals` from `fakes`.

    For the training set X = [reals; fakes], that is K(images, X) K⁻¹ (I - exp(-λK)) y. K may be
    singular. The cost is cubic in n + m.

    Args:
        reals: Images of shape (n, H, W, C), with the label 1.
        fakes: Images of shape (m, H, W, C), with the label 0.
        images: Images of shape (N, H, W, C).
        architecture: A name such as "fnn" or "cnn-mnist", or a list of layers as dicts.
        time: λ, as in `loss`.

    Returns:
        An array of shape (N,), differentiable in all three batches and `time` in reverse mode.
        It is NaN if λ‖K‖ is too large to resolve.

    Example:
        >>> import numpy as np
        >>> import ganntk
        >>> noise = np.random.default_rng(0).random((10, 8, 8, 1), np.float32) / 4
        >>> bright, dark = 1 - noise[:5], noise[5:]
        >>> outputs = ganntk.predict_discriminator(
        ...     bright[1:], dark[1:], np.stack([bright[0], dark[0]]), architecture="fnn", time=10.0
        ... )
        >>> (outputs > 0.5).tolist()
        [True, False]
    """
    batches = _convert_images({"reals": reals, "fakes": fakes, "images": images})
    kernel = _build_checked_kernel(architecture, batches[0], "auto", None)
    return jnp.asarray(_predict_outputs(kernel, *batches, _convert_time(time, batches[0].dtype)))


def _choose_dtype(arrays: list[Array]) -> str:
    return "float64" if any(array.dtype == "float64" for array in arrays) else "float32"


def _convert_images(batches: dict[str, ArrayLike]) -> list[Array]:
    """The values of `batches`, as arrays of one float type. The keys are parameter names."""
    arrays = [jnp.asarray(batch) for batch in batches.values()]
    shapes = [array.shape for array in arrays]
    if any(len(shape) != 4 or 0 in shape or shape[1:] != shapes[0][1:] for shape in shapes):
        raise InputError(
            f"{' and '.join(batches)} must be non-empty (N, H, W, C) arrays with one image shape; "
            f"got {' and '.join(map(str, shapes))}"
        )
    return [array.astype(_choose_dtype(arrays)) for array in arrays]


def _convert_time(time: Any, dtype: DTypeLike) -> Array:
    is_traced = isinstance(time, jax.core.Tracer)
    value = time if is_traced else np.asarray(time)
    is_real = any(jnp.issubdtype(value.dtype, kind) for kind in (jnp.integer, jnp.floating))
    if value.ndim or not is_real or not (is_traced or 0 < value < np.inf):
        raise InputError(f"time must be a positive, finite number; got {time!r}")
    value = jnp.asarray(value, dtype)
    # A factor, where a select would give the invalid value a gradient of zero.
    return value * jnp.where((value > 0) & (value < jnp.inf), 1, jnp.nan).astype(dtype)


def _build_checked_kernel(
    architecture: Architecture, images: Array, engine: str, mesh: Mesh | None
) -> Kernel:
    if engine not in ("auto", "fused", "neural-tangents"):
        raise InputError(f'engine must be "auto", "fused" or "neural-tangents"; got {engine!r}')
    return build_kernel(check_architecture(architecture), images.shape[1:], engine, mesh)


@functools.partial(jax.jit, static_argnums=0)
def _compute_ntk(kernel: Kernel, a: Array, b: Array | None = None) -> Array:
    return kernel.gram(a) if b is None else kernel.cross(a, b)


@functools.partial(jax.jit, static_argnums=0)
def _compute_loss(kernel: Kernel, reals: Array, fakes: Array, time: Array) -> Array:
    return gram_loss(kernel.joint(reals, fakes), len(reals), time, None)[0]


@functools.partial(jax.jit, static_argnums=1)
def _compute_gram_loss(gram: Array, real_count: int, time: Array) -> Array:
    return gram_loss((gram + gram.T) / 2, real_count, time, None)[0]


@functools.partial(jax.jit, static_argnums=0)
def _predict_outputs(
    kernel: Kernel, reals: Array, fakes: Array, images: Array, time: Array
) -> Array:
    gram = kernel.joint(reals, fakes)
    cross = kernel.cross(jnp.concatenate([reals, fakes]), images)
    with jax.default_matmul_precision(get_matmul_precision()):
        return compute_dual_weights(gram, build_labels(gram, len(reals)), time) @ cross
