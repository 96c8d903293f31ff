import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from ganntk.models import generator
from tests.support import compute_relative_error


def test_doubling_is_a_transposed_convolution():
    random = np.random.default_rng(0)
    x, matrix = random.normal(size=(3, 4, 5, 2)).astype("f4"), random.normal(size=(8, 13))
    matrix[:, -1] = 0
    taps = matrix[:, :-1].reshape(2, 2, 2, 2, 2, 3)  # the phase, output, corner and input
    kernel = taps[::-1, ::-1].transpose(3, 0, 4, 1, 5, 2).reshape(4, 4, 3, 2).astype("f4")
    expected = lax.conv_transpose(
        x, kernel, (2, 2), "SAME", dimension_numbers=("CHWN", "HWIO", "CHWN"), precision="highest"
    )
    assert (
        compute_relative_error(
            generator._conv_transpose(jnp.asarray(x), jnp.float32(matrix)),
            np.asarray(expected) / 12**0.5,
        )
        < 1e-5
    )


@pytest.mark.parametrize("shape", [(28, 28, 1), (37, 51, 3), (1, 2, 1)])
def test_any_size_comes_out_as_asked(shape):
    network, seeds = generator.Generator(shape, 2), jnp.arange(3, dtype="u4")
    weights = network.init_weights(np.random.default_rng(0), "float32")
    assert jax.eval_shape(
        lambda: network(jnp.asarray(weights), network.build_inputs(seeds, jnp.zeros(3, "i4")))
    ).shape == (
        3,
        *shape,
    )
