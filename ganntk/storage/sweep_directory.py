"""The files of a sweep, and its record of what each run was asked to do."""

import json
from collections.abc import Generator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ganntk.config.files import format_value
from ganntk.config.settings import Settings
from ganntk.errors import InputError
from ganntk.storage import outputs
from ganntk.storage.atomic import write_json
from ganntk.storage.run_directory import RunDirectory

MANIFEST, RESULTS_CSV, RESULTS_LATEX = "sweep.json", "results.csv", "results.tex"


@dataclass(frozen=True)
class SweepDirectory:
    """The manifest holds each run's unresolved settings, and the key of its evaluation."""

    path: Path

    @property
    def is_started(self) -> bool:
        return (self.path / MANIFEST).is_file()

    @contextmanager
    def open(self, requested: Mapping[str, Settings]) -> Generator[None]:
        """Lock the directory, and record the settings of each run by its name."""
        if not self.is_started:
            if (self.path / outputs.CONFIG).exists():
                raise InputError(f"{self.path} holds a run, not a sweep", "choose another `out`")
            outputs.check_empty(self.path)
        with RunDirectory(outputs.create_output_directory(self.path)).lock():
            manifest = self._read_manifest()
            for name, settings in requested.items():
                values = json.loads(json.dumps(settings.flatten()))
                if (self.path / name / outputs.CONFIG).exists():
                    self._check_unchanged(name, manifest.get(name), values)
                else:
                    manifest[name] = {"settings": values}
            write_json(self.path / MANIFEST, manifest)
            yield

    def get_evaluation_key(self, name: str) -> Any:
        return self._read_manifest()[name].get("evaluation")

    def set_evaluation_key(self, name: str, key: Any) -> None:
        manifest = self._read_manifest()
        manifest[name]["evaluation"] = key
        write_json(self.path / MANIFEST, manifest)

    def _check_unchanged(
        self, name: str, record: Mapping[str, Any] | None, values: Mapping[str, Any]
    ) -> None:
        if record is None:
            raise InputError(
                f"{self.path / name} is not a run of this sweep", "move it, or choose another `out`"
            )
        for key, before in record["settings"].items():
            if (after := values.get(key, before)) != before:
                raise InputError(
                    f"{self.path / name} was trained with {key} = {format_value(before)}, "
                    f"and this sweep asks for {format_value(after)}",
                    "repeat the earlier settings, or choose another `out`",
                )

    def _read_manifest(self) -> dict[str, dict[str, Any]]:
        if not self.is_started:
            return {}
        try:
            manifest = json.loads((self.path / MANIFEST).read_bytes())
            return {name: x | {"settings": dict(x["settings"])} for name, x in manifest.items()}
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{self.path / MANIFEST} is damaged, or ganntk did not write it",
                "restore it from a backup, or choose another `out`",
            ) from error
