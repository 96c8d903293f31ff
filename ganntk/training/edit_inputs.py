"""Read and check the images and masks that `sample` starts from."""

import numbers
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from ganntk.config.data import CHANNEL_COUNTS, DataSettings
from ganntk.config.fields import MAX_SIDE
from ganntk.config.files import load_settings
from ganntk.data import Dataset, build_dataset, read_mask
from ganntk.data.files import IMAGE_SUFFIXES
from ganntk.errors import InputError
from ganntk.neighbours.edits import Edit
from ganntk.progress import Progress
from ganntk.training.run_data import DataArgument, get_source, load_data
from ganntk.types import ImageShape

DEFAULT_STRENGTH = 0.5
MIN_HOLE_COVERAGE = 0.1  # a resized pixel with this much of the hole in it is damaged too


@dataclass(frozen=True)
class EditRequest:
    init: DataArgument
    strength: float | None
    mask: DataArgument | None
    size: int | None

    def __post_init__(self) -> None:
        strength, size = self.strength, self.size
        if strength is not None and not (isinstance(strength, numbers.Real) and 0 <= strength <= 1):
            raise InputError(f"`strength` is {strength!r}, but must be from 0 to 1")
        if size is not None and not (isinstance(size, numbers.Integral) and 1 <= size <= MAX_SIDE):
            raise InputError(f"`size` is {size!r}, but must be an integer from 1 to {MAX_SIDE:,}")

    def get_output_size(self, run_size: tuple[int, int]) -> tuple[int, int]:
        scale = (self.size or max(run_size)) / max(run_size)
        return max(1, round(scale * run_size[0])), max(1, round(scale * run_size[1]))


def load_edit(request: EditRequest, shape: ImageShape, progress: Progress) -> Edit:
    """For outputs of `shape`. Inputs are cropped and resized as training images are."""

    def load_inputs(size: tuple[int, ...]) -> Dataset:
        channels = next(name for name, count in CHANNEL_COUNTS.items() if count == shape[2])
        source = request.init
        if not isinstance(source, str | Path) and np.shape(source)[2:] in ((), (3,), (4,)):
            source = np.asarray(source)[None]  # a single image
        keys = {"data.source": get_source(source), "data.size": size, "data.channels": channels}
        try:
            return load_data(load_settings(None, keys), source, None, progress)
        except InputError as error:
            raise InputError(f"cannot read `init`: {error.message}", error.hint) from error

    inputs = load_inputs(shape[:2])
    for note in inputs.notes if request.size is None else ():
        progress.say(f"note: {note}")
    if request.mask is not None:
        strength = 1.0 if request.strength is None else float(request.strength)
        return Edit(inputs.images, _load_holes(request.mask, inputs), strength)
    holes = np.ones(inputs.images.shape[:3], bool)
    scale = min(min(h / shape[0], w / shape[1]) for h, w in inputs.sizes)
    if request.size is not None and scale < 1 and not request.strength:
        small = tuple(max(1, round(scale * side)) for side in shape[:2])
        return Edit(load_inputs(small).images, holes, 1.0)
    strength = DEFAULT_STRENGTH if request.strength is None else float(request.strength)
    return Edit(inputs.images, holes, strength)


def _load_holes(mask: DataArgument, inputs: Dataset) -> np.ndarray:
    masks = _read_masks(mask, inputs)
    holes = {name: _prepare_hole(name, pixels, inputs) for name, pixels in dict(masks).items()}
    stacked = np.stack([holes[name] for name, _ in masks])
    return np.broadcast_to(stacked, inputs.images.shape[:3])


def _read_masks(mask: DataArgument, inputs: Dataset) -> list[tuple[str, np.ndarray]]:
    """One named mask, or one for each input."""
    count = len(inputs.images)
    if not isinstance(mask, str | Path):
        array = np.asarray(mask)
        array = array[..., 0] if array.ndim > 2 and array.shape[-1] == 1 else array
        stack = array[None] if array.ndim == 2 else array
        if stack.ndim != 3 or len(stack) not in (1, count) or stack.dtype.kind not in "buif":
            raise InputError(
                f"`mask` has shape {np.shape(mask)}, but must be (H, W) or ({count}, H, W) numbers"
            )
        return [(f"`mask`[{index}]", x) for index, x in enumerate(stack)]
    path = Path(mask).expanduser()
    if not path.is_dir():
        return [(f"the mask {path}", read_mask(path))]
    if inputs.file_names is None:
        raise InputError(f"`mask` is the directory {path}, but the images of `init` have no names")
    files = [x for x in sorted(path.rglob("*")) if x.suffix.lower() in IMAGE_SUFFIXES]
    by_stem = {x.stem: x for x in files} | {
        x.relative_to(path).with_suffix("").as_posix(): x for x in files
    }
    masks = []
    for name in map(PurePosixPath, inputs.file_names):
        if (file := by_stem.get(str(name.with_suffix("")), by_stem.get(name.stem))) is None:
            raise InputError(f"{path} has no mask for {name}", f"name it {name.stem}.png")
        masks.append((f"the mask {file}", read_mask(file)))
    return masks


def _prepare_hole(name: str, pixels: np.ndarray, inputs: Dataset) -> np.ndarray:
    size = inputs.shape[:2]
    if pixels.shape != size and pixels.shape not in inputs.sizes:
        allowed = " or ".join(f"{h}x{w}" for h, w in dict.fromkeys([*list(inputs.sizes)[:3], size]))
        raise InputError(
            f"{name} is {pixels.shape[0]}x{pixels.shape[1]} (HxW), but must be {allowed}",
            "give it the size of its image",
        )
    # Masks are saved with white as 1 or as 255.
    hole = pixels > (0.5 if pixels.max() <= 1 else 127.5)
    if hole.shape != size:
        stack, settings = (
            hole[None, :, :, None].astype(np.uint8) * 255,
            DataSettings(size=size, range=(0, 255)),
        )
        hole = build_dataset(stack, None, settings).images[0, ..., 0] > 255 * MIN_HOLE_COVERAGE
    if not hole.any():
        raise InputError(f"{name} has nothing to fill", "paint the region to be generated in white")
    return np.asarray(hole)
