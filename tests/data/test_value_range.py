"""One scale for a whole set, from arrays and from image files."""

import imagecodecs
import numpy as np
import pydantic
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

from ganntk import InputError
from ganntk.data import build_dataset, summarize_dataset
from tests.data.sources import (
    GREY,
    IMAGES,
    assert_note,
    assert_pixels,
    build_settings,
    load_source,
    save_image,
    write_file,
)


def stretch_values(images, low, high, dtype):
    values = low + images / 255 * (high - low)
    return (values if np.dtype(dtype).kind == "f" else np.rint(values)).astype(dtype)


def write_npy(values):
    np.save("a.npy", values)
    return "a.npy"


def write_tiffs(values):
    for index, image in enumerate(values):
        mode = "rgb" if image.shape[2] == 3 else "minisblack"
        tifffile.imwrite(f"{index:02}.tif", image.squeeze(), photometric=mode, compression="lzw")
    return "."


@pytest.mark.parametrize("write_source", [write_npy, write_tiffs])
@pytest.mark.parametrize("images", [GREY, IMAGES], ids=["grey", "rgb"])
@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        (0, 255, "u2"),
        (0, 1023, "i4"),
        (0, 4095, "i2"),
        (0, 16383, ">u2"),
        (0, 65535, "u2"),
        (-128, 127, "i1"),
        (-32768, 32767, "i2"),
        (0, 1, "f4"),
        (-1, 1, "f8"),
        (0, 255, "f4"),
    ],
)
def test_scale_is_inferred_and_stated(write_source, images, low, high, dtype):
    images = images.copy()
    images[0] = 128 + images[0] // 8 if low else images[0] // 8  # alone, it suggests another scale
    dataset = load_source(write_source(stretch_values(images, low, high, dtype)))
    assert_pixels(dataset, images)
    assert summarize_dataset(dataset)["range"].startswith(f"{low} to {high} ")


@pytest.mark.parametrize("write_source", [write_npy, write_tiffs])
@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [(-1024, 3071, "i2"), (-2.1, 2.6, "f4"), (0, 16, "f4"), (0, 0.001, "f4"), (0, 10**6, "u4")],
)
def test_ambiguous_scale_needs_the_setting(write_source, low, high, dtype):
    source = write_source(stretch_values(GREY, low, high, dtype))
    with pytest.raises(InputError, match=r"ambiguous\nhint: set data\.range"):
        load_source(source)
    assert_pixels(load_source(source, range=[low, high]), GREY)


def test_binary_values_need_the_setting():
    source = write_npy(GREY // 128)
    with pytest.raises(InputError, match="values from 0 to 1"):
        load_source(source)
    for index, image in enumerate(GREY // 128):
        save_image(f"set/{index:02}.png", image)
    for name in (source, "set"):
        assert_pixels(load_source(name, range=1), GREY // 128 * 255)


def test_twelve_bit_colour_png_keeps_its_full_range_alpha():
    alpha = np.full((32, 32, 1), 128 * 257, np.uint16)
    for index, image in enumerate(stretch_values(IMAGES, 0, 4095, "u2")):
        write_file(f"{index:02}.png", imagecodecs.png_encode(np.dstack([image, alpha])))
    images = load_source(".", channels="rgba").images
    np.testing.assert_array_equal(images[..., :3], IMAGES)
    assert (images[..., 3] == 128).all()


@pytest.mark.parametrize("setting", ["auto", 4095])
def test_eight_bit_files_keep_their_scale_beside_deeper_ones(setting):
    save_image("0.png", GREY[0])
    save_image("1.png", stretch_values(GREY[1], 0, 4095, "u2"))
    assert_pixels(load_source(".", range=setting), GREY[:2])


def test_format_range_ignores_the_values():
    values = stretch_values(IMAGES, 0, 4095, "u2")
    write_file("colour.png", imagecodecs.png_encode(values[0]))
    save_image("grey.png", values[1, ..., 0])
    colour, grey = load_source(".", range="format").images
    np.testing.assert_array_equal(colour, values[0] >> 8)
    np.testing.assert_array_equal(grey[..., 0], np.rint(values[1, ..., 0] / 257))
    assert_note(load_source(".", range="format"), "the images are dark")


def test_overshoot_is_clipped_and_noted():
    dataset = load_source(write_npy(stretch_values(GREY, -0.03, 1.03, "f4")))
    assert dataset.ranges == {"float": (0, 1)}
    assert_note(dataset, "clipped")


def test_file_with_nan_is_skipped():
    values = GREY / np.float32(255)
    values[0, 0, 0] = np.nan
    dataset = load_source(write_tiffs(values))
    assert_pixels(dataset, GREY[1:])
    assert "NaN" in dataset.skipped["00.tif"]


@given(st.floats(-1e4, 1e4), st.floats(0.01, 1e5))
def test_explicit_range_inverts_any_linear_scale(low, width):
    settings = build_settings("", range=[low, low + width])
    assert_pixels(build_dataset(stretch_values(GREY, low, low + width, "f8"), None, settings), GREY)


@pytest.mark.parametrize("value", [[1, 1], [2, 1], 0, [0, float("inf")], [1, 2, 3], "wide", True])
def test_invalid_range_setting_is_refused(value):
    with pytest.raises(pydantic.ValidationError):
        build_settings("", range=value)
