"""Warns at the user's own line, however deep in the package the cause is found."""

import inspect
import traceback
import warnings

from daskholdout.errors import HoldoutWarning


def warn(message: str) -> None:
    modules = [
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(inspect.currentframe())
    ]
    outside = (
        at for at, name in enumerate(modules, 1) if not name.startswith(("daskholdout.", "contextlib"))
    )
    warnings.warn(message, HoldoutWarning, stacklevel=next(outside, 1))
