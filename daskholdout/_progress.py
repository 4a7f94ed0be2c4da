"""Lets long work report its progress to whoever cares to show it. By default nobody does."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

Advance = Callable[[int], None]
Display = Callable[[str, int | None], AbstractContextManager[Advance]]

display: ContextVar[Display | None] = ContextVar("display", default=None)


@contextmanager
def hidden() -> Iterator[None]:
    """For work whose very existence is a secret of the holdout."""
    token = display.set(None)
    try:
        yield
    finally:
        display.reset(token)


@contextmanager
def track(label: str, total: int | None) -> Iterator[Advance]:
    """Yield a function that takes the number of steps just finished."""
    show = display.get()
    if show is None:
        yield lambda steps: None
    else:
        with show(label, total) as advance:
            yield advance
