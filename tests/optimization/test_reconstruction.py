import jax.numpy as jnp
import numpy as np

from ganntk.optimization.reconstruction import compute_reconstruction_loss


def test_misplaced_texture_costs_less_than_none():
    """The mean absolute error alone ranks them the other way."""
    teacher, misplaced = 0.5 + 0.1 * np.random.default_rng(0).standard_normal((2, 4, 32, 32, 1))
    flat = np.full_like(teacher, 0.5)
    losses = [
        compute_reconstruction_loss(jnp.float32(x), jnp.float32(teacher))
        for x in (teacher, misplaced, flat)
    ]
    assert 0 == losses[0] < losses[1] < losses[2]
    assert np.abs(misplaced - teacher).mean() > np.abs(flat - teacher).mean()
