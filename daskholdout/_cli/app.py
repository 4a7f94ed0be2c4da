"""The `daskholdout` command."""

import pkgutil
import sys
from importlib import import_module
from typing import Annotated

import typer

from daskholdout import __version__
from daskholdout._cli import commands

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    # A traceback with local variables could show holdout sums.
    pretty_exceptions_enable=False,
    epilog="Exit codes: 0 done, 1 failed, 2 usage, 3 budget spent, 4 a gate did not pass.",
)
for module in pkgutil.iter_modules(commands.__path__):
    app.add_typer(import_module(f"{commands.__name__}.{module.name}").app)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """A test set that can be reused without going stale."""


def main() -> None:
    # A console that cannot show a character must not fail a command that has done its work.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    app(prog_name="daskholdout")
