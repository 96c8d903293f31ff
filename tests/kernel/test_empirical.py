"""Finite networks approach the kernel, and their training approaches the closed form."""

import jax
import numpy as np
import pytest

import ganntk
from ganntk.config.architecture import Dense, resolve_network
from ganntk.config.check import check_architecture
from ganntk.discriminator import diagnostics
from ganntk.discriminator.loss import solve
from ganntk.kernel.empirical import FiniteNetwork
from tests.support import compute_relative_error

CONV, RELU, DENSE = {"type": "conv", "size": 2}, {"type": "relu"}, {"type": "dense"}
IMAGES = np.random.default_rng(0).normal(size=(6, 4, 3, 2)).astype("f4")


def test_linear_network_kernel_is_input_product():
    linear = FiniteNetwork((Dense(weight_variance=1.0, bias_variance=1e-30),), (1, 1, 1), 1)
    inputs = jax.numpy.array([2.0, 3.0]).reshape(2, 1, 1, 1)
    gram = linear.empirical_ntk(linear.sample_weights(np.random.default_rng(0)), inputs)
    np.testing.assert_allclose(gram, [[4, 6], [6, 9]], rtol=1e-6)


@pytest.mark.parametrize(
    "architecture",
    [
        "fnn",
        [CONV | {"stride": 2}, RELU, CONV, {"type": "erf"}, {"type": "avg_pool"}],
        [DENSE, {"type": "residual", "layers": [{"type": "gelu"}, DENSE]}, RELU],
    ],
    ids=["dense", "convolutional", "residual"],
)
def test_error_scales_as_inverse_square_root_of_width(architecture, monkeypatch):
    monkeypatch.setattr(diagnostics, "WIDTHS", (16, 64, 256))
    monkeypatch.setattr(diagnostics, "DRAW_COUNT", 40)
    layers = resolve_network(check_architecture(architecture), 4, 3)
    gram = np.asarray(ganntk.ntk(IMAGES, architecture=architecture))
    result = diagnostics.measure_finite_width(layers, IMAGES, gram, lambda _: None)
    assert result["slope"] == pytest.approx(-0.5, abs=0.15)
    assert result["errors"][-1] < 0.2


def test_gradient_descent_on_a_wide_network_approaches_d():
    architecture, time, steps = [DENSE, RELU], 2.0, 400
    labels = np.float32([1, 1, 1, 0, 0, 0])
    expected = np.asarray(solve(ganntk.ntk(IMAGES, architecture=architecture), 3, time).outputs)

    def measure_error(width):
        finite = FiniteNetwork(
            resolve_network(check_architecture(architecture), 4, 3), (4, 3, 2), width
        )

        @jax.jit
        def train_network(start):
            def compute_outputs(weights):  # D starts from zero
                return jax.vmap(lambda x: finite(weights, x) - finite(start, x))(IMAGES)

            def step(_, weights):
                gradients = jax.grad(lambda w: ((compute_outputs(w) - labels) ** 2).sum() / 2)(
                    weights
                )
                return [w - time / steps * g for w, g in zip(weights, gradients, strict=True)]

            return compute_outputs(jax.lax.fori_loop(0, steps, step, start))

        rng = np.random.default_rng(0)
        return np.mean(
            [
                compute_relative_error(train_network(finite.sample_weights(rng)), expected)
                for _ in range(4)
            ]
        )

    narrow, wide = measure_error(16), measure_error(4096)
    assert wide < min(0.02, narrow / 5)
