"""Health and metrics. These routes run on the event loop and never wait for a worker."""

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.exceptions import HTTPException

from clpd.schemas.responses import Health
from clpd.server.openapi import describe_problems
from clpd.server.state import get_service

router = APIRouter(tags=["status"])


@router.get("/health", responses=describe_problems(503), response_model_exclude_unset=True)
async def get_health(request: Request) -> Health:
    """Report readiness. The port opens only after every worker has loaded the model."""
    await get_liveness(request)
    return get_service(request).get_health()


@router.get("/health/live", responses=describe_problems(503))
async def get_liveness(request: Request) -> dict[str, str]:
    """Fail if the model no longer runs, or a dead worker cannot be replaced."""
    if fault := get_service(request).dispatcher.get_fault():
        raise HTTPException(503, f"{fault} Restart the service.")
    return {"status": "ok"}


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def get_metrics(request: Request) -> Response:
    """Return the metrics of the whole service, in Prometheus's text format."""
    text = generate_latest(get_service(request).metrics.registry)
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)
