"""Progress reporting. The command line draws bars; Python calls are silent by default."""

from collections.abc import Callable, Generator
from contextlib import contextmanager

type Update = Callable[[int, str], None]  # the completed amount, and the text to show beside it


class Progress:
    """Receives messages and progress, and ignores them. Subclass it to display them.

    Example:
        >>> import ganntk
        >>> class Printer(ganntk.Progress):
        ...     def say(self, text):
        ...         print(text)
        >>> Printer().say("device: 2 x CPU")
        device: 2 x CPU
    """

    def say(self, text: str) -> None:
        """Receive a message for the user."""

    @contextmanager
    def task(self, label: str, total: int, unit: str, done: int = 0) -> Generator[Update]:
        """Enclose a task of `total` units, of which `done` are complete already.

        Yields:
            A function that receives the completed amount and a status text.
        """
        yield lambda done, status: None


SILENT = Progress()
