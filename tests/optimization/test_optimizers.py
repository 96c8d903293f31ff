"""The certificate's bookkeeping, on a quadratic whose smoothness β is known."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from ganntk.optimization.convergence import compute_certificate, init_stats
from ganntk.optimization.objective import LossAndGradient
from ganntk.optimization.optimizers import (
    Bounds,
    GradientDescent,
    OptaxOptimizer,
    StepContext,
    build_adam,
)
from ganntk.optimization.state import Status, TrainState

BETA = 4.0
CURVATURE = np.array([BETA, 1, 0.05, 0.5], np.float32)
TARGET = np.array([0.5, 0.4, 0.9, 1.5], np.float32)  # the last lies outside the box
START = np.array([0.9, 0.1, 0.1, 0.2], np.float32)


def quadratic(z):
    return jnp.sum(CURVATURE * (z - TARGET) ** 2) / 2


def descend(optimizer, steps, loss=quadratic):
    """The state after each step."""

    @jax.jit
    def apply_step(state):
        context = StepContext(state.step / steps, False, Bounds(0.0, 1.0))
        value, gradient = jax.value_and_grad(loss)(optimizer.propose(state, context))
        return optimizer.update(state, LossAndGradient(value, gradient, jnp.zeros(2)), context)

    state = TrainState(
        np.int32(0), np.int32(0), START, optimizer.init(START, 2), init_stats(2, "f4")
    )
    states = [state]
    while state.step < steps and state.status == Status.RUNNING:
        state = apply_step(state)
        states[int(state.step) :] = [state]
    return states[1:]


def get_certificates(states):
    return [compute_certificate(state.stats, int(state.step)) for state in states]


def test_a_fixed_rate_matches_a_plain_loop():
    z, norms = START.astype(float), []
    for _ in range(20):
        after = np.clip(z - 0.2 * CURVATURE * (z - TARGET), 0, 1)
        norms.append(np.sum(((z - after) / 0.2) ** 2))
        z = after
    states = descend(GradientDescent(0.2, has_fixed_loss=True), 20)
    certificates, drop = get_certificates(states), float(quadratic(START) - quadratic(z))
    np.testing.assert_allclose(states[-1].params, z, atol=1e-6)
    np.testing.assert_allclose([x.stats.grad_norm_sq for x in states], norms, rtol=1e-4)
    assert certificates[0].bound is None
    assert all(certificate.holds for certificate in certificates)
    assert certificates[-1].bound == pytest.approx(
        np.sqrt(2 * drop * 5 * max(norms) / 19), rel=1e-5
    )
    assert certificates[-1].sharp_bound == pytest.approx(2 * drop / (20 * 0.2), rel=1e-5)


def test_too_large_a_rate_fails_and_names_one_that_passes():
    states = descend(GradientDescent(0.45, has_fixed_loss=True), 10)
    assert not any(certificate.holds for certificate in get_certificates(states))
    assert states[-1].stats.failed_step == 1
    safe = float(states[-1].stats.safe_rate)
    assert 1 / BETA <= safe < 0.45
    assert get_certificates(descend(GradientDescent(0.99 * safe, has_fixed_loss=True), 1))[0].holds


def test_backtracking_is_certified_at_every_step_and_stops_at_rounding():
    states = descend(GradientDescent(None, has_fixed_loss=True), 5000)
    assert states[-1].status == Status.STALLED
    np.testing.assert_allclose(states[-1].params, np.clip(TARGET, 0, 1), atol=0.02)
    for state, certificate in zip(states[1:], get_certificates(states)[1:], strict=True):
        assert certificate.holds
        assert state.stats.min_grad_norm_sq <= min(certificate.bound, certificate.sharp_bound)
    assert get_certificates(states)[-1].loss_drop > 0
    assert states[-1].stats.min_rate >= min(1 / (2 * BETA), states[0].stats.min_rate)


@pytest.mark.parametrize("rate", [None, 0.2])
def test_a_changing_loss_takes_the_same_steps_when_it_does_not_change(rate):
    fixed, changing = (descend(GradientDescent(rate, flag), 12)[-1] for flag in (True, False))
    np.testing.assert_allclose(changing.params, fixed.params, atol=1e-6)


def test_adam_is_optax_adam_with_a_cosine_decay():
    plain = optax.adam(optax.cosine_decay_schedule(0.1, 10), 0.9, 0.99, 1e-12)
    z, opt_state = START, plain.init(START)
    for _ in range(10):
        change, opt_state = plain.update(CURVATURE * (z - TARGET), opt_state)
        z = np.clip(z + change, 0, 1)
    states = descend(build_adam(0.1), 10)
    np.testing.assert_allclose(states[-1].params, z, atol=1e-5)
    np.testing.assert_allclose(descend(OptaxOptimizer(plain), 10)[-1].params, z, atol=1e-5)


def test_certificate_fails_on_a_gradient_that_does_not_match_the_loss():
    @jax.custom_gradient
    def loss_with_inflated_gradient(z):
        return quadratic(z), lambda cotangent: 5 * cotangent * jax.grad(quadratic)(z)

    for rate in (None, 0.01):
        states = descend(GradientDescent(rate, True), 50, loss_with_inflated_gradient)
        assert not get_certificates(states)[-1].holds


@pytest.mark.parametrize(
    "optimizer", [build_adam(0.1), GradientDescent(0.05, True), GradientDescent(0.05, False)]
)
def test_a_nan_stops_the_descent_at_the_last_good_state(optimizer):
    last = descend(optimizer, 50, lambda z: jnp.where(z[0] < 0.65, jnp.nan, quadratic(z)))[-1]
    assert last.status == Status.NON_FINITE
    assert 0 < last.step < 50
    assert all(np.isfinite(x).all() for x in jax.tree.leaves((last.params, last.opt_state)))


@pytest.mark.parametrize("scale", [1e-4, 3e-5, 1e-5])
def test_backtracking_ends_an_oscillation_that_the_loss_cannot_resolve(scale):
    """On this rounded kink, too high a rate has a stable cycle of two points with equal losses."""
    optimizer = GradientDescent(None, has_fixed_loss=True, can_stall=False)
    states = descend(optimizer, 300, lambda z: 1 + scale * jnp.hypot(z[0] - 0.47, 0.003))
    assert get_certificates(states)[-1].holds
    assert states[-1].stats.min_grad_norm_sq < 1e-6 * states[0].stats.grad_norm_sq
