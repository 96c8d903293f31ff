"""Labels from the tables and sidecar files beside images."""

import csv
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ganntk import InputError
from tests.data.sources import (
    CLASSES,
    IMAGES,
    LABELS,
    assert_note,
    assert_pixels,
    load_source,
    save_images,
    write_file,
)


def format_rows(template, labels=CLASSES):
    return "".join(template.format(f"{index:02}.png", x) for index, x in enumerate(labels))


@pytest.fixture(autouse=True)
def images(tmp_path):
    save_images(f"{tmp_path}/set/files/{{index:02}}.png")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("metadata.csv", "file_name,label\n" + format_rows("files/{},{}\n")),
        ("files/metadata.csv", "\ufeffLabel;File Name\r\n" + format_rows("{1};{0}\r\n") + ";\r\n"),
        ("Metadata.CSV", "Export\n\nfile_name, class\n" + format_rows('.\\Files\\{}, "{}"\n')),
        ("metadata.csv", "sep=\t\nfile_name\tlabel\t\n" + format_rows("files/{} \t {} \t\n")),
        ("metadata.jsonl", format_rows('{{"file_name": "files/{}", "label": "{}"}}\r\n\n')),
        ("dataset.json", '{"labels": [' + format_rows('["files/{}", "{}"],')[:-1] + "]}"),
    ],
)
def test_tables_as_people_save_them(name, content):
    write_file(f"set/{name}", content)
    dataset = load_source("set")
    assert (dataset.classes, dataset.notes) == (CLASSES, [])
    assert load_source("set", label="none").classes is None
    assert load_source("set", layout="plain").class_sizes == {"files": 12}


@given(st.lists(st.text('ab1-=+@\t\r\n,;"é\\', min_size=1, max_size=6), min_size=12, max_size=12))
def test_escaped_labels_read_back(labels):
    with open("set/files/metadata.csv", "w", encoding="utf-8", newline="") as file:
        escaped = [re.sub(r"^(?=[-=+@\t\r])", "'", label) for label in labels]
        rows = [(f"{index:02}.png", label) for index, label in enumerate(escaped)]
        csv.writer(file).writerows([("file_name", "label"), *rows])
    assert load_source("set").classes == labels


def test_numeric_labels_keep_their_spelling():
    for labels in (["7", "10", "007"] * 4, ["0.5", "1.5"] * 6, ["7", "10"] * 6):
        write_file("set/files/metadata.csv", "file_name,label\n" + format_rows("{},{}\n", labels))
        assert load_source("set").classes == labels


def test_unlisted_images_and_unmatched_rows_are_noted():
    rows = format_rows("{},{}\n", ["", *CLASSES[1:11]])
    write_file("set/files/metadata.csv", f"file_name,label\n{rows}absent.png,bird\n")
    dataset = load_source("set")
    assert dataset.classes == ["(no label)", *CLASSES[1:11], "(no label)"]
    assert_note(dataset, "no label for 2 images")
    assert_note(dataset, "such as absent.png")


@pytest.mark.parametrize(
    "rows",
    [
        format_rows("{},0.{}\n", range(11, 23)),
        format_rows("{},\"['{}', 'sky']\"\n"),
        format_rows("{},{}\n") + "00.png,bird\n",
    ],
)
def test_scores_and_several_labels_are_not_classes(rows):
    write_file("set/files/metadata.csv", "file_name,label\n" + rows)
    dataset = load_source("set")
    assert (len(dataset.images), dataset.classes) == (12, None)
    assert_note(dataset, "no classes")


def test_other_columns_give_labels_and_splits():
    rows = format_rows("{},{}\n", [f"{x},{'test' if x == 'bird' else 'train'}" for x in CLASSES])
    write_file("set/files/metadata.csv", "file_name,kind,split\n" + rows)
    assert_note(load_source("set"), "data.label chooses among kind")
    dataset = load_source("set", label="kind")
    assert_pixels(dataset, IMAGES[:8])
    assert dataset.classes == CLASSES[:8]


def test_json_sidecars_are_used_only_if_they_hold_labels():
    write_file("set/files/00.png.json", '{"title": "holiday"}')
    assert load_source("set").classes is None
    for index, label in enumerate(LABELS.tolist()):
        write_file(f"set/files/{index:02}.json", json.dumps({"label": label}))
    assert load_source("set").class_sizes == {"0": 4, "1": 4, "2": 4}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("metadata.csv", "file_name,label\n00.png,a,b\n", "line 2: 3 cells"),
        ("metadata.csv", 'file_name,label\n00.png,"a\n01.png,b\n', "line 3"),
        ("metadata.csv", "file_name,label\n".encode("utf-16"), "not UTF-8"),
        ("metadata.jsonl", '{"file_name": "00.png"}\n{"file', "line 2"),
        ("dataset.json", '{"labels": [', "not valid JSON"),
    ],
)
def test_damaged_tables_are_named(name, content, message):
    write_file(f"set/files/{name}", content)
    with pytest.raises(InputError, match=rf"{name}.*{message}"):
        load_source("set")
