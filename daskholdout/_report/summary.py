"""What to tell someone who has never heard of us: the decision, the wear, and what to do next.

The report, summary.md and the terminal each show all of it.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from daskholdout._answers.status import Status
from daskholdout._answers.types import Answer
from daskholdout._mechanisms.reusable.results import UNTESTED
from daskholdout._report import wear
from daskholdout._report.items import Item
from daskholdout._report.review import Review
from daskholdout._report.runs import Run
from daskholdout._report.wording import NAMED, code, figures, listed, named, outcome, rounded, subject

# A difference as large as the resolution is told only half of the time, so advice leaves some room.
_ROOM_IN_ROWS, _ROOM_IN_MARGIN = 1.3, 2.0
_MOST_GROWTH = 100


class Doubt(NamedTuple):
    """A gate or a comparison that is undecided."""

    meaning: str
    choices: list[str]


class Summary(NamedTuple):
    review: Review
    lead: list[str]  # short enough for a phone's first screen
    details: list[str]
    doubts: list[Doubt]
    warnings: list[str]
    terms: str

    @classmethod
    def of(cls, review: Review, runs: Sequence[Run], status: Status) -> "Summary":
        run = review.run
        sentences = [standing.sentence for standing in review.standings]
        lead = [_who_can_ship(review)] if len(sentences) > 1 else sentences
        return cls(
            review,
            [*lead, *filter(None, [review.on_falls(), _on_drift(run), _on_superseded(run)])],
            [*(sentence for sentence in sentences if sentence not in lead), *notes(run.items)],
            [doubt(item, status, review) for item in _undecided(review)[:NAMED]],
            wear.warnings(runs, status),
            _terms(run, status),
        )


def _who_can_ship(review: Review) -> str:
    cleared = [named(standing.model) for standing in review.standings if standing.can_ship]
    return f"{listed(cleared, NAMED)} can ship." if cleared else "No challenger is ready to ship."


def _terms(run: Run, status: Status) -> str:
    terms = ["The holdout is the test data, which no model has seen."]
    if run.gates or run.unreached_gates:
        terms.append("A gate is a limit that a model must clear on it.")
    if run.header.champion:
        terms.append("The champion is the model in use, and a challenger is one that might replace it.")
    elif run.challengers:
        terms.append("A challenger is a model that might ship.")
    if status.wear:
        terms.append("A study keeps count of all that is asked of the holdout, and its wear rises with use.")
    return " ".join(terms)


def _on_drift(run: Run) -> str | None:
    if not (names := list(dict.fromkeys(named(item.name) for item in run.items if item.answer.drifts))):
        return None
    return (
        f"The data has drifted: {listed(names, NAMED)} {'differs' if len(names) == 1 else 'differ'} clearly "
        f"between periods, so today's rows may score otherwise. Keep fewer periods with "
        f"{code('source_options.window')}, or slice by {code('_period')}."
    )


def _on_superseded(run: Run) -> str | None:
    if not (names := list(dict.fromkeys(named(item.name) for item in run.items if item.answer.superseded))):
        return None
    return (
        f"Superseded: {listed(names, NAMED)}. The data or the metric has been corrected since. "
        "Run the job again."
    )


def notes(items: Sequence[Item]) -> list[str]:
    """Why an answer is withheld, and why the study spent where no guess was wrong."""
    sentences = [
        f"Nothing is decided for {subject(item, group)}, which leaves out too many rows. "
        + code(str(part.note))
        for item in items
        for group, part in [(group, part) for group, part in item.parts if part.withheld][:1]
    ][:NAMED]
    if void := [
        subject(item, group) for item in items for group, part in item.parts if part.verdict == "void"
    ]:
        sentences.append(
            "A check spends, and gives no value, if the holdout lacks the rows that were expected for it. "
            f"That happened to {listed(void, NAMED)}."
        )
    return sentences


def _undecided(review: Review) -> list[Item]:
    """The undecided gates and first comparisons, of models that are not ruled out anyway."""
    ruled_out = {standing.model for standing in review.standings if standing.tone == "failed"}
    gates = [gate for gate in review.run.gates if outcome(gate) == "undecided"]
    blocked = {gate.model for gate in gates if gate.blocks}
    firsts = [item for model in review.run.challengers for item in review.comparisons(model)[:1]]
    comparisons = [item for item in firsts if outcome(item) == "undecided" and item.model not in blocked]
    return [item for item in (*gates, *comparisons) if item.model not in ruled_out]


def doubt(item: Item, status: Status, review: Review | None = None) -> Doubt:
    group, part = item.deciding_part
    opening = f"The {'gate' if item.role == 'gate' else 'comparison on'} {subject(item, group)} is undecided."
    if part.value is None:
        choices = ["Add test data.", f"Leave that group out, with {code('WHERE')}."]
        return Doubt(f"{opening} The test data has too few rows for it.", choices[: 1 + bool(group)])
    if part.low == part.high:
        return Doubt(f"{opening} Both sides are the very same.", [])
    low, high = figures(part)[1].strip("[]").split(", ")
    distance = abs(part.value - (item.limit or 0))
    if item.role == "gate":
        meaning = (
            f"{opening} The test data is too small to tell on which side of {item.limit:.12g} it lies, which "
            f"does not mean that it is at the limit. It may be anywhere from {low} to {high}."
        )
        scale = "To be decided it need only be about {} from the limit, and it looks {} from it."
    else:
        meaning = (
            f"{opening} The test data is too small to tell which model is better, which does not mean that "
            f"they are equal. The difference may be anywhere from {low} to {high}."
        )
        scale = "Even so, this much data could tell a difference of about {}, and this one looks like {}."
    if part.resolution and distance < part.resolution:
        meaning += " " + scale.format(rounded(part.resolution), rounded(distance))
    elif part.resolution:
        meaning += f" A gap of about {rounded(part.resolution)} can usually be told, so this was close."
    return Doubt(meaning, list(_choices(item, part, distance, status, review)))


def _choices(
    item: Item, part: Answer, distance: float, status: Status, review: Review | None
) -> Iterator[str]:
    has_margin = item.role == "comparison" and review and review.margins(item.model)
    if review and item.model and review.run.header.champion:
        keep = f"Keep the champion, {named(review.run.header.champion)}"
        own = [standing for standing in review.standings if standing.model == item.model]
        if any(standing.can_ship for standing in own):
            yield f"{keep}{', or ship: either is sound' * bool(has_margin)}."
        elif any(standing.tone == "warning" for standing in own):
            yield f"{keep}, until you have looked into where {named(item.model)} is worse."
        else:
            yield f"{keep}."
    yield _on_rows(part, distance, status)
    if item.better and not has_margin and (eased := _eased_limit(item, part)):
        key = code(f"{'at_least' if item.better == 'higher' else 'at_most'} = {eased}")
        if item.role == "gate":
            yield f"If you can accept it, give the gate more margin: {key} should pass."
        else:
            keys = f"{code('versus_champion = true')} and {key}" if review else key
            yield f"If a small loss is acceptable, gate with a margin: {keys} should pass."
    # A close call that was tested is no likelier to be decided when it is precise.
    if UNTESTED in (part.note or "") and not item.purpose.precise and 2 * distance > (part.resolution or 0):
        yield f"Set {code('precise = true')}. This close call was left untested, to spare the holdout."


def _on_rows(part: Answer, distance: float, status: Status) -> str:
    if not part.resolution:
        return "Add test data. Four times as much halves the interval."
    needed = _ROOM_IN_ROWS * part.resolution
    if needed > distance * math.sqrt(_MOST_GROWTH):
        return f"Do not wait for more test data: a gap so small needs over {_MOST_GROWTH} times as much."
    size = status.sizes["holdout"]
    growth = max(1, (needed / distance) ** 2 - 1)
    counted = "units" if status.unit else "rows"
    window = ", with a window that keeps them all" * bool(status.window)
    return (
        f"Add about {rounded(size * growth)} {counted} to the holdout's {size:,}, which is "
        f"{rounded(sum(status.sizes.values()) * growth)} before splitting{window}. "
        "That should tell, if the gap is as large as it looks."
    )


def _eased_limit(item: Item, part: Answer) -> str | None:
    """A round limit that this answer should clear."""
    sign = 1 if item.better == "higher" else -1
    limit = item.limit or 0
    easing = sign * (limit - (part.low if sign > 0 else part.high))
    if part.resolution:
        shortfall = max(0, sign * (limit - float(part)))
        easing = min(easing, shortfall + _ROOM_IN_MARGIN * part.resolution)
    if not 0 < easing < math.inf:
        return None
    step = 10.0 ** math.floor(math.log10(easing / 3))
    return f"{limit - sign * step * math.ceil(easing / step):.12g}"
