import sys
from pathlib import Path
from typing import Annotated

import typer

from gpuwarden.cli.options import with_settings
from gpuwarden.session import learn as session
from gpuwarden.session.live import SensorOptions


@with_settings
def learn(
    options: session.LearnOptions,
    sensing: SensorOptions,
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[FILE]... [-- COMMAND...]", show_default=False)
    ] = None,
) -> None:
    """Learn what each image normally does, as a profile for --profile.

    A FILE is a capture, a log, or a profile to add to. Running a COMMAND needs root.
    """
    # The parser keeps no trace of where '--' stood.
    command = sys.argv[sys.argv.index("--") + 1 :] if "--" in sys.argv else []
    files = (words or [])[: len(words or []) - len(command)]
    raise typer.Exit(session.learn([Path(file) for file in files], command, options, sensing))
