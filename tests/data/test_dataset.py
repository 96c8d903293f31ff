"""Data sets from arrays, held-out data, and the properties of a data set."""

import hashlib

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from ganntk import InputError
from ganntk.data import build_dataset, load_held_out, summarize_dataset
from ganntk.progress import Progress
from tests.data.sources import (
    CLASSES,
    GREY,
    IMAGES,
    LABELS,
    assert_note,
    assert_pixels,
    build_settings,
    load_source,
    save_image,
    save_images,
    write_file,
)

DEFAULTS = build_settings("unused")


@given(
    st.sampled_from([IMAGES, GREY, IMAGES / 127.5 - 1]),
    st.fixed_dictionaries(
        {},
        optional={
            "limit": st.integers(1, 14),
            "seed": st.integers(0, 9),
            "size": st.integers(2, 40),
            "classes": st.sampled_from(["bird", "airplane,BIRD"]),
            "channels": st.sampled_from([1, "RGB", "rgba", "gray"]),
        },
    ),
)
def test_array_in_memory_equals_npz_and_is_not_aliased(images, settings):
    np.savez("a.npz", images=images, labels=CLASSES)
    argument = images.copy()
    dataset = build_dataset(argument, CLASSES, build_settings("unused", **settings))
    stored = load_source("a.npz", **settings)
    assert (dataset.fingerprint, dataset.classes) == (stored.fingerprint, stored.classes)
    assert not np.shares_memory(dataset.images, argument)
    np.testing.assert_array_equal(argument, images)
    assert dataset.file_names is None


def test_jax_arrays_are_accepted():
    dataset = build_dataset(jnp.asarray(IMAGES, jnp.bfloat16), jnp.asarray(LABELS), DEFAULTS)
    assert_pixels(dataset, IMAGES)
    np.testing.assert_array_equal(dataset.labels, LABELS)


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (IMAGES[0], None, "^data has shape"),
        (IMAGES * 0.01, None, "^data holds float values"),
        ([IMAGES[0], IMAGES[1, :5]], None, "^data cannot be converted"),
        (IMAGES, LABELS[:5], "^labels has 5 labels for 12 images"),
        (IMAGES, "cat", "^labels is a single value"),
    ],
)
def test_array_errors_name_the_parameter(images, labels, message):
    with pytest.raises(InputError, match=message):
        build_dataset(images, labels, DEFAULTS)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (np.eye(3, dtype=bool)[LABELS], ["0", "1", "2"]),
        (LABELS.astype(float), ["0", "1", "2"]),
        (np.array(CLASSES, object), sorted(set(CLASSES))),
        ([-1, 1] * 6, ["-1", "1"]),
        ([-1, 0, 1] * 4, ["(no label)", "0", "1"]),
        (np.eye(3)[LABELS] * 0.9, []),
        (np.eye(3)[LABELS, :2], []),
        (np.linspace(0, 1, 12), []),
        (GREY > 128, []),
    ],
)
def test_only_class_labels_give_classes(labels, expected):
    dataset = build_dataset(IMAGES, labels, DEFAULTS)
    assert list(dataset.class_sizes) == expected
    assert any(note.startswith("no classes") for note in dataset.notes) == (not expected)


def test_default_seed_and_fingerprint_are_stable():
    dataset = build_dataset(IMAGES, None, build_settings("", limit=4))
    assert_pixels(dataset, IMAGES[[4, 6, 10, 11]])
    content = b"(4, 32, 32, 3)" + dataset.images.tobytes()
    assert dataset.fingerprint == hashlib.sha256(content).hexdigest()
    other = build_dataset(IMAGES, None, build_settings("", limit=4, seed=1))
    assert other.fingerprint != dataset.fingerprint


@given(arrays(np.uint8, (20, 1, 5, 1), elements=st.sampled_from([0, 128])))
def test_distinct_indices_match_a_sort(images):
    expected = np.sort(np.unique(images, axis=0, return_index=True)[1])
    np.testing.assert_array_equal(build_dataset(images, None, DEFAULTS).distinct_indices, expected)


def test_larger_size_gives_the_same_images_in_the_same_order():
    save_images("{name}/{index}.png")
    write_file("bird/10.png", "damaged")
    small_dataset, large = (load_source(".", size=size, limit=7, seed=3) for size in (8, 48))
    assert (small_dataset.file_names, small_dataset.classes) == (large.file_names, large.classes)
    assert_note(large, "enlarged 7 images to 48x48")


def test_held_out_images_match_the_training_images():
    for index, name in enumerate(CLASSES):
        save_image(f"train/{name}/{index}.png", GREY[index].astype(np.uint16) * 16)
    save_image("val/bird/dark.png", np.full((50, 40), 160, np.uint16))
    save_image("val/bird/red.png", np.full((9, 9, 3), (100, 0, 0), np.uint8))
    save_image("val/airplane/0.png")
    save_image("val/zebra/0.png")
    assert load_held_out(build_settings("."), 9).class_sizes == {"airplane": 1, "bird": 2}
    assert len(load_held_out(build_settings("."), 2).images) == 2
    dataset = load_held_out(build_settings(".", classes="automobile,bird", limit=8), 9)
    assert_pixels(dataset, np.stack([np.full((32, 32, 1), x, np.uint8) for x in (10, 30)]))


def test_held_out_data_is_never_training_data():
    save_images("train/{index}.png", range(8))
    assert load_held_out(build_settings("."), 9) is None
    save_images("val/{index}.png", [8])
    save_images("test/{index}.png", [10, 11])
    assert_pixels(load_held_out(build_settings("."), 9), IMAGES[10:])
    assert_pixels(load_held_out(build_settings(".", split="test"), 9), IMAGES[8:9])
    for settings in ({"split": "all"}, {"layout": "plain"}):
        assert load_held_out(build_settings(".", **settings), 9) is None
    assert load_held_out(build_settings("gaussians-8"), 9) is None


def test_unreadable_held_out_split_is_reported():
    save_images("train/{index}.png")
    write_file("test/0.png", "")
    progress, messages = Progress(), []
    progress.say = messages.append
    assert load_held_out(build_settings("."), 9, progress) is None
    assert "0.png: empty file" in messages[0]


def test_summary_rows():
    save_images("{name}/{index}.png", [0, 4])
    save_image("automobile/copy.png")
    write_file("automobile/empty.png", "")
    write_file("notes.txt", "")
    assert summarize_dataset(load_source(".", size=40)) == {
        "images": "3 colour images of 40x40, of 4 in the source",
        "originals": "32x32 (3)",
        "range": "0 to 255 (8-bit)",
        "classes": "airplane (1)\nautomobile (2)",
        "duplicates": "1",
        "skipped": "automobile/empty.png: empty file",
        "ignored": ".txt x1",
        "notes": "enlarged 3 images to 40x40",
    }
