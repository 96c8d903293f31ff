"""A data source that several calls share, so that it is read once."""

from collections.abc import Hashable
from pathlib import Path

from ganntk.config.data import DataSettings
from ganntk.data import Dataset, load_dataset, load_held_out
from ganntk.progress import Progress


def get_loading_key(data: DataSettings) -> Hashable:
    """Equal for settings that give the same `Dataset`. Only training reads the other keys."""
    return tuple(value for key, value in data if key not in ("mirror", "normalise"))


class DatasetCache:
    """Stands for `source` as a `data` or `held_out` argument. None leaves it to the settings."""

    def __init__(self, source: str | Path | None) -> None:
        self.source = source
        self._datasets: dict[Hashable, Dataset] = {}
        self._splits: dict[Hashable, Dataset | None] = {}

    def load(self, data: DataSettings, progress: Progress) -> Dataset:
        if (key := get_loading_key(data)) not in self._datasets:
            self._datasets[key] = dataset = load_dataset(data, progress)
            # A run's config.toml names the size that "auto" became.
            height, width, _ = dataset.shape
            resolved = data.model_copy(
                update={"size": height if height == width else (height, width)}
            )
            self._datasets[get_loading_key(resolved)] = dataset
        return self._datasets[key]

    def load_held_out(
        self, data: DataSettings, limit: int, progress: Progress, training: Dataset
    ) -> Dataset | None:
        if (key := (get_loading_key(data), limit)) not in self._splits:
            self._splits[key] = load_held_out(data, limit, progress, training)
        return self._splits[key]
