"""The demo on real flights."""

from __future__ import annotations

import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

from typer import Option

from daskholdout._cli import terminal
from daskholdout._cli.terminal import Json
from daskholdout.errors import HoldoutWarning

if TYPE_CHECKING:
    from daskholdout._cli.flights_demo import Claim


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
            sizes = {
                "flights": len(flights),
                "sample": flights_demo.SAMPLE,
                "candidates": flights_demo.CANDIDATES,
            }
            terminal.say(_INTRODUCTION.format(**sizes))
            terminal.say(f"{'':9}{'A plain holdout':35}daskholdout", "bold")
            terminal.say(f"queries  {f'{_HEADER:35}' * 2}".rstrip(), "bold")
        for result, study in flights_demo.search(flights, Path(folder), seed):
            rounds.append(result)
            status = study.status()
            if not json:
                terminal.say(f"{result.queries:7,}  {_claim(result.plain):35}{_claim(result.ours)}")
        if json:
            listed = [
                {**each._asdict(), "plain": each.plain._asdict(), "ours": each.ours._asdict()}
                for each in rounds
            ]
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


def _claim(claim: Claim) -> str:
    outcome = "holds" if claim.holds else "MISSED"
    return f"{claim.value:.3f} [{claim.low:.3f}, {claim.high:.3f}] {claim.truth:.3f} {outcome}"
