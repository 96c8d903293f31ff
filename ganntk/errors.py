"""Failures that a user can act on. The command line prints them without a traceback.

Messages name the parameters of the Python API, in backticks. The command line rewrites them as
flags: `count` becomes --count, and `resume='run'` becomes --resume run.
"""

import difflib
from collections.abc import Iterable


class GanntkError(Exception):
    """A failure with a known cause.

    Attributes:
        message: What went wrong.
        hint: How to fix it, or None.

    Example:
        >>> import ganntk
        >>> print(ganntk.GanntkError("out of memory", "lower train.count"))
        out of memory
        hint: lower train.count
    """

    exit_status = 1

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\nhint: {self.hint}" if self.hint else self.message


class InputError(GanntkError, ValueError):
    """A setting, file or argument that cannot be used. It is also a `ValueError`.

    Example:
        >>> import ganntk
        >>> try:
        ...     ganntk.train(overrides={"train.step": 5})
        ... except ganntk.InputError as error:
        ...     print(error.hint)
        did you mean train.steps?
    """

    exit_status = 2


def find_closest_name(name: str, valid_names: Iterable[str]) -> str:
    """The entry of `valid_names` that is spelled most like `name`."""
    return difflib.get_close_matches(name.lower(), list(valid_names), n=1, cutoff=0)[0]


def format_argument(parameter: str, value: object) -> str:
    """A keyword argument for an error message."""
    return f"`{parameter}={str(value)!r}`"
