"""When two queries are the same one, and when two submissions compete on one leaderboard."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from daskholdout._query.nodes import COMPARISONS, TEXT_TESTS, column
from daskholdout._query.registry import metrics

_CONDITIONS = {*COMPARISONS, *TEXT_TESTS, "and", "or", "not", "xor", "is_in", "is_null"}
# What a submission may change, and still be ranked with the others.
_SUBMITTED = {"prediction", "probability", "score", "value", "condition", "guess", "tolerance"}


class Editions(NamedTuple):
    """Tells the edition of a query on one study: the versions of all that its answer rests on, where not 1.

    An answer is repeated only within its edition, and one of an earlier edition is superseded.
    """

    has_units: bool = False
    on_domain: bool = False
    corrected: tuple[Sequence[str], ...] = ()  # the columns of each correction

    def of(self, query: str) -> str:
        """`query` is its canonical JSON."""
        edition = " units 2" * self.has_units
        if self.on_domain or _marks().search(query):
            edition += "".join(self._versions(json.loads(query)))
        if not self.corrected:
            return edition
        # A model's inputs are not in the query's text.
        for number in range(len(self.corrected), 0, -1):
            if '{"predict":' in query or any(
                column(name).text in query for name in self.corrected[number - 1]
            ):
                return f"{edition} corrected {number}"
        return edition

    def of_each(self, queries: Sequence[str]) -> list[str]:
        # One search tells of most batches that all their queries are alike in this.
        if self.on_domain or self.corrected or _marks().search("".join(queries)):
            return list(map(self.of, queries))
        return [self.of("")] * len(queries)

    def _versions(self, given: Mapping[str, Any]) -> Iterator[str]:
        if record := metrics().get(kind := given["query"]):
            if record.version and (version := record.version(given)) > 1:
                yield f" {kind} {version}"
            is_condition = isinstance(value := given.get("value"), dict) and _CONDITIONS.issuperset(value)
            if self.on_domain and not (
                record.is_share or record.is_table or is_condition or "range" in given
            ):
                yield " range 2"
            return
        inner = [
            query for field in given.values() for query in (field if isinstance(field, list) else [field])
        ]
        inner = [query for query in inner if isinstance(query, dict)]
        if kind == "compare" and (inner[0].get("average") == "weighted" or inner[0]["query"] in _READ_OFF):
            yield " compare 2"
        for query in inner:
            yield from self._versions(query)


_READ_OFF = ("recall_at", "precision_at", "roc_curve", "average_precision")


@cache
def _marks() -> re.Pattern[str]:
    """Text that a query has if it may have a later version. Most have none, and need not be parsed."""
    kinds = ["compare", *(kind for kind in metrics() if metrics()[kind].version)]
    return re.compile(f'"query":"(?:{"|".join(kinds)})"')


def boards_named(board: str) -> str:
    """What the keys of all the leaderboards with this name begin with."""
    return json.dumps(board) + " "


def board_of(ladder: str, edition: str) -> str:
    """A leaderboard's key, from a submission's JSON. Only one metric of one label and slice competes."""
    given = json.loads(ladder)
    metric = given["metric"]
    terms = {name: value for name, value in metric.items() if name not in {"version", "query", *_SUBMITTED}}
    # A model lists the classes that it happens to know.
    terms.pop("labels", None)
    better = " lower" * (given.get("better") == "lower")
    task = f"{metric['query']} {json.dumps(terms, sort_keys=True)}"
    return f"{boards_named(given['board'])}{task}{better}{edition}"
