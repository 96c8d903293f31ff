"""Tiling and sharding over devices change nothing, on either engine."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.sharding import Mesh

import ganntk
from ganntk.config.architecture import Conv, GlobalPool
from ganntk.discriminator.loss import gram_loss
from ganntk.kernel import build_kernel, tiling
from tests.support import compute_reference_loss, compute_relative_error

CONV = {"type": "conv", "size": 3}
POOLED = [
    CONV,
    {"type": "residual", "layers": [{"type": "gelu"}, CONV]},
    {"type": "erf"},
    {"type": "avg_pool"},
    CONV,
    {"type": "relu"},
    {"type": "global_pool"},
]


@pytest.mark.parametrize(
    ("architecture", "engine", "tile_shape"),
    [("cnn-mnist", "fused", (2, 5)), (POOLED, "auto", (2, 5)), ("fnn", "fused", None)],
    ids=["fused", "neural-tangents", "one tile for each device"],
)
def test_tiles_on_four_devices(architecture, engine, tile_shape, monkeypatch):
    if tile_shape:
        monkeypatch.setattr(tiling.Kernel, "choose_tile_shape", lambda *_: tile_shape)
    reals, fakes = np.split(np.random.default_rng(0).random((18, 5, 4, 2), np.float32), [11])
    mesh = Mesh(np.array(jax.devices("cpu")), ("devices",))
    _, loss, *gradients = compute_reference_loss(reals, fakes, architecture, 2.0)
    actual_loss, actual_gradients = jax.value_and_grad(ganntk.loss, (0, 1))(
        reals, fakes, architecture=architecture, time=2.0, engine=engine, mesh=mesh
    )
    assert mesh.size == 4
    # neural-tangents in float32 loses digits on the diagonal of a ReLU kernel.
    assert compute_relative_error(actual_loss, loss) < (1e-5 if engine == "fused" else 1e-4)
    assert max(map(compute_relative_error, actual_gradients, gradients)) < 1e-3


def test_cross_kernel_and_real_gram_agree_with_the_gram_matrix(monkeypatch):
    monkeypatch.setattr(tiling.Kernel, "choose_tile_shape", lambda *_: (3, 4))
    a, b = jnp.split(np.random.default_rng(0).random((12, 6, 6, 1), np.float32), [7])
    weights = np.random.default_rng(1).normal(size=(7, 5)).astype(np.float32)
    kernel = build_kernel("fnn", a.shape[1:])

    def differentiate(block):
        return jax.jit(jax.value_and_grad(lambda a, b: (block(a, b) * weights).sum(), (0, 1)))(a, b)

    from_joint = differentiate(lambda a, b: kernel.joint(a, b)[:7, 7:])
    for actual, expected in zip(
        *map(jax.tree.leaves, (differentiate(kernel.cross), from_joint)), strict=True
    ):
        assert compute_relative_error(actual, expected) < 1e-5
    with_real_gram = jax.jit(lambda: kernel.joint(a, b, kernel.gram(a)))()
    np.testing.assert_allclose(with_real_gram, jax.jit(kernel.joint)(a, b), rtol=1e-6)


@settings(max_examples=200)
@given(st.integers(1, 9000), st.integers(1, 9000), st.integers(2, 64), st.booleans())
def test_tile_size_is_bounded_for_any_image_count(rows, columns, side, pooled):
    kernel = build_kernel((Conv(), GlobalPool()) if pooled else "cnn-mnist", (side, side, 3))
    height, width = kernel.choose_tile_shape(rows, columns)
    size = kernel.engine.pair_size
    assert 1 <= height < rows + 4
    assert 1 <= width < columns + tiling.CPU_WIDTHS[0]
    assert height * width * size <= max(tiling.MAX_CPU_TILE_SIZE, size)


def test_engine_choice():
    assert build_kernel("cnn-mnist", (8, 8, 1)).engine.name == "fused"
    assert build_kernel("fnn", (8, 8, 1), "neural-tangents").engine.name == "neural-tangents"
    with pytest.raises(ganntk.InputError, match="only conv, dense and relu"):
        ganntk.ntk(np.zeros((1, 4, 4, 1)), architecture=POOLED, engine="fused")


@pytest.mark.parametrize("tile_size", [2**26, 2**8], ids=["one tile", "many tiles"])
def test_accelerator_code_path(tile_size, monkeypatch):
    reals, fakes = np.split(np.random.default_rng(0).random((13, 7, 6, 5), np.float32), [8])
    _, loss, _, gradient = compute_reference_loss(reals, fakes, "cnn-mnist", 2.0)
    kernel = build_kernel("cnn-mnist", reals.shape[1:])
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(tiling, "ACCELERATOR_TILE_SIZE", tile_size)
    actual_loss, actual_gradient = jax.jit(
        jax.value_and_grad(lambda z, x: gram_loss(kernel.joint(x, z), 8, 2.0, None)[0])
    )(fakes, reals)
    assert compute_relative_error(actual_loss, loss) < 1e-5
    assert compute_relative_error(actual_gradient, gradient) < 1e-3


def test_tile_memory_estimate_bounds_the_compiled_program():
    kernel, images = build_kernel("cnn-mnist", (28, 28, 1)), jnp.zeros((64, 28, 28, 1))
    gradient = jax.jit(jax.grad(lambda x: kernel.gram(x).sum())).lower(images).compile()
    estimate = kernel.estimate_tile_bytes(64, 4)
    assert estimate / 10 < gradient.memory_analysis().temp_size_in_bytes < estimate
