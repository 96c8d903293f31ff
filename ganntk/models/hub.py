"""Pretrained weights from a directory, a cache or the Hugging Face hub, verified by checksum."""

from dataclasses import dataclass
from pathlib import Path

from ganntk.config.paths import get_cache_directory
from ganntk.data.download import DownloadError, download_file, has_checksum
from ganntk.errors import GanntkError
from ganntk.progress import SILENT, Progress

WEIGHTS_FILE = "model.safetensors"


class WeightsUnavailableError(GanntkError):
    """The weights are neither in the given directory nor in a cache, and cannot be downloaded."""


@dataclass(frozen=True)
class Pretrained:
    repository: str
    sha256: str  # of WEIGHTS_FILE


def find_weights(model: Pretrained, directory: Path | None, progress: Progress = SILENT) -> Path:
    """The weights file. The network is used only if no cache holds a valid copy.

    `directory` holds the file, or a subdirectory with the name of each model.
    """
    hint = f"download {WEIGHTS_FILE} of {model.repository}, and pass its directory as `weights`"
    if directory is not None:
        subdirectory = directory / Path(model.repository).name
        for path in (subdirectory / WEIGHTS_FILE, directory / WEIGHTS_FILE):
            if has_checksum(path, model.sha256):
                return path
        raise WeightsUnavailableError(
            f"`weights` has no valid {WEIGHTS_FILE} of {model.repository}",
            f"put it in {subdirectory}",
        )

    from huggingface_hub import constants, hf_hub_url, try_to_load_from_cache

    path = get_cache_directory() / "models" / model.repository / WEIGHTS_FILE
    for cached in (path, try_to_load_from_cache(model.repository, WEIGHTS_FILE)):
        if isinstance(cached, str | Path) and has_checksum(Path(cached), model.sha256):
            return Path(cached)
    if constants.HF_HUB_OFFLINE:
        raise WeightsUnavailableError(
            f"{model.repository} is not cached, and HF_HUB_OFFLINE is set", hint
        )
    url = hf_hub_url(model.repository, WEIGHTS_FILE)
    try:
        download_file(url, path, model.sha256, progress, constants.HF_HUB_DOWNLOAD_TIMEOUT)
    except DownloadError as error:
        raise WeightsUnavailableError(f"could not download {url}: {error}", hint) from error
    return path
