"""The paper's kind of table: distance and AM-SSIM by training set size, for its recipe and ours.

By default it runs on the bundled clothes, with 64 images and a twentieth of the paper's steps.
--full runs the paper's size on MNIST and CIFAR-10 horses, which it downloads, and on CelebA if
--celeba names a copy. A repeated command continues where the last one stopped.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

import ganntk
from ganntk.cli.terminal import run_command
from ganntk.config.files import load_settings
from ganntk.data.named import BUNDLED
from ganntk.reporting.markdown import format_markdown_table

SMALL_COUNT, SMALL_STEPS = 64, 5000
SMALL_HELD_OUT = 564  # the real column takes SMALL_COUNT of them, which leaves 500 to compare with
COLUMNS = {
    "step": ("steps", ",.0f"),
    "frechet": ("DINOv2 Fréchet", ".0f±"),
    "pixel_frechet": ("pixel Fréchet", ".1f±"),
    "resnet_relative_kid": ("relative KID", "z.2f±"),
    "am_ssim": ("AM-SSIM", ".3f±"),
    "copy_rate": ("copy rate", ".0%"),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="the paper's data, count and steps")
    parser.add_argument("--celeba", metavar="SOURCE", help="with --full, also run on this CelebA")
    parser.add_argument("--sizes", type=int, nargs="+", default=[64, 128, 256], metavar="N")
    parser.add_argument("--steps", type=int, help="for both recipes, in place of their own")
    parser.add_argument("--count", type=int, help="images in each run")
    parser.add_argument("--seeds", default="0", help="such as 0-2")
    parser.add_argument("--weights", metavar="DIR", help="as for ganntk evaluate")
    parser.add_argument("--out", type=Path, help="default: outputs/reproduce or reproduce-full")
    arguments = parser.parse_args()
    if arguments.celeba and not arguments.full:
        parser.error("--celeba needs --full")
    return arguments


def list_experiments(arguments: argparse.Namespace) -> list[tuple[str, str, dict[str, Any]]]:
    """The name of each data set, its preset, and the arguments of its sweeps."""
    if not arguments.full:
        held_out, training = np.split(np.load(BUNDLED)["images"], [SMALL_HELD_OUT])
        return [("clothes", "authors-mnist", {"data": training, "held_out": held_out})]
    experiments = [(name, f"authors-{name}", {}) for name in ("mnist", "cifar10")]
    if arguments.celeba:
        experiments.append(("celeba", "authors-celeba", {"data": arguments.celeba}))
    return experiments


def select_data_settings(preset: str) -> dict[str, Any]:
    """Those that choose the preset's images, so that the default recipe trains on the same."""
    data = load_settings(preset, {}).data
    return {
        f"data.{x}": getattr(data, x) for x in ("source", "size", "classes", "attributes", "seed")
    }


def main() -> None:
    arguments = parse_arguments()
    out = arguments.out or Path("outputs", "reproduce-full" if arguments.full else "reproduce")
    groups: dict[tuple[str, ...], list[dict[str, Any]]] = {}
    with run_command() as terminal:
        for name, preset, sources in list_experiments(arguments):
            paper = load_settings(preset, {}).train
            count, steps = (
                (paper.count, paper.steps) if arguments.full else (SMALL_COUNT, SMALL_STEPS)
            )
            for recipe, config, own_steps in (("paper", preset, steps), ("default", None, None)):
                result = ganntk.sweep(
                    config,
                    out=out / f"{name}-{recipe}",
                    grid={"data.limit": arguments.sizes},
                    seeds=arguments.seeds,
                    count=arguments.count or count,
                    steps=arguments.steps or own_steps,
                    overrides=select_data_settings(preset),
                    evaluate=True,
                    weights=arguments.weights,
                    progress=terminal,
                    **sources,
                )
                result.check_failures()
                for row in result.rows:
                    groups.setdefault((name, str(row["data.limit"]), recipe), []).append(row)
        ordered = dict(sorted(groups.items(), key=lambda item: (item[0][0], int(item[0][1]))))
        print(format_markdown_table(("data", "n", "recipe"), COLUMNS, ordered))


if __name__ == "__main__":
    main()
