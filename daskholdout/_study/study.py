"""The study as its users hold it."""

from __future__ import annotations

import math
import os
import reprlib
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn, Self, overload

from daskholdout import _arguments as arguments
from daskholdout import _forking, _interruption
from daskholdout._answers.periods import Added
from daskholdout._answers.releases import Release, ReleaseOptions
from daskholdout._answers.runs import RunHeader
from daskholdout._answers.selection import Moment, Selection
from daskholdout._answers.status import Preview, Status, Verification
from daskholdout._answers.types import Answer, AnswerList, AnswerMap, History, Key, PastAnswers
from daskholdout._arguments import shorten
from daskholdout._mechanisms.settings import MECHANISMS, Mechanism, ReusableHoldout
from daskholdout._query.domain import Domain
from daskholdout._query.expr import Expr
from daskholdout._query.query import Query, spec_of
from daskholdout._study import slices
from daskholdout._study.batch import AddOptions, Backend, Batch
from daskholdout._study.scorer import Scorer
from daskholdout._warning import warn
from daskholdout.errors import QueryError, StudyError, UsageError

if TYPE_CHECKING:
    from distributed import Client

    from daskholdout._data.files import Locations

Queries = Iterable[Query] | Mapping[Any, Query]


class Study:
    """An open study. Get one from `create`, `open` or `connect`, and close it or use it in a `with` block.

    Examples:
        >>> with dh.open("study") as study:
        ...     answer = study.ask(dh.accuracy("label", "pred"), name="first try")
        ...     print(len(study.history(name="first try")), study.status().spent)
        1 0
    """

    def __init__(self, backend: Backend, location: str, reopen: Callable[[], Study] | None = None) -> None:
        self._backend, self._location = backend, location
        self._reopen = reopen or partial(open, location)
        self._background = ThreadPoolExecutor(1, "daskholdout")
        self._interrupted = threading.Event()
        self._connection = _forking.Connection(location, backend.close)
        self._close = weakref.finalize(self, self._connection.release)

    def __repr__(self) -> str:
        return f"<Study {self._location}>"

    def __reduce__(self) -> NoReturn:
        raise _forking.refusal("An open study cannot be copied or sent to another process.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None = None, *_: object) -> None:
        if kind is KeyboardInterrupt:
            self._interrupted.set()
            self._background.shutdown(wait=False, cancel_futures=True)
        self.close()

    def close(self) -> None:
        """Wait for submitted batches, then let go of the ledger and the cached columns."""
        if not self._connection.is_inherited:
            self._background.shutdown()
        self._close()

    @property
    def _open(self) -> Backend:
        if self._connection.is_inherited:
            raise _forking.refusal("This process was forked from the one that opened the study.")
        if not self._close.alive:
            raise StudyError("The study is closed. Open it again.")
        return self._backend

    def ask(
        self,
        query: Query,
        *,
        name: str | None = None,
        guess: float | None = None,
        tolerance: float | None = None,
        margin: float | None = None,
        precise: bool = False,
        request_id: str | None = None,
        max_spend: int | None = None,
    ) -> Answer:
        """Check a guess against the holdout. Each wrong guess spends 1 of the budget, and a right one none.

        Args:
            query: what to ask.
            name: what to call the answer, in `history` and in the report.
            guess: your own guess, in place of the query's value on validation or train.
            tolerance: how far the guess may be from the holdout's value and still be right.
            margin: how far from the guess a confirmed interval may reach. It sets the tolerance.
            precise: spend 1 for each check, for the narrowest interval short of `finish`.
            request_id: as for `ask_many`.
            max_spend: as for `ask_many`.

        Examples:
            >>> [study.ask(dh.accuracy("label", name), guess=0.87).verdict for name in ("pred", "old")]
            ['confirmed', 'corrected']
        """
        chosen = _query(query).using(guess=guess, tolerance=tolerance, margin=margin, precise=precise)
        batch = _batch([chosen], request_id, max_spend)
        if name is not None:
            batch = batch._replace(names=[arguments.text("name", name)])
        return _deliver(self._open, batch, ())[0]

    @overload
    def ask_many(  # type: ignore[overload-overlap]
        self, queries: Mapping[Key, Query], *, request_id: str | None = None, max_spend: int | None = None
    ) -> AnswerMap[Key]: ...
    @overload
    def ask_many(
        self, queries: Iterable[Query], *, request_id: str | None = None, max_spend: int | None = None
    ) -> AnswerList: ...
    def ask_many(
        self, queries: Queries, *, request_id: str | None = None, max_spend: int | None = None
    ) -> Any:
        """Answer queries together, from one scan. A list gives a sequence, and a dict a mapping.

        Args:
            queries: one bad query refuses them all, for free. `Query.using` gives each its own options.
            request_id: a name for this batch. Sending it again replays the reply.
            max_spend: stop once the batch has spent this much. It is at least 1, since any check may spend.

        Raises:
            BudgetExhausted: with the answers given so far in `.answers`.

        Examples:
            >>> answers = study.ask_many({"f1": dh.f1("label", "pred"), "auc": dh.roc_auc("label", "score")})
            >>> round(answers["auc"].value, 2)
            0.94
        """
        return _deliver(self._open, _batch(queries, request_id, max_spend), queries)

    def _ask_run(
        self, queries: Mapping[str, Query], header: RunHeader, request_id: str, max_spend: int | None
    ) -> AnswerMap[str]:
        """`ask_many` for a job, whose header the ledger keeps with the batch."""
        return _deliver(self._open, _batch(queries, request_id, max_spend)._replace(run=header), queries)

    def submit(
        self, queries: Queries, *, request_id: str | None = None, max_spend: int | None = None
    ) -> Future[Any]:
        """`ask_many` in the background. Batches submitted to one Study are answered in that order.

        Examples:
            >>> future = study.submit([dh.accuracy("label", "pred")])
            >>> future.result()[0].verdict
            'confirmed'
        """
        queries = dict(queries) if isinstance(queries, Mapping) else queries
        future = self._background.submit(
            self._deliver_unless_interrupted, self._open, _batch(queries, request_id, max_spend), queries
        )
        # Holding the Study keeps its backend open until the batch is done.
        future.add_done_callback(lambda _: self)
        return future

    def _deliver_unless_interrupted(self, backend: Backend, batch: Batch, queries: Queries) -> Any:
        try:
            with _interruption.limited(math.inf, self._interrupted.is_set):
                return _deliver(backend, batch, queries)
        except _interruption.Cancelled:
            raise CancelledError from None

    def scorer(self, metric: Callable[..., Query], label: Expr | str, **options: Any) -> Scorer:
        """A scorer for scikit-learn's `scoring=`, which asks the study about each model. A loss is negated.

        It works with `n_jobs`. The rows that the search holds out are not used.

        Args:
            metric: its function, such as `dh.roc_auc`.
            label: the study's column of labels.
            options: the metric's own, such as `where`, and those of `dh.predict`, such as `columns`.

        Examples:
            >>> from sklearn.linear_model import LogisticRegression
            >>> from sklearn.model_selection import GridSearchCV
            >>> train, scorer = pd.read_parquet("splits/train"), study.scorer(dh.roc_auc, "label")
            >>> search = GridSearchCV(LogisticRegression(), {"C": [0.1, 1]}, scoring=scorer, cv=2)
            >>> round(float(search.fit(train[["x"]], train.label).best_score_), 2)
            0.94
        """
        return Scorer(self, self._reopen, metric, label, options)

    def preview(self, queries: Queries | Query) -> Preview:
        """The guesses, the intervals to expect, and what the batch will cost later ones. It is free."""
        queries = [queries] if isinstance(queries, Query) else queries
        preview = self._open.preview(_batch(queries))
        return replace(preview, answers=_shaped(queries, preview.answers))

    def weakest_slices(
        self,
        metric: Query,
        *,
        columns: Sequence[str] | None = None,
        top: int = 5,
        better: str | None = None,
    ) -> slices.Slices:
        """Search validation for the slices where a metric is worst, for free, and ask the holdout about them.

        A slice is a value of a column, a range of a number or a date, or a pair of those. Its answer compares
        it with all other rows, and the decision "worse" confirms it.

        Args:
            metric: or `dh.compare(challenger, champion)`, to find where the challenger is the worse one.
            columns: those to slice by. By default all but the metric's own, such as its label.
            top: the most slices to ask about. Only those that stand out on validation are asked about.
            better: "higher" or "lower", for a mean or a rate.

        Examples:
            >>> len(study.weakest_slices(dh.accuracy("label", "pred"), columns=["score"], top=1).confirmed)
            1
        """
        candidates = slices.find(self._open, metric, columns, top, better)
        answers = self.ask_many({text: candidate.query for text, candidate in candidates.items()})
        conditions = {text: candidate.condition for text, candidate in candidates.items()}
        return slices.Slices(answers.items(), conditions)

    @overload
    def finish(self, queries: Mapping[Key, Query]) -> AnswerMap[Key]: ...  # type: ignore[overload-overlap]
    @overload
    def finish(self, queries: Iterable[Query]) -> AnswerList: ...
    def finish(self, queries: Queries) -> Any:
        """For the custodian: a last batch, with the holdout's own values and the narrowest intervals.

        The study then ends for good, as by `retire`. The same queries can be sent again for the same answers.
        It spends nothing and checks no guess, so options such as `margin` have no effect.

        Examples:
            >>> study.finish([dh.accuracy("label", "pred")])[0].verdict, study.status().retired
            ('final', True)
        """
        return _shaped(queries, self._open.finish(_batch(queries)))

    def release(
        self,
        queries: Queries | Query,
        *,
        epsilon: float,
        method: str = "net",
        alpha: float | None = None,
        beta: float = 0.05,
        rounds: int | None = None,
    ) -> Release:
        """From a `NetMechanism` study: a private synthetic table that fits these queries. A repeat is free.

        Args:
            queries: shares of rows, such as `study.domain.marginals(2)`.
            epsilon: the privacy to spend, out of the study's cap.
            method: "net", or "mwem" for a class whose net is too large.
            alpha: the net's spacing. With enough rows every answer is within twice this.
                By default the finest for which that holds.
            beta: the chance that this guarantee fails.
            rounds: for method="mwem", how many noisy measurements to take.
        """
        arguments.choice("method", method, ["net", "mwem"])
        options = ReleaseOptions(
            arguments.positive("epsilon", epsilon),
            method,
            None if alpha is None else arguments.probability("alpha", alpha),
            arguments.probability("beta", beta),
            None if rounds is None else arguments.whole("rounds", rounds),
        )
        queries = [queries] if isinstance(queries, Query) else queries
        release = self._open.release(_batch(queries), options)
        return replace(release, answers=_shaped(queries, release.answers))

    @property
    def domain(self) -> Domain:
        """The domain of the study's mechanism, with any categories from train filled in."""
        status = self.status()
        if status.domain is None:
            raise UsageError(
                f"A {status.mechanism} has no domain. Create a study with a mechanism that does."
            )
        return Domain.from_data(status.domain)

    def status(self) -> Status:
        """What has been spent, the sizes of the splits, their columns, and the wear. It is free."""
        return self._open.status()

    def history(
        self,
        last: int | None = None,
        *,
        name: str | None = None,
        who: str | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
    ) -> AnswerList:
        """The answers given, oldest first. Repeats are listed only when you ask for their name.

        Args:
            last: only this many of the latest that match.
            name: that of `ask(name=)`, or a key of the dict given to `ask_many`.
            who: a token's name, or "local".
            since: a datetime, a date or ISO text. Without a zone it is local time.
            until: likewise. Both ends are included, and a date stands for the whole day.
        """
        return History(self._open.history(Selection.of(last, name, who, since, until)))

    def leaderboard(self, board: str = "default") -> AnswerList:
        """The submissions of `dh.ladder`, metric by metric: the leader, earlier leaders, then the rest.

        Examples:
            >>> for model in ("old", "pred"):
            ...     answer = study.ask(dh.ladder(dh.f1("label", model), name=model))
            >>> study.leaderboard()[0].name
            'pred'
        """
        submissions = self._open.leaderboard(arguments.text("board", board))
        if not submissions and board != "default":
            raise UsageError(
                f"Nothing has been submitted to the board {board!r}. Check its spelling and case, "
                "or submit with dh.ladder(metric, name=..., board=...)."
            )
        return PastAnswers(submissions)

    def verify(self) -> Verification:
        """For the custodian: audit the ledger against the data, and raise if anything differs."""
        return self._open.verify()

    def raise_budget(self, budget: int) -> None:
        """For the custodian: set a higher total. Intervals stay valid.

        Examples:
            >>> study.raise_budget(150)
            >>> study.status().budget
            150
        """
        self._open.raise_budget(arguments.whole("budget", budget))

    def retire(self) -> None:
        """For the custodian: end the study for good. Its history stays readable."""
        self._open.retire()

    def attach(
        self,
        table: object,
        *,
        key: str | Sequence[str],
        columns: Sequence[str] | None = None,
        allow_missing: bool = False,
    ) -> list[str]:
        """For the custodian: add a table's columns, such as predictions, by key. Returns their names.

        Args:
            table: anything that `split` reads, with one row for each key.
            key: the column or columns to join on.
            columns: those to take. By default all but the key.
            allow_missing: give nulls to the rows whose key the table lacks, as a left join does.

        Examples:
            >>> study.attach(pd.DataFrame({"id": table.id, "new": table.x > 0.4}), key="id")
            ['new']
        """
        return self._open.attach(table, key, _listed(columns), bool(allow_missing))

    def add(
        self,
        source: object = None,
        *,
        train: Locations | None = None,
        validation: Locations | None = None,
        holdout: Locations | None = None,
        key: str | Sequence[str] | None = None,
        window: int | None = None,
        destination: str | os.PathLike[str] | None = None,
        snapshot: int | None = None,
        allow_copies: bool = False,
        **csv: Any,
    ) -> Added:
        """For the custodian: add the next period. Rows and units that the study has seen are skipped.

        Args:
            source: anything that `split` reads, which is then divided as the study's first split was.
                Or a folder of splits. Or name each split's Parquet files, with those below.
            train: new rows for the analysts.
            validation: the period's validation rows.
            holdout: its protected rows.
            key: the column or columns that tell a row, if the study has no key. Later calls keep it.
            window: from now on, keep this many of the latest periods.
            destination: a folder or URL for the new splits. By default they go inside the first ones.
            snapshot: the version of a Delta table, or the snapshot id of an Iceberg table.
            allow_copies: take splits although their rows look like copies of other rows.
            **csv: the CSV options of `split`.

        Examples:
            >>> later = table.apply(random.permutation)[:5000].assign(id=range(50_000, 55_000))
            >>> added = study.add(later, destination="later")
            >>> added.period.number, sum(added.rows.values())
            (2, 5000)
        """
        splits = _named_splits(train, validation, holdout)
        if (source is None) == (holdout is None) or (source is not None and splits):
            raise UsageError("Give either a table or a folder of splits, or holdout= and the other splits.")
        if not isinstance(destination, str | os.PathLike | None):
            raise UsageError(f"destination must be a folder or a URL, not {reprlib.repr(destination)}.")
        if not isinstance(key, str | list | tuple | None):
            raise UsageError("key must be a column's name or a list of names.")
        options = AddOptions(
            None if key is None else [key] if isinstance(key, str) else list(key),
            None if window is None else arguments.whole("window", window),
            None if destination is None else os.fspath(destination),
            snapshot,
            bool(allow_copies),
            csv,
        )
        return self._open.add(splits or source, options)

    def correct(
        self, table: object, *, key: str | Sequence[str], columns: Sequence[str] | None = None
    ) -> int:
        """For the custodian: give some rows new values, by key, in every split. Returns their number.

        Never choose the rows by looking at a model's errors on the holdout.

        Args:
            table: anything that `split` reads, with one row for each key.
            key: the column or columns that name the rows.
            columns: those to correct. By default all of the table's but the key.

        Examples:
            >>> study.correct(pd.DataFrame({"id": [3, 5], "label": [True, False]}), key="id")
            2
        """
        return self._open.correct(table, key, _listed(columns))


def _listed(columns: Sequence[str] | None) -> Sequence[str] | None:
    return [columns] if isinstance(columns, str) else columns


def _named_splits(*sources: Locations | None) -> dict[str, Locations]:
    named = zip(("train", "validation", "holdout"), sources, strict=True)
    return {name: source for name, source in named if source is not None}


def _query(value: object) -> Query:
    if isinstance(value, Query):
        return value
    hint = "Build one with dh.mean, a metric or dh.sql."
    if isinstance(value, Expr):
        hint = "Wrap it in dh.mean(...)."
    if isinstance(value, list | tuple | dict):
        hint = "Use ask_many for several."
    raise QueryError(f"{reprlib.repr(value)} is not a query. {hint}")


def _batch(queries: Queries, request_id: str | None = None, max_spend: int | None = None) -> Batch:
    if not isinstance(queries, Iterable) or isinstance(queries, str):
        raise QueryError("A batch is a list or a dict of queries. Put a single query in a list, or use ask.")
    given = queries.values() if isinstance(queries, Mapping) else queries
    listed = [spec_of(_query(each)) for each in given]
    names = [spec.name for spec in listed]
    if isinstance(queries, Mapping):
        names = [shorten(str(name), arguments.MAX_NAME).encode(errors="replace").decode() for name in queries]
    return Batch(
        listed,
        names,
        None if request_id is None else arguments.text("request_id", request_id),
        None if max_spend is None else arguments.whole("max_spend", max_spend),
    )


def _deliver(backend: Backend, batch: Batch, queries: Queries) -> Any:
    answers, stop, warning = backend.answer(batch)
    if stop:
        # A new error, since the frames of the old one hold the holdout's sums.
        error = type(stop)(f"{stop} {warning}" if warning else str(stop))
        error.answers = _shaped(queries, answers)
        raise error
    if warning:
        warn(warning)
    return _shaped(queries, answers)


def _shaped(queries: Queries, answers: Sequence[Answer]) -> AnswerList | AnswerMap[Any]:
    if isinstance(queries, Mapping):
        return AnswerMap(zip(queries, answers, strict=False))
    return AnswerList(answers)


def open(path: str | os.PathLike[str], *, client: Client | None = None) -> Study:
    """Open a study. Scans run on the cluster of `client`, or else on this process's threads.

    Examples:
        >>> with dh.open("study") as study:
        ...     print(study.status().budget)
        100
    """
    from daskholdout._data.files import absolute
    from daskholdout._study.coordinator import Coordinator

    if client is not None and not hasattr(client, "scheduler_info"):
        raise UsageError(
            f"client must be a distributed.Client, not {reprlib.repr(client)}. Use Client(address)."
        )
    folder = absolute(path)
    _forking.require_not_inherited(str(folder))
    try:
        return Study(Coordinator(folder, client), str(folder))
    except OSError as error:
        raise StudyError(
            f"There is no study that can be read at {shorten(str(folder))}: {error.strerror}. Check the path."
        ) from None


def create(
    path: str | os.PathLike[str],
    *,
    splits: str | os.PathLike[str] | None = None,
    train: Locations | None = None,
    validation: Locations | None = None,
    holdout: Locations | None = None,
    budget: int | None = None,
    delta: float = 0.05,
    unit: str | Sequence[str] | None = None,
    count_rows: bool = False,
    window: int | None = None,
    mechanism: Mechanism | None = None,
    reuse_holdout: bool = False,
    allow_copies: bool = False,
    client: Client | None = None,
) -> Study:
    """Create a study in a new folder, bound to the splits as they are now, and open it.

    Args:
        path: a folder that is new or empty.
        splits: a folder that `dh.split` wrote. Or name each split's Parquet files, with those below.
        train: the analyst's rows.
        validation: more of the analyst's rows, on which no model is fitted. Guesses come from it.
        holdout: the protected rows.
        budget: the number of wrong guesses allowed, by default 100. A mechanism on a domain sets its own.
        delta: the chance that any interval of the study's whole life misses.
        unit: the column or columns that name an independent unit. By default the key of `dh.split`, if any.
        count_rows: take rows as independent, although the splits were made by a key.
        window: how many of the latest periods count, once `Study.add` brings more. By default all.
        mechanism: `ReusableHoldout()` by default.
        reuse_holdout: go on although another study has used this holdout.
        allow_copies: go on although holdout rows look like copies of other rows.
        client: a Dask client, whose workers hash the files. The study is opened on it too.

    Examples:
        >>> with dh.create("strict", splits=dh.split(table[:9000], "parts"), delta=0.01) as strict:
        ...     print(strict.status().delta)
        0.01
    """
    from daskholdout._data import files, record
    from daskholdout._study import custody

    sources = _named_splits(train, validation, holdout)
    if (splits is None) == (holdout is None) or (splits is not None and sources):
        raise UsageError("Give either splits=, a folder that `split` wrote, or train= and holdout=.")
    if not isinstance(mechanism, Mechanism | None):
        choices = ", ".join(f"dh.{name}(...)" for name in MECHANISMS)
        raise UsageError(f"mechanism must be one of {choices}, not {reprlib.repr(mechanism)}.")
    custody.create(
        files.absolute(path),
        sources if splits is None else record.locate(splits),
        None if budget is None else arguments.whole("budget", budget),
        arguments.probability("delta", delta),
        unit,
        mechanism or ReusableHoldout(),
        window=None if window is None else arguments.whole("window", window),
        count_rows=count_rows,
        reuse_holdout=reuse_holdout,
        allow_copies=allow_copies,
        client=client,
    )
    return open(path, client=client)
