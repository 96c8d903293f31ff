"""The flags that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

SOURCES = "A directory, zip, tar or data file of images, or mnist, fashion-mnist or cifar10."
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Any setting, such as data.size=48. Repeatable."
    ),
]
Device = Annotated[
    str, typer.Option(metavar="WHICH", help="all, cpu, or card numbers such as 0,2.")
]
Config = Annotated[
    str | None,
    typer.Option(
        metavar="NAME|FILE",
        help="A TOML file, or a preset such as best, generator, theorem or paper-mnist.",
    ),
]
Source = Annotated[
    str | None, typer.Option(metavar="SOURCE", help=f"{SOURCES} Default: the bundled clothes.")
]
Weights = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Pretrained networks. Default: download them once."),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def parse_overrides(settings: list[str] | None) -> dict[str, Any]:
    from ganntk.config.files import parse_override

    return dict(map(parse_override, settings or ()))
