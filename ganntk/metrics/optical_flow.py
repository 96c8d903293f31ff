"""Dense refinement of a flow between two images."""

import jax.numpy as jnp
from jax import Array, lax

from ganntk.backend.planar import Planar, blur, get_coordinates, sample_bilinear

FLOW_SIDE = 32
UPDATE_SIGMA = 1.5  # in pixels: a smoother update cannot reproduce texture, only move it


def refine_flow(
    template: Array, source: Array, flow: Planar, step_count: int, window: float, damping: float
) -> Array:
    """Damped Lucas-Kanade steps that warp `source` onto `template`, both (c, 32, 32)."""
    points = get_coordinates(FLOW_SIDE) + flow

    def apply_step(_: Array, update: Array) -> Array:
        warped = sample_bilinear(source, points + update / FLOW_SIDE)
        dy, dx = jnp.gradient((warped + template) / 2, axis=(1, 2))
        error = template - warped
        products = jnp.stack([dy * dy, dy * dx, dx * dx, dy * error, dx * error]).sum(1)
        yy, yx, xx, ey, ex = blur(products, window)
        yy, xx = yy + damping, xx + damping
        step = jnp.stack([xx * ey - yx * ex, yy * ex - yx * ey]) / (yy * xx - yx**2)
        return blur(update + step, UPDATE_SIGMA)

    update: Array = lax.fori_loop(0, step_count, apply_step, jnp.zeros_like(flow))
    return update / FLOW_SIDE + flow
