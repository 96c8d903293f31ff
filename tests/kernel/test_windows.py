import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from jax import lax

from ganntk.config.architecture import Conv
from ganntk.kernel.angles import compute_angle, compute_sine
from ganntk.kernel.windows import AxisWindow, expand_blocks, spread_windows, sum_windows


@given(st.integers(1, 6), st.integers(1, 6), st.integers(0, 7), st.sampled_from(["same", "valid"]))
def test_window_sum_and_its_transpose(size, stride, extra, padding):
    width = size if padding == "valid" else 1 + extra % 3  # "same" allows inputs under the window
    x = np.random.default_rng(0).random((size + extra, width, 2), np.float32)
    window = tuple(
        AxisWindow.from_layer(Conv(size=size, stride=stride, padding=padding), n)
        for n in x.shape[:2]
    )

    @jax.jit
    def compute_pairs(x):
        reference, reference_vjp = jax.vjp(
            lambda x: lax.reduce_window(
                x, 0.0, lax.add, (size, size, 1), (stride, stride, 1), padding.upper()
            ),
            x,
        )
        return (sum_windows(x, window), reference), (
            expand_blocks(spread_windows(reference, window), window),
            *reference_vjp(reference),
        )

    for actual, expected in compute_pairs(x):
        np.testing.assert_allclose(actual, expected, rtol=1e-5, strict=True)


def test_angle_is_accurate_to_rounding_from_zero_to_pi():
    versines = np.concatenate([np.geomspace(1e-20, 1, 500), np.linspace(0, 1.999, 500)])
    for dtype in (np.float32, np.float64):
        with jax.enable_x64():
            u = jax.numpy.asarray(versines, dtype)
            actual = compute_angle(u, compute_sine(u))
        expected = 2 * np.arcsin(np.sqrt(np.asarray(u, float) / 2))
        np.testing.assert_allclose(actual, expected, rtol=32 * np.finfo(dtype).eps)
