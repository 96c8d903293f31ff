import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh
from scipy.fft import dctn

import ganntk
from ganntk.config.architecture import build_mlp
from ganntk.config.settings import PatchSettings
from ganntk.discriminator.loss import gram_loss
from ganntk.optimization import features
from ganntk.optimization.features import Normalization, PatchFeatures
from ganntk.optimization.objective import Objective, ObjectiveInputs
from ganntk.optimization.terms import LossTerm, bind_term
from tests.support import compute_relative_error

IDENTITY = Normalization(np.zeros(1, "f4"), np.float32(1))


def extract_patches(images, settings, offset):
    return PatchFeatures(settings).extract(jnp.asarray(images), IDENTITY, jnp.int32(offset))


@pytest.mark.parametrize("class_count", [1, 2])
def test_loss_on_four_devices_is_the_weighted_mean_over_every_patch(class_count):
    reals, fakes = np.split(np.random.default_rng(0).normal(size=(9, 7, 4, 3)).astype("f4"), [5])
    settings, layers = PatchSettings(size=3, sharpen=0.5, edges=1.0), build_mlp(1, True)
    mesh, labels = Mesh(np.array(jax.devices("cpu")), ("devices",)), np.arange(9) % class_count
    terms = [LossTerm(None, layers), LossTerm(PatchFeatures(settings), layers, weight=2, start=0.5)]
    objective = Objective(
        tuple(bind_term(x, (7, 4, 3), "float32", "auto", mesh) for x in terms),
        "squared",
        None,
        mesh,
    )
    times, offsets = np.float32([0.5, 2]), np.int32([[0, 0], [4, 2]])

    def compute_whole_loss(fakes):
        gram = ganntk.ntk(jnp.concatenate([reals, fakes]), architecture=layers)
        gram *= np.where(labels[:, None] == labels, 1, 0.2).astype("f4")
        return gram_loss(gram, 5, times[0], None)[0]

    def compute_expected(fakes):
        patches = tuple(extract_patches(images, settings, offsets[1]) for images in (reals, fakes))
        losses = jax.lax.map(lambda x: ganntk.loss(*x, architecture=layers, time=2.0), patches)
        assert losses.shape == (6,)
        return (compute_whole_loss(fakes) + 2 * losses.mean()) / 3

    @jax.jit
    def evaluate(progress):
        inputs = ObjectiveInputs(IDENTITY, jnp.asarray(times), jnp.asarray(offsets), None, progress)
        return objective.evaluate(jnp.asarray(reals), jnp.asarray(fakes), labels, inputs)[:2]

    assert (
        compute_relative_error(evaluate(0.4)[0], float(jax.jit(compute_whole_loss)(fakes)) / 3)
        < 1e-5
    )
    expected = jax.jit(jax.value_and_grad(compute_expected))(fakes)
    for actual, reference in zip(evaluate(0.5), expected, strict=True):
        assert compute_relative_error(actual, reference) < 1e-5


def test_texture_is_the_block_mean_of_log_dct_responses():
    images = np.random.default_rng(0).normal(size=(2, 7, 9, 3)).astype("f4")
    (patch,) = np.asarray(
        extract_patches(images, PatchSettings(size=4, reduce=2, texture=True), [4, 8])
    )
    assert patch.shape == (2, 4, 4, 11)

    grey = np.pad(np.roll(images, 1, 1).mean(3), [(0, 0), (1, 1), (1, 1)], mode="edge")
    windows = np.lib.stride_tricks.sliding_window_view(grey, (3, 3), (1, 2))
    responses = dctn(windows, axes=(3, 4), norm="ortho").reshape(2, 7, 9, 9)[:, :6, :8, 1:]
    magnitudes = np.log(np.hypot(1, responses / features.TEXTURE_EPSILON)) - features.TEXTURE_MEAN
    blocks = magnitudes.reshape(2, 3, 2, 4, 2, 8).mean((2, 4))
    assert (
        compute_relative_error(
            patch[:, :3, :, 3:], blocks / np.hypot(1, blocks / features.SATURATION)
        )
        < 1e-5
    )


def test_every_pixel_is_in_exactly_one_patch():
    images = np.linspace(0.1, 1, 2 * 7 * 10, dtype="f4").reshape(2, 7, 10, 1)
    patches = np.asarray(extract_patches(images, PatchSettings(size=4), [3, 6]))
    saturated = images / np.sqrt(1 + (images / features.SATURATION) ** 2)
    for own, image in zip(patches.swapaxes(0, 1), saturated, strict=True):
        np.testing.assert_allclose(np.sort(own[own > 0]), image.ravel(), rtol=1e-5)
