"""Matches each model to the one it replaces in the run before, even if names hold a date or a version."""

import re
from collections.abc import Callable, Sequence
from itertools import count

from daskholdout._report.runs import Run

CHAMPION = 0


def predecessors(before: Run, run: Run) -> dict[str, str]:
    """For each challenger, the one that it replaces: its namesake, else one named alike, else any left."""
    found, left = dict[str, str](), before.challengers
    likenesses: list[Callable[[str], str]] = [str, lambda name: re.sub(r"\d+", "", name), lambda _: ""]
    for likeness in likenesses:
        for name in run.challengers:
            if name not in found and (alike := [each for each in left if likeness(each) == likeness(name)]):
                found[name] = alike[0]
                left.remove(alike[0])
    return found


def lines(runs: Sequence[Run]) -> list[dict[str | None, int]]:
    """For each run, the line of the trend on which each model lies. The champions share one."""
    numbers, known, found = count(CHAMPION + 2), dict[str, int](), list[dict[str | None, int]]()
    for at, run in enumerate(runs):
        replaced = predecessors(runs[at - 1], run) if at else {}
        # A challenger that was left out for some runs goes on with its line.
        own = {name: found[-1][replaced[name]] for name in replaced}
        for name in [name for name in run.challengers if name not in own]:
            own[name] = known[name] if name in known and known[name] not in own.values() else next(numbers)
        known |= own
        found.append(dict([(None, CHAMPION + 1), *own.items()]))
        if run.header.champion:
            found[-1][run.header.champion] = CHAMPION
    return found
