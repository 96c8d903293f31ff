import numpy as np
import pytest

from ganntk.models.dinov2 import DINOV2_SMALL, Dinov2
from ganntk.models.hub import WeightsUnavailableError, find_weights
from tests.support import load_fashion_images


def test_dinov2_against_the_reference_implementation():
    try:
        model = Dinov2(find_weights(DINOV2_SMALL, None))
    except WeightsUnavailableError as error:
        pytest.skip(error.message)
    # Every 64th number of `pooler_output`, from transformers 5.27.1's Dinov2Model.
    expected = [
        [-1.416, -0.6729, -0.3744, -1.0518, 1.8466, 1.3939],
        [-3.2182, -0.7428, -0.7346, 0.2386, 1.9383, 0.4086],
        [-0.4294, -1.8024, 1.0557, -0.665, 1.1104, 0.9954],
    ]
    (features,) = model.embed_batches(
        load_fashion_images(9).reshape(3, 3, 28, 28).transpose(0, 2, 3, 1)
    )
    np.testing.assert_allclose(features[:, ::64], expected, atol=3e-4)
