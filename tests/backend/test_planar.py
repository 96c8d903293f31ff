import numpy as np
from scipy import ndimage

from ganntk.backend.devices import use_devices
from ganntk.backend.mapping import Gathered, map_items
from ganntk.backend.planar import warp


def test_warp_of_every_item_matches_scipy():
    rng = np.random.default_rng(0)
    images, rows = rng.random((5, 2, 9, 14), np.float32), rng.integers(5, size=37)
    flows = rng.normal(0, 0.15, (len(rows), 2, 9, 14)).astype(np.float32)
    with use_devices("cpu") as devices:
        actual = map_items(devices, warp, Gathered(images, rows), flows)
    points = np.indices((9, 14)) + flows * np.reshape([9, 14], (2, 1, 1))
    expected = [
        [ndimage.map_coordinates(channel, x, order=1, mode="reflect") for channel in image]
        for image, x in zip(images[rows], points, strict=True)
    ]
    np.testing.assert_allclose(actual, expected, atol=2e-3)
