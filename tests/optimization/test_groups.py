import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

import ganntk
from ganntk.backend.devices import use_devices
from ganntk.config.architecture import build_mlp
from ganntk.config.files import load_settings
from ganntk.data import build_dataset
from ganntk.discriminator.loss import gram_loss
from ganntk.kernel import build_kernel
from ganntk.metrics.copy_detection import CopyDetector
from ganntk.optimization.copy_guard import MarginCalculator
from ganntk.optimization.features import Normalization
from ganntk.optimization.groups import ImageGroups
from ganntk.optimization.objective import Objective, ObjectiveInputs
from ganntk.optimization.terms import LossTerm, bind_term
from ganntk.training.trainer import build_trainer
from ganntk.types import SeedPath
from tests.support import QUICK, build_smooth_images, compute_relative_error, load_fashion_images

GROUPS = ImageGroups(image_count=7, size=3, batch_size=4, candidate_count=5)
MEMBERS = np.array([[0, 1, 2], [3, 4, 5], [6, 0, 1]])


def get_mesh():
    return Mesh(np.array(jax.devices("cpu")), ("devices",))


def test_loss_of_uneven_groups_is_the_mean_of_their_losses():
    rng, layers, time = np.random.default_rng(0), build_mlp(1, True), jnp.float32([0.5])
    reals, fakes = rng.integers(0, 256, (3, 4, 3, 3, 1), np.uint8), rng.random((7, 3, 3, 1), "f4")
    term = bind_term(LossTerm(kernel=layers), (3, 3, 1), "float32", "auto", get_mesh())
    objective = Objective((term,), "squared", None, get_mesh())
    identity = Normalization(np.zeros(1, "f4"), np.float32(1))
    inputs = ObjectiveInputs(identity, time, jnp.zeros((1, 2), "i4"), None, 0.0)

    def compute_expected(fakes):
        grams = map(build_kernel(layers, (3, 3, 1)).joint, jnp.asarray(reals) / 255, fakes[MEMBERS])
        losses, outputs = zip(*(gram_loss(gram, 4, time[0], None) for gram in grams), strict=True)
        return sum(losses) / 3, jnp.stack(outputs)

    actual = jax.jit(lambda *images: GROUPS.evaluate(objective, *images, inputs))(reals, fakes)
    (loss, outputs), gradient = jax.jit(jax.value_and_grad(compute_expected, has_aux=True))(fakes)
    ordered = np.concatenate([outputs[:, :4].ravel(), outputs[:, 4:].ravel()[:7]])
    for value, expected in zip(actual, (loss, gradient, ordered), strict=True):
        assert compute_relative_error(value, expected) < 1e-5


def test_guard_excludes_real_only_from_similar_group():
    pixels = build_smooth_images(11, 16)
    images = pixels.astype("f4") / 255
    reals, fakes = images[:5], np.concatenate([images[5:8], images[:1], images[8:]])
    margins = MarginCalculator(pixels[:5]).compute_margins(pixels[:5]) / 2
    select = jax.jit(lambda *arrays: GROUPS.select_reals(get_mesh(), *arrays, erase_only=False))
    indices, repulsion = select(np.stack([reals] * 3), np.stack([margins] * 3), fakes)
    assert indices.tolist() == [[0, 1, 2, 3], [1, 2, 3, 4], [0, 1, 2, 3]]
    assert np.flatnonzero(np.abs(repulsion).sum((1, 2, 3))).tolist() == [3]


def test_groups_on_fixed_reals_keep_the_certificate(small_dataset):
    plain = {"train.batch": "all", "train.guard": False, "train.optimizer": "gd", "train.team": 3}
    assert ganntk.train(data=small_dataset, overrides=QUICK | plain).summary["certified"]


def test_twice_as_many_images_as_reals_become_copies_together_and_seldom_in_groups():
    reals = load_fashion_images(12)

    def count_copies(group_size):
        overrides = {"train.count": 24, "train.steps": 300, "train.team": group_size}
        settings = load_settings(None, overrides)
        with use_devices("cpu") as devices:
            trainer = build_trainer(settings, build_dataset(reals, None, settings.data), devices)
            *_, last = trainer.run_steps(trainer.init_state(SeedPath(0)), SeedPath(0))
        return CopyDetector(reals).flag_copies(trainer.get_images(last)).sum()

    assert count_copies("auto") <= 3 < 8 <= count_copies("all")
