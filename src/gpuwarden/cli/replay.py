from pathlib import Path
from typing import Annotated

import typer

from gpuwarden.cli.options import with_settings
from gpuwarden.session import replay as session
from gpuwarden.session.analysis import Options


@with_settings
def replay(
    file: Annotated[Path, typer.Argument(metavar="FILE", readable=False, show_default=False)],
    options: Options,
) -> None:
    """Analyse a capture, or a strace, ioctl or kernel log.

    The file may be gzipped, and its format is detected. Needs neither root nor a GPU.
    """
    raise typer.Exit(session.replay(file, options))
