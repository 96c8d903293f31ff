"""Settings from and to TOML. Overrides beat the file, which beats the defaults."""

import json
import os
import re
import tomllib
import urllib.parse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ganntk.config.check import check_settings
from ganntk.config.data import DATA_NAMES
from ganntk.config.migrations import migrate_config
from ganntk.config.settings import ARRAY_SOURCE, Settings
from ganntk.errors import InputError, find_closest_name

_PACKAGE = Path(__file__).parent.parent
# The wheel carries the presets inside the package; a checkout has them beside it.
PRESETS = next(p for p in (_PACKAGE / "configs", _PACKAGE.parent / "configs") if p.is_dir())
# TOML is UTF-8, so a path in another encoding is stored as a percent-encoded URI.
FILE_URI = "file://"


def load_settings(config: str | Path | None, overrides: Mapping[str, Any]) -> Settings:
    """`config` is a preset's name or a file. `overrides` has dotted keys; None means not given."""
    return check_settings(load_tree(config, overrides), Settings)


def load_tree(config: str | Path | None, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The tables of `config` with `overrides` applied, not yet validated."""
    tree: dict[str, Any] = {}
    if config is not None:
        path = _find_config(config)
        tree = migrate_config(_read_toml(path))
        if isinstance(data := tree.get("data"), dict) and "source" in data:
            data["source"] = locate_source(data["source"], path.parent)
    for key, value in overrides.items():
        if value is None:
            continue
        value = locate_source(value, Path()) if key == "data.source" else value
        section, dot, name = key.partition(".")
        if not dot:
            tree[key] = value
        elif isinstance(table := tree.setdefault(section, {}), dict):
            table[name] = value
    return tree


def locate_source(source: Any, base_directory: Path) -> Any:
    """An absolute path, unless `source` is a data set's name and no file there has that name."""
    if not isinstance(source, str | Path) or source in ("", ARRAY_SOURCE):
        return source
    if str(source).startswith(FILE_URI):
        return os.fsdecode(urllib.parse.unquote_to_bytes(str(source).removeprefix(FILE_URI)))
    path = base_directory / Path(source).expanduser()
    return source if source in DATA_NAMES and not path.exists() else str(path.absolute())


def parse_override(text: str) -> tuple[str, Any]:
    """KEY=VALUE, where the value is TOML or else plain text."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise InputError(f"`overrides` {text} has no value", "write KEY=VALUE: train.steps=500")
    try:
        literal = value.lower() if value.lower() in ("true", "false") else value
        return key, tomllib.loads(f"value = {literal}")["value"]
    except tomllib.TOMLDecodeError as error:
        if value.startswith(("[", "{")) and key != "data.source":
            raise InputError(f"`overrides` {key}: {value} is not a TOML list: {error}") from None
        return key, value


def _find_config(config: str | Path) -> Path:
    presets = {path.stem: path for path in PRESETS.glob("*.toml")}
    path = Path(config).expanduser()
    if path.is_file():
        return path
    if str(config) in presets:
        return presets[str(config)]
    raise InputError(
        f"{config} is neither a file nor a preset",
        f"did you mean {find_closest_name(path.stem, presets)}? "
        f"The presets are {', '.join(sorted(presets))}",
    )


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text", "save it again as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path} is not valid TOML: {error}",
            "text needs straight quotes, and a Windows path single ones: source = 'C:\\photos'",
        ) from None


def format_settings(settings: Settings) -> str:
    """`settings` as a TOML file."""
    sections = settings.model_dump()
    if re.search("[\ud800-\udfff]", source := settings.data.source):
        sections["data"]["source"] = FILE_URI + urllib.parse.quote(os.fsencode(source))
    return "\n".join(
        f"[{name}]\n" + "".join(f"{key} = {format_value(x)}\n" for key, x in section.items())
        for name, section in sections.items()
    )


def format_value(value: Any) -> str:
    """JSON's scalars are TOML's too, once DEL is escaped. Tables in a list go one to a line."""
    if isinstance(value, dict):
        keys = sorted(value, key=lambda key: (key != "type", key.endswith("variance")))
        return "{" + ", ".join(f"{key} = {format_value(value[key])}" for key in keys) + "}"
    if isinstance(value, list | tuple) and value and isinstance(value[0], dict):
        return "[\n" + "".join(f"    {format_value(item)},\n" for item in value) + "]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
