import numpy as np
import pytest

from ganntk.models.hub import WeightsUnavailableError, find_weights
from ganntk.models.resnet import RESNET18, Resnet18
from tests.support import load_fashion_images


def test_resnet18_against_the_reference_implementation():
    try:
        model = Resnet18(find_weights(RESNET18, None))
    except WeightsUnavailableError as error:
        pytest.skip(error.message)
    # Sums of 64 pooled features, from torchvision 0.26's resnet18 after an antialiased bicubic.
    expected = [
        [10.607, 10.641, 18.005, 17.313, 28.033, 16.52, 12.315, 11.148],
        [11.35, 8.845, 15.841, 16.988, 21.459, 16.846, 11.993, 12.88],
        [16.269, 15.804, 24.07, 25.45, 21.522, 17.823, 14.399, 13.825],
    ]
    (features,) = model.embed_batches(
        load_fashion_images(9).reshape(3, 3, 28, 28).transpose(0, 2, 3, 1)
    )
    np.testing.assert_allclose(features.reshape(3, 8, 64).sum(2), expected, atol=2e-3)
