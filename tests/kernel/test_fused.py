"""The fused engine, compared with float64 neural-tangents."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ganntk
from ganntk.config.architecture import build_mlp, build_paper_network
from ganntk.kernel import build_kernel
from ganntk.kernel.polynomial import PolynomialRecursion
from tests.support import compute_reference_loss, compute_relative_error, load_fashion_images

RELU = {"type": "relu"}


def assert_matches_reference(
    reals, fakes, architecture, *, value_rtol=1e-5, gradient_rtol=1e-3, time=1.0
):
    gram, loss, _, gradient = compute_reference_loss(reals, fakes, architecture, time)

    @jax.jit
    def evaluate(reals, fakes):
        options = {"architecture": architecture, "engine": "fused"}
        pair = jax.value_and_grad(ganntk.loss, 1)(reals, fakes, time=time, **options)
        return ganntk.ntk(jax.numpy.concatenate([reals, fakes]), **options), *pair

    actual_gram, actual_loss, actual_gradient = evaluate(reals, fakes)
    assert actual_gram.dtype == actual_gradient.dtype == reals.dtype
    np.testing.assert_allclose(actual_gram, gram, rtol=value_rtol)
    np.testing.assert_allclose(actual_loss, loss, rtol=value_rtol)
    assert compute_relative_error(actual_gradient, gradient) < gradient_rtol


def sample_uniform(seed, *shape):
    return np.random.default_rng(seed).random(shape, np.float32)


@pytest.mark.parametrize(
    ("name", "shape", "n", "m"),
    [
        ("fnn", (28, 28, 1), 70, 9),
        ("cnn-mnist", (28, 28, 1), 67, 13),
        ("cnn-cifar10", (37, 51, 3), 5, 11),
        ("cnn-celeba", (64, 64, 3), 3, 2),
    ],
)
def test_named_architectures(name, shape, n, m):
    assert_matches_reference(sample_uniform(0, n, *shape), sample_uniform(1, m, *shape), name)


@st.composite
def draw_networks(draw):
    layers = []
    for _ in range(draw(st.integers(1, 3))):
        size, stride = draw(st.integers(1, 5)), draw(st.integers(1, 4))
        padding = "same" if layers else draw(st.sampled_from(["same", "valid"]))
        variance = draw(st.sampled_from([0.01, 0.1, 1.0]))
        conv = {"type": "conv", "size": size, "stride": stride, "padding": padding}
        layers += [conv | {"bias_variance": variance}] + [RELU] * draw(st.sampled_from([1, 1, 0]))
    return layers + [{"type": "dense", "weight_variance": 2.0}, RELU] * draw(st.integers(0, 2))


@settings(max_examples=8)
@given(
    draw_networks(),
    st.integers(5, 17),
    st.integers(5, 17),
    st.sampled_from([1, 3]),
    st.integers(1, 21),
)
def test_random_architectures(layers, height, width, channels, count):
    shape = (height, width, channels)
    assert_matches_reference(
        sample_uniform(2, count, *shape) - 0.3, sample_uniform(3, 5, *shape) - 0.3, layers
    )


@pytest.mark.parametrize("perturbation", [0, 1e-4, 1e-3, 1e-2])
def test_near_equal_images_and_flat_backgrounds(perturbation):
    reals = load_fashion_images(6).astype(np.float32) / 255
    fakes = np.concatenate(
        [
            reals[:4] + perturbation * sample_uniform(4, 4, 28, 28, 1),
            load_fashion_images(9)[7:] / 255,
        ]
    )
    assert_matches_reference(
        reals, fakes.astype(np.float32), "cnn-mnist", gradient_rtol=1e-2 if perturbation else 1e-3
    )


def test_float64():
    with jax.enable_x64():
        reals, fakes = (sample_uniform(seed, 5, 9, 7, 3).astype(float) - 0.5 for seed in (0, 1))
        # The bounds are neural-tangents' own: its arccos loses half the digits on the diagonal.
        assert_matches_reference(reals, fakes, "cnn-mnist", value_rtol=1e-7, gradient_rtol=1e-6)


@pytest.mark.parametrize("architecture", ["fnn", build_mlp(6, False)], ids=["layers", "polynomial"])
def test_opposite_and_zero_images(architecture):
    image = 30 * (sample_uniform(0, 1, 9, 7, 3) - 0.5)
    reals = np.concatenate(
        [image, 0 * image, 0 * image, image / 100, sample_uniform(1, 1, 9, 7, 3)]
    )
    assert_matches_reference(reals, np.concatenate([-image, 0 * image, image]), architecture)


@pytest.mark.parametrize("depth", [1, 6])
def test_mlp_without_hidden_bias_at_every_angle(depth):
    layers, angles = build_mlp(depth, hidden_bias=False), np.linspace(0, np.pi, 24)
    points = np.stack([np.cos(angles), np.sin(angles)], 1) * np.geomspace(5, 20, 24)[:, None]
    images = points.reshape(24, 1, 1, 2).astype(np.float32)
    recursion = build_kernel(layers, (1, 1, 2)).engine.select_recursion(np.float32)
    assert isinstance(recursion, PolynomialRecursion)
    gram, _, _, gradient = compute_reference_loss(images[::2], images[1::2], layers, 0.01)
    ordered = np.concatenate([images[::2], images[1::2]])
    # With one ReLU the kernel crosses zero, so compare on the scale of the diagonal.
    scale = np.sqrt(np.outer(gram.diagonal(), gram.diagonal()))
    assert np.abs((ganntk.ntk(ordered, architecture=layers) - gram) / scale).max() < 1e-5
    actual = jax.grad(ganntk.loss, 1)(images[::2], images[1::2], architecture=layers, time=0.01)
    assert compute_relative_error(actual, gradient) < 1e-3


def test_hidden_bias_and_deep_networks_use_the_layer_recursion():
    assert build_mlp(6, hidden_bias=True) == build_paper_network(0, 6)
    for layers in (build_mlp(6, hidden_bias=True), build_mlp(32, hidden_bias=False)):
        recursion = build_kernel(layers, (2, 2, 1)).engine.select_recursion(np.float32)
        assert not isinstance(recursion, PolynomialRecursion)


def test_first_layer_without_bias_is_refused():
    with pytest.raises(ganntk.InputError, match="bias_variance above 0"):
        ganntk.ntk(np.ones((1, 2, 2, 1)), architecture=[{"type": "dense", "bias_variance": 0}])
