"""Browsers that have signed in. A cookie holds a random id and never the token, and it opens only reading."""

import secrets
import time
from typing import NamedTuple

SECONDS = 12 * 3600
_MOST_FOR_A_TOKEN = 100


class _Session(NamedTuple):
    token_sha256: bytes
    ends: float


class Sessions:
    """The sessions, kept in memory. Only the event loop uses them, so they need no lock."""

    def __init__(self) -> None:
        # Browsers share cookies between the ports of a host, where another study may be served.
        self.cookie = f"daskholdout_{secrets.token_hex(4)}"
        self._open: dict[str, _Session] = {}

    def start(self, token_sha256: bytes) -> str:
        own = [key for key, session in self._open.items() if session.token_sha256 == token_sha256]
        for key in own[: 1 - _MOST_FOR_A_TOKEN]:
            del self._open[key]
        self._open[key := secrets.token_urlsafe(32)] = _Session(token_sha256, time.time() + SECONDS)
        return key

    def token_sha256(self, key: str) -> bytes | None:
        session = self._open.get(key)
        return session.token_sha256 if session and time.time() < session.ends else None

    def end(self, key: str) -> None:
        self._open.pop(key, None)
