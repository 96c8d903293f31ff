"""Progress and errors on stderr, and interruption."""

import ast
import contextlib
import re
import shlex
import signal
import sys
import threading
import time
from collections.abc import Generator
from contextlib import contextmanager
from typing import NoReturn

from tqdm import tqdm

from ganntk.cli.signals import INTERRUPTED, install_handler
from ganntk.errors import GanntkError
from ganntk.progress import Progress, Update

LOG_SECONDS = 10  # between plain lines, when stderr is a file
BAR_DELAY_SECONDS = 1  # a task other than descent that ends sooner shows no bar
SAVE_SECONDS = 5  # a second signal within this time does not interrupt the checkpoint
BAR_FORMAT = (
    "{desc} {percentage:3.0f}% |{bar}| {n_fmt}/{total_fmt} [{elapsed}<{remaining}]{postfix}"
)
# The parameters of the Python API that are flags, and the flags that are spelled differently.
FLAG_PARAMETERS = (
    *("allow_copies", "classes", "config", "coordinator", "count", "data", "device", "held_out"),
    *("interpolate", "out", "overrides", "processes", "rank", "resume", "seed", "seeds", "step"),
    *("grid", "init", "mask", "size", "steps", "strength", "weights"),
)
RENAMED_FLAGS = {"classes": "class", "overrides": "set"}
PARAMETER = re.compile(
    rf"""`({"|".join(FLAG_PARAMETERS)})(?:=('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"))?`"""
)

# tqdm's default is a multiprocessing lock, which an immediate exit would report as leaked.
tqdm.set_lock(threading.RLock())


def to_flags(message: str) -> str:
    """`message`, with each parameter of the Python API written as its flag."""

    def format_flag(match: re.Match[str]) -> str:
        flag = "--" + RENAMED_FLAGS.get(match[1], match[1]).replace("_", "-")
        return f"{flag} {shlex.quote(ast.literal_eval(match[2]))}" if match[2] else flag

    return PARAMETER.sub(format_flag, message)


class Terminal(Progress):
    def __init__(self) -> None:
        self.interrupt_time: float | None = None

    def say(self, text: str) -> None:
        self._check_interrupt()
        tqdm.write(to_flags(text), file=sys.stderr)

    def interrupt(self, *_: object) -> None:
        if self.interrupt_time is None or time.monotonic() - self.interrupt_time > SAVE_SECONDS:
            self.interrupt_time = time.monotonic()
            raise KeyboardInterrupt

    def _check_interrupt(self) -> None:
        """Python discards a KeyboardInterrupt that is raised in a destructor."""
        if self.interrupt_time is not None:
            raise KeyboardInterrupt

    @contextmanager
    def task(self, label: str, total: int, unit: str, done: int = 0) -> Generator[Update]:
        is_terminal, initial = sys.stderr.isatty(), done
        start_time = last_line_time = time.monotonic()
        bar = tqdm(
            desc=label,
            total=total,
            initial=done,
            unit_scale=unit == "B",
            bar_format=BAR_FORMAT,
            dynamic_ncols=True,
            delay=0 if unit == "step" else BAR_DELAY_SECONDS,
            disable=not is_terminal,
        )

        def update(done: int, status: str) -> None:
            nonlocal last_line_time
            self._check_interrupt()
            now = time.monotonic()
            is_due = now - last_line_time > max(LOG_SECONDS, (now - start_time) / 5)
            if is_terminal:
                bar.set_postfix_str(status, refresh=False)
                bar.update(done - bar.n)
            elif is_due or (done == total and status):
                last_line_time, line_format = now, BAR_FORMAT.replace(" |{bar}|", "")
                self.say(
                    tqdm.format_meter(
                        done, total, now - start_time, prefix=label, initial=initial,
                        postfix=status, bar_format=line_format,
                    )
                )  # fmt: skip

        with bar:
            yield update


@contextmanager
def run_command() -> Generator[Terminal]:
    """Enclose a command's body: a stop signal acts as Ctrl-C, and known errors become messages."""
    terminal, report_unraisable = Terminal(), sys.unraisablehook
    sys.unraisablehook = lambda x: None if x.exc_type is KeyboardInterrupt else report_unraisable(x)
    previous_handlers = install_handler(terminal.interrupt)
    try:
        yield terminal
    except (KeyboardInterrupt, Exception) as error:
        # A library may wrap the interruption in an exception of its own, such as ImportError.
        if isinstance(error, KeyboardInterrupt) or terminal.interrupt_time is not None:
            _exit_with("interrupted", error, INTERRUPTED)
        if isinstance(error, GanntkError):
            _exit_with(f"error: {error}", error, error.exit_status)
        if not isinstance(error, OSError):
            raise
        location = f"{error.filename}: " if error.filename else ""
        is_bad_path = isinstance(error, FileNotFoundError | NotADirectoryError | FileExistsError)
        _exit_with(f"error: {location}{error.strerror or error}", error, 2 if is_bad_path else 1)
    finally:
        sys.unraisablehook = report_unraisable
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def _exit_with(message: str, error: BaseException, status: int) -> NoReturn:
    with contextlib.suppress(OSError):  # after SIGHUP there is no terminal
        lines = "\n".join([message, *getattr(error, "__notes__", ())])
        print(to_flags(lines), file=sys.stderr, flush=True)
    raise SystemExit(status)
