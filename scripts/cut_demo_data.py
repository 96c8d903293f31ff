"""Extract the bundled data set from Fashion-MNIST's training split.

    python scripts/cut_demo_data.py [DIRECTORY]

DIRECTORY holds the original idx files. The default is that of Debian's `dataset-fashion-mnist`.
"""

import sys

import numpy as np

from ganntk.config.data import DataSettings
from ganntk.data import load_dataset
from ganntk.data.named import BUNDLED, FASHION_CLASSES

IMAGE_COUNT = 2048


def main(directory: str = "/usr/share/datasets/fashion-mnist") -> None:
    dataset = load_dataset(DataSettings(source=directory))
    if dataset.classes is None:
        sys.exit(f"found no idx labels in {directory}")
    labels = np.array(dataset.classes).astype(np.uint8)
    # The first images of each class: 205 of eight classes, and 204 of the other two.
    counts = map(len, np.array_split(np.arange(IMAGE_COUNT), len(FASHION_CLASSES)))
    by_class = [np.flatnonzero(labels == label)[:count] for label, count in enumerate(counts)]
    indices = np.sort(np.concatenate(by_class))
    np.savez_compressed(
        BUNDLED,
        images=dataset.images[indices],
        labels=labels[indices],
        class_names=np.array(FASHION_CLASSES),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
