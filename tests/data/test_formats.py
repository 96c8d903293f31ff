"""The same images give the same pixels and classes from every format."""

import io
import os
import pickle
import runpy
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

from ganntk import InputError
from ganntk.data import load_held_out
from tests.data.sources import (
    CLASSES,
    GREY,
    IMAGES,
    LABELS,
    NAMES,
    assert_note,
    assert_pixels,
    build_settings,
    encode_column,
    encode_png,
    load_source,
    save_images,
    write_file,
    write_idx,
    write_parquet,
    write_tar,
)

PLANAR_ROWS = IMAGES.transpose(0, 3, 1, 2).reshape(12, -1)
HELD_OUT = [0, 5]


def write_directories():
    save_images("set/train/{name}/deeper/{index:02}.png")
    save_images("set/test/{name}/{index:02}.png", HELD_OUT)
    return "set"


def write_cifar10(binary):
    parts = {"data_batch_1": slice(5), "data_batch_2": slice(5, 12), "test_batch": HELD_OUT}
    for name, part in parts.items():
        records = np.column_stack([LABELS[part].astype(np.uint8), PLANAR_ROWS[part]]).tobytes()
        batch = pickle.dumps({b"data": PLANAR_ROWS[part], b"labels": LABELS[part].tolist()}, 2)
        write_file(f"cifar/{name}{'.bin' * binary}", records if binary else batch)
    return "cifar"


def write_cifar100(binary):
    for name, part in {"train": slice(12), "test": HELD_OUT}.items():
        coarse, fine, rows = LABELS[part] // 2, LABELS[part], PLANAR_ROWS[part]
        records = np.column_stack([coarse, fine, rows]).astype(np.uint8).tobytes()
        batch = {"data": rows, "fine_labels": fine.tolist(), "coarse_labels": coarse.tolist()}
        write_file(f"cifar/{name}{'.bin' * binary}", records if binary else pickle.dumps(batch))
    names = {"fine_label_names": NAMES, "coarse_label_names": ["vehicle", "animal"]}
    if binary:
        for key, values in names.items():
            write_file(f"cifar/{key}.txt", "\r\n".join(values) + "\n\n")
    else:
        write_file("cifar/meta", pickle.dumps(names))
    return "cifar"


def write_hub():
    parts = {
        "train-00000-of-00002": slice(7),
        "train-00001-of-00002": slice(7, 12),
        "test": HELD_OUT,
    }
    for name, part in parts.items():
        columns = {"img": encode_column(IMAGES[part]), "label": LABELS[part]}
        write_parquet(f"hub/{name}.parquet", columns, label=NAMES)
    return "hub"


def write_npz():
    held_out = {"x_test": IMAGES[HELD_OUT], "y_test": LABELS[HELD_OUT]}
    np.savez("k.npz", **held_out, x_train=IMAGES, y_train=LABELS[:, None], class_names=NAMES)
    return "k.npz"


def write_webdataset():
    write_file("shards/preview.png", encode_png(IMAGES[0]))
    parts = {"train-00.tar": range(7), "train-01.tar.gz": range(7, 12), "val-00.tar": HELD_OUT}
    for name, indices in parts.items():
        members = {}
        for index in indices:
            members[f"{index:02}.png"] = encode_png(IMAGES[index])
            members[f"{index:02}.seg.png"] = encode_png(IMAGES[0])
            members[f"{index:02}.cls"] = f"{CLASSES[index]}\n".encode()
        write_tar(f"shards/{name}", members)
    return "shards"


@pytest.mark.parametrize(
    "write_source",
    [
        write_directories,
        lambda: shutil.make_archive("a", "zip", ".", write_directories()),
        lambda: shutil.make_archive("a", "gztar", write_directories()),
        lambda: write_cifar10(binary=True),
        lambda: write_cifar10(binary=False),
        lambda: shutil.make_archive("a", "gztar", ".", write_cifar10(binary=False)),
        lambda: write_cifar100(binary=True),
        lambda: write_cifar100(binary=False),
        lambda: shutil.make_archive("a", "gztar", ".", write_cifar100(binary=True)),
        write_hub,
        write_npz,
        write_webdataset,
    ],
)
def test_labelled_sources(write_source):
    source = write_source()
    dataset = load_source(source)
    assert_pixels(dataset, IMAGES)
    assert dataset.classes == CLASSES
    assert_note(dataset, "used the split train and not")
    assert_pixels(load_source(source, classes=["Bird", 0]), IMAGES[LABELS != 1])
    assert len(load_source(source, split="all").images) == 14
    held_out = load_held_out(build_settings(source), 100)
    assert_pixels(held_out, IMAGES[HELD_OUT])
    assert held_out.classes == NAMES[:2]
    np.save("plain.npy", IMAGES)
    for options in ({"size": [9, 13]}, {"limit": 5}, {"limit": 5, "seed": 1}, {"channels": "grey"}):
        assert_pixels(load_source(source, **options), load_source("plain.npy", **options).images)


@pytest.mark.parametrize("binary", [True, False])
def test_cifar100_coarse_labels_and_single_file(binary):
    source = f"{write_cifar100(binary)}/train{'.bin' * binary}"
    assert load_source(source).classes == CLASSES
    assert load_source(source, label="coarse_label").class_sizes == {"animal": 4, "vehicle": 8}
    assert list(load_source(source, layout="plain").class_sizes) == ["0", "1", "2"]


def test_file_named_train_beside_images_is_not_cifar():
    save_images("{index:02}.png")
    write_file("train", "#!/bin/sh")
    assert_pixels(load_source("."), IMAGES)


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (IMAGES / 255, IMAGES),
        ((IMAGES / 255).astype("f2"), IMAGES),
        (IMAGES.transpose(0, 3, 1, 2), IMAGES),
        (np.asfortranarray(IMAGES), IMAGES),
        (GREY.reshape(12, -1), GREY),
        (IMAGES.reshape(12, -1), IMAGES),
        (PLANAR_ROWS, IMAGES),
    ],
)
def test_array_layouts(array, expected):
    np.save("a.npy", array)
    assert_pixels(load_source("a.npy"), expected)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.where(np.eye(8), np.nan, 0)[None], "NaN"),
        (np.where(np.eye(8), np.inf, 0)[None], "infinite"),
        (np.zeros((5, 780), np.uint8), r"shape \(5, 780\)"),
        (np.random.default_rng(0).random((5, 3072)), "ambiguous"),
        (GREY[0, ..., 0].repeat(2, 0).repeat(2, 1), "not a stack of images"),
        (IMAGES[0], "not a stack of images"),
        (np.array([print], object), "cannot read"),
    ],
)
def test_arrays_that_are_not_images_are_refused(array, message):
    np.save("a.npy", array)
    with pytest.raises(InputError, match=message):
        load_source("a.npy")


@pytest.mark.parametrize(
    ("count", "message"), [(9 * 2**20, "9.0 GiB; the limit"), (2**22, "trunc")]
)
def test_npz_header_is_not_trusted(count, message):
    header = io.BytesIO()
    description = {"descr": "|u1", "fortran_order": False, "shape": (count, 32, 32)}
    np.lib.format.write_array_header_1_0(header, description)
    with zipfile.ZipFile("a.npz", "w") as archive:
        archive.writestr("images.npy", header.getvalue() + bytes(100))
    with pytest.raises(InputError, match=rf"a\.npz.*{message}"):
        load_source("a.npz")


def test_npz_arrays_are_chosen_by_name():
    np.savez("a.npz", faces=IMAGES, masks=GREY, person=LABELS)
    with pytest.raises(InputError, match=r"(?s)faces, masks, person.*data\.column"):
        load_source("a.npz")
    dataset = load_source("a.npz", column="faces", label="person")
    assert_pixels(dataset, IMAGES)
    np.testing.assert_array_equal(dataset.labels, LABELS)
    np.savez("b.npz", GREY.reshape(12, -1), np.eye(3)[LABELS])
    assert_pixels(load_source("b.npz"), GREY)
    np.testing.assert_array_equal(load_source("b.npz").labels, LABELS)


def test_npz_byte_names_are_decoded_and_objects_are_not_unpickled():
    np.savez("a.npz", images=IMAGES, labels=LABELS, class_names=np.array(NAMES, "S"))
    assert load_source("a.npz").classes == CLASSES
    np.savez("b.npz", images=IMAGES, labels=np.array([{}] * 12))
    assert load_source("b.npz").classes is None
    assert_note(load_source("b.npz"), "pickled objects")


@pytest.mark.parametrize("key", ["split", "subset", "column", "label"])
def test_choice_that_a_source_lacks_is_refused(key):
    np.save("a.npy", IMAGES)
    with pytest.raises(InputError, match=rf"data\.{key} is 'test'"):
        load_source("a.npy", **{key: "test"})


@pytest.mark.parametrize("suffix", ["-idx{}-ubyte", "-idx{}-ubyte.gz", ".idx{}-ubyte"])
def test_idx_files_and_their_directory(suffix):
    write_idx(images := "train-images" + suffix.format(3), IMAGES[..., 0])
    write_idx("train-labels" + suffix.format(1), LABELS)
    write_idx("t10k-images" + suffix.format(3), IMAGES[:2, ..., 1])
    for source in (".", images):
        assert_pixels(load_source(source, classes=2), GREY[8:])
    assert_pixels(load_held_out(build_settings("."), 9), IMAGES[:2, ..., 1:2])


@pytest.mark.parametrize("patterns", [["{0}-{1}/{0}-{1}"], ["{0}-{1}/{0}-{1}", "{0}.{1}"]])
def test_idx_files_in_directories_of_their_own_name(patterns):
    for pattern in patterns:
        write_idx(pattern.format("train-images", "idx3-ubyte"), IMAGES[..., 0])
        write_idx(pattern.format("train-labels", "idx1-ubyte"), LABELS)
        write_idx(pattern.format("t10k-images", "idx3-ubyte"), IMAGES[:2, ..., 1])
    assert_pixels(load_source(".", classes=2), GREY[8:])


def test_emnist_is_transposed_and_named():
    for subset in ("letters", "digits"):
        write_idx(f"emnist-{subset}-train-images-idx3-ubyte.gz", IMAGES[..., 0].swapaxes(1, 2))
        write_idx(f"emnist-{subset}-train-labels-idx1-ubyte.gz", LABELS + 1)
    write_file("emnist-letters-mapping.txt", "1 65 97\n2 66 98\n3 67 99\n")
    with pytest.raises(InputError, match="emnist-digits, emnist-letters"):
        load_source(".")
    dataset = load_source(".", subset="letters")
    assert_pixels(dataset, GREY)
    assert list(dataset.class_sizes) == ["A", "B", "C"]
    assert_pixels(load_source(".", subset="digits", layout="plain"), GREY.swapaxes(1, 2))


@pytest.mark.parametrize(("count", "message"), [(13, "truncated"), (2**31, "the limit is 8 GiB")])
def test_idx_header_is_not_trusted(count, message):
    write_idx("a-images-idx3-ubyte.gz", IMAGES[..., 0], (count, 32, 32))
    with pytest.raises(InputError, match=message):
        load_source("a-images-idx3-ubyte.gz")


def format_pixel_rows(images, labels=None, delimiter=","):
    rows = images.reshape(len(images), -1).tolist()
    rows = rows if labels is None else [[x, *row] for x, row in zip(labels, rows, strict=True)]
    return "".join(delimiter.join(map(str, row)) + "\r\n" for row in rows)


@pytest.mark.parametrize("delimiter", [",", ";"])
@pytest.mark.parametrize("column", ["pixel{}", "{}x1", "{}", None])
def test_csv_rows_of_pixels(column, delimiter):
    header = delimiter.join(map((column or "").format, range(1024))) + "\n" if column else ""
    label_header = f"\ufeffLabel{delimiter}{header}" if column else ""
    write_file("train.csv", label_header + format_pixel_rows(GREY, LABELS, delimiter) + "\n")
    write_file("test.csv", header + format_pixel_rows(GREY[:2], None, delimiter))
    write_file("sample_submission.csv", "ImageId,Label\n1,0\n")
    dataset = load_source(".")
    assert_pixels(dataset, GREY)
    np.testing.assert_array_equal(dataset.labels, LABELS)
    assert_pixels(load_held_out(build_settings("."), 9), GREY[:2])


def test_csv_pixel_columns_are_ordered_by_number():
    names = sorted(f"pixel{index}" for index in range(1024))
    rows = GREY.reshape(12, -1)[:, [int(name[5:]) for name in names]]
    header = ",".join([*names, "label"])
    np.savetxt("a.csv", np.column_stack([rows, LABELS]), delimiter=",", header=header, comments="")
    assert_pixels(load_source("a.csv"), GREY)
    assert list(load_source("a.csv").class_sizes) == ["0", "1", "2"]


@pytest.mark.parametrize("row", ["1,2,3", "1" + ",x" * 1024, "1" + ",2" * 1025])
def test_damaged_csv_row_is_named(row):
    write_file(
        "a.csv", format_pixel_rows(GREY, LABELS) + row + "\n" + format_pixel_rows(GREY, LABELS)
    )
    with pytest.raises(InputError, match=r"a\.csv, line 13"):
        load_source("a.csv")


def test_pickle_cannot_run_code():
    class CreatesDirectory:
        def __reduce__(self):
            return os.mkdir, ("created",)

    write_file("data_batch_1", pickle.dumps({"data": CreatesDirectory()}))
    with pytest.raises(InputError, match="asks to run"):
        load_source("data_batch_1")
    assert not Path("created").exists()


@pytest.mark.parametrize(
    ("name", "header", "separator"),
    [
        ("list_attr_celeba.txt", "4\nMale Young ", "  "),
        ("list_attr_celeba.csv", "image_id,Male,Young", ","),
        ("list_attr_celeba.csv", "Export\n\nimage_id;Male;Young", ";"),
    ],
)
def test_celeba_attributes_select_aligned_images(name, header, separator):
    rows = [header]
    for index, flags in enumerate([("1", "1"), ("1", "-1"), ("-1", "-1"), ("1", "-1")]):
        write_file(f"img_align_celeba/{index:06d}.jpg", encode_png(IMAGES[index]))
        write_file(f"Img/img_celeba/{index:06d}.jpg", encode_png(IMAGES[11]))
        rows.append(separator.join([f"{index:06d}.jpg", *flags]))
    write_file(name, "\r\n".join(rows))
    dataset = load_source(".", attributes="Male,-Young")
    assert_pixels(dataset, IMAGES[[1, 3]])
    assert dataset.classes is None
    with pytest.raises(InputError, match="did you mean 'Young'"):
        load_source(".", attributes="Yuong")


@pytest.mark.parametrize(
    "name", ["a.zip", "a.tar.gz", "a.npy", "a.npz", "a.parquet", "x-idx3-ubyte.gz", "a.csv", "test"]
)
@pytest.mark.parametrize("content", [b"", b"<html>not found</html>"])
def test_failed_download_is_named(name, content):
    write_file(name, content)
    with pytest.raises(InputError, match=name):
        load_source(name)


def test_bundled_set_is_balanced():
    dataset = load_source("fashion-2048")
    assert dataset.images.shape == (2048, 28, 28, 1)
    assert sorted(dataset.class_sizes.values()) == [204] * 2 + [205] * 8
    assert dataset.notes == []


def test_real_mnist(shared_directory):
    dataset = load_source(shared_directory / "data" / "mnist")
    assert dataset.images.shape == (10000, 28, 28, 1)
    assert dataset.classes[:5] == list("72104")


def test_sample_sources(shared_directory):
    for name, write_source in runpy.run_path(shared_directory / "input_cases.py")["CASES"].items():
        Path(name).mkdir()
        expected = write_source(Path(name))
        dataset = load_source(expected.source, subset="all")
        assert list(dataset.class_sizes) == sorted(expected.classes), name
        assert len(dataset.images) == len(expected.images), name
        pixels = expected.images.reshape(len(expected.images), 1, -1).astype(float)
        errors = np.abs(dataset.images.reshape(len(pixels), -1) - pixels).mean(2)
        assert errors.min(1).max() <= expected.tolerance, name
