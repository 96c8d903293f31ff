import jax
import jax.numpy as jnp
import numpy as np

from ganntk.models.latent_prior import COMPONENT_SIZE, LatentPrior, fit_prior


def test_each_class_has_the_moments_of_its_components():
    rng = np.random.default_rng(0)
    labels = rng.permutation(np.repeat([0, 1], [COMPONENT_SIZE, 30]))
    codes = rng.standard_normal((len(labels), 3)) + 5 * labels[:, None]
    prior = LatentPrior(*map(jnp.asarray, fit_prior(codes, labels)))
    keys = jax.random.split(jax.random.key(0), 20_000)
    for label in (0, 1):
        own = codes[labels == label]
        nearest = np.linalg.norm(own[:, None] - own, axis=2).argsort(1)[:, :COMPONENT_SIZE]
        expected = own[nearest].reshape(-1, 3)
        actual = np.asarray(jax.vmap(prior.sample_latent, (0, None))(keys, jnp.int32(label)))
        np.testing.assert_allclose(actual.mean(0), expected.mean(0), atol=0.03)
        np.testing.assert_allclose(np.cov(actual.T), np.cov(expected.T, bias=True), atol=0.05)
