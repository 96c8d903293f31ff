"""Data parallelism over the leading axis of a batch."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import Mesh


def shard_batch[T](
    mesh: Mesh | None, function: Callable[..., T], replicated: Any, *batches: Array
) -> T:
    """`function(replicated, *batches)`, for a function that treats each item independently.

    Every device receives the whole result. The first items pad an uneven last shard.
    """
    if mesh is None:
        return function(replicated, *batches)
    item_count = len(batches[0])
    shard_size = -(-item_count // mesh.size)

    def compute_shard(replicated: Any, *batches: Array) -> Any:
        first = lax.axis_index(mesh.axis_names) * shard_size
        indices = (first + jnp.arange(shard_size)) % item_count
        results = function(replicated, *(batch[indices] for batch in batches))
        return lax.all_gather(results, mesh.axis_names, tiled=True)

    sharded = jax.shard_map(
        compute_shard, mesh=mesh, in_specs=jax.P(), out_specs=jax.P(), check_vma=False
    )
    results: T = jax.tree.map(lambda x: x[:item_count], sharded(replicated, *batches))
    return results
