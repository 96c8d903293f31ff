"""Test images, and functions that write and load data sources."""

import gzip
import io
import json
import struct
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from scipy.ndimage import gaussian_filter

from ganntk.config.data import DataSettings
from ganntk.data import load_dataset


def generate_images(count, side=32):
    """Unrelated smooth RGB images, which together use every level from 0 to 255."""
    noise = np.random.default_rng(0).normal(size=(count, side, side, 3))
    smooth = gaussian_filter(noise, (0, 1.5, 1.5, 0.7))
    return np.clip(128 + 50 * smooth / smooth.std(), 0, 255).astype(np.uint8)


IMAGES, LABELS = generate_images(12), np.repeat([0, 1, 2], 4)
GREY = IMAGES[..., :1]
NAMES = ["airplane", "automobile", "bird"]
CLASSES = [NAMES[label] for label in LABELS]


def build_settings(source, **settings):
    return DataSettings(source=str(source), **settings)


def load_source(source, **settings):
    return load_dataset(build_settings(source, **settings))


def assert_pixels(dataset, expected):
    np.testing.assert_array_equal(dataset.images, expected, strict=True)


def assert_note(dataset, text):
    assert any(text in note for note in dataset.notes), dataset.notes


def measure_difference(actual, expected):
    """The largest mean absolute difference of an image."""
    return np.abs(np.asarray(actual, float) - expected).mean(axis=(-3, -2, -1)).max()


def write_file(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(
        content if isinstance(content, bytes) else content.encode(errors="surrogateescape")
    )
    return name


def save_image(name, image=IMAGES[0], **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if isinstance(image, np.ndarray):
        image = Image.fromarray(image[..., 0] if image.shape[2:] == (1,) else image)
    image.save(name, **options)


def save_images(pattern, indices=range(12)):
    """`pattern` may use {index} and {name}, the image's class."""
    for index in indices:
        write_file(pattern.format(index=index, name=CLASSES[index]), encode_png(IMAGES[index]))


def encode_png(image):
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "PNG")
    return buffer.getvalue()


def write_tar(name, members):
    with tarfile.open(name, "w:gz" if name.endswith("gz") else "w") as archive:
        for member_name, content in members.items():
            member = tarfile.TarInfo(member_name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def write_idx(name, array, shape=None):
    content = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *(shape or array.shape))
    content += array.astype(np.uint8).tobytes()
    write_file(name, gzip.compress(content) if name.endswith(".gz") else content)


def encode_column(images):
    return [{"bytes": encode_png(image), "path": None} for image in images]


def write_parquet(name, columns, **features):
    """A feature is a list of class names, or the name of a Hugging Face type."""
    described = {
        column: {"_type": x} if isinstance(x, str) else {"_type": "ClassLabel", "names": x}
        for column, x in features.items()
    }
    metadata = {"huggingface": json.dumps({"info": {"features": described}})} if features else None
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns, metadata=metadata), name, row_group_size=3)
    return name
