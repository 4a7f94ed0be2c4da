"""Decides a streak of confirmed checks in bulk. The outcomes are those that `Checker.estimate` would give.

Nearly every check is one mean with the default options, and is confirmed. Such a check changes nothing for
the next but its number. The arithmetic is the mechanism's own, compiled.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from daskholdout._arrays import Floats, Ints
from daskholdout._engine.kernel.machine import entry_points
from daskholdout._mechanisms import bounds, checks, scale
from daskholdout._mechanisms.scale import UNIT, U
from daskholdout._query.query import DEFAULT
from daskholdout._study.answers import Answer
from daskholdout._study.checker import Checker
from daskholdout._study.evidence import SplitEvidence
from daskholdout._study.ledger import Ledger
from daskholdout._study.records import Record, digest
from daskholdout._study.terms import Single, Term

_NO_SUMS = (0, 0, 0), (0, 0, 0)
_entry_point = entry_points(
    *(Path(str(path)) for path in (__file__, bounds.__file__, checks.__file__, scale.__file__))
)
# Registering leaves a function as it is for Python, and lets compiled code call it.
for _function in (
    *(bounds.upper, bounds.lower, bounds.variance, bounds.default_tolerance, bounds.slice_tolerance),
    *(bounds.slice_floor, bounds.cells, checks.nearest, checks.confirms, checks.band, checks.interval),
):
    register_jitable(_function)


@_entry_point
def _confirmed_checks(sums: Ints, is_whole: NDArray[np.bool_], n_guess: int, n: int) -> Ints:
    """For each row of guessing and holdout sums, its `Check` if that is confirmed, or else zeros."""
    found = np.zeros((len(sums), 5), np.int64)
    for at in range(len(sums)):
        size, total, squares, count, held, _ = sums[at]
        floor = n if is_whole[at] else bounds.slice_floor(size, n_guess, n)
        if floor >= 1:
            guess = checks.nearest(total, size)
            tolerance = bounds.slice_tolerance(size, total, squares, n_guess, n)
            least, most = guess - tolerance, guess + tolerance
            if checks.confirms(floor, least, most, held, count):
                row = found[at]
                row[0], row[1], row[2], row[3], row[4] = floor, guess, least, most, bounds.cells(tolerance)
    return found


@_entry_point
def _shares(confirmed: Ints, charges: Floats) -> Floats:
    """Three rows: each check's estimate, and the ends of its interval."""
    shares = np.empty((3, len(charges)))
    for at in range(len(charges)):
        floor, guess, least, most, _ = confirmed[at]
        low, high = checks.band(least, most)
        shares[0, at] = guess / U
        shares[1, at], shares[2, at] = checks.interval(low, high, floor, charges[at])
    return shares


def confirmed(
    labels: Sequence[str], terms: Sequence[Term], evidence: SplitEvidence, checker: Checker, ledger: Ledger
) -> Iterator[Answer | None]:
    """For each term in turn its answer, or None if the caller must evaluate it before taking the next."""
    singles, keys = _first_plain_checks(terms, ledger)
    sums = [evidence.sums[term.measure] if term else _NO_SUMS for term in singles]
    found = _confirmed_checks(
        np.fromiter(chain.from_iterable(chain.from_iterable(sums)), np.int64).reshape(-1, 6),
        np.array([bool(term and term.measure.covers_every_row) for term in singles]),
        evidence.n_guess,
        evidence.n,
    )
    start = 0
    for stop in [*np.flatnonzero(found[:, 0] == 0).tolist(), len(terms)]:
        streak = slice(start, stop)
        if start < stop:
            checker.require_room()
            yield from _answer_streak(labels[streak], singles[streak], keys[streak], found[streak], checker)
        start = stop + 1
        yield None


def _first_plain_checks(terms: Sequence[Term], ledger: Ledger) -> tuple[list[Any], list[bytes]]:
    """Each term and its key. It is None unless it is one default check that nothing else makes before it."""
    singles = [term if type(term) is Single and term.options is DEFAULT else None for term in terms]
    keys = [digest(term.measure.text) if term else b"" for term in singles]
    taken = ledger.checked(keys)
    taken.update(
        digest(measure.text)
        for term, single in zip(terms, singles, strict=True)
        if not single
        for measure, _ in term.checks()
    )
    for at, key in enumerate(keys):
        if key in taken:
            singles[at] = None
        taken.add(key)
    return singles, keys


def _answer_streak(
    labels: Sequence[str],
    terms: Sequence[Single],
    keys: Sequence[bytes],
    found: Ints,
    checker: Checker,
) -> Iterator[Answer]:
    account, made = checker.account, checker.made
    charges = account.next_charges(len(terms))
    numbers = range(account.checks + 1, account.checks + 1 + len(terms))
    unspent = [[field] * len(terms) for field in ("confirmed", None, None, None, None)]
    records = map(Record._make, zip(numbers, keys, *found.T.tolist(), charges, *unspent, strict=True))
    shares = _shares(found, np.array(charges)).tolist()
    for label, term, record, value, low, high in zip(labels, terms, records, *shares, strict=True):
        account.checks, made[record.key] = record.number, record
        if (span := term.measure.range) != UNIT:
            value, low, high = span.at(value), span.at(low), span.at(high)
        if not term.is_plain:
            value, low, high = term.through(value), term.through(low), term.through(high)
        yield Answer(label, value, low, high, "confirmed", term.range, None, term.note, None, value)
