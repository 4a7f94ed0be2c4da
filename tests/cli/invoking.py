"""Runs the command line in this process."""

from typer.testing import CliRunner

from daskholdout._cli.app import app


def cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
