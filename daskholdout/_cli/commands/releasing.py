"""The command that makes a private release."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from daskholdout._answers import wire
from daskholdout._cli import terminal
from daskholdout._cli.reading import read_queries
from daskholdout._cli.terminal import Json, Scheduler, StudyArgument
from daskholdout.errors import UsageError


def release(
    study: StudyArgument,
    epsilon: Annotated[float, Option(help="The privacy that this release spends.")],
    queries: Annotated[list[str] | None, Argument(help="Shares of rows, in SQL or JSON.")] = None,
    file: Annotated[Path | None, Option(help="A file of such queries.")] = None,
    marginals: Annotated[int | None, Option(help="All tables of so many columns.")] = None,
    method: Annotated[str, Option(help="net, or mwem for a class whose net is too large.")] = "net",
    alpha: Annotated[
        float | None, Option(help="The net's spacing; by default the finest with a guarantee.")
    ] = None,
    beta: Annotated[float, Option(help="The chance that the guarantee fails.")] = 0.05,
    rounds: Annotated[int | None, Option(help="Of MWEM.")] = None,
    output: Annotated[Path | None, Option(help="A .parquet file for the synthetic table.")] = None,
    scheduler: Scheduler = None,
    json: Json = False,
) -> None:
    """Release a synthetic table with differential privacy."""
    with terminal.opened(study, scheduler) as opened:
        if output and output.suffix.lower() != ".parquet":
            raise UsageError(
                f"The synthetic table is written as Parquet, so --output must end in .parquet, not {output}."
            )
        listed = read_queries(queries, file)
        if bool(listed) == (marginals is not None):
            raise UsageError("Give either queries, or a class such as --marginals 2.")
        made = opened.release(
            listed if marginals is None else opened.domain.marginals(marginals),
            epsilon=epsilon,
            method=method,
            alpha=alpha,
            beta=beta,
            rounds=rounds,
        )
        if output:
            made.to_parquet(output)
        answers = made.answers if marginals is None else made.answers.values()
        if json:
            public = {name: value for name, value in vars(made).items() if not name.startswith("_")}
            terminal.print_json({**public, "answers": list(map(wire.to_data, answers))})
        else:
            terminal.print_answers(answers)
            terminal.say(made.statement)
