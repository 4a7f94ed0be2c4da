"""Formats 1 and 2 spelled a job's run into its request id and its answers' names. This reads that, once."""

import json
import re
from collections.abc import Sequence
from itertools import zip_longest

from daskholdout._answers.runs import SEPARATOR, Purpose, RunHeader, Section, StoppedBy
from daskholdout._query.decisions import Traits

_REQUEST_ID = re.compile(r"job/([^/]+)/([0-9]{1,18})/([0-9]{1,18})/(\w+)")


def header(request_id: str | None, names: Sequence[str | None], queries: Sequence[str]) -> RunHeader | None:
    """A run's header, from its request id and names. `queries` may hold the JSON of only the first few."""
    if not (found := _REQUEST_ID.fullmatch(request_id or "")) or not all(names):
        return None
    purposes = [_purpose(str(name), query) for name, query in zip_longest(names, queries)]
    champion = next((purpose.versus for purpose in purposes if purpose.versus), None)
    return RunHeader(found[1], int(found[2]), found[4], int(found[3]), champion, None, False, purposes)


def stopped_by(kind: str | None, message: str | None) -> StoppedBy | None:
    if kind != "BudgetExhausted":
        return None if kind is None else "max_spend" if kind == "MaxSpendReached" else "other"
    return "share" if "its share" in str(message) else "budget" if "The budget" in str(message) else "other"


def _purpose(title: str, query: str | None) -> Purpose:
    name, *rest = title.split(SEPARATOR)
    facets = {facet: text for facet, _, text in (each.partition(" ") for each in rest)}
    section: Section = "gate" if "gate" in facets else "plot" if "plot" in facets else "metric"
    purpose = Purpose(name, section, *map(facets.get, ("model", "versus", "by", "better")))  # type: ignore[arg-type]
    given = json.loads(query) if query else {}
    if given.get("query") == "gate":
        _, limit, side = Traits.of("gate", given)
        purpose = purpose._replace(limit=limit, better=side)
    return purpose._replace(undecided_passes="undecided" in facets, precise=bool(given.get("precise")))
