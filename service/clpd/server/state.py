"""Access to the `Service` from a request.

It is separate from `service.py` because the cameras import an adapter, which imports this.
"""

from typing import TYPE_CHECKING

from starlette.requests import Request

if TYPE_CHECKING:
    from clpd.server.service import Service


def get_service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service
