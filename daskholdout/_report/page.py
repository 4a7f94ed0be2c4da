"""Puts the report together."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import PurePath

import jinja2
from markupsafe import Markup

from daskholdout._answers.display import printable
from daskholdout._answers.types import Status
from daskholdout._report import wording
from daskholdout._report.items import Item, gates_in
from daskholdout._report.runs import Pace, Run, read_runs
from daskholdout._study.study import Study

_ANSWERS_READ = 2000
_ROWS = 30


def name_of(study: Study) -> str:
    """Without the folders above it, which a server's readers have no need to know."""
    return PurePath(study._location).name


def render(
    study: Study, runs: Sequence[Run] | None = None, earlier: Sequence[tuple[str, Sequence[Run]]] = ()
) -> str:
    """The report on the last of `runs`, by default those of any job. Without a run, on the latest answers.

    `earlier` holds the names and runs of the studies before this one, for the trend.
    """
    from daskholdout._report import sections

    runs = read_runs(study) if runs is None else runs
    status, history = study.status(), study.history(_ANSWERS_READ)
    run = runs[-1] if runs else None
    from_jobs = {item.answer.name for each in runs for item in each.items}
    by_hand = [Item.of(answer) for answer in reversed(history) if answer.name not in from_jobs]
    items = run.items if run else by_hand
    timeline = [
        (name, each)
        for name, its_runs in [*earlier, (name_of(study), runs)]
        for each in its_runs
        if run and each.job == run.job
    ]
    latest: Mapping[str, Run] = {each.job: each for each in runs}
    gates = gates_in(items)
    return _template().render(
        study=name_of(study),
        status=status,
        run=run,
        outcome=run.outcome if run else "failed" if gates and gates[0].blocks else "passed" if gates else "",
        headline=wording.headline(items, not run or run.is_complete) if run or gates else _so_far(status),
        is_private=status.epsilon is not None,
        rulings=list(map(Markup, wording.rulings(items, _bold))),
        notes=list(map(Markup, wording.notes(items, status, _bold))),
        gates=gates,
        comparisons=[item for item in items if item.role == "comparison"],
        metrics=sections.strips([item for item in items if item.role == "metric"]),
        slices=list(sections.slices(items)),
        slices_asked=sum(item.role == "slices" for item in items),
        misled=sections.misled([*items, *by_hand] if run else items),
        model_plots=list(sections.model_plots(items)),
        model_plots_asked=sum(item.role in sections.PLOTTED for item in items),
        trends=list(sections.trends(timeline)),
        spending=sections.spending(history, status) if history and status.budget else None,
        pace=Pace.of([each for each in runs if run and each.job == run.job], status),
        other_jobs=[each for each in latest.values() if each is not run],
        other_answers=by_hand if run else [],
        cut_to=_ANSWERS_READ if not run and len(history) == _ANSWERS_READ else None,
        most=_ROWS,
        figures=wording.figures,
        strip=sections.strip,
        counted=wording.counted,
    )


def _bold(text: str) -> str:
    return Markup("<b>{}</b>").format(printable(text))


def _so_far(status: Status) -> str:
    if status.epsilon is not None:
        return f"Private releases have spent ε = {status.epsilon_spent:g} of {status.epsilon:g}"
    if not status.checks:
        return "Nothing asked yet"
    return f"{wording.counted(status.checks, 'check')} so far, and no gates"


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: (
            printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
        ),
    )
    return environment.get_template("report.html")
