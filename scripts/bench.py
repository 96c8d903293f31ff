"""Time ganntk beside release 0.1.0 and the published recipe, on this machine and in one run.

Each measurement is a process of its own, so that its peak memory is its own. The published recipe
is the whole neural-tangents kernel, `eigh` and autodiff. Release 0.1.0 comes from the git history.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

type Case = dict[str, Any]

ROOT = Path(__file__).resolve().parents[1]
RELEASE_COMMIT = "d4efb9c"
CONV, RELU = {"type": "conv", "size": 3, "stride": 1}, {"type": "relu"}
MNIST = {"preset": "paper-mnist", "shape": (28, 28, 1), "n": 256, "m": 256}
CIFAR = MNIST | {"preset": "paper-cifar10", "shape": (32, 32, 3)}
PRESETS = {
    "paper-mnist": MNIST,
    "paper-cifar10": CIFAR,
    # Fewer images on both sides: the published recipe grows with their square, in time and memory.
    "paper-celeba, n = m = 96": {"preset": "paper-celeba", "shape": (64, 64, 3), "n": 96, "m": 96},
    "fnn": MNIST | {"architecture": "fnn"},
}
DEEP = [CONV | {"stride": 2}, RELU] * 4 + [{"type": "dense"}, RELU] * 12
SHAPES = {
    "cnn-cifar10 at 37x51, n = m = 96": CIFAR | {"shape": (37, 51, 3), "n": 96, "m": 96},
    "cnn-mnist, n = 100, m = 33": MNIST | {"n": 100, "m": 33},
    "two 3x3 stride-1 convs, n = m = 64": MNIST
    | {"architecture": [CONV, RELU] * 2, "n": 64, "m": 64},
    "16 layers, n = m = 96": MNIST | {"architecture": DEEP, "n": 96, "m": 96},
}
RANDOM_BATCHES = ["--set", "neighbours.count=0"]
GROUPS = ("presets", "shapes", "demo", "photos", "startup", "large", "loading")


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_gigabytes: float
    stdout: str


def run_python(source: Path, *arguments: Any, cache: Path) -> Measurement:
    """With the package in `source`. `cache` holds the compiled programs and the embeddings."""
    environment = os.environ | {"GANNTK_CACHE": str(cache)}
    environment["PYTHONPATH"] = os.pathsep.join([str(source), os.environ.get("PYTHONPATH", "")])
    command, start = [sys.executable, *map(str, arguments)], time.perf_counter()
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        process = subprocess.Popen(command, env=environment, stdout=stdout, stderr=stderr)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
        for stream in (stdout, stderr):
            stream.seek(0)
        if process.returncode:
            sys.exit(f"{' '.join(command)} failed:\n{stderr.read()}")
        unit = 1 if sys.platform == "darwin" else 1024
        return Measurement(seconds, usage.ru_maxrss * unit / 1e9, stdout.read())


def print_row(label: str, *cells: str) -> None:
    print(f"{label:<42}" + "".join(f"{cell:>22}" for cell in cells), flush=True)


def create_directory() -> Path:
    return Path(tempfile.mkdtemp(dir=Path.cwd()))


def compare_steps(
    cases: dict[str, Case], release: Path | None, sides: list[str], log_every: int
) -> None:
    def measure(source: Path, side: str, case: Case) -> tuple[float, float]:
        case_json = json.dumps(case | {"log_every": log_every})
        result = run_python(
            source, ROOT / "scripts/bench_step.py", side, case_json, cache=create_directory()
        )
        return json.loads(result.stdout), result.peak_gigabytes

    others = [*([("0.1.0", release, "train")] if release else []), *((x, ROOT, x) for x in sides)]
    print_row(
        "a step, and its ratio to ganntk train", "ganntk train", *(name for name, _, _ in others)
    )
    for name, case in cases.items():
        seconds, peak = measure(ROOT, "train", case)
        times = [measure(source, side, case)[0] for _, source, side in others]
        cells = (f"{x * 1e3:,.1f} ms, {x / seconds:.1f}x" for x in times)
        print_row(name, f"{seconds * 1e3:,.2f} ms, {peak:.2f} GB", *cells)


def run_train(source: Path, flags: list[Any], cache: Path) -> tuple[Measurement, float]:
    """The whole command, and the seconds from its start to the end of its first step."""
    run, start = create_directory(), time.time()
    result = run_python(source, "-m", "ganntk", "train", *flags, "--out", run, cache=cache)
    first = json.loads((run / "metrics.jsonl").read_text().splitlines()[0])
    summary_path = run / "summary.json"
    # The log counts from the call of `train`, and the summary was written at its own last second.
    offset = summary_path.stat().st_mtime - start - json.loads(summary_path.read_text())["seconds"]
    return result, offset + first["seconds"]


def compare_commands(
    label: str, release: Path | None, flags: list[Any], variants: dict[str, list[str]]
) -> None:
    """Each with empty caches. A variant's flags are for this release alone."""
    print_row(label, "whole command", "first step", "peak memory", "0.1.0 / this")
    runs = [("0.1.0", release, [])] if release else []
    baseline = None
    for name, source, extra in [*runs, *((name, ROOT, x) for name, x in variants.items())]:
        result, first_step = run_train(source, [*flags, *extra], create_directory())
        baseline = result.seconds if source == release else baseline
        ratio = f"{baseline / result.seconds:.2f}x" if baseline else ""
        print_row(
            f"  {name}",
            f"{result.seconds:.1f} s",
            f"{first_step:.1f} s",
            f"{result.peak_gigabytes:.2f} GB",
            ratio,
        )


def compare_startup(release: Path | None) -> None:
    np.save("digits.npy", np.random.default_rng(0).integers(0, 256, (256, 28, 28), np.uint8))
    paper = ["--config", "paper-mnist", "--data", "digits.npy"]
    cases = [
        ("default", ROOT, []),
        ("random batches", ROOT, RANDOM_BATCHES),
        ("paper-mnist", ROOT, paper),
    ]
    cases += (
        [("0.1.0, default", release, []), ("0.1.0, paper-mnist", release, paper)] if release else []
    )
    print_row("from the command to its first step", "cold", "warm")
    for name, source, flags in cases:
        # The default's trial descents take as many steps as its run does.
        cache, steps = create_directory(), [] if name == "default" else ["--steps", 20]
        print_row(
            f"  {name}", *(f"{run_train(source, flags + steps, cache)[1]:.1f} s" for _ in range(2))
        )


def compare_large_inputs(release: Path | None) -> None:
    rng = np.random.default_rng(0)
    np.save("digits.npy", rng.integers(0, 256, (2560, 28, 28), np.uint8))
    flags = ["--config", "paper-mnist", "--data", "digits.npy", "--set", "data.limit=2560"]
    compare_commands(
        "paper-mnist, n = m = 2,560, 2 steps",
        release,
        [*flags, "--count", 2560, "--steps", 2],
        {"this": []},
    )
    np.save("tiny.npy", rng.integers(0, 256, (600_000, 8, 8), np.uint8))
    compare_commands("600,000 images of 8x8", release, ["--data", "tiny.npy"], {"default": []})


def compare_loading() -> None:
    from ganntk.config.data import DataSettings
    from ganntk.data import load_dataset

    Path("jpegs").mkdir()
    for i, pixels in enumerate(
        np.random.default_rng(0).integers(0, 256, (100, 24, 32, 3), np.uint8)
    ):
        Image.fromarray(pixels).resize((500, 375), Image.Resampling.BICUBIC).save(f"jpegs/{i}.jpg")
        for copy in range(99):
            os.link(f"jpegs/{i}.jpg", f"jpegs/{i}-{copy}.jpg")
    start = time.perf_counter()
    for path in Path("jpegs").iterdir():
        with Image.open(path) as image:
            np.asarray(ImageOps.fit(image.convert("RGB"), (64, 64)))
    plain, start = time.perf_counter() - start, time.perf_counter()
    load_dataset(DataSettings(source="jpegs"))
    ours = time.perf_counter() - start
    print_row(
        "10,000 JPEGs of 500x375",
        f"{ours:.1f} s",
        f"plain loop {plain:.1f} s",
        f"{plain / ours:.1f}x",
    )


def extract_release() -> Path | None:
    """None outside a clone that has its commit."""
    command = ["git", "-C", str(ROOT), "archive", "--output", str(Path("release.tar").resolve())]
    if (
        not shutil.which("git")
        or subprocess.run([*command, RELEASE_COMMIT], check=False).returncode
    ):
        return None
    shutil.unpack_archive("release.tar", directory := create_directory(), filter="data")
    return directory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", choices=[*GROUPS, "all"], help="default: presets")
    parser.add_argument("--data", type=lambda x: Path(x).resolve(), help="images for `photos`")
    parser.add_argument("--log-every", type=int, default=4, help="the presets' 100 suits a GPU")
    parser.add_argument(
        "--sides",
        nargs="*",
        default=["published"],
        choices=["published", "rows", "loss"],
        help="what a step is compared with: rows is neural-tangents on the rows of Z alone",
    )
    arguments = parser.parse_args()
    groups = arguments.groups or ["presets"]
    if "photos" in groups and not arguments.data:
        parser.error("photos needs --data")
    groups = [x for x in GROUPS if x != "photos" or arguments.data] if "all" in groups else groups
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        release, variants = extract_release(), {"default": [], "random batches": RANDOM_BATCHES}
        benchmarks = {
            "presets": lambda: compare_steps(
                PRESETS, release, arguments.sides, arguments.log_every
            ),
            "shapes": lambda: compare_steps(SHAPES, release, arguments.sides, arguments.log_every),
            "demo": lambda: compare_commands("the demo", release, [], variants),
            "photos": lambda: compare_commands(
                str(arguments.data.name), release, ["--data", arguments.data], variants
            ),
            "startup": lambda: compare_startup(release),
            "large": lambda: compare_large_inputs(release),
            "loading": compare_loading,
        }
        for group in groups:
            benchmarks[group]()
            print()


if __name__ == "__main__":
    main()
