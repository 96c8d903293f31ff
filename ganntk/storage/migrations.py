"""Upgrade the safetensors files of format version 1 to the current version, in memory."""

import json

import numpy as np

VERSION_1_KEYS = {
    "variables": "params",
    "average": "ema_params",
    "memory.count": "adam.count",
    "memory.mu": "adam.mu",
    "memory.nu": "adam.nu",
    "memory.known": "gd.is_evaluated",
    "memory.rate": "gd.rate",
    "memory.reading.loss": "gd.loss",
    "memory.reading.gradient": "gd.gradient",
    "memory.reading.outputs": "gd.outputs",
}


def migrate_version_1(
    arrays: dict[str, np.ndarray], header: dict[str, str]
) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """Version 1 records neither the settings of a run nor a digest of its labels."""
    renamed = {
        VERSION_1_KEYS.get(key, key.replace("ledger.", "stats.")): x for key, x in arrays.items()
    }
    metadata = json.loads(header["facts"])
    if "weights" not in arrays:  # a checkpoint, and not a generator
        metadata = {"versions": metadata}
    elif isinstance(check := metadata.get("check"), dict):
        metadata["check"] = {
            "image_count": check["images"],
            "copy_count": check["copies"],
            "duplicate_count": check["twins"],
            "false_positive_rate": check["chance"],
        }
    return renamed, header | {
        "fingerprint": json.dumps({"pixels": header["fingerprint"]}),
        "metadata": json.dumps(metadata),
    }
