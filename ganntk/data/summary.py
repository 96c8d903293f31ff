"""Describe a data set to the user."""

from ganntk.data.dataset import Dataset
from ganntk.data.text import format_count, format_suffix_counts
from ganntk.data.value_range import FORMAT_RANGES

MAX_LISTED_SIZES = 5


def describe_unused_files(dataset: Dataset) -> list[str]:
    """Notes that stand for the `skipped` and `ignored` rows where only notes are shown."""
    notes = []
    if dataset.skipped:
        name, reason = next(iter(dataset.skipped.items()))
        count = format_count(len(dataset.skipped), "unreadable image")
        notes.append(f"skipped {count} ({name}: {reason})")
    if dataset.ignored:
        count = format_count(dataset.ignored.total(), "other file")
        notes.append(f"ignored {count} ({format_suffix_counts(dataset.ignored)})")
    return notes


def summarize_dataset(dataset: Dataset) -> dict[str, str]:
    """The rows that `ganntk data` prints. A row may have several lines, or be empty."""
    common_sizes = dataset.sizes.most_common(MAX_LISTED_SIZES)
    sizes = [f"{height}x{width} ({count:,})" for (height, width), count in common_sizes]
    if len(dataset.sizes) > len(sizes):
        sizes.append(f"{len(dataset.sizes) - len(sizes):,} other sizes")
    ranges = dataset.ranges or {"8-bit": FORMAT_RANGES["8-bit"]}
    classes = [f"{name} ({count:,})" for name, count in dataset.class_sizes.items()]
    skipped = [f"{name}: {reason}" for name, reason in dataset.skipped.items()]
    repeated = describe_unused_files(dataset)
    return {
        "images": f"{dataset.describe()}, of {dataset.available:,} in the source",
        "originals": ", ".join(sizes),
        "range": ", ".join(f"{bounds} ({sample_type})" for sample_type, bounds in ranges.items()),
        "classes": "\n".join(classes) or "none",
        "duplicates": f"{len(dataset.images) - len(dataset.distinct_indices):,}",
        "skipped": "\n".join(skipped) or "none",
        "ignored": format_suffix_counts(dataset.ignored),
        "notes": "\n".join(note for note in dataset.notes if note not in repeated),
    }
