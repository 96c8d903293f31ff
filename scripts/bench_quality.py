"""The manual's quality table: train several seeds on a source, and score them on held-out images.

The held-out images are --held-out, or else the source's validation or test split, or else those
that --train leaves out. With none of these, a third of the source is held out, up to 1,000 images.
Give the same --out again to continue an interrupted benchmark.
"""

import argparse
from pathlib import Path
from typing import Any

import ganntk
from ganntk.api.evaluation_inputs import MAX_REALS, MIN_IMAGES
from ganntk.cli.options import parse_overrides
from ganntk.cli.terminal import run_command
from ganntk.config.files import load_settings
from ganntk.data import load_dataset
from ganntk.reporting.markdown import QUALITY_COLUMNS, format_markdown_table
from ganntk.reporting.tables import describe_encoder
from ganntk.storage.outputs import OUTPUTS, create_numbered_directory
from ganntk.storage.run_directory import RunDirectory

COLUMNS = {
    **QUALITY_COLUMNS,
    "chance": ("chance", ".1%"),
    "replaced": ("replaced", ".0%"),
    "seconds": ("seconds", ".0f"),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", metavar="SOURCE", help="any source that ganntk train reads")
    parser.add_argument("--train", type=int, nargs="+", metavar="N", help="a row for each size")
    parser.add_argument("--held-out", metavar="SOURCE")
    parser.add_argument("--seeds", default="0-2")
    parser.add_argument("--config", metavar="NAME|FILE")
    parser.add_argument("--set", action="append", metavar="KEY=VALUE", dest="settings")
    parser.add_argument("--weights", metavar="DIR", help="as for ganntk evaluate")
    parser.add_argument("--out", type=Path, help="default: a new directory in outputs/")
    return parser.parse_args()


def choose_limits(arguments: argparse.Namespace, overrides: dict[str, Any]) -> list[int]:
    """The values of `data.limit`. Each leaves some real images to compare with."""
    data = load_settings(arguments.config, overrides | {"data.limit": "all"}).data
    dataset = load_dataset(data)
    available = len(dataset.images)
    if arguments.held_out or dataset.split.held_out:
        return [min(limit, available) for limit in arguments.train or [available]]
    limits = arguments.train or [available - min(available // 3, MAX_REALS)]
    if available - max(limits) < 2 * MIN_IMAGES:
        raise ganntk.InputError(
            f"training on {max(limits):,} of {available:,} images leaves too few to compare with",
            "lower --train, or give --held-out",
        )
    return limits


def main() -> None:
    arguments = parse_arguments()
    with run_command() as terminal:
        overrides = parse_overrides(arguments.settings) | {"data.source": arguments.data}
        if "data.limit" in overrides:
            raise ganntk.InputError("give the size of the training set as --train, not data.limit")
        limits = choose_limits(arguments, overrides)
        result = ganntk.sweep(
            arguments.config,
            out=arguments.out or create_numbered_directory(OUTPUTS, "quality"),
            grid={"data.limit": limits},
            seeds=arguments.seeds,
            overrides=overrides,
            evaluate=True,
            held_out=arguments.held_out,
            weights=arguments.weights,
            progress=terminal,
        )
        result.check_failures()
        groups: dict[tuple[str, ...], list[dict[str, Any]]] = {}
        encoders = set()
        for row in result.rows:
            evaluation = RunDirectory(result.folder / row["run"]).read_evaluation() or {}
            encoders.add(evaluation["encoder"])
            label = f"{Path(arguments.data).name}, {row['data.limit']:,}"
            groups.setdefault((label,), []).append(
                row
                | {
                    "chance": evaluation["figures"]["real"]["copy_rate"],
                    "replaced": row["copies_found"] / (row["images"] + row["left_out"]),
                }
            )
        print(format_markdown_table(("training set",), COLUMNS, groups))
        for encoder in encoders - {None}:
            print(f"\n{describe_encoder(encoder)}")
        terminal.say(f"report: {result.report}")


if __name__ == "__main__":
    main()
