"""Bring the selected images to one size, scale and set of channels, as uint8."""

import dataclasses
import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from ganntk.config.data import CHANNEL_COUNTS, DataSettings
from ganntk.data.decode import DecodedImage, DecodeOptions, Scaling, decode_image, read_size
from ganntk.data.files import File, map_files
from ganntk.data.limits import check_prepared_size
from ganntk.data.resize import Size, fit_array
from ganntk.data.text import escape_name, format_count
from ganntk.data.value_range import (
    FORMAT_RANGES,
    SampleType,
    ValueRange,
    ValueRanges,
    describe_scaling,
    get_sample_type,
    infer_range,
    measure_range,
    merge_ranges,
    scale_to_uint8,
)
from ganntk.errors import InputError
from ganntk.progress import Progress
from ganntk.types import Pixels

AUTO_SIDE = 64
SIZE_SAMPLE_COUNT = 64  # image files whose headers decide the size
CHUNK_VALUES = 2**19  # the temporary float arrays of a chunk fit in the CPU cache


@dataclass
class PreparedImages:
    images: Pixels
    indices: np.ndarray  # in the source, ascending
    sizes: Counter[Size]
    ranges: ValueRanges
    notes: list[str]
    skipped: dict[str, str] = field(default_factory=dict)


def choose_size(data: DataSettings, sizes: Collection[Size]) -> Size:
    """Small images of one size keep it. Others become squares of at most AUTO_SIDE."""
    if data.size != "auto":
        return (data.size, data.size) if isinstance(data.size, int) else data.size
    if len(set(sizes)) == 1 and max(only_size := next(iter(sizes))) <= AUTO_SIDE:
        return only_size
    side = min(statistics.median_low(min(size) for size in sizes), AUTO_SIDE)
    return side, side


def prepare_array(
    array: np.ndarray, indices: np.ndarray, data: DataSettings, ranges: ValueRanges, name: str
) -> PreparedImages:
    """`array[indices]`, always as a new array. `ranges` overrides `data.range`."""
    original = (array.shape[1], array.shape[2])
    size = choose_size(data, [original])
    channels = CHANNEL_COUNTS.get(data.channels, min(array.shape[3], 3))
    check_prepared_size(len(indices), *size, channels)
    chunks = _split_into_chunks(indices, max(array[0].size, size[0] * size[1] * channels))

    observed = merge_ranges([measure_range(array[chunk]) for chunk in chunks])
    if not np.isfinite(observed).all():
        raise InputError(f"{name} holds NaN or infinite values", "replace them, or drop the images")
    sample_type = get_sample_type(array.dtype)
    value_range = (
        ranges.get(sample_type)
        or _get_explicit_range(data)
        or infer_range(sample_type, observed, name)
    )

    images, start = np.empty((len(indices), *size, channels), np.uint8), 0
    events: list[str] = []
    for chunk in chunks:
        part = scale_to_uint8(array[chunk], value_range)
        if part.shape[1:] != images.shape[1:]:
            part = np.stack([fit_array(image, size, data.channels, events) for image in part])
        images[start : start + len(chunk)] = part
        start += len(chunk)
    sizes = Counter({original: len(indices)})
    notes = describe_scaling(sample_type, observed, value_range)
    notes += _describe_events(Counter(events), sizes, size)
    return PreparedImages(
        _drop_equal_channels(images, data), indices, sizes, {sample_type: value_range}, notes
    )


def prepare_files(
    files: Sequence[File],
    order: np.ndarray,
    limit: int,
    data: DataSettings,
    ranges: ValueRanges,
    progress: Progress,
) -> PreparedImages:
    """The first `limit` readable files in `order`. `ranges` overrides `data.range`."""
    size = choose_size(data, _sample_sizes(files, order) if data.size == "auto" else [])
    buffer = _ImageBuffer(limit, size, CHANNEL_COUNTS.get(data.channels, 3))
    if explicit := _get_explicit_range(data):
        ranges = {"integer": explicit, "float": explicit, **ranges}
    options = DecodeOptions(size, data.channels, data.icc, ranges, data.range == "format")
    skipped: dict[str, str] = {}
    with progress.task("reading", limit, "image") as update:

        def decode_files(indices: Sequence[int], options: DecodeOptions) -> None:
            for position, result in map_files(
                [files[index] for index in indices],
                lambda content, file: decode_image(content, file.page_offset, options),
            ):
                if isinstance(result, Exception):
                    name = escape_name(files[indices[position]].name)
                    skipped[name] = escape_name(str(result) or repr(result))
                else:
                    buffer.store_image(indices[position], result)
                    update(len(buffer.slots), "")

        # Unreadable files are replaced by the next ones in the order.
        while (missing_count := limit - len(buffer.slots)) and len(order):
            decode_files(np.sort(order[:missing_count]).tolist(), options)
            order = order[missing_count:]
        if not buffer.slots:
            name, reason = min(skipped.items())
            raise InputError(f"none of the {len(skipped):,} images can be read ({name}: {reason})")

        # Each image was scaled by its own range. Those that differ from the set's are redone.
        if explicit and not buffer.scalings:
            ranges, stale = {"8-bit": explicit}, sorted(buffer.slots)
        else:
            ranges = _choose_ranges(buffer.scalings.values(), options, data.source)
            stale = sorted(
                i for i, x in buffer.scalings.items() if x.applied != ranges[x.sample_type]
            )
        decode_files(stale, dataclasses.replace(options, ranges=ranges))

    notes = [
        note
        for sample_type, observed in _merge_observed(buffer.scalings.values()).items()
        for note in describe_scaling(sample_type, observed, ranges[sample_type])
    ]
    images, indices = buffer.collect_images()
    return PreparedImages(
        _drop_equal_channels(images, data),
        indices,
        buffer.sizes,
        ranges,
        notes + _describe_events(buffer.events, buffer.sizes, size),
        dict(sorted(skipped.items())),
    )


class _ImageBuffer:
    """Decoded images, which arrive in any order, by their index in the source."""

    def __init__(self, capacity: int, size: Size, channels: int) -> None:
        check_prepared_size(capacity, *size, channels)
        # Memory pages that are never written are not allocated, so grey images cost one plane.
        self._planes = np.empty((channels, capacity, *size), np.uint8)
        self._grey_slots: list[int] = []
        self.slots: dict[int, int] = {}
        self.scalings: dict[int, Scaling] = {}
        self.sizes: Counter[Size] = Counter()
        self.events: Counter[str] = Counter()

    def store_image(self, index: int, image: DecodedImage) -> None:
        """Storing an index again replaces its pixels and scaling."""
        if index not in self.slots:
            self.slots[index] = len(self.slots)
            self.sizes[image.original_size] += 1
            for event in image.events:
                self.events[event] += 1
            if image.pixels.shape[2] == 1:
                self._grey_slots.append(self.slots[index])
        elif image.pixels.shape[2] == 1:
            self._planes[:, self.slots[index]] = image.pixels[..., 0]
        self._planes[: image.pixels.shape[2], self.slots[index]] = image.pixels.transpose(2, 0, 1)
        if image.scaling:
            self.scalings[index] = image.scaling

    def collect_images(self) -> tuple[Pixels, np.ndarray]:
        """The images in the source's order, and their indices."""
        indices = sorted(self.slots)
        channels = 1 if len(self._grey_slots) == len(indices) else len(self._planes)
        self._planes[1:channels, self._grey_slots] = self._planes[0, self._grey_slots]
        images = np.moveaxis(self._planes[:channels], 0, -1)[[self.slots[x] for x in indices]]
        return np.ascontiguousarray(images), np.array(indices)


def _get_explicit_range(data: DataSettings) -> ValueRange | None:
    return None if isinstance(data.range, str) else ValueRange(*data.range)


def _merge_observed(scalings: Collection[Scaling]) -> ValueRanges:
    groups: defaultdict[SampleType, list[ValueRange]] = defaultdict(list)
    for scaling in scalings:
        groups[scaling.sample_type].append(scaling.observed)
    return {sample_type: merge_ranges(groups[sample_type]) for sample_type in sorted(groups)}


def _choose_ranges(scalings: Collection[Scaling], options: DecodeOptions, name: str) -> ValueRanges:
    """One range for the integer images and one for the float images."""
    fixed = FORMAT_RANGES if options.use_format_range else options.ranges
    return {
        sample_type: fixed.get(sample_type) or infer_range(sample_type, observed, name)
        for sample_type, observed in _merge_observed(scalings).items()
    }


def _split_into_chunks(array: np.ndarray, image_values: int) -> list[np.ndarray]:
    return np.array_split(array, min(len(array), 1 + len(array) * image_values // CHUNK_VALUES))


def _drop_equal_channels(images: Pixels, data: DataSettings) -> Pixels:
    """With `data.channels = "infer"`, a set without colour is grey however it was stored."""
    if data.channels == "infer" and images.shape[3] == 3:
        chunks = _split_into_chunks(images, images[0].size)
        if all((chunk == chunk[..., :1]).all() for chunk in chunks):
            return np.ascontiguousarray(images[..., :1])
    return images


def _describe_events(events: Counter[str], sizes: Counter[Size], size: Size) -> list[str]:
    counts = dict(sorted(events.items()))
    counts[f"enlarged {{images}} to {size[0]}x{size[1]}"] = sum(
        count for (height, width), count in sizes.items() if height < size[0] or width < size[1]
    )
    return [
        template.format(images=format_count(count, "image"))
        for template, count in counts.items()
        if count
    ]


def _sample_sizes(files: Sequence[File], order: np.ndarray) -> list[Size]:
    for start in range(0, len(order), SIZE_SAMPLE_COUNT):
        sample = [files[index] for index in np.sort(order[start : start + SIZE_SAMPLE_COUNT])]
        results = map_files(sample, lambda content, file: read_size(content, file.page_offset))
        if sizes := [size for _, size in results if not isinstance(size, Exception)]:
            return sizes
    return [(1, 1)]  # nothing is readable, and decoding reports the cause
