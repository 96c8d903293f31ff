"""Sample: new images from a run, by its generator or by descending fresh noise."""

import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import optax

from ganntk.backend.devices import use_devices
from ganntk.errors import InputError, format_argument
from ganntk.optimization.terms import LossTerm
from ganntk.progress import SILENT, Progress
from ganntk.storage.outputs import create_numbered_directory, parse_output_directory, parse_path
from ganntk.storage.run_directory import open_run
from ganntk.storage.sample_writer import SampleWriter
from ganntk.training.edit_inputs import EditRequest
from ganntk.training.edit_sampler import EditSampler, open_edit_sampler
from ganntk.training.plan import Customization
from ganntk.training.run_data import DataArgument, get_source
from ganntk.training.samplers import (
    GeneratorSampler,
    Sampler,
    SampleRequest,
    open_descent_sampler,
    open_generator_sampler,
)
from ganntk.types import Pixels

MAX_IMAGES = 10**7
MAX_RETURNED_BYTES = 2**28


@dataclass(frozen=True)
class SampleResult:
    """What `sample` returns.

    Attributes:
        folder: The directory that holds the files.
        count: How many images were written.
        images: uint8 (count, H, W, C); None if they exceed 256 MiB, so read them from `files`.
        classes: The class of each image; empty without labels.
        files: The PNG files, or the one .npy file.
        previews: The grid and the animation.
        seed: The seed; None if `seeds` was given.
        copies_found: How many were copies before any was replaced.
        left_out: How many could not be replaced.
        copies: The copies that were kept, because the run's guard is off.
        tested: False if a generator's training images no longer exist.

    Example:
        >>> import ganntk
        >>> run = ganntk.train("theorem", count=4, steps=2)
        >>> [path.name for path in ganntk.sample(run.folder, count=2).files]
        ['00000.png', '00001.png']
    """

    folder: Path
    count: int
    images: Pixels | None
    classes: list[str]
    files: list[Path]
    previews: list[Path]
    seed: int | None
    copies_found: int
    left_out: int
    copies: list[str]
    tested: bool


def sample(
    run: str | Path | None = None,
    *,
    count: int | None = None,
    seed: int | None = None,
    seeds: str | Sequence[int] | None = None,
    classes: str | int | Sequence[str | int] = (),
    init: DataArgument | None = None,
    strength: float | None = None,
    mask: DataArgument | None = None,
    size: int | None = None,
    out: str | Path | None = None,
    grid: bool = False,
    npy: bool = False,
    interpolate: bool = False,
    step: int | None = None,
    data: DataArgument | None = None,
    labels: Any = None,
    allow_copies: bool = False,
    weights: str | Path | None = None,
    device: str = "all",
    terms: Sequence[LossTerm] | None = None,
    optimizer: optax.GradientTransformation | None = None,
    progress: Progress = SILENT,
) -> SampleResult:
    """Write new images: from a run's generator, or by descending with its settings.

    Args:
        run: A run directory. By default, the latest in outputs/.
        count: How many images. By default, the run's count.
        seed: By default a new one, so that each call gives other images.
        seeds: For a generator, the seed of each image: integers, or text such as "0-63,100".
        classes: Only these classes, or "all", with a subdirectory for each.
        init: Images to start from, as a source or an array. Output i starts from input i, and
            `count`, which is their number by default, cycles through them.
        strength: How far to move from `init`: from 0 (the input) to 1 (a new image). By default
            0.5, or 1 with a `mask`.
        mask: White is generated anew and black is kept exactly: a file, a directory with the names
            of `init`, or an (H, W) or (N, H, W) array.
        size: Enlarge `init` to this many pixels on the longer side.
        out: The output directory. By default, a new one in RUN/samples.
        grid: Also write grid.png; with `init`, of each input beside its result.
        npy: Write one images.npy in place of PNG files.
        interpolate: For a generator, also write interpolation.gif.
        step: For an extended generator, use the weights that it had at this step.
        data: The run's training images, if they have moved or were an array.
        labels: The labels of that array.
        allow_copies: Sample a generator that copies, although its training images are gone.
        weights: A directory with DINOv2's weights. By default they are downloaded once.
        device: "all", "cpu", or card numbers such as "0,2".
        terms: For a pixel run that was trained with custom terms, the same again.
        optimizer: Likewise for a custom optimiser.
        progress: Receives messages and progress.

    Returns:
        A `SampleResult`. A shortfall is not an exception: read its `left_out`.

    Example:
        >>> import ganntk
        >>> run = ganntk.train("theorem", count=4, steps=2)
        >>> ganntk.sample(run.folder, count=3, seed=1).images.shape
        (3, 28, 28, 1)
    """
    if count is not None and not 1 <= count <= MAX_IMAGES:
        raise InputError(f"`count` is {count}, but must be at least 1 and at most {MAX_IMAGES:,}")
    if seeds is not None and (count, seed) != (None, None):
        raise InputError("`seeds` names every image, so it takes no `count` or `seed`")
    if init is None and any(x is not None for x in (strength, mask, size)):
        raise InputError("`strength`, `mask` and `size` need `init`")
    if init is not None and (seeds is not None or interpolate or step is not None or classes != ()):
        raise InputError(
            "`init` cannot be combined with `seeds`, `interpolate`, `step` or `classes`"
        )
    edit = None if init is None else EditRequest(init, strength, mask, size)
    image_seeds = None if seeds is None else parse_seeds(seeds)
    directory, output_directory = open_run(run), parse_output_directory(out)
    seed = secrets.randbelow(2**32) if seed is None else seed
    settings = directory.read_settings({"data.source": get_source(data), "train.seed": seed})
    is_generator = settings.train.mode == "generator"
    if not is_generator and (seeds is not None or interpolate or step is not None):
        raise InputError(
            f"`seeds`, `interpolate` and `step` need a generator; {directory.path} has none",
            f"train one with {format_argument('config', 'generator')}",
        )
    requested = [str(name) for name in ([classes] if isinstance(classes, str | int) else classes)]
    request = SampleRequest(
        directory,
        settings,
        count or settings.train.count,
        requested,
        data,
        labels,
        parse_path(weights),
    )

    with use_devices(device, dtype=settings.train.dtype) as devices:
        progress.say(f"run: {directory.path}\ndevice: {devices.describe()}")
        if seeds is None:
            progress.say(f"seed: {seed}")
        customization = Customization(terms, optimizer)
        sampler: Sampler
        if edit:
            sampler = open_edit_sampler(request, edit, count, devices, customization, progress)
        elif is_generator:
            sampler = open_generator_sampler(request, image_seeds, step, allow_copies, progress)
        else:
            sampler = open_descent_sampler(request, devices, customization, progress)
        if output_directory is None:
            output_directory = create_numbered_directory(directory.path / "samples", f"seed-{seed}")
        writer = SampleWriter(output_directory, sampler.class_names, npy=npy)
        batches: list[Pixels] | None = []
        image_classes: list[str] = []
        copies_found = left_out = 0
        for filtered, batch in sampler.iterate_batches(progress):
            writer.write_batch(batch)
            copies_found, left_out = (
                copies_found + filtered.copies_found,
                left_out + filtered.left_out,
            )
            image_classes += batch.classes
            is_small = writer.image_count * np.prod(batch.images.shape[1:]) <= MAX_RETURNED_BYTES
            batches = [*batches, batch.images] if batches is not None and is_small else None
        if grid:
            writer.write_grid(sampler.build_grid() if isinstance(sampler, EditSampler) else None)
        if interpolate and isinstance(sampler, GeneratorSampler):
            writer.write_animation(sampler.interpolate())
    return SampleResult(
        folder=output_directory,
        count=writer.image_count,
        images=np.concatenate(batches) if batches else None,
        classes=image_classes,
        files=writer.files,
        previews=writer.previews,
        seed=seed if seeds is None else None,
        copies_found=copies_found,
        left_out=left_out,
        copies=writer.copies,
        tested=sampler.is_tested,
    )


def parse_seeds(seeds: str | Sequence[int]) -> np.ndarray:
    """Numbers and inclusive ranges, such as "0-63,100"."""
    parts = seeds.split(",") if isinstance(seeds, str) else [str(seed) for seed in seeds]
    matches = [re.fullmatch(r"\s*(\d{1,10})\s*(?:[-–]\s*(\d{1,10})\s*)?", part) for part in parts]
    ranges = [range(int(m[1]), int(m[2] or m[1]) + 1) if m else range(0) for m in matches]
    if not ranges or not all(ranges) or max(x.stop for x in ranges) > 2**32:
        raise InputError(
            f"`seeds` is {seeds!r}, but must be numbers or increasing ranges below 2^32",
            "for example: 0-63,100",
        )
    if sum(map(len, ranges)) > MAX_IMAGES:
        raise InputError(f"`seeds` names more than {MAX_IMAGES:,} images")
    return np.concatenate([np.arange(x.start, x.stop) for x in ranges]).astype(np.uint32)
