"""Columns, subsets and labels of parquet files."""

import pytest

from ganntk import InputError
from tests.data.sources import (
    CLASSES,
    IMAGES,
    LABELS,
    NAMES,
    assert_note,
    assert_pixels,
    encode_column,
    encode_png,
    load_source,
    save_images,
    write_parquet,
)

COLUMN, OTHER_COLUMN = encode_column(IMAGES), encode_column(255 - IMAGES)


def test_column_named_image_is_preferred():
    source = write_parquet("a.parquet", {"mask": OTHER_COLUMN, "image": COLUMN})
    assert_pixels(load_source(source), IMAGES)
    assert_note(load_source(source), "not mask; data.column")
    assert_pixels(load_source(source, column="mask"), 255 - IMAGES)


def test_several_image_columns_are_named():
    source = write_parquet("a.parquet", {"before": OTHER_COLUMN, "after": COLUMN})
    with pytest.raises(InputError, match=r"before, after\nhint: set data\.column"):
        load_source(source)


def test_binary_columns_that_are_not_images_are_passed_over():
    encoded = [encode_png(image) for image in IMAGES]
    assert_pixels(
        load_source(write_parquet("a.parquet", {"md5": [b"x"] * 12, "jpg": encoded})), IMAGES
    )
    source = write_parquet(
        "b.parquet", {"audio": OTHER_COLUMN, "x": COLUMN}, audio="Audio", x="Image"
    )
    assert_pixels(load_source(source), IMAGES)


@pytest.mark.parametrize("source", ["set", "set/train.parquet"])
@pytest.mark.parametrize("is_struct", [True, False])
def test_paths_in_place_of_bytes(source, is_struct):
    save_images("set/files/{index}.png")
    paths = [f"files/{index}.png" for index in range(13)]
    column = [{"bytes": None, "path": path} for path in paths] if is_struct else paths
    write_parquet("set/train.parquet", {"image": column, "label": [*CLASSES, "bird"]})
    dataset = load_source(source)
    assert_pixels(dataset, IMAGES)
    assert (dataset.classes, dataset.ignored) == (CLASSES, {})
    assert "files/12.png" in dataset.skipped["train.parquet row 12"]


def test_table_without_images_does_not_hide_image_files():
    write_parquet("set/index.parquet", {"key": list("abc"), "hash": [b"x"] * 3})
    with pytest.raises(InputError, match=r"no column of images \(it has key, hash\)"):
        load_source("set")
    save_images("set/{index:02}.png")
    assert_pixels(load_source("set"), IMAGES)


def test_subsets_are_chosen_or_merged_by_class_name():
    for subset, names in {"a": NAMES, "b": NAMES[::-1]}.items():
        columns = {"image": COLUMN, "label": LABELS}
        write_parquet(f"hub/{subset}/train/0000.parquet", columns, label=names)
    with pytest.raises(InputError, match=r"subsets a, b\nhint: set data\.subset"):
        load_source("hub")
    assert load_source("hub", subset="b").classes == CLASSES[::-1]
    assert load_source("hub", subset="all").classes == CLASSES + CLASSES[::-1]


def test_label_columns_follow_the_schema():
    columns = {"image": COLUMN, "style": LABELS, "artist": LABELS // 2}
    assert load_source(write_parquet("a.parquet", columns, style=NAMES)).classes == CLASSES
    source = write_parquet("b.parquet", columns, style=NAMES, artist=["x", "y"])
    assert load_source(source).classes is None
    assert_note(load_source(source), "data.label to one of the label columns style, artist")
    assert load_source(source, label="artist").class_sizes == {"x": 8, "y": 4}
    with pytest.raises(InputError, match="it has image, style, artist"):
        load_source(source, label="genre")


@pytest.mark.parametrize("missing", [None, -1])
def test_missing_labels_keep_the_other_class_names(missing):
    columns = {"image": COLUMN, "label": [missing, *LABELS[1:].tolist()]}
    dataset = load_source(write_parquet("a.parquet", columns, label=NAMES))
    assert dataset.classes == ["(no label)", *CLASSES[1:]]


@pytest.mark.parametrize(
    "labels",
    [[-1] * 12, [None] * 12, OTHER_COLUMN, [[1, 2], [0]] * 6, [0.5, 0.7] * 6, [[{"x": 1}]] * 12],
)
def test_labels_that_are_not_classes(labels):
    dataset = load_source(write_parquet("a.parquet", {"image": COLUMN, "label": labels}))
    assert_pixels(dataset, IMAGES)
    assert dataset.classes is None
    assert_note(dataset, "no classes")
