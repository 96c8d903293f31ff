"""Rank real images by how well they match a query, and warp them into one geometry."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ganntk.backend.planar import blur, get_coordinates, resize, sample_bilinear, warp
from ganntk.backend.xla import get_matmul_precision
from ganntk.metrics.optical_flow import FLOW_SIDE, refine_flow
from ganntk.models.encoders import TOKEN_SIDE
from ganntk.neighbours.parts import compute_mass, segment_parts

POSITIONS = get_coordinates(TOKEN_SIDE).reshape(2, -1).T
MATCH_TEMPERATURE = 0.06  # of the softmax over the cosines of a token
# The flow is an affine map plus bumps of this width, fitted with this ridge: a stiffer flow misses
# the eyes, and a looser one smears bodies.
FLOW_WIDTH, FLOW_RIDGE = 0.22, 0.1
LOCALITY_PENALTIES = (1.0, 6.0)  # of each pass, on the squared distance from the previous flow
# What a match loses for distortion and for a difference in colour; and what a part gains for
# agreeing with the other candidates, and for being sharp.
DISTORTION_WEIGHT, COLOUR_WEIGHT, AGREEMENT_WEIGHT, SHARPNESS_WEIGHT = 0.4, 1.0, 0.2, 0.08
RANKING_SIDE = 16
CENTRE_WINDOW = np.exp(-((get_coordinates(RANKING_SIDE) - 0.5) ** 2).sum(0) / (2 * 0.3**2))


class Alignment(NamedTuple):
    """Every map is FLOW_SIDE x FLOW_SIDE, in the common geometry."""

    flows: Any  # (candidates, 2, ...)
    masks: Any  # (parts, ...)
    quality: Any  # (parts, candidates): how well each candidate matches in each part
    colours: Any  # (parts, candidates, c): its mean colour there
    query_colours: Any  # (parts, c)


def rank_candidates(
    query_tokens: Array, query: Array, known: Array, tokens: Array, thumbnails: Array
) -> tuple[Array, Array, Array]:
    """Each candidate's flow, the cosine of each query token to its match, and its score.

    `known` is 1 where the query's pixels count, and 0 where they are to be generated.
    """
    token_weights = resize(known, TOKEN_SIDE).ravel() ** 2 + 1e-3
    window = CENTRE_WINDOW * resize(known, RANKING_SIDE) + 1e-6
    query_tokens, query, tokens, thumbnails = _to_float32(query_tokens, query, tokens, thumbnails)
    flows, cosines = jax.vmap(functools.partial(_fit_flow, query_tokens, token_weights))(tokens)
    warped = jax.vmap(warp)(resize(thumbnails, RANKING_SIDE), flows)
    squared_error = (blur(warped - resize(query, RANKING_SIDE), 0.7) ** 2).mean(1)
    colour = jnp.sqrt((squared_error * window).sum((1, 2)) / window.sum())
    distortion = jnp.sqrt(jax.vmap(_measure_distortion)(flows).mean((1, 2)))
    cosine = cosines @ token_weights / token_weights.sum()
    return flows, cosines, cosine - DISTORTION_WEIGHT * distortion - COLOUR_WEIGHT * colour


def align_candidates(
    query_tokens: Array,
    query: Array,
    known: Array,
    thumbnails: Array,
    flows: Array,
    cosines: Array,
    drift: Array,
    uniforms: Array,
) -> Alignment:
    """Align the candidates in a geometry `drift` of the way from the query's to their own mean.

    Then divide the query into one part for each of the random `uniforms`.
    """
    query_tokens, query, thumbnails = _to_float32(query_tokens, query, thumbnails)
    grid, sources = get_coordinates(FLOW_SIDE), jax.vmap(_normalize_contrast)(thumbnails)
    warped = jax.vmap(sample_bilinear)(sources, grid + flows)
    query = known * query + (1 - known) * jax.vmap(warp)(thumbnails, flows).mean(0)
    # Each is refined onto the mean of the query and the others, whose contrast the factor restores.
    templates = 1.5 * (warped.sum(0) - warped + _normalize_contrast(query)) / len(sources)
    refine = functools.partial(refine_flow, step_count=3, window=2.5, damping=0.1)
    flows = jax.vmap(refine)(templates, sources, flows)
    shifted = grid - drift * flows.mean(0)
    flows = jax.vmap(sample_bilinear, (0, None))(flows, shifted) + shifted - grid

    thumbnails, query = jax.vmap(warp)(thumbnails, flows), sample_bilinear(query, shifted)
    colour = jnp.sqrt((blur(thumbnails - (query + thumbnails.mean(0)) / 2, 1.5) ** 2).mean(1))
    warped = jax.vmap(sample_bilinear)(sources, grid + flows)
    agreement = (warped * (warped.sum(0) - warped)).sum(1) / (len(sources) - 1)
    sharpness = jnp.log(blur(((thumbnails - blur(thumbnails, 1.0)) ** 2).mean(1), 1.5) + 1e-4) / 2
    overhang = jnp.clip(10 * (jnp.abs(grid + flows - 0.5).max(1) - 0.5), 0, 1)
    quality = (
        sample_bilinear(cosines.reshape(-1, TOKEN_SIDE, TOKEN_SIDE), shifted)
        + AGREEMENT_WEIGHT * agreement
        + SHARPNESS_WEIGHT * jnp.minimum(sharpness - sharpness.mean(0), 0.3)
        - COLOUR_WEIGHT * colour
        - DISTORTION_WEIGHT * (jnp.sqrt(jax.vmap(_measure_distortion)(flows)) + overhang)
    )
    luma = thumbnails.mean(1)
    detail = (luma - blur(luma, 2.0)) ** 2
    energy = blur((detail / (detail.sum((1, 2), keepdims=True) + 1e-9)).mean(0), 1.0)
    tokens = sample_bilinear(query_tokens.T.reshape(-1, TOKEN_SIDE, TOKEN_SIDE), shifted)
    # With a hole, the parts divide that, so that no single real fills it.
    hole = 1 - known
    mass = compute_mass(energy) * (hole + 1e-3)
    masks = segment_parts(tokens, mass := mass / mass.sum(), uniforms)

    def average_parts(maps: Array, weights: Array) -> Array:
        weights /= weights.sum((1, 2), keepdims=True) + 1e-9
        return jnp.einsum("phw,...hw->p...", weights, maps)

    colours = (average_parts(x, masks) for x in (thumbnails, query))
    return Alignment(flows, masks, average_parts(quality, masks * mass), *colours)


def _to_float32(*arrays: Array) -> list[Array]:
    return [x.astype(jnp.float32) for x in arrays]


def compute_squared_distances(a: Array | np.ndarray, b: np.ndarray) -> Array | np.ndarray:
    """Between each of two lists of positions."""
    return (a[:, None, 0] - b[:, 0]) ** 2 + (a[:, None, 1] - b[:, 1]) ** 2


def _compute_flow_kernel(positions: np.ndarray) -> np.ndarray:
    bumps = np.exp(-compute_squared_distances(positions, POSITIONS) / (2 * FLOW_WIDTH**2))
    return np.asarray(1 + 2 * (positions - 0.5) @ (POSITIONS - 0.5).T + 0.15 * bumps, np.float32)


def _fit_flow(query_tokens: Array, weights: Array, tokens: Array) -> tuple[Array, Array]:
    """The smooth flow that warps the image of `tokens` onto the query, by kernel ridge regression.

    Sharp and strong matches are trusted more. Also returns each query token's cosine to its match.
    """
    cosines, kernel = query_tokens @ tokens.T, _compute_flow_kernel(POSITIONS)
    predicted = jnp.asarray(POSITIONS)
    for penalty in LOCALITY_PENALTIES:
        logits = cosines - penalty * compute_squared_distances(predicted, POSITIONS)
        match = jax.nn.softmax(logits / MATCH_TEMPERATURE)
        # The variance is a small difference, and the system is ill-conditioned.
        with jax.default_matmul_precision(get_matmul_precision()):
            target, strength = match @ POSITIONS, (match * cosines).sum(1)
            variance = jnp.maximum(match @ (POSITIONS**2).sum(1) - (target**2).sum(1), 0)
            trust = weights * jnp.maximum(strength, 0.05) ** 2 / (1 + variance * TOKEN_SIDE**2)
            factor = jax.scipy.linalg.cho_factor(kernel + jnp.diag(FLOW_RIDGE / trust))
            coefficients = jax.scipy.linalg.cho_solve(factor, target - POSITIONS)
            predicted = POSITIONS + kernel @ coefficients
    dense_kernel = _compute_flow_kernel(get_coordinates(FLOW_SIDE).reshape(2, -1).T)
    flow = jnp.dot(dense_kernel, coefficients, precision=get_matmul_precision())
    nearby = jax.nn.softmax(-2 * TOKEN_SIDE**2 * compute_squared_distances(predicted, POSITIONS))
    return flow.T.reshape(2, FLOW_SIDE, FLOW_SIDE), (nearby * cosines).sum(1)


def _measure_distortion(flow: Array) -> Array:
    """A map of the squared shear plus a quarter of the squared change of scale. Not rotation."""
    (yy, xy), (yx, xx) = (jnp.asarray(jnp.gradient(flow, axis=x)) * FLOW_SIDE for x in (1, 2))
    return jnp.asarray((yy - xx) ** 2 + (xy + yx) ** 2 + (yy + xx) ** 2 / 4)


def _normalize_contrast(thumbnail: Array) -> Array:
    """High-pass brightness and colour, divided by their local RMS."""
    channels = jnp.stack([thumbnail.mean(0), 1.5 * (thumbnail[0] - thumbnail[:3][-1])])
    band = channels - blur(channels, 2.5)
    return band / jnp.sqrt(blur((band**2).sum(0), 3.0) + 0.03**2)
