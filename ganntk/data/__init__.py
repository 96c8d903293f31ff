"""From a data source to one uint8 array with its classes."""

from ganntk.data.dataset import Dataset
from ganntk.data.loading import build_dataset, load_dataset, load_held_out
from ganntk.data.mask import read_mask
from ganntk.data.summary import summarize_dataset

__all__ = [
    "Dataset",
    "build_dataset",
    "load_dataset",
    "load_held_out",
    "read_mask",
    "summarize_dataset",
]
