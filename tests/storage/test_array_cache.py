from unittest import mock

import numpy as np

from ganntk.storage import array_cache
from tests.support import build_smooth_images


def test_features_are_reused_only_for_the_same_model_and_pixels(tmp_path, monkeypatch):
    monkeypatch.setenv("GANNTK_CACHE", str(tmp_path))
    monkeypatch.setattr(array_cache, "MAX_BYTES", 3 * 33_500)
    images, compute = build_smooth_images(4, 8), mock.Mock(return_value={"x": np.eye(64)})

    def count_computations(model_id, images):
        compute.reset_mock()
        features = array_cache.load_or_compute(model_id, [images], compute)
        np.testing.assert_array_equal(features["x"], np.eye(64))
        return compute.call_count

    requests = [("a", images), ("a", images.copy()), ("b", images), ("a", images[::-1])]
    assert [count_computations(*request) for request in requests] == [1, 0, 1, 1]
    for path in tmp_path.glob("arrays/*.safetensors"):
        path.write_bytes(path.read_bytes()[:-1])
    assert [count_computations(x, images) for x in "aacd"] == [1, 0, 1, 1]
    assert len(list(tmp_path.glob("arrays/*.safetensors"))) == 3

    (tmp_path / "file").touch()
    monkeypatch.setenv("GANNTK_CACHE", str(tmp_path / "file"))
    assert count_computations("a", images) == 1
