"""Writes sampled images batch by batch. No existing file is replaced, and none is left partial."""

import io
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ganntk.storage import grids, image_files
from ganntk.storage.atomic import append_atomic, iterate_alternatives, write_new
from ganntk.storage.outputs import create_output_directory, register_outputs
from ganntk.types import Pixels

ANIMATION_SIDE, FRAME_MILLISECONDS = 256, 50


@dataclass(frozen=True)
class SampleBatch:
    images: Pixels
    is_copy: np.ndarray
    classes: Sequence[str] = ()  # of each image, if known
    numbers: Sequence[int] = ()  # for the file names, such as seeds; by default the free ones


class SampleWriter:
    """PNG files, in a subdirectory for each of `subdirectory_classes`; or one .npy file."""

    def __init__(self, directory: Path, subdirectory_classes: Sequence[str], *, npy: bool) -> None:
        self.image_count = 0
        self.files: list[Path] = []
        self.previews: list[Path] = []
        self.copies: list[str] = []
        self._directory, self._npy = create_output_directory(directory), npy
        names = sanitize_directory_names(subdirectory_classes)
        self._subdirectories = dict(zip(subdirectory_classes, names, strict=True))
        self._free_paths: dict[Path, Iterator[Path]] = {}
        self._classes_path: Path | None = None
        self._grid_rows: dict[str, list[np.ndarray]] = {}

    def write_batch(self, batch: SampleBatch) -> None:
        if self._npy:
            self._append_to_array(batch)
        else:
            self._write_pngs(batch)
        self.image_count += len(batch.images)
        for index, image in enumerate(batch.images):
            row = self._grid_rows.setdefault(batch.classes[index] if batch.classes else "", [])
            if len(row) < grids.MAX_GRID_IMAGES:
                row.append(image.copy())

    def _list_copies(self, names: Sequence[str], batch: SampleBatch) -> None:
        copies = [name for name, is_copy in zip(names, batch.is_copy, strict=False) if is_copy]
        image_files.append_copies(self._directory, copies)
        self.copies += copies

    def _write_pngs(self, batch: SampleBatch) -> None:
        classes = () if self._subdirectories else batch.classes
        if classes:
            image_files.check_metadata(self._directory)
        names: list[str] = []
        try:
            for index, image in enumerate(batch.images):
                path = write_new(self._get_candidates(batch, index), image_files.encode_png(image))
                self.files.append(path)
                names.append(path.relative_to(self._directory).as_posix())
        finally:  # the files that were written keep their labels
            self._list_copies(names, batch)
            image_files.append_labels(self._directory, names, classes[: len(names)])

    def _get_candidates(self, batch: SampleBatch, index: int) -> Iterator[Path]:
        directory = self._directory
        if self._subdirectories:
            directory /= self._subdirectories[batch.classes[index]]
        if directory not in self._free_paths:
            directory.mkdir(exist_ok=True)
            self._free_paths[directory] = image_files.iterate_numbered_paths(directory)
        if batch.numbers:
            return iterate_alternatives(directory / f"{batch.numbers[index]:05d}.png")
        return self._free_paths[directory]

    def _append_to_array(self, batch: SampleBatch) -> None:
        """After a failure the file is a valid array of the earlier batches, or absent."""
        row_count = self.image_count + len(batch.images)
        # NumPy pads a header so that its first axis can grow in place.
        shape = (row_count, *batch.images.shape[1:])
        header = {"descr": "|u1", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(buffer := io.BytesIO(), header)
        if not self.files:
            candidates = iterate_alternatives(self._directory / "images.npy")
            self.files.append(write_new(candidates, buffer.getvalue() + batch.images.tobytes()))
        else:
            append_atomic(self.files[0], batch.images.tobytes())
            with self.files[0].open("r+b") as file:
                file.write(buffer.getvalue())
        path = self.files[0]
        if lines := os.fsencode("".join(f"{name}\n" for name in batch.classes)):
            if self._classes_path is None:
                candidates = iterate_alternatives(path.with_name(f"{path.stem}-classes.txt"))
                self._classes_path = write_new(candidates, lines)
            else:
                append_atomic(self._classes_path, lines)
        self._list_copies([f"{path.name}[{i}]" for i in range(self.image_count, row_count)], batch)

    def write_grid(self, grid: np.ndarray | None = None) -> None:
        """By default, of the first images, with a row for each class."""
        if grid is None and self._grid_rows:
            rows = [np.stack(self._grid_rows[name]) for name in sorted(self._grid_rows)]
            grid = grids.build_class_grid(rows)
        if grid is not None:
            self._write_preview("grid.png", image_files.encode_png(grid))

    def write_animation(self, frames: Pixels) -> None:
        if len(frames):
            enlarged = [grids.build_grid(frame[None], side=ANIMATION_SIDE) for frame in frames]
            gif = image_files.encode_gif(enlarged, FRAME_MILLISECONDS)
            self._write_preview("interpolation.gif", gif)

    def _write_preview(self, name: str, data: bytes) -> None:
        self.previews.append(path := write_new(iterate_alternatives(self._directory / name), data))
        register_outputs(self._directory, [path.name])


def sanitize_directory_names(classes: Sequence[str]) -> list[str]:
    """Names that any file system accepts, and that differ even where it ignores case."""
    names: list[str] = []
    for name in classes:
        safe = re.sub(r'[<>:"/\\|?*\x00-\x1f]', "-", name).strip(". ")[:80] or "class"
        while safe.casefold() in map(str.casefold, names):
            safe += "_"
        names.append(safe)
    return names
