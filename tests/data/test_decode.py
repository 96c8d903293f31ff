"""Image files give the pixels that a viewer shows."""

import io
import shutil
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps

from ganntk import InputError
from ganntk.data import read_mask
from tests.data.sources import (
    GREY,
    IMAGES,
    assert_note,
    assert_pixels,
    encode_png,
    load_source,
    measure_difference,
    save_image,
    save_images,
    write_file,
)

IMAGE = IMAGES[0]
RGBA = np.dstack([IMAGE, GREY[1]])


def build_exif(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def test_every_format_under_any_name():
    for name in ["A.JPG", "b.jpeg", "c.webp", "g.avif"]:
        save_image(f"my photos [2]/{name}", quality=95)
    for name in ["d.bmp", "e.TIFF", "f.gif", "é [1] (x).png"]:
        save_image(f"my photos [2]/{name}")
    for name in ["really a png.jpg", "really a png.HEIC", "really a png.tif"]:
        save_image(f"my photos [2]/{name}", format="PNG")
    images = load_source("my photos [2]").images
    assert len(images) == 11
    assert measure_difference(images, IMAGE) < 8


def test_heic_is_upright_or_names_the_extra(monkeypatch):
    stored = pillow_heif.from_bytes("RGB", (20, 32), np.rot90(IMAGE[:20]).tobytes())
    stored.save("a.heic", quality=95, chroma=444, exif=build_exif(6).tobytes())
    assert measure_difference(load_source("a.heic").images[0], IMAGE[:20]) < 4
    assert "HEIF" not in Image.OPEN
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(InputError, match="`heif` extra"):
        load_source("a.heic")


def test_colour_modes_become_one():
    image = Image.fromarray(IMAGE)
    transparent = image.convert("RGBA")
    transparent.putalpha(0)
    save_image("1.png", image.convert("L"))
    save_image("2.png", image.quantize())
    save_image("3.tif", image.convert("CMYK"))
    save_image("4.png", transparent)
    save_image("5.png", image.convert("RGBA"))
    dataset = load_source(".")
    grey, palette, cmyk, flattened, opaque = dataset.images
    assert measure_difference(grey, np.asarray(image.convert("L"))[..., None]) == 0
    assert measure_difference([palette, cmyk, opaque], IMAGE) < 8
    assert (flattened == 255).all()
    assert_note(dataset, "flattened the transparency of 1 image onto white")


def test_channels_setting_keeps_alpha_or_removes_colour():
    save_image("0.png", RGBA)
    save_image("1.png", GREY[0])
    opaque_grey = np.dstack([GREY[0]] * 3 + [np.full((32, 32), 255, np.uint8)])
    assert_pixels(load_source(".", channels="rgba"), np.stack([RGBA, opaque_grey]))
    assert load_source(".", channels="rgba").describe() == "2 RGBA images of 32x32"
    assert load_source("1.png", channels="rgb").shape == (32, 32, 3)
    assert load_source(".", channels="grey").shape == (32, 32, 1)
    assert_note(load_source(".", channels="grey"), "converted 1 image from colour to grey")


def test_hidden_colour_does_not_bleed_into_resized_sprites():
    sprite = np.full((32, 32, 4), (0, 255, 0, 0), np.uint8)
    sprite[9:21, 9:21] = (255, 0, 0, 255)
    save_image("a.png", sprite)
    (image,) = load_source("a.png", channels="rgba", size=8).images
    assert image[image[..., 3] > 0, 1].max() == 0


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pgm"])
def test_sixteen_bit_grey_is_scaled(name):
    save_image(name, GREY[0].astype(np.uint16) * 257)
    assert_pixels(load_source(name), GREY[:1])


@pytest.mark.parametrize(("dtype", "white"), [("u1", 255), ("u2", 4095), ("f4", 1)])
def test_white_is_zero_tiff(dtype, white):
    tifffile.imwrite(
        "a.tif",
        ((255 - GREY[0, ..., 0]) / 255 * white + (white > 1) / 2).astype(dtype),
        photometric="miniswhite",
    )
    assert_pixels(load_source("a.tif"), GREY[:1])


def test_planar_tiff_with_orientation():
    planes = np.rot90(IMAGE[:20]).transpose(2, 0, 1).astype(np.uint16) * 257
    options = {"photometric": "rgb", "planarconfig": "separate", "extratags": [(274, "H", 1, 6)]}
    tifffile.imwrite("a.tif", planes, **options)
    assert_pixels(load_source("a.tif"), IMAGES[:1, :20])


@pytest.mark.parametrize("mode", ["RGB", "L", "P", "1", "CMYK", "RGBA"])
def test_each_page_of_a_stack_equals_the_page_alone(mode):
    first, *rest = pages = [Image.fromarray(image).convert(mode) for image in IMAGES]
    save_image("set/a.tif", first, save_all=True, append_images=rest, compression="tiff_lzw")
    for index, page in enumerate(pages):
        save_image(f"single/{index:02}.tif", page)
    for source in ("set", shutil.make_archive("a", "gztar", "set")):
        dataset = load_source(source, limit=5)
        assert_pixels(dataset, load_source("single", limit=5).images)
        assert dataset.file_names[-1] == "a.tif[11]"


def test_tiff_thumbnail_is_not_a_page():
    with tifffile.TiffWriter("a.tif") as writer:
        writer.write(IMAGE)
        writer.write(IMAGE[::4, ::4], subfiletype=1)
    assert_pixels(load_source("a.tif"), IMAGES[:1])


def test_animation_gives_its_first_frame_and_a_note():
    save_image("a.png", save_all=True, append_images=[Image.fromarray(IMAGES[1])])
    assert_pixels(load_source("a.png"), IMAGES[:1])
    assert_note(load_source("a.png"), "only the first frame")


@pytest.mark.parametrize("image", [IMAGE, RGBA])
def test_icc_profile_is_applied_unless_it_is_srgb_or_damaged(image):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    exchanged = srgb.replace(b"rXYZ", b"TEMP").replace(b"bXYZ", b"rXYZ").replace(b"TEMP", b"bXYZ")
    for name, profile in {"a.png": exchanged, "b.png": srgb, "c.png": srgb[:200]}.items():
        save_image(name, image, icc_profile=profile)
    dataset = load_source(".", channels=image.shape[2])
    expected = np.dstack([image[..., 2::-1], image[..., 3:]])
    assert measure_difference(dataset.images[0], expected) < 0.5
    np.testing.assert_array_equal(dataset.images[1:], [image, image])
    assert_note(dataset, "converted 1 image from an ICC profile")
    assert_note(dataset, "mismatched ICC profile of 1 image")
    assert_pixels(load_source("a.png", channels=image.shape[2], icc=False), image[None])


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_undone(name, orientation):
    save_image(name, IMAGE[:20], exif=build_exif(orientation))
    with Image.open(io.BytesIO(Path(name).read_bytes())) as image:
        assert_pixels(load_source(name), np.asarray(ImageOps.exif_transpose(image))[None])


@given(st.sampled_from(["a.jpg", "a.png", "a.webp"]), st.integers(6, 31), st.binary(max_size=4))
def test_damaged_exif_does_not_lose_the_image(name, position, replacement):
    exif = build_exif(1).tobytes()
    save_image(name, exif=exif[:position] + replacement + exif[position + 4 :])
    assert load_source(name).images.shape == (1, 32, 32, 3)


def test_mixed_sizes_are_cropped_about_the_centre_and_antialiased():
    stripes = np.zeros((301, 701), np.uint8)
    stripes[:, 190:511:2] = 255
    save_image("1.png", stripes)
    save_image("2.png", stripes.T)
    save_image("3.png", np.full((90, 90), 128, np.uint8))
    images = load_source(".").images
    assert images.shape == (3, 64, 64, 1)
    assert np.abs(images - 127.5).max() < 10


def test_jpeg_decoded_at_reduced_size_matches_a_full_decode():
    save_image("a.jpg", Image.fromarray(IMAGE).resize((1001, 667), Image.Resampling.BICUBIC))
    with Image.open("a.jpg") as image:
        expected = np.asarray(ImageOps.fit(image, (64, 64)))
    assert measure_difference(load_source("a.jpg").images[0], expected) < 3


@pytest.mark.parametrize("pillow_limit", [None, 100, Image.MAX_IMAGE_PIXELS])
def test_damaged_and_oversized_images_are_named_and_replaced(pillow_limit, monkeypatch):
    """The pixel limit is ganntk's own, whatever Pillow's is, and Pillow's stays as it was."""
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", pillow_limit)
    save_images("{index}.png", range(6))
    write_file("1.png", encode_png(IMAGE)[:500])
    write_file("3.png", b"")
    content = bytearray(encode_png(IMAGE))
    content[16:24] = struct.pack(">II", 50_000, 5_001)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    write_file("4.png", bytes(content))
    skipped = load_source(".").skipped
    assert list(skipped) == ["1.png", "3.png", "4.png"]
    for name, reason in zip(skipped, ["truncated", "empty", "250000000 pixels"], strict=True):
        assert reason in skipped[name]
    assert_pixels(load_source(".", limit=3), IMAGES[[0, 2, 5]])
    assert pillow_limit == Image.MAX_IMAGE_PIXELS


def test_import_changes_no_pillow_setting_and_loads_no_optional_reader():
    program = (
        "import sys; from PIL import Image; limit = Image.MAX_IMAGE_PIXELS; import ganntk.data; "
        "readers = {'tifffile', 'imagecodecs', 'pillow_heif', 'pyarrow', 'requests'}; "
        "print(limit == Image.MAX_IMAGE_PIXELS, readers & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", program], cwd=Path(__file__).parents[2])
    assert output.strip() == b"True set()"


def test_mask_is_alpha_or_else_grey():
    expected = GREY[1, :20, :, 0]
    save_image("alpha.png", RGBA[:20])
    save_image("opaque.png", Image.fromarray(expected).convert("RGBA"))
    save_image("deep.png", np.rot90(expected).astype(np.uint16) * 257, exif=build_exif(6))
    for name in ("alpha.png", "opaque.png", "deep.png"):
        np.testing.assert_array_equal(read_mask(name), expected, strict=True)
    for name in ("absent.png", write_file("text.png", "text")):
        with pytest.raises(InputError, match=f"cannot read the mask {name}"):
            read_mask(name)


def test_pngsuite(shared_directory):
    suite = shared_directory / "data" / "pngsuite"
    dataset = load_source(suite)
    assert (len(dataset.images), dataset.skipped) == (161, {})
    assert measure_difference(dataset.images, load_source(suite, range="format").images) < 1
    for path in suite.glob("*0g16.png"):
        assert 60 < load_source(path).images.mean() < 220


def test_photographs_in_all_eight_orientations(shared_directory):
    images = load_source(shared_directory / "data" / "exif_orientation").images
    assert len(images) == 8
    assert measure_difference(images, images[0]) < 4
