import os
from pathlib import Path

import jax
import jaxtyping
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

# Shapes and types are checked at run time in the numerical packages. The hook must precede imports.
CHECKED_PACKAGES = [
    "kernel",
    "discriminator",
    "api.functional",
    "metrics",
    "optimization.features",
    "optimization.copy_guard",
    "models.generator",
]
jaxtyping.install_import_hook([f"ganntk.{name}" for name in CHECKED_PACKAGES], "beartype.beartype")

from ganntk.data.named import BUNDLED  # noqa: E402
from tests.support import load_fashion_images  # noqa: E402

jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_numpy_rank_promotion", "raise")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def use_private_cache(tmp_path_factory):
    """Tests share compiled programs with each other, and neither they nor downloads leave here."""
    os.environ["GANNTK_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["GANNTK_MIRROR"] = "no-download://"


@pytest.fixture(autouse=True)
def use_temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def shared_directory():
    directory = Path(__file__).parents[2] / "shared"
    if not (directory / "data").is_dir():
        pytest.skip("needs the sample data beside the checkout")
    return directory


@pytest.fixture(scope="session")
def small_dataset(tmp_path_factory):
    """Forty 14x14 images in a .npy file."""
    path = tmp_path_factory.mktemp("small") / "small.npy"
    np.save(path, load_fashion_images(40)[:, ::2, ::2])
    return path


@pytest.fixture(scope="session")
def labelled_dataset(tmp_path_factory):
    """Sixty 12x12 images in each of three classes, whose names no file system would take."""
    path, bundled = tmp_path_factory.mktemp("labelled") / "three.npz", np.load(BUNDLED)
    rows = np.concatenate([np.flatnonzero(bundled["labels"] == x)[:60] for x in (1, 7, 8)])
    names = np.repeat(["Trouser", "../Sneaker", "<b>Bag"], 60)
    np.savez(path, images=bundled["images"][rows, 2:-2:2, 2:-2:2], labels=names)
    return path
