"""What every request passes before any route sees it: its token, its role and the limits."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from limits import RateLimitItemPerSecond
from limits.storage import MemoryStorage
from limits.strategies import FixedWindowRateLimiter
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from daskholdout._service import protocol, replies
from daskholdout._service.logs import log
from daskholdout._service.replies import Refusal
from daskholdout._service.service import Service
from daskholdout._service.tokens import CUSTODIAN, Holder

OPEN_PATHS = ("/health", "/health/ready")
CUSTODY = "/v1/custody"

_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
_SOON = {"Retry-After": "1"}


class Guard:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service = app, service
        self._limiter = FixedWindowRateLimiter(MemoryStorage())
        self._in_progress: Counter[str] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] in OPEN_PATHS and scope["method"] == "GET":
            await self._app(scope, receive, send)
            return
        started, status, holder = time.monotonic(), 0, None

        async def noting_status(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        try:
            holder = scope["auth"] = await self._identify(Headers(scope=scope))
            with self._admitted(holder, scope["path"]):
                await self._app(scope, _bounded(scope, receive), noting_status)
        except ClientDisconnect:
            status = 400
        except Exception as error:
            is_custodian = holder is not None and holder.role == CUSTODIAN
            response = replies.failure(error, self._service.folder, is_custodian)
            if not status:
                await response(scope, receive, noting_status)
        # The route's template, since a path is text of the caller's choosing.
        route, seconds = getattr(scope.get("route"), "path", "none"), time.monotonic() - started
        self._service.metrics.observe(route, status, seconds)
        [address, *_] = scope.get("client") or [None]
        who = holder and holder.name
        log("request", route=route, status=status, who=who, address=address, seconds=round(seconds, 4))

    async def _identify(self, headers: Headers) -> Holder:
        scheme, _, token = headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "bearer" and (
            holder := await run_in_threadpool(self._service.tokens.holder_of, token.strip())
        ):
            return holder
        message = (
            "The token is missing, wrong or revoked. The custodian makes one with `daskholdout token create`."
        )
        raise Refusal(401, message, {"WWW-Authenticate": "Bearer"})

    @contextmanager
    def _admitted(self, holder: Holder, path: str) -> Iterator[None]:
        name = holder.name
        if not self._limiter.hit(RateLimitItemPerSecond(protocol.MOST_PER_SECOND), name):
            message = f"A token may send {protocol.MOST_PER_SECOND} requests a second. Ask in batches."
            raise Refusal(429, message, _SOON)
        if self._in_progress[name] >= protocol.MOST_AT_ONCE:
            message = f"A token may have {protocol.MOST_AT_ONCE} requests in progress. Wait for them."
            raise Refusal(429, message, _SOON)
        if path.startswith(CUSTODY) and holder.role != CUSTODIAN:
            raise Refusal(403, f"Only a custodian may do this, and {name} is an analyst. Ask the custodian.")
        self._in_progress[name] += 1
        try:
            yield
        finally:
            self._in_progress[name] -= 1


def _bounded(scope: Scope, receive: Receive) -> Receive:
    """Refuse a body by its declared size, or else as soon as it passes the limit."""
    most = protocol.MOST_JSON_BYTES
    if scope["path"].startswith("/v1/models/"):
        most = protocol.MOST_MODEL_BYTES
    elif scope["path"] == f"{CUSTODY}/attachments":
        most = protocol.MOST_TABLE_BYTES
    if int(Headers(scope=scope).get("Content-Length", 0)) > most:
        raise Refusal(413, protocol.too_large(most))
    received = 0

    async def counted() -> Message:
        nonlocal received
        message = await receive()
        received += len(message.get("body", b""))
        if received > most:
            raise Refusal(413, protocol.too_large(most))
        return message

    return counted
