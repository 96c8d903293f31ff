from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from ganntk import InputError
from ganntk.storage import checkpoint
from ganntk.storage.checkpoint import Checkpoint, Fingerprint, read_checkpoint, write_checkpoint
from ganntk.storage.outputs import create_numbered_directory
from ganntk.storage.run_directory import RunDirectory

STATE = Checkpoint(
    {"pixels": np.arange(999.0), "step": np.array(3)}, 1.5, Fingerprint("abc", "def"), {"key": [1]}
)


def test_runs_started_together_get_different_directories():
    with ThreadPoolExecutor(8) as pool:
        directories = list(
            pool.map(lambda _: create_numbered_directory(Path("outputs"), "my photos!"), range(40))
        )
    assert sorted(path.name for path in directories) == [f"{i:03d}-my-photos" for i in range(1, 41)]


def test_a_run_has_one_writer():
    with RunDirectory(Path()).lock(), pytest.raises(InputError, match="another process"):  # noqa: SIM117
        with RunDirectory(Path()).lock():
            pass


@pytest.mark.parametrize(
    "damage",
    [lambda x: b"", lambda x: x[:-100], lambda x: x[:-100] + bytes(100), lambda x: x[::-1]],
)
def test_a_damaged_checkpoint_is_called_that(damage):
    write_checkpoint(path := Path("c"), STATE)
    np.testing.assert_equal(vars(read_checkpoint(path)), vars(STATE))
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match="is damaged"):
        read_checkpoint(path)


def test_a_checkpoint_from_a_newer_version_asks_for_an_upgrade(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "FORMAT_VERSION", 99)
        write_checkpoint(Path("c"), STATE)
    with pytest.raises(InputError, match=r"(?s)version 99.*upgrade"):
        read_checkpoint(Path("c"))


def test_a_failed_write_leaves_the_old_checkpoint(monkeypatch):
    write_checkpoint(Path("c"), STATE)

    def fail_on_full_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", fail_on_full_disk)
    with pytest.raises(OSError, match="No space"):
        write_checkpoint(Path("c"), Checkpoint({}, 9.0, Fingerprint("")))
    assert read_checkpoint(Path("c")).seconds == 1.5
    assert [path.name for path in Path().iterdir()] == ["c"]
