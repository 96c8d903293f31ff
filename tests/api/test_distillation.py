"""A generator that learns descended images, end to end."""

import shutil

import numpy as np
import pytest

import ganntk
from ganntk.data.named import BUNDLED
from ganntk.models.trained_generator import read_generator
from ganntk.storage.run_directory import RunDirectory
from tests.support import flag_memorised

OPTIONS = {"count": 16, "steps": 200, "overrides": {"train.width": 4}}


@pytest.fixture(scope="module")
def data_path(tmp_path_factory):
    """Bags and ankle boots."""
    path, bundled = tmp_path_factory.mktemp("data") / "two.npz", np.load(BUNDLED)
    rows = np.concatenate([np.flatnonzero(bundled["labels"] == x)[:60] for x in (8, 9)])
    np.savez(path, images=bundled["images"][rows], labels=np.repeat([0, 1], 60))
    return path


@pytest.fixture(scope="module")
def run(data_path, tmp_path_factory):
    return ganntk.train("generator", data=data_path, out=tmp_path_factory.mktemp("run"), **OPTIONS)


def test_teachers_are_new_and_samples_have_their_class(run, data_path):
    training = np.load(data_path)["images"].reshape(-1, 28, 28, 1)
    arrays = RunDirectory(run.folder).read_checkpoint().arrays
    teachers = arrays["teachers.images"][arrays["teachers.labels"] >= 0]
    assert 8 <= len(teachers) <= 32
    assert not flag_memorised(teachers, training).any()
    assert not run.summary["certified"]
    assert run.metrics[-1]["loss"] < run.metrics[0]["loss"]
    shutil.copytree(run.folder, "a")
    images = ganntk.sample("a", seeds="0-99").images
    assert len({image.tobytes() for image in [*images, *teachers]}) == 100 + len(teachers)
    distances = ((images[:, None] / 255 - training / 255) ** 2).mean((2, 3, 4))
    assert np.mean(distances.argmin(1) // 60 == np.arange(100) % 2) > 0.9


def test_stored_generator_draws_the_images_of_the_run(run):
    shutil.copytree(run.folder, "a")
    result = ganntk.sample("a", seeds="0-15", interpolate=True)
    np.testing.assert_array_equal(result.images, run.images)
    np.testing.assert_array_equal(ganntk.sample("a", seeds="5").images, run.images[5:6])
    generator = read_generator(RunDirectory(run.folder).generator_path).generator
    seeds, labels = np.uint32([3, 4]), np.int32([1, 0])
    frames = generator.interpolate_latents(seeds, labels, 4)
    np.testing.assert_array_equal(frames[::4], generator.generate(seeds, labels))


def test_stopped_run_resumes_from_its_stored_teachers(run, data_path, monkeypatch):
    ganntk.train("generator", data=data_path, out="a", callback=lambda x: x.step == 60, **OPTIONS)
    monkeypatch.setattr("ganntk.training.trainer.build_teachers", None)
    np.testing.assert_array_equal(ganntk.train(resume="a").images, run.images)
