"""Commands that make a study and look after it."""

import sys
from dataclasses import MISSING, asdict, fields
from pathlib import Path
from typing import Annotated, Any

import typer

import daskholdout as dh
from daskholdout import _arguments as arguments
from daskholdout._answers import wire
from daskholdout._cli import terminal
from daskholdout._cli.reading import (
    AtLeast,
    AtMost,
    QueryArguments,
    QueryFile,
    as_gates,
    read_queries,
    read_text,
)
from daskholdout._cli.status import show_status
from daskholdout._cli.terminal import CUSTODIANS, Json, Scheduler, StudyArgument
from daskholdout._mechanisms.settings import MECHANISMS, Mechanism
from daskholdout.errors import UsageError

app = typer.Typer()

Yes = Annotated[bool, typer.Option("--yes", help="Do not ask first. Needed without a terminal.")]
Workers = Annotated[
    str | None, typer.Option(help="A Dask scheduler's address, to do the work on its cluster.")
]

_CSV = "CSV, when it is ambiguous"
_MECHANISM = "Other mechanisms"


@app.command(rich_help_panel=CUSTODIANS)
def split(
    *,
    # Optional only so that a lone path gets the message below, and is not reported as a missing source.
    source: Annotated[
        list[str] | None,
        typer.Argument(help="Parquet, CSV or TSV files, folders or globs; or a Delta or Iceberg table."),
    ] = None,
    destination: Annotated[str, typer.Argument(help="A new folder for the splits.")],
    holdout: Annotated[float, typer.Option(help="The holdout's share.")] = 0.2,
    validation: Annotated[float, typer.Option(help="The validation split's share; 0 for none.")] = 0.2,
    seed: Annotated[
        int | None, typer.Option(help="Repeats a split. Keep it secret; by default one is drawn.")
    ] = None,
    key: Annotated[
        list[str] | None, typer.Option(help="Keep rows that share this column on one side.")
    ] = None,
    time: Annotated[
        str | None, typer.Option(help="Split in time, on this column of dates or numbers.")
    ] = None,
    cutoff: Annotated[
        str | None, typer.Option(help="The first moment that is not train, such as 2024-11-01.")
    ] = None,
    separator: Annotated[str | None, typer.Option(help="Between fields.", rich_help_panel=_CSV)] = None,
    skip_rows: Annotated[
        int | None, typer.Option(help="Lines above the header.", rich_help_panel=_CSV)
    ] = None,
    decimal: Annotated[str | None, typer.Option(help="The decimal mark.", rich_help_panel=_CSV)] = None,
    date_format: Annotated[str | None, typer.Option(help="Such as %d/%m/%Y.", rich_help_panel=_CSV)] = None,
    null_values: Annotated[
        list[str] | None, typer.Option(help="Means missing.", rich_help_panel=_CSV)
    ] = None,
    text_columns: Annotated[
        list[str] | None, typer.Option(help="Keep as text.", rich_help_panel=_CSV)
    ] = None,
    encoding: Annotated[str | None, typer.Option(help="If not UTF-8.", rich_help_panel=_CSV)] = None,
    quote: Annotated[
        str | None, typer.Option(help="Around cells; '' for none.", rich_help_panel=_CSV)
    ] = None,
    escape: Annotated[str | None, typer.Option(help="Such as a backslash.", rich_help_panel=_CSV)] = None,
    time_zone: Annotated[
        str, typer.Option(help="For times with offsets; '' keeps local hours.", rich_help_panel=_CSV)
    ] = "UTC",
    snapshot: Annotated[int | None, typer.Option(help="A Delta version or an Iceberg snapshot id.")] = None,
    scheduler: Workers = None,
    json: Json = False,
) -> None:
    """Split a table into train, validation and holdout."""
    with terminal.reporting(json), terminal.dask_client(scheduler) as client:
        if not source:
            raise UsageError(
                f"The destination is missing. Add a new folder: daskholdout split {destination} splits"
            )
        splits = dh.split(
            source,
            destination,
            holdout=holdout,
            validation=validation,
            seed=seed,
            key=key or None,
            time=time,
            cutoff=cutoff,
            separator="\t" if separator == "\\t" else separator,
            skip_rows=skip_rows,
            decimal=decimal,
            date_format=date_format,
            null_values=null_values or None,
            text_columns=text_columns or None,
            encoding=encoding,
            quote=quote,
            escape=escape,
            time_zone=time_zone,
            snapshot=snapshot,
            client=client,
        )
        if json:
            # Output ends up in logs, so a seed that was drawn stays in the holdout.
            terminal.print_json(asdict(splits) | {"seed": seed})
        else:
            rows = [(name, f"{count:,}", getattr(splits, name)) for name, count in splits.rows.items()]
            terminal.print_table(["split", "rows", "folder"], rows)


@app.command(rich_help_panel=CUSTODIANS)
def init(
    study: Annotated[Path, typer.Argument(help="A new folder for the study.")],
    splits: Annotated[str | None, typer.Option(help="A folder that `split` wrote.")] = None,
    train: Annotated[list[str] | None, typer.Option(help="Or each split's own Parquet files.")] = None,
    validation: Annotated[list[str] | None, typer.Option(help="Optional; guesses come from it.")] = None,
    holdout: Annotated[list[str] | None, typer.Option(help="The protected rows.")] = None,
    budget: Annotated[int | None, typer.Option(help="The wrong guesses allowed; 100 by default.")] = None,
    delta: Annotated[float, typer.Option(help="The chance that any interval ever misses.")] = 0.05,
    unit: Annotated[list[str] | None, typer.Option(help="The column that names an independent unit.")] = None,
    mechanism: Annotated[
        str, typer.Option(help=f"One of {', '.join(MECHANISMS)}.", rich_help_panel=_MECHANISM)
    ] = "ReusableHoldout",
    domain: Annotated[Path | None, typer.Option(help="A JSON file.", rich_help_panel=_MECHANISM)] = None,
    queries: Annotated[int | None, typer.Option(help="To size it for.", rich_help_panel=_MECHANISM)] = None,
    tolerance: Annotated[float | None, typer.Option(help="Of a guess.", rich_help_panel=_MECHANISM)] = None,
    start: Annotated[str | None, typer.Option(help="uniform or train.", rich_help_panel=_MECHANISM)] = None,
    epsilon: Annotated[float | None, typer.Option(help="The cap.", rich_help_panel=_MECHANISM)] = None,
    guess_noise: Annotated[
        float | None, typer.Option(help="As a share of the range.", rich_help_panel=_MECHANISM)
    ] = None,
    reuse_holdout: Annotated[
        bool, typer.Option("--reuse-holdout", help="Even if a study has used it.")
    ] = False,
    scheduler: Workers = None,
    json: Json = False,
) -> None:
    """Create a study on a set of splits."""
    with (
        terminal.reporting(json),
        terminal.dask_client(scheduler) as client,
        dh.create(
            study,
            splits=splits,
            train=train or None,
            validation=validation or None,
            holdout=holdout or None,
            budget=budget,
            delta=delta,
            unit=unit or None,
            reuse_holdout=reuse_holdout,
            client=client,
            mechanism=_mechanism(
                mechanism,
                domain=domain and _domain(domain),
                queries=queries,
                tolerance=tolerance,
                start=start,
                epsilon=epsilon,
                guess_noise=guess_noise,
            ),
        ) as created,
    ):
        show_status(created, json)


def _domain(file: Path) -> "dh.Domain":
    from daskholdout._query.json_text import parse_json

    return dh.Domain.from_data(parse_json(read_text(file)))


def _mechanism(name: str, **flags: Any) -> Mechanism:
    spelled = {known.lower(): known for known in MECHANISMS}.get(name.lower().replace("-", ""), name)
    arguments.choice("--mechanism", spelled, list(MECHANISMS))
    is_needed = {field.name: field.default is MISSING for field in fields(MECHANISMS[spelled])}
    for flag, value in flags.items():
        if is_needed.get(flag) if value is None else flag not in is_needed:
            fault = "needs" if value is None else "takes no"
            raise UsageError(f"--mechanism {spelled} {fault} --{flag.replace('_', '-')}.")
    return MECHANISMS[spelled](**{flag: value for flag, value in flags.items() if value is not None})


@app.command(rich_help_panel=CUSTODIANS)
def attach(
    study: StudyArgument,
    table: Annotated[str, typer.Argument(help="Predictions: Parquet, CSV, or a Delta or Iceberg table.")],
    key: Annotated[list[str], typer.Option(help="A column of the key; repeat it for more.")],
    column: Annotated[list[str] | None, typer.Option(help="Attach only this column.")] = None,
    json: Json = False,
) -> None:
    """Add columns of predictions, matched by key."""
    with terminal.reporting(json), terminal.opened(study) as opened:
        added = opened.attach(table, key=key, columns=column or None)
        terminal.print_json({"columns": added}) if json else terminal.say(f"Attached {', '.join(added)}.")


@app.command(rich_help_panel=CUSTODIANS)
def verify(study: StudyArgument, scheduler: Scheduler = None, json: Json = False) -> None:
    """Audit the ledger against the data."""
    with terminal.reporting(json), terminal.opened(study, scheduler) as opened:
        done = opened.verify()
        counts = f"{done.answers:,} answers, {done.checks:,} checks, {done.spent} spent"
        summary = f"The ledger matches the data: {counts}."
        terminal.print_json(asdict(done)) if json else terminal.say(summary)


@app.command(rich_help_panel=CUSTODIANS)
def budget(
    study: StudyArgument, total: Annotated[int, typer.Argument(help="The new total.")], json: Json = False
) -> None:
    """Raise the budget."""
    with terminal.reporting(json), terminal.opened(study) as opened:
        opened.raise_budget(total)
        show_status(opened, json)


@app.command(rich_help_panel=CUSTODIANS)
def retire(
    study: StudyArgument,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """End a study for good. Its history stays readable."""
    with terminal.reporting(json), terminal.opened(study) as opened:
        if not yes:
            _confirm("Retiring", f"Retire {study}?")
        opened.retire()
        show_status(opened, json)


@app.command(rich_help_panel=CUSTODIANS)
def finish(
    study: StudyArgument,
    queries: QueryArguments = None,
    file: QueryFile = None,
    at_least: AtLeast = None,
    at_most: AtMost = None,
    yes: Yes = False,
    scheduler: Scheduler = None,
    json: Json = False,
) -> None:
    """End a study with a last batch, which gets the holdout's own values and the narrowest intervals."""
    with terminal.reporting(json), terminal.opened(study, scheduler) as opened:
        batch = as_gates(read_queries(queries, file), at_least, at_most)
        if batch and not yes:
            _confirm(
                "Finishing", f"Finish {study} with {len(batch):,} {'queries' if batch[1:] else 'query'}?"
            )
        answers = opened.finish(batch)
        if json:
            terminal.print_json({"answers": list(map(wire.to_data, answers))})
        else:
            terminal.print_answers(answers)
            terminal.say("The study has ended. Its history stays readable.", "dim")
        terminal.exit_unless_gates_passed(answers)


def _confirm(doing: str, question: str) -> None:
    if not (sys.stdin and sys.stdin.isatty()):
        raise UsageError(f"{doing} cannot be undone, and there is no terminal to ask at. Add --yes.")
    typer.confirm(f"{question} It will never answer a new query.", abort=True, err=True)
