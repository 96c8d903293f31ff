"""The choice of JAX build, and `make setup`, with stand-ins for nvidia-smi and uv."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def write_program(path, body):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(f"#!/bin/sh\n{body}\n")
    Path(path).chmod(0o755)


def install_gpus(driver, *capabilities):
    """An nvidia-smi that fails without a driver, and on compute_cap without capabilities."""
    driver_query = f"echo {driver}" if driver else "echo 'NVIDIA-SMI has failed'; exit 9"
    capability_query = "; ".join(f"echo '{x}'" for x in capabilities) or "exit 2"
    write_program(
        "bin/nvidia-smi",
        f'case "$1" in *driver_version) {driver_query};; *) {capability_query};; esac',
    )


def run_command(*command):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("MAKE", "JAX_BUILD"))}
    environment = inherited | {"PATH": f"{Path('bin').absolute()}:{os.environ['PATH']}"}
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("driver", "capabilities", "expected", "warns"),
    [
        ("580.65.06", ["9.0"], "cuda13", False),
        ("590.1", ["12.0", "7.5"], "cuda13", False),
        ("575.57.08", ["8.6"], "cuda12", False),
        ("580.65.06", ["7.0"], "cuda12", False),
        ("580.65.06", ["8.9", "6.1"], "cuda12", False),
        ("580.65.06", ["8.9", "3.5", "[N/A]"], "cuda13", False),
        ("525.60.13", ["5.2"], "cuda12", False),
        ("535.1", ["5.0"], "", True),
        ("520.61.05", ["8.0"], "", True),
        ("470.256.02", [], "", True),
        (None, [], "", False),
    ],
)
def test_extra_follows_driver_and_compute_capability(driver, capabilities, expected, warns):
    install_gpus(driver, *capabilities)
    result = run_command(sys.executable, "-S", ROOT / "scripts" / "choose_cuda.py")
    assert (result.returncode, result.stdout.strip()) == (0, expected)
    assert ("needs driver 525" in result.stderr) == warns


def test_setup_installs_again_only_when_the_build_changes():
    Path("scripts").mkdir()
    for name in ["Makefile", "pyproject.toml", "constraints.txt", ".python-version"]:
        shutil.copy(ROOT / name, name)
    shutil.copy(ROOT / "scripts" / "choose_cuda.py", "scripts")
    write_program(
        ".tools/bin/uv",
        'if [ "$1" = venv ]; then rm -rf .venv; mkdir .venv; else echo "$@" > install.log; fi',
    )

    def run_setup(*arguments):
        """The extra that was installed, "cpu" for none, or None if nothing was installed."""
        Path("install.log").write_text("")
        result = run_command("make", "setup", f"PYTHON={sys.executable}", *arguments)
        assert result.returncode == 0, result.stderr
        if not (words := Path("install.log").read_text().split()):
            return None
        return words[words.index("--extra") + 1] if "--extra" in words else "cpu"

    install_gpus(None)
    assert [run_setup(), run_setup()] == ["cpu", None]
    install_gpus("570.1", "8.6")
    assert [run_setup(), run_setup()] == ["cuda12", None]
    install_gpus("580.1", "8.6")
    assert [run_setup(), run_setup("JAX_BUILD=cuda12")] == ["cuda13", "cuda12"]
    install_gpus(None)
    assert [run_setup(), run_setup("JAX_BUILD=cpu")] == [None, "cpu"]
    assert "must be cpu, cuda12 or cuda13" in run_command("make", "setup", "JAX_BUILD=11").stderr


def test_extras_are_declared_and_cuda12_keeps_a_cudnn_for_old_gpus():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert {"cuda", "cuda12", "cuda13", "heif", "mpi", "k8s"} <= set(
        project["optional-dependencies"]
    )
    assert "nvidia-cudnn-cu12==9.10." in (ROOT / "constraints.txt").read_text()
