"""Reads past answers back from the ledger: by their request, their name or their job."""

import json
from collections.abc import Sequence
from dataclasses import replace

from daskholdout import errors
from daskholdout._answers.groups import Groups
from daskholdout._answers.runs import RunBatch
from daskholdout._answers.selection import Selection
from daskholdout._answers.types import Answer
from daskholdout._ledger.store import Request
from daskholdout._mechanisms.plans import keys_in
from daskholdout._query.identity import board_of
from daskholdout._query.query import Spec, from_data, spec_of
from daskholdout._study import releasing
from daskholdout._study.batch import Batch, Reply
from daskholdout._study.state import State


def repeated(answer: Answer, name: str | None) -> Answer:
    groups = answer.groups.sharing(spent=0, repeat=True) if isinstance(answer.groups, Groups) else None
    return replace(answer, groups=groups, spent=0, name=name, repeat=True)


def in_order(
    keys: Sequence[bytes],
    names: Sequence[str | None],
    known: dict[bytes, Answer],
    new: dict[bytes, Answer],
    carried: Sequence[bytes],
) -> list[Answer]:
    """A batch's answers, up to the first that it lacks. A carried one counts as given before."""
    known, answers = known | {key: new[key] for key in carried if key in new}, []
    for key, name in zip(keys, names, strict=True):
        if key not in known and key not in new:
            break
        answers.append(repeated(known[key], name) if key in known else known.setdefault(key, new[key]))
    return answers


def superseded_leader(state: State, submission: Spec) -> Spec | None:
    """The leader of the submission's board, if its score is superseded.

    It must be scored again first, or any model would lead a board that only seems empty.
    """
    board = board_of(submission.text, "")
    for query, edition in state.ledger.leaders(board):
        if board_of(query, "") == board and state.editions.of(query) == state.editions.of(submission.text):
            is_superseded = (edition or "") != state.editions.of(query)
            return spec_of(from_data(json.loads(query), state.ledger.model)) if is_superseded else None
    return None


def replay(state: State, batch: Batch) -> Reply | None:
    """The earlier reply, if this asker has sent the batch's request id before."""
    if not batch.request_id or not (earlier := state.ledger.request(batch.who, batch.request_id)):
        return None
    if not _is_of_queries(state, earlier, batch.queries):
        raise errors.UsageError(
            f"The request_id {batch.request_id!r} was used for other queries. Choose a new one."
        )
    answers = _answers_to(state, earlier)
    if not earlier.stop_kind:
        return Reply(answers)
    message = f"{earlier.stop_message} (This replays {batch.request_id!r}. To go on, use a new request_id.)"
    return Reply(answers, getattr(errors, earlier.stop_kind)(message))


def _is_of_queries(state: State, request: Request, queries: Sequence[Spec]) -> bool:
    """Whether a request was for these queries, in whatever edition it was answered."""
    keys, todays = keys_in(request.keys or b""), state.keys_of(queries)
    if keys == todays or len(keys) != len(todays):
        return keys == todays
    texts = state.ledger.queries(keys)
    # Of a query that a stop left unanswered, and whose edition or window has changed, nothing more is known.
    return all(
        key == today
        or (
            texts[key] == query.text
            if key in texts
            else state.editions.of(query.text) or state.revision.number
        )
        for key, today, query in zip(keys, todays, queries, strict=True)
    )


def selected(state: State, selection: Selection) -> list[Answer]:
    if draws := state.ledger.draws():
        return selection.of_these([answer for drawn in draws for answer in releasing.answers(drawn)])
    answers = state.ledger.history(selection, state.editions)
    if selection.name is None:
        return answers
    answers += _repeats_named(state, selection.name, selection.by_hand)
    return selection.of_these(sorted(answers, key=lambda answer: str(answer.time)))


def runs(state: State, job: str | None, numbers: Sequence[int]) -> list[RunBatch]:
    """Without `numbers` the runs are outlines, in which only a gate that did not pass keeps its groups."""
    batches = []
    for header, stopped_by, time, request in state.ledger.runs(job, numbers):
        answers = _answers_to(state, request, in_outline=not numbers)
        batches.append(RunBatch(header, time, request.who, stopped_by, request.stop_message, answers))
    return batches


def _repeats_named(state: State, name: str, by_hand: bool | None) -> list[Answer]:
    """The first time that each asker gave this name to a query that was answered already."""
    asked: dict[tuple[bytes, str], str] = {}
    for time, request in state.ledger.requests_naming(name, by_hand):
        for key, given in _keys_and_names(request):
            if given == name:
                asked.setdefault((key, request.who), time)
    known = state.ledger.past_answers([key for key, _ in asked], state.editions)
    return [
        replace(repeated(known[key], name), time=time, who=who)
        for (key, who), time in asked.items()
        if (known[key].name, known[key].who) != (name, who)
    ]


def _answers_to(state: State, request: Request, in_outline: bool = False) -> list[Answer]:
    asked = _keys_and_names(request)
    known = state.ledger.past_answers([key for key, _ in asked], state.editions, in_outline)
    return [repeated(known[key], name) for key, name in asked]


def _keys_and_names(request: Request) -> list[tuple[bytes, str | None]]:
    """The key and the name of each query that a request got an answer to."""
    assert request.names is not None
    return list(
        zip(keys_in(request.keys or b"")[: request.answered], json.loads(request.names), strict=False)
    )
