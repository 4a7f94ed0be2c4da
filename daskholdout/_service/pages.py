"""HTML replies. Every link in them is relative, so a proxy may serve the study under any path."""

from typing import Any

import jinja2
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse

from daskholdout._report import templates

SIGN_IN, SIGN_OUT = "/sign-in", "/sign-out"
REPORT, DOCS = "/v1/report", "/docs"

# The pages quote analysts' text, and need nothing but themselves.
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    "form-action 'self'; base-uri 'none'",
    "Referrer-Policy": "same-origin",
}
_TEMPLATES = templates.environment(jinja2.PackageLoader(__package__))


def reply(html: str, status: int = 200) -> HTMLResponse:
    return HTMLResponse(html, status, _HEADERS)


def page(name: str, request: HTTPConnection, status: int = 200, **fields: Any) -> HTMLResponse:
    # The relative URL of the server's root.
    root = "../" * (request.scope["raw_path"].count(b"/") - 1) or "./"
    return reply(_TEMPLATES.get_template(name).render(root=root, **fields), status)


def sign_in_form(request: HTTPConnection, wanted: str, problem: str | None = None) -> HTMLResponse:
    response = page("sign_in.html", request, 401, wanted=wanted, problem=problem)
    response.headers.update({"WWW-Authenticate": "Bearer", "X-Frame-Options": "DENY"})
    return response
