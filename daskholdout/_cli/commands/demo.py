"""The demo on real flights."""

import warnings
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from typer import Option

from daskholdout._cli import terminal
from daskholdout._cli.terminal import Json
from daskholdout.errors import HoldoutWarning

_INTRODUCTION = """\
{flights:,} flights left New York in 2013. An analyst gets {sample:,} of them, with a tenth held out,
and tunes a rule for which will arrive late: try {candidates} exceptions, keep the better ones, repeat.
The flights set aside tell each rule's true accuracy. (The first run compiles the kernel.)
"""
_HEADER = "claim interval       truth"


def demo(
    seed: Annotated[int, Option(min=0, max=2**32 - 1, help="Another draw of the flights.")] = 1,
    json: Json = False,
) -> None:
    """Watch a plain holdout go stale on real flights, while this one holds."""
    from daskholdout._cli import flights_demo

    with TemporaryDirectory() as folder:
        # This analyst is meant to overfit, and the summary says what that cost.
        warnings.simplefilter("ignore", HoldoutWarning)
        flights, rounds = flights_demo.load_flights(), []
        if not json:
            sample, candidates = flights_demo.SAMPLE, flights_demo.CANDIDATES
            terminal.say(_INTRODUCTION.format(flights=len(flights), sample=sample, candidates=candidates))
            terminal.say(f"{'':9}{'A plain holdout':35}daskholdout", "bold")
            terminal.say(f"queries  {f'{_HEADER:35}' * 2}".rstrip(), "bold")
        for result, status in flights_demo.search(flights, Path(folder), seed):
            rounds.append(result)
            if not json:
                terminal.say(f"{status.checks:7,}  {result.plain!s:35}{result.ours}")
        if json:
            listed = list(map(asdict, rounds))
            terminal.print_json({"rounds": listed, "spent": status.spent, "budget": status.budget})
        else:
            plain = sum(not each.plain.holds for each in rounds)
            times = [(each.ours.high - each.ours.low) / (each.plain.high - each.plain.low) for each in rounds]
            ours = sum(not each.ours.holds for each in rounds)
            terminal.say(
                f"\nThe plain holdout's 95% interval missed the truth in {plain} of {len(rounds)} rounds, "
                f"and ours in {ours}.\n"
                f"{status.spent} of the {status.checks:,} guesses were wrong, "
                f"out of a budget of {status.budget}.\n"
                f"The price is width: our intervals were {min(times):.1f} to {max(times):.1f} times as "
                "wide as the plain ones, which hold for one use only."
            )
