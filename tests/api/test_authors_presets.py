"""The `authors-*` presets against the recipe of the released code, in float64."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import ganntk
from ganntk.config.architecture import resolve_network
from ganntk.config.files import load_settings
from ganntk.data import load_dataset
from ganntk.kernel.neural_tangents import build_kernel_function
from tests.support import build_smooth_images, compute_relative_error, read_final_pixels


def compute_reference_loss(fakes, reals, time):
    """Two outputs fitted to one-hot labels, and their softmax cross-entropy to the class "real"."""
    kernel = build_kernel_function(resolve_network("cnn-mnist", *reals.shape[1:3]))
    gram = kernel(jnp.concatenate([reals, fakes]), None)
    gram += 1e-5 * jnp.diag(gram).mean() * jnp.eye(len(gram))
    labels = np.eye(2)[[1] * len(reals) + [0] * len(fakes)]
    outputs = labels - jax.scipy.linalg.expm(-time * gram) @ labels
    return -jax.nn.log_softmax(outputs)[:, 1].mean()


def test_step_matches_the_released_recipe(small_dataset):
    def stop(_):
        return True

    overrides = {"data.size": 14, "data.limit": 12, "train.log_every": 1}
    run = ganntk.train(
        "authors-mnist", data=small_dataset, count=5, overrides=overrides, callback=stop
    )
    before = read_final_pixels(run.folder).astype(float)
    metrics = ganntk.train(resume=run.folder, callback=stop).metrics[-1]
    reals = np.load(small_dataset)[np.random.RandomState(1).choice(40, 12, replace=False)] / 255
    with jax.enable_x64():
        evaluate = jax.jit(jax.value_and_grad(compute_reference_loss))
        loss, gradient = map(np.asarray, evaluate(before, reals, 1.28))
    assert (metrics["step"], metrics["loss"]) == (2, pytest.approx(loss, rel=1e-4))
    expected = np.clip(before - 1000 * gradient, 0, 1) - before
    assert compute_relative_error(read_final_pixels(run.folder) - before, expected) < 2e-3


@pytest.mark.parametrize(
    ("name", "time_multiple", "data_filter"),
    [
        ("mnist", 2, {}),
        ("cifar10", 2, {"data.classes": ("horse",)}),
        ("celeba", 4, {"data.attributes": ("Male", "Straight_Hair")}),
    ],
)
def test_presets_differ_only_as_documented(name, time_multiple, data_filter):
    authors, paper = (load_settings(f"{x}-{name}", {}).flatten() for x in ("authors", "paper"))
    expected = {"discriminator.loss": "cross-entropy", "data.seed": 1, "train.seed": 1}
    assert {key: x for key, x in authors.items() if x != paper[key]} == expected | data_filter
    # neural-tangents multiplies t by the learning rate, and divides it by the number of labels.
    assert authors["discriminator.time"] == pytest.approx(65536 * time_multiple * 0.01 / 1024)


def test_celeba_subset_follows_the_released_rule():
    flags = np.random.default_rng(0).choice([-1, 1], (40, 2))
    names = np.array([f"{index:06d}.jpg" for index in range(1, 41)])
    Path("celeba").mkdir()
    for name, image in zip(names, build_smooth_images(40, 8), strict=True):
        Image.fromarray(image).save(f"celeba/{name}")
    rows = "".join(f"{name} {a} {b}\n" for name, (a, b) in zip(names, flags, strict=True))
    Path("celeba/list_attr_celeba.txt").write_text(f"40\nMale Straight_Hair\n{rows}")
    settings = load_settings("authors-celeba", {"data.source": "celeba", "data.limit": 4})
    candidates = names[(flags == 1).all(1)]
    expected = candidates[np.random.RandomState(1).choice(len(candidates), 4, replace=False)]
    assert load_dataset(settings.data).file_names == sorted(expected)
