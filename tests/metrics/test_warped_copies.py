import numpy as np
import pytest
from scipy import ndimage

from ganntk.backend.devices import use_devices
from ganntk.metrics.copy_detection import CopyDetector
from ganntk.metrics.warped_copies import WarpedCopyDetector
from tests.support import build_smooth_images

TRAINING, UNSEEN = np.split(build_smooth_images(56), [40])


@pytest.fixture(scope="module")
def detector():
    with use_devices("cpu") as devices:
        return WarpedCopyDetector(np.concatenate([TRAINING, TRAINING[:5]]), devices)


def warp_smoothly(images, amplitude):
    rng, grid = np.random.default_rng(0), np.indices(images.shape[1:])
    warped = []
    for image in images:
        flow = ndimage.gaussian_filter(
            rng.normal(size=(2, *image.shape[:2])), (0, 7, 7), mode="wrap"
        )
        flow = np.pad(amplitude * flow / flow.std(), [(0, 1), (0, 0), (0, 0)])
        warped.append(
            ndimage.map_coordinates(image, grid + flow[..., None], order=3, mode="reflect")
        )
    return np.stack(warped)


def test_warped_and_recoloured_copies_that_the_rigid_test_misses_are_found(detector):
    warped = warp_smoothly(TRAINING[:16, :, ::-1], 1.8)
    planted = (warped * [0.5, 0.8, 0.6] + [90, 10, 40]).astype(np.uint8)
    assert CopyDetector(TRAINING).flag_copies(planted).sum() <= 10
    assert detector.flag_copies(planted).sum() >= 15


def test_unseen_and_blank_images_are_not_copies(detector):
    assert not detector.flag_copies(np.concatenate([UNSEEN[1:], 0 * UNSEEN[:1] + 77])).any()
