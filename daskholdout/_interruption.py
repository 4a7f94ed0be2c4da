"""Lets a server stop long work, when its client cancels or its time is up. Ctrl-C needs none of this."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from daskholdout.errors import EngineError


class Cancelled(BaseException):
    """Like Ctrl-C, it passes the handlers that would take it for a failure."""


class TimedOut(Exception):
    pass


class Limit(NamedTuple):
    seconds: float
    deadline: float
    is_cancelled: Callable[[], bool]

    def refusal(self) -> EngineError:
        return EngineError(
            f"The batch needs more than this server's limit of {self.seconds:g} s. Nothing was spent. "
            "Send fewer queries at a time, or ask the custodian to raise --time-limit."
        )


_NO_LIMIT = Limit(math.inf, math.inf, lambda: False)
current: ContextVar[Limit] = ContextVar("limit", default=_NO_LIMIT)


@contextmanager
def _under(limit: Limit) -> Iterator[None]:
    token = current.set(limit)
    try:
        yield
    finally:
        current.reset(token)


def limited(seconds: float, is_cancelled: Callable[[], bool]) -> AbstractContextManager[None]:
    return _under(Limit(seconds, time.monotonic() + seconds, is_cancelled))


def restarted(times: float = 1) -> AbstractContextManager[None]:
    """The limit counts from now, and is so many times as long."""
    limit = current.get()
    return _under(limit._replace(deadline=time.monotonic() + times * limit.seconds))


def is_limited() -> bool:
    return current.get() != _NO_LIMIT


def check(seconds_needed: float = 0) -> None:
    """Whoever waits for long work calls this often."""
    if (limit := current.get()) == _NO_LIMIT:
        return
    if limit.is_cancelled():
        raise Cancelled
    if time.monotonic() + seconds_needed > limit.deadline:
        raise TimedOut
