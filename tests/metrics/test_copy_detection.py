import numpy as np
import pytest
from scipy import ndimage

from ganntk.backend.filters import build_blur_matrix
from ganntk.metrics import copy_detection
from ganntk.metrics.copy_detection import CopyDetector
from tests.support import build_smooth_images, load_fashion_images

TRAINING, UNSEEN = np.split(build_smooth_images(60), [40])


def add_noise(images, level, seed=1):
    noise = np.random.default_rng(seed).normal(0, level, images.shape)
    return np.clip(images + noise, 0, 255).astype(np.uint8)


@pytest.mark.parametrize(
    "disguise",
    [
        lambda x: x[:, :, ::-1],
        lambda x: ndimage.shift(x, (0, 3, -2, 0), mode="nearest"),
        lambda x: ndimage.rotate(x, 12, (1, 2), reshape=False, mode="nearest"),
        lambda x: ndimage.zoom(x, (1, 36 / 32, 36 / 32, 1))[:, 2:-2, 2:-2],
        lambda x: (x * [0.3, 0.4, 0.2] + 90).astype(np.uint8),
        lambda x: add_noise(x, 20),
    ],
)
def test_a_disguised_copy_is_caught_in_any_chunk(disguise, monkeypatch):
    monkeypatch.setattr(copy_detection, "CHUNK_SIZE", 16)
    result = CopyDetector(TRAINING).detect(disguise(TRAINING[[0, 20, 39]]))
    assert result.is_copy.all()
    assert result.nearest[:, 0].tolist() == [0, 20, 39]


def test_unseen_and_blank_images_are_not_copies():
    assert (
        not CopyDetector(TRAINING).flag_copies(np.concatenate([UNSEEN, 0 * UNSEEN[:1] + 77])).any()
    )


@pytest.mark.parametrize(
    "make_duplicates",
    [
        lambda x: [x],
        lambda x: [x[:, :, ::-1]],
        lambda x: [add_noise(np.roll(x, frame, 2), 4 * frame, frame) for frame in range(1, 6)],
    ],
)
def test_duplicates_mirrored_pairs_and_video_frames_do_not_hide_a_copy(make_duplicates):
    detector = CopyDetector(np.concatenate([TRAINING[:4], *make_duplicates(TRAINING[:4])]))
    assert detector.flag_copies(add_noise(TRAINING[:4], 25, 9)).all()
    assert not detector.flag_copies(UNSEEN).any()


def test_the_blur_is_scipys():
    expected = ndimage.gaussian_filter1d(np.eye(20), 1.75, axis=0, truncate=10)
    np.testing.assert_allclose(build_blur_matrix(20, 1.75), expected, atol=1e-6)


def test_the_quick_test_for_generators_agrees_with_the_full_one_on_copies_and_new_images():
    training, new = np.split(build_smooth_images(90), [60])
    shifted = np.roll(training[:10], 1, 2)
    blended = (0.7 * training[10:20, :, ::-1] + 0.3 * new[:10]).astype(np.uint8)
    images, detector = np.concatenate([shifted, blended, new[10:]]), CopyDetector(training)
    assert (
        detector.flag_memorised(images).tolist()
        == detector.flag_copies(images).tolist()
        == [True] * 20 + [False] * 20
    )


def test_duplicates_and_video_frames_do_not_raise_the_false_positive_rate():
    images = build_smooth_images(40)
    frames = [np.roll(images[:20], shift, 2) // 2 + images[:20] // 2 for shift in (1, 2)]
    assert (
        CopyDetector(np.concatenate([images, images[:10], *frames])).estimate_false_positive_rate()
        == 0
    )
    assert CopyDetector(load_fashion_images(600)).estimate_false_positive_rate() > 0


def test_speckle_or_a_blot_does_not_hide_a_copy():
    training = build_smooth_images(12) // 3 + 80
    random, corrupted = np.random.default_rng(0), training[:8].copy()
    is_outlier = random.random(corrupted.shape[:3]) < 0.06
    is_outlier[4:] = False
    is_outlier[4:, 12:20, 12:20] = True
    corrupted[is_outlier] = 255 * random.integers(2, size=(is_outlier.sum(), 1))
    result = CopyDetector(training).detect(corrupted)
    assert result.similarity.max() < 0.5  # too little for the test on plain detail
    assert result.is_copy.all()
