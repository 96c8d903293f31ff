"""Many images arranged as one."""

import math
from collections.abc import Sequence

import numpy as np

from ganntk.types import Pixels

MAX_GRID_IMAGES = 256
MAX_ROW_IMAGES = 16
GRID_SIDE = 512  # small images are enlarged, by an integer factor, to about this many pixels
GAP = 2  # pixels between cells
PLACEHOLDER_GREY = 128  # fills the cell of a copy
SHEET_IMAGES, SHEET_COLUMNS, SHEET_CELL_SIDE = 64, 16, 64


def build_grid(
    images: Pixels, column_count: int | None = None, side: int = GRID_SIDE
) -> np.ndarray:
    images = images[:MAX_GRID_IMAGES]
    return _tile_images(images, column_count or math.ceil(math.sqrt(len(images))), side)


def _tile_images(images: Pixels, column_count: int, side: int) -> np.ndarray:
    zoom = max(1, side // (column_count * images.shape[2]))
    cells = images.repeat(zoom, 1).repeat(zoom, 2)
    padding = [(0, -len(cells) % column_count), (0, GAP), (0, GAP), (0, 0)]
    cells = np.pad(cells, padding, constant_values=255)
    _, height, width, channels = cells.shape
    rows = cells.reshape(-1, column_count, height, width, channels).swapaxes(1, 2)
    return rows.reshape(-1, column_count * width, channels)[:-GAP, :-GAP]


def build_class_grid(rows: Sequence[Pixels]) -> np.ndarray:
    """A row for each class, or a square if there is only one."""
    if len(rows) == 1:
        return build_grid(rows[0])
    column_count = max(1, min(max(map(len, rows)), MAX_GRID_IMAGES // len(rows), MAX_ROW_IMAGES))
    cells = np.full((len(rows), column_count, *rows[0].shape[1:]), PLACEHOLDER_GREY, np.uint8)
    for row_cells, row in zip(cells, rows, strict=True):
        row_cells[: len(row)] = row[:column_count]
    return build_grid(cells.reshape(-1, *cells.shape[2:]), column_count)


def build_comparison_sheet(images: Pixels, companions: np.ndarray) -> np.ndarray:
    """The first images, each followed by its `companions`, of shape (images, k, h, w, c)."""
    cells = np.concatenate([images[:SHEET_IMAGES, None], companions[:SHEET_IMAGES]], 1)
    width = cells.shape[1]
    strip_count = min(len(cells), -(-SHEET_COLUMNS // width))
    cells = np.pad(cells, [(0, -len(cells) % strip_count), *[(0, 0)] * 4], constant_values=255)
    strips = [
        _tile_images(
            cells[i::strip_count].reshape(-1, *images.shape[1:]), width, SHEET_CELL_SIDE * width
        )
        for i in range(strip_count)
    ]
    spaced = [np.pad(x, [(0, 0), (0, 8 * GAP), (0, 0)], constant_values=255) for x in strips]
    return np.hstack(spaced)[:, : -8 * GAP]


def build_nearest_sheet(
    images: Pixels,
    training: Pixels,
    nearest: np.ndarray,
    similarity: np.ndarray,
    sources: np.ndarray | None = None,
) -> np.ndarray:
    """The images most similar to the training set, each followed by its three nearest.

    Given (images, k, h, w, c) `sources` that they were made from, those follow the single nearest.
    """
    order = np.argsort(-similarity[:, 0], kind="stable")[:SHEET_IMAGES]
    companions = training[nearest[order, :3]]
    if sources is not None and sources.size:
        companions = np.concatenate([companions[:, :1], sources[order]], 1)
    return build_comparison_sheet(images[order], companions)
