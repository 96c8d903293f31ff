import numpy as np
import pytest

from ganntk.training import distillation
from tests.support import load_fashion_images


@pytest.mark.parametrize("count", [4, 100])
def test_codes_are_scaled_principal_components(count):
    images = load_fashion_images(count)
    flat = images.reshape(count, -1) / 255
    vectors, values, _ = np.linalg.svd(flat - flat.mean(0), full_matrices=False)
    expected = (vectors * values ** (2 * distillation.CODE_EXPONENT))[:, :32]
    actual = distillation.compute_codes(images)
    np.testing.assert_allclose(np.abs(actual), np.abs(expected) / expected.std(), atol=0.01)


def test_images_beyond_the_sample_are_projected_on_its_components(monkeypatch):
    monkeypatch.setattr(distillation, "PCA_IMAGE_COUNT", 50)
    images = load_fashion_images(50)
    codes = distillation.compute_codes(np.concatenate([images, images[:10]]))
    np.testing.assert_allclose(codes[50:], codes[:10], atol=1e-4)
