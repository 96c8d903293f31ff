"""Real processes: signals at random moments, and clusters on this machine."""

import os
import random
import shutil
import signal
import socket
import time
from pathlib import Path

import numpy as np
import pytest

import ganntk
from ganntk.storage.run_directory import RunDirectory
from tests.support import QUICK_TOML, start_command, wait_for_exit

SIGNALS = [signal.SIGKILL, signal.SIGINT, signal.SIGHUP, signal.SIGKILL, signal.SIGTERM]


@pytest.fixture
def train(small_dataset):
    Path("quick.toml").write_text(QUICK_TOML + "checkpoint_every = 70\n")
    return lambda *more, **environment: start_command(
        "train",
        "--config",
        "quick.toml",
        "--data",
        small_dataset,
        *more,
        JAX_PLATFORMS="cpu",
        **environment,
    )


@pytest.fixture
def enable_sighup():
    """Under `nohup`, a child process would inherit the ignored signal."""
    previous_handler = signal.signal(signal.SIGHUP, lambda *_: None)
    yield
    signal.signal(signal.SIGHUP, previous_handler)


def read_last_step(run):
    return max((line["step"] for line in RunDirectory(Path(run)).read_metrics()), default=0)


def wait_for_step(process, run, step):
    deadline = time.monotonic() + 120
    while read_last_step(run) < step:
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.005)


def read_log(run):
    return [line | {"seconds": 0} for line in RunDirectory(Path(run)).read_metrics()]


@pytest.mark.usefixtures("enable_sighup")
def test_a_run_stopped_repeatedly_ends_bit_for_bit_as_an_unbroken_one(train):
    assert wait_for_exit(train("--steps", 3000, "--out", "whole"))[0] == 0
    process, rng = train("--steps", 3000, "--out", "broken"), random.Random(0)
    for number in SIGNALS:
        wait_for_step(process, "broken", read_last_step("broken") + rng.randrange(20, 200))
        time.sleep(rng.random() / 50)
        process.send_signal(number)
        status, _, err = wait_for_exit(process)
        if number != signal.SIGKILL:
            assert status == 130
            assert err.endswith("continue with: ganntk train --resume broken\n")
            assert (
                RunDirectory(Path("broken")).read_checkpoint().arrays["step"]
                >= read_log("broken")[-2]["step"]
            )
        process = start_command("train", "--resume", "broken", JAX_PLATFORMS="cpu")
    assert wait_for_exit(process)[0] == 0
    assert read_log("broken") == read_log("whole")
    np.testing.assert_equal(
        *(RunDirectory(Path(run)).read_checkpoint().arrays for run in ("broken", "whole"))
    )
    images = [
        [path.read_bytes() for path in sorted(Path(run).glob("*/*.png"))]
        for run in ("broken", "whole")
    ]
    assert images[0] == images[1] != []


def start_cluster(train, *flags):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    joining = ("--coordinator", address, "--processes", 2, *flags)
    return [
        train(*joining, "--rank", rank, "--out", f"rank{rank}", JAX_NUM_CPU_DEVICES="1")
        for rank in (0, 1)
    ]


def test_two_processes_descend_as_one_does_and_only_the_first_writes(train):
    flags = ("--count", 11, "--steps", 3, "--set", "train.log_every=1", "--set", "train.batch=13")
    results = [wait_for_exit(process) for process in start_cluster(train, *flags)]
    assert [status for status, _, _ in results] == [0, 0], results
    assert "2 x CPU in 2 processes" in results[0][2]
    assert not Path("rank1").exists()
    assert wait_for_exit(train(*flags, "--out", "alone", JAX_NUM_CPU_DEVICES="1"))[0] == 0
    for shared_directory, alone in zip(read_log("rank0"), read_log("alone"), strict=True):
        for key in ("step", "loss", "grad_norm_sq"):
            assert shared_directory[key] == pytest.approx(alone[key], rel=1e-4)
    gradients = [
        RunDirectory(Path(run)).read_checkpoint().arrays["adam.mu"] for run in ("rank0", "alone")
    ]
    np.testing.assert_allclose(*gradients, atol=1e-3 * np.abs(gradients[1]).max())


def test_when_a_process_dies_the_other_reports_it_and_the_run_is_saved(train):
    first, second = start_cluster(train, "--steps", 10**6)
    try:
        wait_for_step(first, "rank0", 100)
    finally:
        second.kill()
        wait_for_exit(second)
        status, _, err = wait_for_exit(first)
    assert status == 1
    assert "another process of this run" in err
    assert "Traceback" not in err
    assert RunDirectory(Path("rank0")).read_checkpoint().arrays["step"] >= 100


def test_sigterm_saves_a_distributed_run(train):
    processes = start_cluster(train, "--steps", 10**6)
    try:
        wait_for_step(processes[0], "rank0", 100)
    finally:
        for process in processes:
            process.terminate()
        results = [wait_for_exit(process) for process in processes]
    assert [status for status, _, _ in results] == [130, 130], results
    assert (
        RunDirectory(Path("rank0")).read_checkpoint().arrays["step"]
        >= read_log("rank0")[-2]["step"]
    )


@pytest.mark.parametrize("module", ["typer", "numpy", "jaxlib", "optax"])
def test_interrupt_during_start_up_gives_no_traceback(train, module):
    process = train(PYTHONPROFILEIMPORTTIME="1")
    assert any(f" {module}." in line for line in iter(process.stderr.readline, ""))
    process.send_signal(signal.SIGINT)
    status, _, err = wait_for_exit(process)
    assert (status, "Traceback" in err) == (130, False), err


def test_latin_1_paths_and_an_ascii_terminal_work(small_dataset):
    directory = Path(os.fsdecode(b"caf\xe9"))
    directory.mkdir()
    shutil.copy(small_dataset, directory / "images.npy")
    Path("quick.toml").write_text(QUICK_TOML)
    arguments = (
        "--config",
        "quick.toml",
        "--data",
        directory / "images.npy",
        "--out",
        directory / "λ",
    )
    status, out, err = wait_for_exit(start_command("train", *arguments, PYTHONIOENCODING="ascii"))
    assert status == 0, err
    assert "\\u03bb" in out
    assert ganntk.sample(directory / "λ", count=2).count == 2


def test_truncated_cache_entry_is_replaced_and_the_users_cache_options_win(train, tmp_path):
    environment = {
        "GANNTK_CACHE": str(tmp_path / "cache"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "900",
    }
    assert wait_for_exit(train("--steps", 1, **environment))[0] == 0
    assert not list(tmp_path.glob("cache/compiled/*-cache"))
    del environment["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"]
    assert wait_for_exit(train("--steps", 1, **environment))[0] == 0
    (entry,) = tmp_path.glob("cache/compiled/*apply_steps*-cache")
    entry.write_bytes(entry.read_bytes()[:100])
    status, _, err = wait_for_exit(train("--steps", 1, **environment))
    assert (status, "Warning" in err) == (0, False), err
    assert entry.stat().st_size > 100
