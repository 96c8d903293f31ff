"""The limits on input. Each is checked before the memory is allocated."""

from ganntk.errors import InputError

MAX_IMAGES = 2_000_000
MAX_IMAGE_PIXELS = 250_000_000  # above the 200 megapixels of phone cameras
MAX_IMAGE_BYTES = 2**30
MAX_UNPACKED_BYTES = 8 * 2**30
MAX_PREPARED_BYTES = 4 * 2**30
MAX_TABLE_BYTES = 2**30


def check_count(count: int, name: str) -> None:
    if count > MAX_IMAGES:
        raise InputError(
            f"{name} holds more than {MAX_IMAGES:,} images or files, the limit",
            "use a part of it",
        )


def check_pixel_count(pixel_count: int) -> None:
    """Raises ValueError, which makes the caller skip this one image."""
    if pixel_count > MAX_IMAGE_PIXELS:
        raise ValueError(f"it has {pixel_count} pixels; the limit is {MAX_IMAGE_PIXELS} pixels")


def check_image_bytes(byte_count: int) -> None:
    """Raises ValueError, which makes the caller skip this one image."""
    if byte_count > MAX_IMAGE_BYTES:
        raise ValueError(f"it is larger than {MAX_IMAGE_BYTES // 2**20:,} MiB")


def check_unpacked_size(byte_count: int, name: str) -> None:
    if byte_count > MAX_UNPACKED_BYTES:
        raise InputError(
            f"{name} unpacks to {_describe_excess(byte_count, MAX_UNPACKED_BYTES)}",
            "save the images as a .npy file, which is memory-mapped, and set data.limit",
        )


def check_table_size(byte_count: int, name: str) -> None:
    if byte_count > MAX_TABLE_BYTES:
        raise InputError(f"{name} takes {_describe_excess(byte_count, MAX_TABLE_BYTES)}")


def check_prepared_size(count: int, height: int, width: int, channels: int) -> None:
    byte_count = count * height * width * channels
    if byte_count > MAX_PREPARED_BYTES:
        raise InputError(
            f"{count:,} images of {height}x{width} take "
            + _describe_excess(byte_count, MAX_PREPARED_BYTES),
            "lower data.limit or data.size",
        )


def _describe_excess(byte_count: int, limit: int) -> str:
    return f"{byte_count / 2**30:,.1f} GiB; the limit is {limit / 2**30:g} GiB"
