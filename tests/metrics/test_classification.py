import numpy as np
import pytest

import ganntk
from ganntk.data.named import BUNDLED
from ganntk.metrics.classification import RIDGE, LabelledImages, compare_training_sets


def test_accuracy_against_separate_regressions_and_error_against_a_bootstrap():
    with np.load(BUNDLED) as source:
        images, classes = source["images"][:300, ::2, ::2], source["labels"][:300].astype(str)
    parts = (slice(30), slice(30, 100), slice(100, None))
    result = compare_training_sets(*(LabelledImages(images[x], classes[x]) for x in parts))

    centred = images - images[:30].mean(0)
    gram = np.asarray(ganntk.ntk(centred / centred[:30].std(), architecture="fnn"), float)
    outcomes = {}
    for name, rows in {"real": parts[0], "synthetic": parts[1], "both": slice(100)}.items():
        own, names = gram[rows, rows], np.unique(classes[rows])
        inverse = np.linalg.inv(own + RIDGE * np.trace(own) / len(own) * np.eye(len(own)))
        scores = [gram[100:, rows] @ inverse @ (classes[rows] == x) for x in names]
        outcomes[name] = 1.0 * (names[np.argmax(scores, 0)] == classes[100:])
    outcomes["gain"] = outcomes["both"] - outcomes["real"]
    resamples = np.random.default_rng(0).integers(200, size=(2000, 200))
    for name, outcome in outcomes.items():
        assert result[name]["accuracy"] == pytest.approx(outcome.mean())
        assert result[name]["error"] == pytest.approx(outcome[resamples].mean(1).std(), rel=0.1)
    assert result["gain"]["accuracy"] > 0  # here the second set is real too
