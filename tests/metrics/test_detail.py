import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from ganntk.metrics.detail import CHUNK_SIZE, compute_detail_ratios, measure_fine_detail
from tests.support import build_smooth_images, load_fashion_images


def test_fine_detail_against_scipy():
    images = build_smooth_images(CHUNK_SIZE + 3, 12)[:, :9]
    detail = images - gaussian_filter(images.astype(float), (0, 0.7, 0.7, 0))
    luma = detail.mean(3, keepdims=True)
    expected = [luma.std(), (detail - luma).std()]
    np.testing.assert_allclose(measure_fine_detail(images), expected, rtol=1e-4)


@pytest.mark.parametrize("channel_count", [1, 3])
def test_greyscale_reals_give_no_chroma_ratio(channel_count):
    images = load_fashion_images(4).repeat(channel_count, 3)
    ratios = compute_detail_ratios(images // 2, measure_fine_detail(images))
    assert ratios == {"luma_ratio": pytest.approx(0.5, abs=0.01)}
