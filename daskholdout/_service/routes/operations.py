"""The routes for probes and monitoring."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from daskholdout._service.replies import reply
from daskholdout._service.service import Served

router = APIRouter(tags=["operations"])


@router.get("/health", openapi_extra={"security": []})
async def health() -> Response:
    """The process is serving."""
    return reply({"status": "ok"})


@router.get("/health/ready", openapi_extra={"security": []}, responses={503: {"description": "Not ready"}})
async def ready(service: Served) -> Response:
    """It can take batches: it is in touch with its scheduler, if it has one."""
    return reply({"status": "ok"}) if service.queue.is_ready else reply({"status": "unready"}, 503)


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(service: Served) -> Response:
    """Prometheus metrics."""
    return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)
