"""The decision in words, the same in the report, the summary and the terminal."""

from collections.abc import Callable, Sequence

from daskholdout._answers.display import figures
from daskholdout._answers.types import Status
from daskholdout._report.items import Item

__all__ = ["counted", "decision", "figures", "headline", "limit", "notes", "result", "rulings"]

_NAMED = 3
_STANDINGS = {
    "better": "{model} beats the champion, {versus}, on {name}.",
    "worse": "{model} loses to the champion, {versus}, on {name}.",
    "higher": "{model} has a higher {name} than the champion, {versus}.",
    "lower": "{model} has a lower {name} than the champion, {versus}.",
    "undecided": "The holdout cannot tell {model} from the champion, {versus}, on {name}.",
}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def headline(items: Sequence[Item], is_complete: bool = True) -> str:
    gates = [item for item in items if item.role == "gate"]
    decisions = [gate.answer.decision for gate in gates]
    failed, undecided = decisions.count("failed"), decisions.count("undecided")
    if not is_complete:
        stopped = "The run stopped at a limit on spending"
        return f"{stopped}, and {counted(failed, 'gate')} failed" if failed else stopped
    if not gates:
        return "No gates to pass"
    allowed = ", as allowed" if undecided and not any(gate.blocks for gate in gates) else ""
    if len(gates) == 1:
        return f"The gate is undecided{allowed}" if undecided else f"The gate {decisions[0]}"
    if failed:
        return f"{failed} of {len(gates)} gates failed" + (f", {undecided} undecided" if undecided else "")
    if undecided:
        return f"{undecided} of {len(gates)} gates undecided{allowed}"
    return "Both gates passed" if len(gates) == 2 else f"All {len(gates)} gates passed"


def decision(gate: Item, quote: Callable[[str], str] = str) -> str:
    group, part = gate.deciding_part
    if group is None:
        return str(part.decision)
    return f"{part.decision}{', worst' * (part.decision == 'passed')} for {quote(group)}"


def limit(gate: Item) -> str:
    """Such as `at least 0.8`."""
    return f"at {gate.limit.side} {gate.limit.number}" if gate.limit else ""


def result(item: Item) -> str:
    return item.standing if item.role == "comparison" else item.answer.verdict


def rulings(items: Sequence[Item], quote: Callable[[str], str] = str) -> list[str]:
    """For each challenger, how it stands on the first metric, and on any other where it is worse."""
    by_model: dict[tuple[str, str], list[Item]] = {}
    for item in items:
        if item.role == "comparison" and item.model and item.versus:
            by_model.setdefault((item.model, item.versus), []).append(item)
    sentences = []
    for (model, versus), (first, *rest) in by_model.items():
        names = {"model": quote(model), "versus": quote(versus), "name": quote(first.name)}
        worse = ", ".join(quote(item.name) for item in rest if item.standing == "worse")
        sentences.append(
            _STANDINGS[first.standing].format(**names) + f" It is worse on {worse}." * bool(worse)
        )
    return sentences


def notes(items: Sequence[Item], status: Status, quote: Callable[[str], str] = str) -> list[str]:
    """Why the study spent where no guess was wrong, and what might settle a gate that is undecided."""

    def named(places: Sequence[tuple[Item, str | None]]) -> str:
        shown = []
        for item, group in places[:_NAMED]:
            detail = ", ".join(quote(text) for text in (item.model, group) if text)
            shown.append(f"{quote(item.name)} ({detail})" if detail else quote(item.name))
        return ", ".join(shown) + f" and {len(places) - _NAMED:,} more" * (len(places) > _NAMED)

    void = [(item, group) for item in items for group, part in item.parts if part.verdict == "void"]
    open_gates = [
        (item, group)
        for item in items
        if item.role == "gate" and item.answer.decision == "undecided"
        for group, part in item.parts
        if part.decision == "undecided" and part.value is not None and not part.withheld
    ]
    found = [
        f"Nothing is decided for {named([(item, group)])}, which leaves out too many rows. "
        + quote(str(part.note))
        for item in items
        for group, part in [each for each in item.parts if each[1].withheld][:1]
    ][:_NAMED]
    if void:
        found.append(
            "A check spends, and gives no value, if the holdout lacks the rows that were expected for it. "
            f"That happened to {named(void)}."
        )
    if open_gates and status.mechanism == "ReusableHoldout":
        found.append(
            f"The limit lies within the interval of {named(open_gates)}. If the gate is not yet precise, "
            f"{quote('precise = true')} narrows the interval, and spends 1 on each check."
        )
    return found
