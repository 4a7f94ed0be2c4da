"""Turns results and errors into HTTP replies. Every error that leaves the server passes through here."""

import json
import logging
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response

from daskholdout._arguments import shorten
from daskholdout._service import protocol
from daskholdout._service.logs import log, trace
from daskholdout.errors import BatchStopped, DataError, EngineError, HoldoutError, UsageError

_ADVICE = "See /v1/openapi.json for the routes and their fields."
_FROM_THE_FRAMEWORK = {
    400: "The body is not JSON, or is nested too deeply.",
    404: "There is no such route.",
    405: "This route takes another method.",
}


class Refusal(HTTPException):
    """A request that was not carried out, with the error that its sender is told."""

    def __init__(
        self, status: int, error: HoldoutError, headers: Mapping[str, str] | None = None, **fields: Any
    ) -> None:
        super().__init__(status, str(error), headers)
        self._data = {"error": protocol.error_to_data(error), **fields}

    def as_json(self) -> Response:
        return reply(self._data, self.status_code, self.headers)


def reply(data: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    text = json.dumps(data, allow_nan=False, separators=(",", ":"))
    return Response(text, status, headers, "application/json")


def refusal_for(error: Exception, folder: Path, is_custodian: bool) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, HTTPException):
        cause = _FROM_THE_FRAMEWORK.get(error.status_code, "The request is not valid.")
        return Refusal(error.status_code, UsageError(f"{cause} {_ADVICE}"), error.headers)
    if isinstance(error, RequestValidationError):
        return Refusal(422, UsageError(f"{_invalid(error.errors()[0])} {_ADVICE}"))
    if isinstance(error, UsageError | BatchStopped):
        return Refusal(422, error)
    incident = secrets.token_hex(4)
    look_up = f"The custodian can look up {incident} in the server's log."
    if not isinstance(error, HoldoutError):
        log("bug", logging.ERROR, incident=incident, trace=trace(error))
        return Refusal(500, EngineError(f"The server failed. {look_up}"))
    # A custodian's own table may be quoted, so what they are told stays out of the log.
    if not is_custodian:
        log("failure", logging.WARNING, incident=incident, **protocol.error_to_data(error))
        message = str(error).replace(str(folder), "STUDY")
        if isinstance(error, DataError):
            message = f"A file of the study is missing, changed or unreadable. Nothing was spent. {look_up}"
        error = type(error)(message)
    return Refusal(503 if isinstance(error, EngineError) else 409, error)


def _invalid(fault: Mapping[str, Any]) -> str:
    if fault["type"] == "json_invalid" or tuple(fault["loc"]) == ("body",):
        return "The body must be a JSON object, sent with Content-Type: application/json."
    if fault["type"] == "too_long" and fault["loc"][-1] == "queries":
        return protocol.TOO_MANY_QUERIES
    return f"{shorten('.'.join(map(str, fault['loc'][1:])), 100)}: {fault['msg']}."
