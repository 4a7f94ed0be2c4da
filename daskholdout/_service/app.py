"""The routes behind the guard, as one ASGI application."""

from typing import Any, NoReturn

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from daskholdout._service import schemas
from daskholdout._service.guard import Guard
from daskholdout._service.routes import asking, browsing, custody, operations
from daskholdout._service.service import Service


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Add to the document the guard's demand for a token, which FastAPI cannot see."""
        document = super().openapi()
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        return document | {"security": [{"token": []}]}


def build(service: Service) -> FastAPI:
    app = _App(
        title="daskholdout",
        version="1",
        openapi_url="/v1/openapi.json",
        # These load scripts from elsewhere, so /docs is a page of our own.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers=dict.fromkeys([HTTPException, RequestValidationError], _leave_to_the_guard),
        generate_unique_id_function=lambda route: route.name,
        responses={"default": {"model": schemas.Failure, "description": "The request was not carried out."}},
    )
    app.state.service = service
    app.add_middleware(Guard, service=service)
    for module in (asking, browsing, custody, operations):
        app.include_router(module.router)
    return app


async def _leave_to_the_guard(_: Request, error: Exception) -> NoReturn:
    raise error
