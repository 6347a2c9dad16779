import typer

from gpuwarden.sensor import pins


def unpin() -> None:
    """Remove the programs that 'watch --enforce --pin' left in the kernel. Needs root."""
    if pins.remove():
        typer.echo("The pinned programs are removed. A running gpuwarden enforces until it ends.")
    else:
        typer.echo("Nothing is pinned.")
