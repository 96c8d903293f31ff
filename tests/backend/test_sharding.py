import jax
import numpy as np
import pytest
from jax.sharding import Mesh

from ganntk.backend.sharding import shard_batch


def test_a_sharded_batch_has_the_gradient_of_an_unsharded_one():
    mesh, x = Mesh(np.array(jax.devices("cpu")), ("devices",)), np.arange(1.0, 8, dtype="f4")

    def compute_total(weight):
        return (shard_batch(mesh, lambda weight, x: weight * x, weight, x) ** 2).sum()

    assert jax.jit(jax.grad(compute_total))(3.0) == pytest.approx(6 * (x**2).sum())
