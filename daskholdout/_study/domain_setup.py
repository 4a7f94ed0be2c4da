"""Fills in what a mechanism on a domain leaves open, from train and the holdout's size alone."""

import reprlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

from daskholdout._arguments import did_you_mean
from daskholdout._data.manifest import Manifest
from daskholdout._mechanisms.median import fallback_tolerance
from daskholdout._mechanisms.oracle import new_guesser
from daskholdout._mechanisms.settings import Mechanism, MedianOracle, MultiplicativeWeights, NetMechanism
from daskholdout._query.domain import Domain
from daskholdout._query.expr import as_node, col
from daskholdout._query.nodes import Node, column
from daskholdout._query.requests import MAX_GROUPS, Cells, Groups
from daskholdout._query.singles import Float32Rewriter, nearest_single
from daskholdout._query.typecheck import Types
from daskholdout._warning import warn
from daskholdout.errors import DataError, UsageError

Scan = Callable[[Sequence[Groups | Cells]], list[Any]]


def complete(
    mechanism: MedianOracle | MultiplicativeWeights | NetMechanism, manifest: Manifest
) -> tuple[Mechanism, int]:
    """The mechanism as the study stores it, and the budget with which it never halts."""
    types, n, budget = Types(manifest.schema), manifest.splits["holdout"].rows, 0
    mechanism.domain.check(types)
    with _scanning_train(manifest, types) as scan:
        domain, cautions = _compared_with_train(mechanism.domain, scan, "train" in manifest.splits)
        mechanism = replace(mechanism, domain=domain)
        if (
            isinstance(mechanism, MedianOracle)
            and mechanism.tolerance is None
            and (tolerance := fallback_tolerance(domain.size, n=n, queries=mechanism.queries))
        ):
            mechanism = replace(mechanism, tolerance=tolerance)
            cautions.append(
                f"MedianOracle uses tolerance={tolerance:g}, the finest whose datasets over {domain.size:,} "
                "cells fit its size limit, so an answer may be that far from the holdout's value. "
                "For finer answers use dh.MultiplicativeWeights, which also never halts."
            )
        if not isinstance(mechanism, NetMechanism):
            guesser = new_guesser(mechanism, n, lambda: scan([Cells(domain.cell, domain.size)])[0])
            budget = guesser.limits.budget
    for caution in cautions:
        warn(caution)
    return mechanism, budget


@contextmanager
def _scanning_train(manifest: Manifest, types: Types) -> Iterator[Scan]:
    """Yield a function that scans train. The engine starts at the first scan, if there is one."""

    @cache
    def engine() -> Any:
        from daskholdout._engine.engine import Engine

        return resources.enter_context(closing(Engine(manifest, None, None)))

    def scan(requests: Sequence[Groups | Cells]) -> list[Any]:
        from daskholdout._engine.tasks import Failure

        if "train" not in manifest.splits:
            raise UsageError(
                "The domain's categories or the starting weights are to come from train, and there is none. "
                "Name one with train=, or list the categories and start from uniform."
            )
        rounded = Float32Rewriter(types, manifest.float32_columns).rewritten
        requests = [
            each._replace(cell=rounded(each.cell))
            if isinstance(each, Cells)
            else each._replace(where=each.where and rounded(each.where))
            for each in requests
        ]
        try:
            results = engine().compute(requests, ["train"], types)
        except Failure as failure:
            raise DataError(f"Train could not be read. Check its files.\n{failure}") from None
        return [results[request][0] for request in requests]

    with ExitStack() as resources:
        yield scan


def _compared_with_train(domain: Domain, scan: Scan, has_train: bool) -> tuple[Domain, list[str]]:
    """The domain with train's categories filled in, and a warning for each list that looks misspelt."""
    listed = {each["column"]: each["categories"] for each in domain.to_data() if "categories" in each}
    if not listed or (domain.is_resolved and not has_train):
        return domain, []
    every = {name: Groups((column(name),), None) for name in listed}
    # The values of a column are cut short if they are many, so those listed are looked for on their own.
    among = {
        name: Groups((column(name),), as_node(col(name).is_in(marks)))
        for name, marks in listed.items()
        if marks and len(marks) <= MAX_GROUPS
    }
    requests = [*every.values(), *among.values()]
    found = {
        request: sorted(value for (value,) in keys if value is not None)
        for request, keys in zip(requests, scan(requests), strict=True)
    }

    def categories(subject: Node) -> list[Any]:
        if len(values := found[every[subject.value]]) >= MAX_GROUPS:
            raise UsageError(
                f"{subject.value!r} has {MAX_GROUPS:,} values or more. List some, or use dh.bins()."
            )
        return values

    cautions = (_caution(name, listed[name], found[among[name]], found[every[name]]) for name in among)
    return domain.resolved(categories), list(filter(None, cautions))


def _caution(name: str, listed: list[Any], present: list[Any], seen: list[Any]) -> str | None:
    """A warning about a listed category that train lacks, if train has a value that it could have meant."""
    # In a float32 column a listed 0.7 is found as the nearest float32.
    absent = sorted(
        each
        for each in {*listed} - {*present}
        if type(each) is not float or nearest_single(each) not in present
    )
    unlisted = sorted({*seen} - {*listed} - {*present})
    if not (absent and unlisted):
        return None
    hint = f"Train has {reprlib.repr(unlisted)}."
    if isinstance(absent[0], str):
        hint = f"For {reprlib.repr(absent[0])}: {did_you_mean(absent[0], unlisted)}"
    return (
        f"The domain lists {reprlib.repr(absent)} for {name!r}, but no row of train has such a value, and "
        f'values that are not listed fall in the "other" cell. {hint} '
        "If that is a slip, ask nothing of this study, and create another with reuse_holdout=True."
    )
