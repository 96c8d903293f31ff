import numpy as np

from ganntk.metrics.region_copies import RegionCopyDetector
from tests.support import load_fashion_images

REGION = np.broadcast_to(np.arange(28) >= 14, (28, 28))


def test_pasted_region_is_found_whatever_surrounds_it():
    training, unseen = np.split(load_fashion_images(240), [200])
    detector = RegionCopyDetector(training, np.arange(200))
    for index, image in enumerate(unseen):
        source = training[index, :, ::-1] if index % 2 else training[index]
        pasted = np.where(REGION[..., None], (0.8 * source).astype(np.uint8), image)
        assert index in detector.find_matches(pasted, REGION)


def test_few_unseen_regions_match():
    training, unseen = np.split(load_fashion_images(300), [200])
    detector = RegionCopyDetector(training, np.arange(200))
    assert sum(len(detector.find_matches(x, REGION)) > 0 for x in unseen) <= 5
