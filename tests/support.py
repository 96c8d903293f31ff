"""Slow reference implementations of the fast paths, and test images."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import scipy.linalg
from PIL import Image
from scipy.ndimage import gaussian_filter
from typer.testing import CliRunner

from ganntk.cli.commands import app
from ganntk.config.architecture import resolve_network
from ganntk.config.check import check_architecture
from ganntk.data.named import BUNDLED
from ganntk.kernel.neural_tangents import build_kernel_function
from ganntk.storage.run_directory import RunDirectory

# A run that compiles quickly: one small discriminator.
QUICK = {
    "kernel.architecture": [{"type": "dense"}, {"type": "relu"}],
    "discriminator.time": 1.0,
    "train.count": 8,
    "train.batch": 8,
    "train.steps": 30,
    "train.certified_steps": 0,
    "train.log_every": 10,
}
QUICK_TOML = """
[kernel]
architecture = [{type = "dense"}, {type = "relu"}]
[discriminator]
time = 1.0
[train]
count = 8
batch = 8
steps = 30
certified_steps = 0
log_every = 10
"""


def load_fashion_images(count):
    return np.load(BUNDLED)["images"][:count]


def build_smooth_images(count, side=32, seed=0):
    """Unrelated smooth colour images."""
    noise = np.random.default_rng(seed).normal(size=(count, side, side, 3))
    smooth = gaussian_filter(noise, (0, 1.5, 1.5, 0.7))
    return np.clip(128 + 50 * smooth / smooth.std(), 0, 255).astype(np.uint8)


def compute_relative_error(actual, expected):
    """The relative error in norm."""
    return np.linalg.norm(np.asarray(actual, float) - expected) / np.linalg.norm(expected)


def compute_dense_loss(gram, real_count, time, loss="squared"):
    """The loss and its gradient in K, by float64 `expm` and its Fréchet derivative."""
    gram = np.asarray(gram, float)
    is_real = np.arange(len(gram)) < real_count
    labels = np.stack([is_real, ~is_real], 1).astype(float)
    outputs = labels - scipy.linalg.expm(-time * gram) @ labels
    if loss == "squared":
        value, direction = (
            np.mean((1 - outputs[:, 0]) ** 2),
            np.outer(1 - outputs[:, 0], 2 * is_real),
        )
    else:
        probabilities = scipy.special.softmax(outputs, 1)
        value, direction = -np.log(probabilities[:, 0]).mean(), ([1, 0] - probabilities) @ labels.T
    derivative = scipy.linalg.expm_frechet(-time * gram, direction, compute_expm=False)
    return value, -time / len(gram) * derivative


def compute_reference_loss(reals, fakes, architecture, time):
    """K, the loss and its gradients in the reals and fakes: float64 neural-tangents and `expm`."""
    function = build_kernel_function(
        resolve_network(check_architecture(architecture), *reals.shape[1:3])
    )
    with jax.enable_x64():
        images = np.concatenate([reals, fakes]).astype(float)
        gram, gram_vjp = jax.vjp(jax.jit(lambda x: function(x, None)), images)
        loss, gram_gradient = compute_dense_loss(gram, len(reals), time)
        gradient = np.asarray(gram_vjp(gram_gradient)[0])
        return np.asarray(gram), loss, gradient[: len(reals)], gradient[len(reals) :]


def read_images(directory):
    return np.stack([Image.open(path) for path in sorted(Path(directory).glob("*.png"))])


def read_final_pixels(directory):
    return RunDirectory(Path(directory)).read_checkpoint().arrays["params"]


def flag_memorised(images, training):
    """A copy test that shares nothing with the product's: the ratio of plain pixel distances.

    An image is memorised if it is three times closer to one training image, or to its mirror image,
    than to any other.
    """
    images, training = (x.astype(float)[:, None] for x in (images, training))
    views = np.concatenate([training, training[:, :, :, ::-1]], 1)
    distances = np.sqrt(((images[:, None] - views[None]) ** 2).sum((3, 4, 5))).min(2)
    nearest, second = np.sort(distances, 1)[:, :2].T
    return nearest < second / 3


def invoke(*arguments):
    """The command line, in this process."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def start_command(*arguments, **environment):
    """The command line, in a process of its own."""
    return subprocess.Popen(
        [sys.executable, "-m", "ganntk", *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | environment,
    )


def wait_for_exit(process):
    """Its exit status, stdout and stderr."""
    try:
        out, err = process.communicate(timeout=180)
    finally:
        process.kill()
    return process.returncode, out, err
