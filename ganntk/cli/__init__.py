"""The command line: parse, call, print. Nothing heavy is imported until a command runs."""

import io
import os
import sys

from ganntk.cli.signals import INTERRUPTED, exit_at_once, install_handler


def main() -> None:
    # An interrupted import of an extension module can crash, and there is nothing to save yet.
    install_handler(exit_at_once)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    from ganntk.cli.commands import app

    try:
        app(prog_name="ganntk")
    except SystemExit as request:
        jax = sys.modules.get("jax")
        is_failed_cluster = request.code and jax is not None and jax.distributed.is_initialized()
        # A normal exit waits for a running compilation, or at a barrier for dead processes.
        if isinstance(request.code, int) and (request.code == INTERRUPTED or is_failed_cluster):
            sys.stdout.flush()
            os._exit(request.code)
        raise
