"""Upgrade the config.toml of a run in format version 1, so that it describes the same run."""

from typing import Any

# A version 1 run wrote every key, and no later release writes exactly this set.
VERSION_1_TRAIN_KEYS = {
    *("mode", "width", "by_class", "count", "team", "steps", "tolerance", "seconds", "restarts"),
    *("batch", "settle", "optimizer", "learning_rate", "noise", "guard", "seed", "dtype"),
    *("log_every", "checkpoint_every"),
}
# How version 1 read a source.
VERSION_1_DATA = {"layout": "plain", "range": "format", "icc": False, "subset": "all"}
VERSION_1_NEIGHBOURS = {"count": 0, "encoder": "gradients", "rounds": 1}
FUSED_LAYER_TYPES = ("conv", "dense", "relu")  # of version 1's engine


def migrate_config(tree: dict[str, Any]) -> dict[str, Any]:
    """`tree` with the values that version 1 implied. Any other file is returned unchanged."""
    tables = [tree.get(name) for name in ("data", "kernel", "train")]
    data, kernel, train = (table if isinstance(table, dict) else {} for table in tables)
    if train.keys() != VERSION_1_TRAIN_KEYS:
        return tree
    train = train | {"certified_steps": 0}
    if (train["optimizer"], train["learning_rate"]) == ("gd", "auto"):
        train["learning_rate"] = "backtracking"
    if kernel.get("engine") == "auto":
        layers = kernel.get("architecture")
        needs_reference = isinstance(layers, list) and any(
            isinstance(layer, dict) and layer.get("type") not in FUSED_LAYER_TYPES
            for layer in layers
        )
        kernel = kernel | {"engine": "neural-tangents" if needs_reference else "fused"}
    sections = {"data": VERSION_1_DATA | data, "kernel": kernel, "train": train}
    return {"neighbours": dict(VERSION_1_NEIGHBOURS)} | tree | sections
