"""The signals that stop a command: Ctrl-C, a scheduler's SIGTERM, and a closed terminal."""

import contextlib
import os
import signal
from collections.abc import Callable
from typing import Any, NoReturn

INTERRUPTED = 130
STOP_SIGNALS = [getattr(signal, x) for x in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, x)]


def install_handler(handler: Callable[..., object]) -> dict[int, Any]:
    """Returns the previous handlers. Under `nohup`, SIGHUP stays ignored."""
    return {
        number: signal.signal(number, handler)
        for number in STOP_SIGNALS
        if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN
    }


def exit_at_once(*_: object) -> NoReturn:
    with contextlib.suppress(OSError):
        os.write(2, b"interrupted\n")
    os._exit(INTERRUPTED)
