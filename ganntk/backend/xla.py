"""Primitives that steer XLA towards fast code."""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax import Array, lax


def is_cpu_backend() -> bool:
    return jax.default_backend() == "cpu"


def get_matmul_precision() -> str:
    """The fastest setting that multiplies in full float32.

    A CPU does so by default, and "highest" makes its matrix-vector products 20 times slower.
    """
    return "default" if is_cpu_backend() else "highest"


def fusion_barrier[F: Callable[..., Any]](
    function: F, static_argnames: str | Sequence[str] | None = None
) -> F:
    """On a CPU, materialize the result of `function`, which XLA would recompute in each consumer.

    XLA inlines such a call only after fusion; it removes `optimization_barrier` too early. Its GPU
    backend fuses nothing inside such a call, and fuses well without it.
    """
    outlined = jax.jit(function, inline=jax.Inline.XLA_LATE, static_argnames=static_argnames)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        return (outlined if is_cpu_backend() else function)(*arguments)

    return cast(F, call)


def pad(x: Array, widths: list[tuple[int, int]]) -> Array:
    """Add zeros to the leading axes of `x`, or crop them where a width is negative."""
    config = [(*width, 0) for width in widths] + [(0, 0, 0)] * (x.ndim - len(widths))
    return lax.pad(x, jnp.zeros((), x.dtype), config)


def add_all(terms: Iterable[Array]) -> Array:
    """An unrolled sum, which XLA fuses with its terms. On a CPU it does not fuse a reduction."""
    return functools.reduce(operator.add, terms)


def count_chunks(chunks: Any) -> int:
    """The length of the first axis of a pytree of arrays."""
    return len(jax.tree.leaves(chunks)[0])


def get_chunk(chunks: Any, index: Array | int) -> Any:
    """Index the first axis of a pytree of arrays, with one copy for all its consumers."""
    if count_chunks(chunks) == 1:
        return jax.tree.map(lambda x: x[0], chunks)
    return _copy_chunk(chunks, index)


@fusion_barrier
def _copy_chunk(chunks: Any, index: Array | int) -> Any:
    return jax.tree.map(lambda x: lax.dynamic_index_in_dim(x, index, keepdims=False), chunks)
