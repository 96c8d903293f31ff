"""Compare ganntk with lightweight-gan at the same wall time, and at five times as much.

    python scripts/compare_gan.py train SOURCE --python GAN_PYTHON --out DIR
    python scripts/compare_gan.py score DIR --held-out SOURCE

`train` needs no held-out images and scores nothing, so it can run on a GPU host with no network.
`score` reads only DIR/*.npy and DIR/*.json, on any machine. A repeated `train` continues.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import ganntk
from ganntk.cli.options import parse_overrides
from ganntk.cli.terminal import run_command
from ganntk.config.files import load_settings
from ganntk.data import load_dataset
from ganntk.reporting.markdown import QUALITY_COLUMNS, format_markdown_table
from ganntk.reporting.tables import describe_encoder
from ganntk.storage import outputs
from ganntk.storage.atomic import write_json
from ganntk.storage.grids import build_grid
from ganntk.storage.image_files import write_images, write_png
from ganntk.storage.run_directory import RunDirectory

WORKER = Path(__file__).with_name("train_lightweight_gan.py")
MANIFEST, TRAINING = "comparison.json", "training.npy"
GAN_SIZES = [2**power for power in range(5, 11)]
GAN_IMAGE_COUNT = 256
COLUMNS = {"seconds": ("seconds", ".0f"), "steps": ("steps", ",.0f"), **QUALITY_COLUMNS}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(dest="command", required=True)
    train = commands.add_parser("train", help="train both, and save their images")
    train.add_argument("data", metavar="SOURCE")
    train.add_argument("--python", required=True, help="the interpreter that has lightweight-gan")
    train.add_argument("--out", type=Path, required=True)
    train.add_argument("--size", type=int, default=64, choices=GAN_SIZES)
    train.add_argument("--seeds", type=int, nargs="+", default=[0])
    train.add_argument(
        "--multiples", type=float, nargs="+", default=[1, 5], help="of ganntk's time"
    )
    train.add_argument("--config", metavar="NAME|FILE", help="for ganntk")
    train.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", dest="settings")
    train.add_argument(
        "--gan-set", action="append", default=[], metavar="KEY=VALUE", help="such as batch_size=32"
    )
    train.add_argument(
        "--pause-after", type=float, metavar="SECONDS", help="save the GAN and stop, in a short job"
    )
    score = commands.add_parser("score", help="evaluate the saved images")
    score.add_argument("directory", type=Path, metavar="DIR")
    score.add_argument("--held-out", required=True, metavar="SOURCE")
    score.add_argument("--weights", metavar="DIR", help="as for ganntk evaluate")
    return parser.parse_args()


def run_program(name: str, command: list[Any]) -> None:
    if status := subprocess.run([str(part) for part in command], check=False).returncode:
        raise ganntk.GanntkError(f"{name} exited with status {status}")


def prepare_directory(arguments: argparse.Namespace) -> np.ndarray:
    """Save and return the training images. A directory holds one comparison."""
    overrides = parse_overrides(arguments.settings)
    overrides |= {"data.source": arguments.data, "data.size": arguments.size}
    dataset = load_dataset(load_settings(arguments.config, overrides).data)
    manifest = {x: getattr(arguments, x) for x in ("config", "settings", "gan_set", "multiples")}
    manifest["images"] = dataset.fingerprint
    path = arguments.out / MANIFEST
    if not path.exists():
        outputs.check_empty(arguments.out)
        write_json(outputs.create_output_directory(arguments.out) / MANIFEST, manifest)
    elif json.loads(path.read_text()) != manifest:
        raise ganntk.InputError(f"{path} records other images or settings", "choose another `out`")
    np.save(arguments.out / TRAINING, dataset.images)
    return dataset.images


def train_ganntk(arguments: argparse.Namespace, seed: int) -> float:
    """The wall time of the whole command, in a process of its own, which then frees the GPU."""
    stem = arguments.out / f"ganntk-seed{seed}"
    if not stem.with_suffix(".json").exists():
        run = RunDirectory(outputs.create_numbered_directory(arguments.out, "ganntk"))
        command = [sys.executable, "-m", "ganntk", "train", "--data", arguments.data]
        command += ["--seed", seed, "--out", run.path]
        command += ["--config", arguments.config] if arguments.config else []
        command += [f"--set={x}" for x in (*arguments.settings, f"data.size={arguments.size}")]
        start_time = time.monotonic()
        run_program("ganntk", command)
        seconds, summary = time.monotonic() - start_time, run.read_summary() or {}
        keys = {"data.source": run.images_path, "data.size": arguments.size}
        np.save(stem.with_suffix(".npy"), load_dataset(load_settings(None, keys).data).images)
        record = {"method": "ganntk", "multiple": 1, "seconds": seconds, "steps": summary["step"]}
        record |= {key: summary.get(key) for key in ("device", "encoder")}
        write_json(stem.with_suffix(".json"), record)
    return json.loads(stem.with_suffix(".json").read_text())["seconds"]


def train_both(arguments: argparse.Namespace) -> None:
    pause_time = time.time() + (arguments.pause_after or 10**9)
    if not shutil.which(arguments.python):
        raise ganntk.InputError(f"--python {arguments.python} is not a program")
    run_program("lightweight-gan", [arguments.python, WORKER, "--check"])
    gan_settings, images = parse_overrides(arguments.gan_set), prepare_directory(arguments)
    with tempfile.TemporaryDirectory() as image_directory:
        write_images(Path(image_directory), images)
        for seed in arguments.seeds:
            seconds = train_ganntk(arguments, seed)
            stems = {
                x: arguments.out / f"gan-{x:g}x-seed{seed}" for x in sorted(arguments.multiples)
            }
            job = {
                "images": image_directory,
                "shape": images.shape[1:],
                "seed": seed,
                "settings": gan_settings,
                "count": GAN_IMAGE_COUNT,
                "checkpoint": str(arguments.out / f"gan-seed{seed}.pt"),
                "snapshots": [
                    {"stem": str(stem), "multiple": multiple, "seconds": multiple * seconds}
                    for multiple, stem in stems.items()
                    if not Path(f"{stem}.json").exists()
                ],
                "pause_time": pause_time,
                "start_time": time.time(),
            }
            if job["snapshots"]:
                run_program("lightweight-gan", [arguments.python, WORKER, json.dumps(job)])
            if not all(Path(f"{stem}.json").exists() for stem in stems.values()):
                print("paused: repeat the command to continue")
                return
    print(f"done: score {arguments.out}")


def score_images(arguments: argparse.Namespace, progress: ganntk.Progress) -> None:
    paths = sorted(arguments.directory.glob("*-seed*.json"))
    if not paths:
        raise ganntk.InputError(f"{arguments.directory} holds no images from the train command")
    records = {path: json.loads(path.read_text()) for path in paths}
    groups: dict[tuple[str, ...], list[dict[str, Any]]] = {}
    for path in sorted(paths, key=lambda x: (records[x]["method"], records[x]["multiple"])):
        record, images = records[path], np.load(path.with_suffix(".npy"))
        directory = arguments.directory / "scores" / path.stem
        result = ganntk.evaluate(
            images,
            data=np.load(arguments.directory / TRAINING),
            held_out=arguments.held_out,
            weights=arguments.weights,
            out=directory,
            progress=progress,
        )
        write_png(directory / "grid.png", build_grid(images[:64]))
        labels = (record["method"], f"{record['multiple']:g}×", record["device"])
        groups.setdefault(labels, []).append(record | result["figures"]["generated"])
    print(format_markdown_table(("method", "time", "device"), COLUMNS, groups))
    for encoder in {record.get("encoder") for record in records.values()} - {None}:
        print(f"\nFor ganntk: {describe_encoder(encoder)}")
    for remark in result["remarks"]:
        progress.say(f"note: {remark}")


def main() -> None:
    arguments = parse_arguments()
    with run_command() as terminal:
        if arguments.command == "train":
            train_both(arguments)
        else:
            score_images(arguments, terminal)


if __name__ == "__main__":
    main()
