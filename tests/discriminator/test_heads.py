"""Batches of heads, compared with float64 neural-tangents and `expm` on each head."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.integrate
from jax.sharding import Mesh

from ganntk.config.architecture import build_mlp
from ganntk.discriminator.heads import estimate_solver_bytes, evaluate_heads
from ganntk.kernel import approximate_kernel, build_kernel
from ganntk.kernel.inner_product import InnerProductEngine
from tests.support import (
    compute_dense_loss,
    compute_reference_loss,
    compute_relative_error,
    load_fashion_images,
)

SHAPE = (8, 8, 5)  # enough values for the inner-product engine


def sample_heads(head_count, real_count, fake_count, shape=SHAPE):
    size = (head_count, real_count + fake_count, *shape)
    images = np.random.default_rng(0).normal(size=size).astype(np.float32)
    return images[:, :real_count], images[:, real_count:]


def assert_matches_reference(kernel, reals, fakes, tolerance):
    losses, gradients, outputs = jax.jit(
        lambda reals, fakes: evaluate_heads(kernel, reals, fakes, 2.0, tolerance)
    )(reals, fakes)
    np.testing.assert_allclose(((1 - outputs) ** 2).mean(1), losses, rtol=1e-5)
    for head in {0, len(reals) - 1}:
        _, loss, _, gradient = compute_reference_loss(
            reals[head], fakes[head], kernel.engine.layers, 2.0
        )
        assert compute_relative_error(losses[head], loss) < 1e-5
        assert compute_relative_error(gradients[head], gradient) < 1e-3


@pytest.mark.parametrize(
    ("counts", "hidden_bias", "tolerance"),
    [
        ((2, 64, 64), False, 1e-2),
        ((2, 30, 20), True, None),
        ((401, 5, 1), False, 1e-2),
        ((7, 12, 9), True, 1e-2),
        ((7, 6, 3), False, None),
    ],
    ids=["default", "lanczos", "padded batches", "groups", "squaring"],
)
def test_losses_and_gradients(counts, hidden_bias, tolerance):
    kernel = build_kernel(build_mlp(3, hidden_bias), SHAPE)
    assert_matches_reference(kernel, *sample_heads(*counts), tolerance)


@pytest.mark.parametrize("head_count", [1, 5])
def test_convolutional_kernel_with_a_mesh(head_count):
    mesh = Mesh(np.array(jax.devices("cpu")), ("devices",))
    kernel = build_kernel("cnn-mnist", (4, 4, 2), mesh=mesh)
    assert_matches_reference(kernel, *sample_heads(head_count, 9, 4, (4, 4, 2)), 1e-2)


def test_accelerator_code_path(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert_matches_reference(
        build_kernel(build_mlp(6, False), SHAPE), *sample_heads(5, 20, 7), 1e-2
    )


class LinearKernel:
    def joint(self, a, b, real_gram):
        vectors = jnp.concatenate([a, b])
        return (vectors @ vectors.T).at[: len(a), : len(a)].set(real_gram)


def test_custom_kernel_with_gram_scale_real_gram_and_cross_entropy():
    reals, fakes = sample_heads(4, 6, 4, (3,))
    labels = np.arange(10) % 2
    scale = np.where(labels[:, None] == labels, 1, 0.2).astype(np.float32)
    losses, gradients, _ = jax.jit(
        lambda x, z, scale: evaluate_heads(
            LinearKernel(), x, z, 0.5, 1e-2, "cross-entropy", scale, x @ x.mT
        )
    )(reals, fakes, scale)
    for head, vectors in enumerate(np.concatenate([reals, fakes], 1)):
        loss, gradient = compute_dense_loss(scale * (vectors @ vectors.T), 6, 0.5, "cross-entropy")
        assert compute_relative_error(losses[head], loss) < 1e-5
        assert (
            compute_relative_error(gradients[head], (scale * (gradient + gradient.T) @ vectors)[6:])
            < 1e-3
        )


def test_head_out_of_range_does_not_affect_its_batch():
    kernel, (reals, fakes) = build_kernel(build_mlp(3, False), SHAPE), sample_heads(4, 5, 2)
    evaluate = jax.jit(lambda x, z: evaluate_heads(kernel, x, z, 2.0, 1e-2)[0])
    losses = evaluate(reals * np.float32([1, 1e4, 1, 1]).reshape(4, 1, 1, 1, 1), fakes)
    expected = evaluate(reals, fakes).at[1].set(np.nan)
    np.testing.assert_allclose(losses, expected, rtol=1e-5, equal_nan=True)


def extract_patches(side, perturbation):
    """Many small ones are a constant background. Each fake is a real, perturbed."""
    reals = (load_fashion_images(32)[None, :, :side, :side] / 90 - 0.8).astype(np.float32)
    noise = np.random.default_rng(0).standard_normal(reals.shape, np.float32)
    return reals, reals + np.float32(perturbation) * noise


@pytest.mark.parametrize(
    ("perturbation", "rtol"), [(0, 1e-4), (1e-3, 3e-3), (1e-2, 3e-3), (0.3, 1e-5)]
)
def test_inner_product_kernel_on_near_equal_images(perturbation, rtol):
    kernel = build_kernel(build_mlp(6, False), (16, 16, 1))
    assert isinstance(approximate_kernel(kernel).engine, InnerProductEngine)
    reals, fakes = (jnp.asarray(x[0]) for x in extract_patches(16, perturbation))
    actual = jax.jit(approximate_kernel(kernel).cross)(reals, fakes)
    np.testing.assert_allclose(actual, jax.jit(kernel.cross)(reals, fakes), rtol=rtol)


@pytest.mark.parametrize("hidden_bias", [False, True])
@pytest.mark.parametrize(
    ("side", "limits_near_cusp"),
    [(8, (5e-7, 1e-3)), (16, (1e-5, 3e-3))],
    ids=["differences", "inner products"],
)
def test_loss_is_smooth_and_agrees_with_its_gradient(side, limits_near_cusp, hidden_bias):
    """Backtracking compares values at nearby points, here also close to the cusp."""
    kernel = build_kernel(build_mlp(6, hidden_bias), (side, side, 1))
    evaluate = jax.jit(lambda x, z: evaluate_heads(kernel, x, z, 3.0, 1e-2))
    for perturbation, (max_noise, slope_rtol) in [(0.3, (5e-7, 1e-3)), (1e-2, limits_near_cusp)]:
        reals, fakes = extract_patches(side, perturbation)
        direction = np.asarray(evaluate(reals, fakes)[1])
        direction = direction / direction.std() * np.float32(perturbation / 30)
        steps = np.linspace(-1, 1, 101, dtype=np.float32)
        results = [evaluate(reals, fakes + step * direction) for step in steps]
        losses = np.array([result[0][0] for result in results], float)
        slopes = [np.vdot(result[1], direction) for result in results]
        integral = scipy.integrate.cumulative_trapezoid(slopes, steps, initial=0)
        assert np.polyfit(integral, losses, 1)[0] == pytest.approx(1, abs=slope_rtol)
        assert np.diff(losses - integral).std() < np.sqrt(2) * max_noise * losses.mean()


@pytest.mark.parametrize(
    ("counts", "tolerance"), [((8, 64, 64), 1e-2), ((600, 6, 2), 1e-2), ((1, 300, 300), None)]
)
def test_memory_estimate_bounds_the_compiled_program(counts, tolerance):
    kernel, image_count = build_kernel(build_mlp(3, False), SHAPE), sum(counts[1:])
    evaluate = jax.jit(lambda x, z: evaluate_heads(kernel, x, z, 2.0, tolerance))
    memory = evaluate.lower(*sample_heads(*counts)).compile().memory_analysis()
    estimate = estimate_solver_bytes(counts[0], image_count, 320, 4)
    assert estimate / 5 < memory.temp_size_in_bytes < estimate
