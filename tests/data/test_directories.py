"""Splits, wrappers, shards, masks and ganntk's own output among image directories."""

import os
import shutil
from pathlib import Path

import pytest

from ganntk import InputError
from ganntk.config.paths import NOT_DATA, OUTPUT_MARKER
from ganntk.data import summarize_dataset
from tests.data.sources import (
    CLASSES,
    IMAGES,
    assert_note,
    assert_pixels,
    load_source,
    save_image,
    save_images,
    write_file,
)


@pytest.fixture(params=[None, "zip", "tar"])
def pack_source(request):
    """Returns a directory as it is, or as an archive."""
    return lambda name: shutil.make_archive("a", request.param, name) if request.param else name


@pytest.mark.parametrize(
    ("training", "held_out"),
    [
        ("train/{name}", "val/{name}"),
        ("Training/{name}", "Testing/{name}"),
        ("x/y/TRAIN/{name}", "x/y/VALID"),
        ("seg_train/seg_train/{name}", "seg_test/seg_test/{name}"),
        ("train2017/{name}", "val2017/{name}"),
        ("TrainingSet/{name}/images", "Test Set/images"),
        ("{name}/train", "{name}/dev"),
        ("train_{name}", "test_{name}"),
        ("train/part_{index:02}/{name}", "eval/part_1/{name}"),
    ],
)
def test_training_split_in_any_spelling(training, held_out):
    save_images(f"set/{training}/{{index:02}}.png")
    save_images(f"set/{held_out}/{{index:02}}.png", [0, 4])
    save_image("set/preview.png")
    dataset = load_source("set")
    assert_pixels(dataset, IMAGES)
    assert dataset.classes == CLASSES


def test_split_setting_chooses_or_names_the_splits():
    for split, indices in {"train": range(8), "valid": [8, 9], "test": [10], "extra": [11]}.items():
        save_images(f"{split}/{{index:02}}.png", indices)
    assert_pixels(load_source(".", split="validation"), IMAGES[8:10])
    assert_pixels(load_source(".", split="Extra"), IMAGES[11:])
    assert load_source(".", split="all").classes is None
    assert list(load_source(".", layout="plain").class_sizes) == ["extra", "test", "train", "valid"]
    with pytest.raises(InputError, match="its splits are extra, test, train, valid"):
        load_source(".", split="other")


@pytest.mark.parametrize(
    "names",
    [
        ["car", "train", "truck"],
        ["ant", "bee", "bullet_train", "cat", "test_tube", "wolf"],
        ["invalid", "valid"],
        ["test_negative", "test_positive"],
        ["face", "face_mask", "mask"],
        ["0", "1", "2"],
        ["2019", "2020"],
    ],
)
def test_class_names_that_resemble_splits_masks_or_shards(names):
    for index, name in enumerate(names):
        save_image(f"{name}/{index}.png")
    assert load_source(".").classes == names


@pytest.mark.parametrize(
    "name_image",
    [
        lambda index: f"wrapper/images/{index:02}",
        lambda index: f"{index // 5:05}/img{index:08}",
        lambda index: f"{int(index > 1):05}/{int(index > 1):05}{index:04}",
        lambda index: f"images_{index // 4:03}/images/{index % 4}",
        lambda index: f"DCIM/{100 + index // 6}APPLE/IMG_{index:04}",
    ],
)
def test_wrappers_and_shards_are_not_classes(name_image):
    for index, image in enumerate(IMAGES):
        save_image(f"{name_image(index)}.png", image)
    dataset = load_source(".")
    assert_pixels(dataset, IMAGES)
    assert dataset.classes is None


def test_zero_padded_classes_restart_their_file_names():
    for index in range(6):
        save_image(f"{index // 2:05}/{index % 2:05}.png")
    assert load_source(".").class_sizes == {"00000": 2, "00001": 2, "00002": 2}


def test_single_directory_is_a_class_on_request():
    save_images("{name}/{index}.png", range(4))
    assert load_source(".", classes="airplane").classes == CLASSES[:4]
    assert load_source(".", layout="plain").classes == CLASSES[:4]


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        ("images/{index:02}", "masks/{index:02}"),
        ("JPEGImages/{index:02}", "SegmentationClass/{index:02}"),
        ("train/{index:02}", "train_masks/{index:02}"),
        ("{index:02}", "{index:02}_mask"),
    ],
)
def test_masks_beside_images_are_ignored(images, masks):
    save_images(f"{images}.png")
    save_images(f"{masks}.png", range(5))
    dataset = load_source(".")
    assert_pixels(dataset, IMAGES)
    assert dataset.classes is None
    assert_note(dataset, "ignored 5 masks")


def test_hidden_files_system_files_and_link_loops_are_ignored():
    for name in ["a.png", ".hidden/b.png", "__MACOSX/c.png", "../other/d.png"]:
        save_image(Path("top/set", name))
    for name in [".DS_Store", "._a.png", "Thumbs.db", "notes.txt"]:
        write_file(Path("top/set", name), "x")
    for name, target in [("loop", "."), ("up", ".."), ("self", "self"), ("broken.png", "absent")]:
        Path("top/set", name).symlink_to(target)
    dataset = load_source("top/set")
    assert (dataset.file_names, dataset.skipped, dataset.ignored) == (["a.png"], {}, {".txt": 1})
    assert dataset.notes == ["ignored 1 other file (.txt x1)"]


@pytest.mark.parametrize("markers", [[OUTPUT_MARKER], ["config.toml", "metrics.jsonl"]])
def test_output_directories_are_read_only_when_nothing_else_is(markers, pack_source):
    for directory in ("set/out", "set/out/nested"):
        save_image(f"{directory}/0.png")
        for marker in markers:
            write_file(f"{directory}/{marker}", "")
    assert load_source(pack_source("set/out")).file_names == ["0.png"]
    assert load_source(pack_source("set")).file_names == ["out/0.png"]
    save_image("set/own.png")
    dataset = load_source(pack_source("set"))
    assert (dataset.file_names, dataset.classes) == (["own.png"], None)
    assert dataset.notes == ["ignored ganntk's own output: out/"]


def test_listed_entries_are_skipped(pack_source):
    for name in ["a.png", "grid.png", "plots/b.png", "kept/grid.png"]:
        save_image(f"set/{name}")
    write_file(f"set/{NOT_DATA}", "grid.png\r\nplots\n")
    assert load_source(pack_source("set")).file_names == ["a.png", "kept/grid.png"]


def test_latin1_names_are_read_and_printable():
    name = os.fsdecode(b"caf\xe9")
    save_images(f"{name}/{name}/{name}{{index}}.png", range(2))
    save_images(f"{name}/tea/{{index}}.png", [2])
    save_image(f"{name}/grid-{name}.png")
    write_file(f"{name}/{NOT_DATA}", f"grid-{name}.png\n")
    write_file(f"{name}/tea/{name}.png", "damaged")
    write_file(f"{name}/notes.{name}", "")
    dataset = load_source(name)
    assert dataset.class_sizes == {"caf\\xe9": 2, "tea": 1}
    assert all(Path(name, file_name).is_file() for file_name in dataset.file_names)
    text = "".join([*summarize_dataset(dataset).values(), *dataset.notes])
    assert b"tea/caf\\xe9.png" in text.encode()
    assert_pixels(load_source(name, classes=name), IMAGES[:2])


def test_unusable_sources_are_refused_with_the_cause():
    Path("photos").mkdir()
    with pytest.raises(InputError, match="it is empty"):
        load_source("photos")
    with pytest.raises(InputError, match="does not exist\nhint: the nearest name is 'photos'"):
        load_source("fotos")
    write_file("photos/a.CR2", "x")
    with pytest.raises(InputError, match=r"\(1 file: .cr2 x1\)"):
        load_source("photos")
    for index in range(1400):
        Path(f"photos/{index}.png").touch()
    with pytest.raises(InputError, match=r"lower data\.limit or data\.size"):
        load_source("photos", size=1024)
