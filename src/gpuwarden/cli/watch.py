from typing import Annotated, Any

import typer

from gpuwarden.cli.options import ConfigOption, with_flags
from gpuwarden.session import watch as session
from gpuwarden.session.config import GROUPS


@with_flags(*GROUPS)
def watch(
    flags: dict[str, Any],
    config: ConfigOption = None,
    check: Annotated[
        bool, typer.Option("--check", help="Check the settings and rules, and exit. Needs no root.")
    ] = False,
) -> None:
    """Watch the node, or one cgroup, until stopped. Needs root.

    An option such as --store-days is also the variable GPUWARDEN_STORE_DAYS and the key store_days
    of the config, in that order of precedence.
    """
    if check:
        typer.echo(session.check(config, flags))
    else:
        raise typer.Exit(session.watch(config, flags))
