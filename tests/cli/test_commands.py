import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

from ganntk.training.trainer import Trainer
from tests.support import QUICK_TOML, invoke


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "ganntk", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"jax", "numpy", "pydantic"}
    assert "train" in result.stdout


def test_train_sample_and_evaluate(small_dataset):
    Path("quick.toml").write_text(QUICK_TOML)
    trained = invoke(
        "train", "--config", "quick.toml", "--data", small_dataset, "--set", "train.steps=20"
    )
    assert trained.exit_code == 0
    for shown in ("device: ", "steps = 20", "|grad|^2"):
        assert shown in trained.stderr
    assert "outputs/001-quick/images (8)" in trained.stdout
    assert "(3)" in invoke("sample", "--count", 3).stdout
    assert json.loads(invoke("evaluate", "--json", "--weights", "none").stdout)["reals_seen"]


def test_a_shortfall_exits_1(small_dataset, monkeypatch):
    Path("quick.toml").write_text(QUICK_TOML)
    monkeypatch.setattr(Trainer, "get_images", lambda *_: np.load(small_dataset)[:8])
    for result in (
        invoke("train", "--config", "quick.toml", "--data", small_dataset),
        invoke("sample"),
    ):
        assert result.exit_code == 1
        assert "8 left out" in result.stdout
    assert not list(Path().rglob("0000?.png"))


def test_a_dry_run_prints_a_config():
    printed = invoke("train", "--set", "kernel.architecture=fnn", "--dry-run").stdout
    assert tomllib.loads(printed)["discriminator"]["time"] > 0
    assert "GB of memory" in printed


def test_data_shows_and_writes_what_training_would_see():
    result = invoke(
        "data", "fashion-2048", "--set", "data.classes=bag", "--set", "data.limit=5", "--out", "d"
    )
    assert "5 grey images of 28x28, of 2,048" in result.stdout
    assert "Bag (5)" in result.stdout
    assert len(list(Path("d").glob("*.png"))) == 5


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("train --set train.step=3", "did you mean train.steps?"),
        ("train --set oops", "KEY=VALUE"),
        ("train --config theorm", "did you mean theorem?"),
        ("train --data nowhere", "does not exist"),
        ("train --resume nowhere", "is not a run"),
        ("train --device 7", "no such card"),
        ("train --device fast", "must be all, cpu or"),
        ("train --seed -1", "train.seed is -1"),
        ("sample", "no run in outputs/"),
        ("sample --count 0", "--count is 0"),
        ("data fashion-2048 --set data.classes=trousers", "did you mean 'Trouser'?"),
    ],
)
def test_invalid_usage_exits_2_with_its_cause(arguments, expected_message):
    result = invoke(*arguments.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert expected_message in result.stderr
    assert not list(Path().iterdir())


def test_a_card_that_jax_cannot_use_is_pointed_out(small_dataset, tmp_path, monkeypatch):
    (tool := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho NVIDIA Test Card\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr("jax.default_backend", lambda: "cpu")
    Path("quick.toml").write_text(QUICK_TOML)
    result = invoke("train", "--config", "quick.toml", "--data", small_dataset, "--dry-run")
    assert "NVIDIA Test Card, but JAX cannot use it" in result.stderr
