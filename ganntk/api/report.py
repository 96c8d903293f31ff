"""Report: one self-contained page on a run, or on several side by side."""

from pathlib import Path

from ganntk.errors import InputError
from ganntk.reporting.page import PAGE, write_report
from ganntk.storage.outputs import OUTPUTS, create_numbered_directory, parse_output_directory
from ganntk.storage.run_directory import open_run


def report(*runs: str | Path, share: bool = False, out: str | Path | None = None) -> Path:
    """Write an HTML page that needs no network, on a finished or unfinished run.

    Args:
        runs: Run directories. By default, the latest in outputs/. Several are compared.
        share: Leave out every training image and local path, and write report-share.html.
        out: The directory for the page and its plots. By default the run, or a new one for several.

    Returns:
        The path of the page.

    Example:
        >>> import ganntk
        >>> run = ganntk.train("theorem", count=4, steps=2)
        >>> ganntk.report(run.folder, share=True).name
        'report-share.html'
    """
    directories = list({x.path.resolve(): x for x in map(open_run, runs or [None])}.values())
    if out is not None and Path(out).suffix.lower() == ".html":
        raise InputError(f"`out` names the directory for {PAGE} and its plots, not a file")
    output_directory = parse_output_directory(out)
    if output_directory is None and len(directories) > 1:
        output_directory = create_numbered_directory(OUTPUTS, "comparison")
    return write_report(directories, output_directory or directories[0].path, share=share)
