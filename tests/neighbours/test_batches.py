import dataclasses

import numpy as np
import pytest

from ganntk.backend.devices import use_devices
from ganntk.backend.mapping import map_items
from ganntk.config.paths import get_cache_directory
from ganntk.models.encoders import GRADIENT_ENCODER
from ganntk.neighbours import index as index_module
from ganntk.neighbours.batches import build_batches, get_anchor_query, render_batch
from ganntk.neighbours.index import build_index, select_pool
from ganntk.progress import SILENT
from tests.support import load_fashion_images


@pytest.fixture(scope="module")
def devices():
    with use_devices("cpu") as devices:
        return devices


def index_images(images, devices):
    labels = np.zeros(len(images), int)
    return build_index(
        images, labels, 2048, GRADIENT_ENCODER, devices, SILENT, uses_mirror_images=True
    )


def test_neighbours_are_distinct_and_line_up_with_the_query(devices):
    images = np.stack(
        [np.roll(x, (i % 5 - 2, i % 7 - 3), (0, 1)) for i, x in enumerate(load_fashion_images(100))]
    )
    index = index_images(np.concatenate([images, images[:, :, ::-1], images]), devices)
    assert 95 <= len(np.unique(index.dataset_indices % 100)) == index.image_count

    queries = [dataclasses.replace(get_anchor_query(index, row), drift=0.0) for row in range(16)]
    use_counts = np.zeros((16, index.image_count))
    batches = build_batches(index, queries, 6, use_counts, np.random.default_rng(0), devices)
    for anchor, rows in enumerate(batches.indices % index.image_count):
        assert len({anchor, *rows}) == 7
    np.testing.assert_allclose(batches.masks.sum(1), 1, atol=1e-5)

    pool = np.concatenate([images, images[:, :, ::-1], images])[index.dataset_indices]
    reals = np.concatenate([pool, pool[:, :, ::-1]])[batches.indices]
    aligned, _ = map_items(
        devices, render_batch, reals, batches.flows, batches.masks, batches.gains
    )
    before, after = (
        np.mean((x - pool[:16, None, ..., 0] / 255) ** 2)
        for x in (reals[..., 0] / 255, aligned[:, :, 0])
    )
    assert after < before / 2


def test_index_is_cached_by_content_and_a_damaged_entry_is_recomputed(devices, monkeypatch):
    entries = set(get_cache_directory().glob("arrays/*"))
    first = index_images(load_fashion_images(30), devices)
    (entry,) = set(get_cache_directory().glob("arrays/*")) - entries
    with monkeypatch.context() as patch:
        patch.setattr(index_module, "map_items", None)
        np.testing.assert_array_equal(
            index_images(load_fashion_images(30), devices).embeddings.tokens,
            first.embeddings.tokens,
        )
        with pytest.raises(TypeError):
            index_images(load_fashion_images(31)[1:], devices)
    entry.write_bytes(entry.read_bytes()[:-10])
    np.testing.assert_array_equal(
        index_images(load_fashion_images(30), devices).embeddings.tokens, first.embeddings.tokens
    )


def test_pool_is_bounded_and_keeps_small_classes():
    labels = np.repeat([0, 1, 2], [100_000, 5000, 20])
    assert np.bincount(labels[select_pool(labels, 600)]).tolist() == [200, 200, 20]
