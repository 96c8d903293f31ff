"""Data sets that have a name: the one in the package, and those downloaded once."""

import dataclasses
import os
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from ganntk.config.data import DataSettings
from ganntk.config.paths import get_cache_directory
from ganntk.data.download import DownloadError, download_file
from ganntk.data.files import wrap_path
from ganntk.data.formats import read_path, read_source
from ganntk.data.raw import RawDataset
from ganntk.data.source import Source
from ganntk.data.splits import TEST, TRAIN, choose_split, get_role
from ganntk.errors import GanntkError
from ganntk.progress import Progress

BUNDLED = Path(__file__).parent / "bundled" / "fashion-2048.npz"
FASHION_CLASSES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)


@dataclass(frozen=True)
class Download:
    base_url: str
    files: dict[str, str]  # SHA-256 by name: one archive, or the idx files of each split
    class_names: tuple[str, ...] = ()


DOWNLOADS = {
    "mnist": Download(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        {
            "train-images-idx3-ubyte.gz": (
                "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609"
            ),
            "train-labels-idx1-ubyte.gz": (
                "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c"
            ),
            "t10k-images-idx3-ubyte.gz": (
                "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6"
            ),
            "t10k-labels-idx1-ubyte.gz": (
                "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6"
            ),
        },
    ),
    "fashion-mnist": Download(
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
        {
            "train-images-idx3-ubyte.gz": (
                "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84"
            ),
            "train-labels-idx1-ubyte.gz": (
                "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845"
            ),
            "t10k-images-idx3-ubyte.gz": (
                "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073"
            ),
            "t10k-labels-idx1-ubyte.gz": (
                "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5"
            ),
        },
        FASHION_CLASSES,
    ),
    "cifar10": Download(
        "https://www.cs.toronto.edu/~kriz/",
        {
            "cifar-10-binary.tar.gz": (
                "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"
            )
        },
    ),
}


def read_download(data: DataSettings, stack: ExitStack, progress: Progress) -> RawDataset:
    """Read the named data set. Only the files of the requested split are downloaded."""
    download = DOWNLOADS[data.source]
    split = choose_split((TRAIN, TEST), data.split)
    names = [name for name in download.files if get_role(name) not in split.excluded]
    paths = _fetch_files(data.source, names, progress)
    if len(paths) == 1:
        return read_path(paths[0], data, stack)
    files = [wrap_path(path, path.name) for path in paths]
    raw = read_source(Source(paths[0].parent, files), data)
    assert raw is not None  # the files have their checksums
    raw.split = split
    if raw.labels and download.class_names:
        class_names = {number: download.class_names[number] for number in raw.labels.names}
        raw.labels = dataclasses.replace(raw.labels, names=class_names)
    return raw


def _fetch_files(name: str, file_names: list[str], progress: Progress) -> list[Path]:
    download, mirror = DOWNLOADS[name], os.environ.get("GANNTK_MIRROR")
    base_url = f"{mirror.rstrip('/')}/{name}/" if mirror else download.base_url
    directory = get_cache_directory() / "data" / name
    try:
        for file in file_names:
            download_file(base_url + file, directory / file, download.files[file], progress)
    except (DownloadError, OSError) as error:
        raise GanntkError(
            f"could not download {name} from {base_url}: {error}",
            "try again to resume, set data.source to your own copy, "
            f"or put {' and '.join(file_names)} in {directory}",
        ) from error
    return [directory / file for file in file_names]
