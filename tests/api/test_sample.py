"""Generators and classes, from training to the files that `sample` writes."""

import dataclasses
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import ganntk
from ganntk import GanntkError, InputError, data
from ganntk.api.sample import parse_seeds
from ganntk.config.data import DataSettings
from ganntk.metrics.copy_detection import CopyDetector
from ganntk.models.trained_generator import CopyCheck, read_generator, write_generator
from ganntk.storage.run_directory import RunDirectory
from ganntk.storage.sample_writer import sanitize_directory_names
from ganntk.training.rejection_sampling import filter_generated
from tests.support import QUICK

GENERATOR = QUICK | {
    "train.count": 24,
    "train.batch": 24,
    "train.steps": 200,
    "train.width": 4,
    "train.checkpoint_every": 50,
}
NAMES = ["../Sneaker", "<b>Bag", "Trouser"]


@pytest.fixture(scope="module")
def trained(labelled_dataset, tmp_path_factory):
    out = tmp_path_factory.mktemp("generator") / "run"
    return ganntk.train("generator", data=labelled_dataset, overrides=GENERATOR, out=out).folder


def read_files(paths):
    return np.stack([Image.open(path) for path in paths])


def measure_class_agreement(labelled_dataset, images, names):
    """How often the nearest real image is of the class that was asked for."""
    reals = np.load(labelled_dataset)
    gaps = images.reshape(len(images), 1, -1) - reals["images"].reshape(180, -1).astype(float)
    return np.mean(reals["labels"][np.linalg.norm(gaps, axis=2).argmin(1)] == names)


def test_an_image_depends_on_its_seed_alone(trained):
    many = ganntk.sample(trained, seeds="0-69,100", out="a")
    few = ganntk.sample(trained, seeds=[100, 3], out="b")
    by_name = dict(zip((path.name for path in many.files), read_files(many.files), strict=True))
    np.testing.assert_array_equal(
        read_files(few.files), [by_name["00100.png"], by_name["00003.png"]]
    )
    np.testing.assert_array_equal(
        read_files(sorted(trained.glob("images/*.png"))), read_files(many.files[:24])
    )
    assert len({image.tobytes() for image in by_name.values()}) == 71

    one, two = (ganntk.sample(trained, count=5, seed=seed, out="c").files for seed in (1, 2))
    assert not {path.name for path in one} & {path.name for path in two}
    again = ganntk.sample(trained, seeds=one[2].stem, out="c").files
    assert again[0].stem == f"{one[2].stem}-2"
    np.testing.assert_array_equal(read_files(again), read_files(one[2:3]))


def test_classes_go_to_subdirectories_that_read_as_a_data_set(trained, labelled_dataset):
    result = ganntk.sample(trained, count=30, classes="all", out="s", grid=True, interpolate=True)
    dataset = data.load_dataset(DataSettings(source="s"))
    assert dataset.class_sizes == {"-Sneaker": 10, "-b-Bag": 10, "Trouser": 10}
    assert measure_class_agreement(labelled_dataset, read_files(result.files), NAMES * 10) > 0.8
    with Image.open("s/grid.png") as grid, Image.open("s/interpolation.gif") as animation:
        assert round(10 * grid.height / grid.width) == 3
        assert animation.n_frames > 50
    with pytest.raises(InputError, match="did you mean 'Trouser'"):
        ganntk.sample(trained, classes="trousers")


def test_an_array_holds_what_the_png_files_would(trained, monkeypatch):
    pngs = ganntk.sample(trained, seeds="0-149", out="p")
    monkeypatch.setattr("ganntk.training.samplers.BATCH_VALUES", 1)
    ganntk.sample(trained, seeds="0-149", out="n", npy=True)
    np.testing.assert_array_equal(np.load("n/images.npy")[..., 0], read_files(pngs.files))
    assert Path("n/images-classes.txt").read_text().split("\n")[:4] == [*NAMES, NAMES[0]]


def test_without_its_data_only_a_generator_that_passed_its_check_is_sampled(trained):
    run = RunDirectory(Path(shutil.copytree(trained, "moved")))
    run.write_settings(run.read_settings({"data.source": "gone.npz"}))
    stored = read_generator(run.generator_path)

    def write_check(*fields):
        write_generator(run.generator_path, dataclasses.replace(stored, check=CopyCheck(*fields)))

    write_check(1000, 50, 0, 0.05)
    assert not ganntk.sample("moved", count=2).tested
    for fields in ((1000, 11, 0, 0.0), (1000, 101, 0, 0.5), (1000, 1, 1, 0.05)):
        write_check(*fields)
        with pytest.raises(GanntkError, match="allow_copies"):
            ganntk.sample("moved")
    assert ganntk.sample("moved", count=2, allow_copies=True).count == 2


@pytest.mark.parametrize("has_checkpoint", [True, False])
def test_changed_data_is_refused_and_never_counts_as_missing(
    trained, labelled_dataset, has_checkpoint
):
    run = RunDirectory(Path(shutil.copytree(trained, "run")))
    run.write_settings(run.read_settings({"data.source": "own.npz"}))
    if not has_checkpoint:
        (run.path / "checkpoint.safetensors").unlink()
    images, labels = np.load(labelled_dataset)["images"], np.load(labelled_dataset)["labels"]
    np.savez(
        "own.npz", images=np.concatenate([images, images[:1] // 2]), labels=[*labels, labels[0]]
    )
    with pytest.raises(InputError, match=r"the images in .* have changed"):
        ganntk.sample("run", allow_copies=True)
    np.savez("own.npz", images=images, labels=labels[::-1])
    with pytest.raises(InputError, match=r"the labels in .* have changed"):
        ganntk.sample("run")
    with pytest.raises(InputError, match="have changed"):
        ganntk.sample("run", data="fashion-2048")
    Path("own.npz").write_bytes(b"truncated")
    with pytest.raises(InputError, match="cannot read the training images"):
        ganntk.sample("run")
    assert not (run.path / "samples").exists()
    assert ganntk.sample("run", count=2, data=images, labels=labels).tested


def test_extending_a_generator_keeps_its_earlier_weights(trained):
    shutil.copytree(trained, "run")
    before = ganntk.sample("run", seeds="0-7").images
    ganntk.train(resume="run", steps=220)
    assert (ganntk.sample("run", seeds="0-7").images != before).any()
    np.testing.assert_array_equal(ganntk.sample("run", seeds="0-7", step=200).images, before)
    with pytest.raises(InputError, match=r"generator-000005\.safetensors does not exist"):
        ganntk.sample("run", step=5)

    shutil.copy("run/checkpoint.safetensors", "run/generator.safetensors")
    with pytest.raises(InputError, match=r"(?s)generator\.safetensors does not hold.*resume"):
        ganntk.sample("run")
    ganntk.train(resume="run")
    assert ganntk.sample("run", count=2).count == 2


def test_labelled_images_in_one_directory_read_back_with_their_classes(trained):
    result = ganntk.sample(trained, seeds="0-8", out="s")
    dataset = data.load_dataset(DataSettings(source="s"))
    assert dataset.classes == result.classes == NAMES * 3
    np.testing.assert_array_equal(dataset.images, result.images)


def test_a_generators_copies_are_replaced_whatever_else_is_asked_for(trained, labelled_dataset):
    """Two of its own images are planted in the training set."""
    model, seeds = (
        read_generator(trained / "generator.safetensors").generator,
        np.arange(8, dtype=np.uint32),
    )
    own = model.generate(seeds, model.get_default_labels(seeds))
    test = CopyDetector(
        np.concatenate([np.load(labelled_dataset)["images"], own[[2]], own[[5], :, ::-1]])
    )
    made, alone = (
        filter_generated(model, test.flag_memorised, x, model.get_default_labels(x), has_guard=True)
        for x in (seeds, seeds[5:6])
    )
    assert made.copies_found >= 2
    assert not test.flag_memorised(made.images).any()
    np.testing.assert_array_equal(made.images[made.indices == 5], alone.images)


def test_an_interrupted_generator_ends_as_an_unbroken_one(trained, labelled_dataset):
    budget = GENERATOR | {"train.seconds": 1e-9}
    ganntk.train("generator", data=labelled_dataset, overrides=budget, out="a")
    ganntk.train(resume="a", overrides={"train.seconds": "none"})
    first, second = (
        read_generator(Path(run, "generator.safetensors")).generator for run in (trained, "a")
    )
    np.testing.assert_array_equal(first.weights, second.weights)


def test_one_pixel_run_covers_all_classes_and_gives_any_one_of_them(labelled_dataset):
    options = QUICK | {"train.by_class": True, "train.steps": 100, "train.batch": 24}
    result = ganntk.train(data=labelled_dataset, overrides=options)
    assert result.settings.train.count == 9
    assert measure_class_agreement(labelled_dataset, result.images, result.summary["classes"]) > 0.8
    trousers = ganntk.sample(count=11, classes="trouser", out="t", seed=0).files
    assert {path.parent for path in trousers} == {Path("t/Trouser")}
    assert measure_class_agreement(labelled_dataset, read_files(trousers), "Trouser") > 0.8
    with pytest.raises(InputError, match="need a generator"):
        ganntk.sample(seeds="0-3")


@given(st.lists(st.tuples(st.integers(0, 2**32 - 9), st.integers(0, 8)), min_size=1))
def test_seed_ranges_include_their_ends(ranges):
    text = ", ".join(f"{first}-{first + more}" if more else str(first) for first, more in ranges)
    assert parse_seeds(text).tolist() == [a + i for a, more in ranges for i in range(more + 1)]


@pytest.mark.parametrize("text", ["", "3-1", "a", "1,,2", "-4", "4294967296", "0-999999999"])
def test_bad_seeds_are_refused(text):
    with pytest.raises(InputError, match="`seeds`"):
        parse_seeds(text)


@given(st.lists(st.text("aA./\\: \0", max_size=3), unique=True))
def test_each_class_gets_a_directory_of_its_own_inside_the_output(classes):
    names = sanitize_directory_names(classes)
    assert len({name.casefold() for name in names}) == len(classes)
    assert all(Path(name).parts == (name,) and not name.startswith(".") for name in names)
